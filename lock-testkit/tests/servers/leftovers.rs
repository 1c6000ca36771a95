//! What survives a loss of data and has no holder any more is free once the pause ends.

use std::assert_matches;

use distlock::Error;
use distlock::prelude::*;
use lock_testkit::servers::{Cluster, Server, start_many};

use crate::cluster::NEVER_DOWN;
use crate::contest::*;
use crate::support::quorum_url;

on_one_driver![
    a_ticket_is_void_and_its_name_is_free,
    released_holds_from_a_snapshot_are_free_on_one_server,
    released_holds_from_a_snapshot_are_free_on_a_cluster,
    released_holds_from_a_snapshot_are_free_on_a_quorum,
    periods_reservations_and_foreign_locks_stay,
    into_ticket_just_after_a_flush_gives_a_good_ticket_or_none,
];

const HOUR: std::time::Duration = secs(3600);

async fn a_ticket_is_void_and_its_name_is_free() {
    let server = Server::start();
    let locks = client(&server.url()).await;
    let guard = locks.lock(NAME).await.unwrap();
    guard.extend(HOUR).await.unwrap();
    let ticket = guard.into_ticket().await.unwrap();
    server.call::<()>("SAVE");
    server.restart();
    pause_ends(&locks).await;
    let redeemed = locks.redeem(&ticket).await;
    assert_matches!(redeemed, Err(Error::Lost { .. }));
    sees_no_pause(&locks, NAME).await;
}

async fn released_holds_from_a_snapshot_are_free(url: &str, servers: &[Server]) {
    let [a, b] = clients(url).await;
    let requests = [
        a.lock(NAME),
        a.read("catalog"),
        b.read("catalog"),
        a.semaphore("gpu", 3).acquire(2),
    ];
    let mut released = Vec::new();
    for request in requests {
        released.push(request.lease(HOUR).await.unwrap());
    }
    let kept = b.semaphore("gpu", 3).acquire(1).await.unwrap();
    servers.iter().for_each(|server| server.call("SAVE"));
    for guard in released {
        guard.unlock().await.unwrap();
    }
    a.close().await.unwrap();
    servers.iter().for_each(Server::crash);
    servers.iter().for_each(Server::revive);

    // On Cluster, each primary has a pause of its own.
    for name in [NAME, "catalog"] {
        b.lock(name)
            .wait(2 * GRACE)
            .await
            .expect(name)
            .unlock()
            .await
            .unwrap();
    }
    let gpu = b.semaphore("gpu", 3);
    let _the_rest = gpu.acquire(2).wait(GRACE).await.unwrap();
    assert!(gpu.acquire(1).if_free().await.unwrap().is_none() && kept.is_held());
}

async fn released_holds_from_a_snapshot_are_free_on_one_server() {
    let servers = [Server::start()];
    released_holds_from_a_snapshot_are_free(&servers[0].url(), &servers).await;
}

async fn released_holds_from_a_snapshot_are_free_on_a_cluster() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    released_holds_from_a_snapshot_are_free(&cluster.url(), &cluster.nodes).await;
}

async fn released_holds_from_a_snapshot_are_free_on_a_quorum() {
    let nodes = start_many(3, |_| Server::start());
    released_holds_from_a_snapshot_are_free(&quorum_url(&nodes), &nodes).await;
}

/// No client that saw them is alive, so they stay only because the server has them.
async fn periods_reservations_and_foreign_locks_stay() {
    let server = Server::start();
    let gone = client(&server.url()).await;
    assert_eq!(
        gone.once_per("cron", MONTH, async |_| ()).await,
        Ok(Some(()))
    );
    let _running = gone.try_lock("running").once_per(MONTH).await.unwrap();
    let reserved = gone.lock("reserved").hold_at_least(HOUR);
    reserved.await.unwrap().unlock().await.unwrap();
    let _held = gone.lock("held").hold_at_least(HOUR).await.unwrap();
    server.call::<()>("SET lock:foreign their-token PX 3600000");
    gone.link.cut();
    server.call::<()>("SAVE");
    server.restart();

    let fresh = client(&server.url()).await;
    pause_ends(&fresh).await;
    for name in ["cron", "running"] {
        assert_eq!(
            fresh.once_per(name, MONTH, async |_| ()).await,
            Ok(None),
            "{name}"
        );
    }
    for name in ["reserved", "held", "foreign"] {
        assert!(fresh.try_lock(name).await.unwrap().is_none(), "{name}");
    }
}

async fn into_ticket_just_after_a_flush_gives_a_good_ticket_or_none() {
    let server = Server::start();
    let [holder, redeemer] = clients(&server.url()).await;
    let guard = holder.lock(NAME).lease(HOUR).await.unwrap();
    server.call::<()>("FLUSHALL");
    let ticket = guard.into_ticket().await;
    pause_ends(&redeemer).await;
    match ticket {
        Ok(ticket) => drop(redeemer.redeem(&ticket).await.unwrap()),
        Err(Error::Lost { .. }) => sees_no_pause(&redeemer, NAME).await,
        Err(error) => panic!("{error}"),
    }
}
