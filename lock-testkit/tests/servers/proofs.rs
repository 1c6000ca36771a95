//! A server with no record pauses. Only on this machine can it show that its start was the last loss.

use distlock::prelude::*;
use lock_testkit::servers::Server;

use crate::contest::*;
use crate::forwarder::Forwarder;
use crate::support::RedisRs;

on_one_driver![
    a_local_server_that_has_been_up_for_a_while_is_open_at_once,
    a_local_server_that_has_just_started_pauses,
    whatever_can_hide_a_loss_voids_the_proof,
    a_deleted_record_pauses_while_its_holder_is_cut_off,
    a_database_that_is_swapped_back_in_pauses,
];

async fn a_local_server_that_has_been_up_for_a_while_is_open_at_once() {
    let server = Server::start_with("unixsocket {dir}/redis.sock");
    outlives(&server, GRACE);
    let (port, folder) = (server.port(), server.folder().display());
    // Each is the first use of its database.
    for url in [
        format!("redis://127.0.0.1:{port}/0"),
        format!("redis://localhost:{port}/1"),
        format!("redis+unix://{folder}/redis.sock?db=2"),
    ] {
        sees_no_pause(&newcomer::<RedisRs>(&url).await, NAME).await;
    }
}

async fn a_local_server_that_has_just_started_pauses() {
    let server = Server::start();
    sees_full_pause(&newcomer::<RedisRs>(&server.url()).await, NAME).await;
}

/// All of it happens long before the first client comes, and nothing dates it.
async fn whatever_can_hide_a_loss_voids_the_proof() {
    let histories: [&[&str]; 4] = [
        &["FLUSHALL"],
        &["FLUSHDB"],
        &["SWAPDB 0 1", "SWAPDB 0 1"],
        &["CONFIG RESETSTAT"],
    ];
    let servers = histories.map(|commands| {
        let server = Server::start();
        commands.iter().for_each(|command| server.call(command));
        (commands[0], server)
    });
    let [proxied, promoted] = primary_and_replica();
    promoted.call::<()>("REPLICAOF NO ONE");
    let proxy = Forwarder::to(&proxied).await;
    outlives(&promoted, GRACE);

    let urls = servers.iter().map(|(why, server)| (*why, server.url()));
    for (why, url) in urls.chain([("promoted", promoted.url()), ("proxied", proxy.url())]) {
        sees_full_pause(&newcomer::<RedisRs>(&url).await, why).await;
    }
}

/// As a script does that clears a database key by key.
async fn a_deleted_record_pauses_while_its_holder_is_cut_off() {
    let server = Server::start();
    let holder = client(&server.url()).await;
    outlives(&server, GRACE);
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.cut();
    server.send::<()>(("DEL", server.keys(""))).unwrap();
    let rival = newcomer::<RedisRs>(&server.url()).await;
    sees_full_pause(&rival, NAME).await;
    holder.link.heal();
    pause_ends(&rival).await;
    assert!(rival.try_lock(NAME).await.unwrap().is_none() && guard.is_held());
}

/// The first record comes back intact, and knows nothing of what was granted in its absence.
async fn a_database_that_is_swapped_back_in_pauses() {
    let server = Server::start();
    let holder = client(&server.url()).await;
    server.call::<()>("SWAPDB 0 1");
    sees_full_pause(&holder, NAME).await;
    pause_ends(&holder).await;
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.cut();
    server.call::<()>("SWAPDB 0 1");
    let rival = newcomer::<RedisRs>(&server.url()).await;
    sees_full_pause(&rival, NAME).await;
    holder.link.heal();
    pause_ends(&rival).await;
    assert!(rival.try_lock(NAME).await.unwrap().is_none() && guard.is_held());
}
