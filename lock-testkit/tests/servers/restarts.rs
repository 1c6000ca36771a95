//! One server that forgets.

use distlock::Error;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_core::Startup;
use lock_testkit::servers::{Server, start_many};
use lock_testkit::{eventually, soon};

use crate::contest::*;
use crate::support::{Driver, RedisRs};

on_each_driver![
    a_holder_survives_an_empty_restart,
    a_holder_survives_a_flush,
    an_old_restart_costs_nothing,
    a_grace_of_zero_costs_nothing,
];
on_one_driver![
    a_holder_survives_a_restart_from_a_stale_snapshot,
    a_holder_survives_a_restart_from_the_append_only_file,
    a_holder_survives_a_failback_on_an_open_connection,
    a_holder_that_misses_the_restart_is_told_first,
    a_new_client_sees_a_stale_snapshot_by_itself,
    the_default_pause_is_ten_seconds_and_the_error_explains_it,
    a_longer_grace_binds_others_only_while_its_client_could_hold_a_lock,
    looking_writes_nothing,
    attaching_a_replica_starts_no_pause,
    waiters_send_nothing_through_a_pause_and_none_fails
];

/// Restarts `server` under `contest`, and adds a rival that has never seen it.
async fn survives_restart<D: Driver>(server: &Server, mut contest: Contest) {
    server.restart();
    contest.join(newcomer::<D>(&server.url()).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn a_holder_survives_an_empty_restart<D: Driver>() {
    let server = Server::start();
    survives_restart::<D>(&server, Contest::start::<D>(&server.url()).await).await;
}

async fn a_holder_survives_a_restart_from_a_stale_snapshot() {
    let server = Server::start();
    let earlier = client(&server.url()).await;
    let in_the_snapshot = earlier.lock(NAME).lease(secs(600)).await.unwrap();
    server.call::<()>("SAVE");
    in_the_snapshot.unlock().await.unwrap();
    drop(earlier);
    survives_restart::<RedisRs>(&server, Contest::start::<RedisRs>(&server.url()).await).await;
}

async fn a_holder_survives_a_restart_from_the_append_only_file() {
    let server = Server::start_with("appendonly yes");
    survives_restart::<RedisRs>(&server, Contest::start::<RedisRs>(&server.url()).await).await;
}

async fn a_holder_survives_a_flush<D: Driver>() {
    let server = Server::start();
    let contest = Contest::start::<D>(&server.url()).await;
    server.call::<()>("FLUSHALL");
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

/// The same process is the primary before and after, with the record and without the lock.
async fn a_holder_survives_a_failback_on_an_open_connection() {
    let [server, other] = primary_and_replica();
    let url = server.url();
    let holder = client(&url).await;
    other.catch_up_with(&server);
    other.call::<()>("REPLICAOF NO ONE");
    let guard = holder.lock(NAME).await.unwrap();

    holder.link.hold_requests();
    server.replicate(&other);
    assert_eq!(server.traces(KEY), [""; 0]);
    server.call::<()>("REPLICAOF NO ONE");
    sees_full_pause(&newcomer::<RedisRs>(&url).await, NAME).await;
    holder.link.heal();
    eventually("the holder has it back", async || {
        server.call("EXISTS lock:order")
    })
    .await;
    assert!(guard.is_held());
}

async fn a_holder_that_misses_the_restart_is_told_first() {
    let server = Server::start();
    let contest = Contest::start::<RedisRs>(&server.url()).await;
    contest.holder.link.black_hole();
    server.restart();
    contest.holder_is_told_first().await;
}

async fn a_new_client_sees_a_stale_snapshot_by_itself() {
    let server = Server::start();
    let holder = client(&server.url()).await;
    server.call::<()>("SAVE");
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.black_hole();
    server.restart();
    let newcomer = client(&server.url()).await;
    let next = newcomer.lock(NAME).wait(3 * GRACE).await.unwrap();
    assert!(!guard.is_held() && next.fence() > guard.fence());
}

async fn the_default_pause_is_ten_seconds_and_the_error_explains_it() {
    let server = Server::start();
    let client = client(&server.url()).await;
    server.call::<()>("FLUSHALL");
    let left = sees_grace(&client, NAME).await;
    assert!(left > secs(5) && left <= secs(10), "{left:?}");
    let error = client.lock(NAME).wait(millis(50)).await.unwrap_err();
    assert!(
        matches!(error, Error::Recovering { .. }) && error.to_string().contains("recovery_grace=0"),
        "{error}"
    );
}

async fn a_longer_grace_binds_others_only_while_its_client_could_hold_a_lock() {
    let server = Server::start();
    let careful = client(&server.url()).await;
    let guard = careful.lock(NAME).await.unwrap();
    // A holder notes its grace in the record with each check, and others learn of it there.
    let record = || server.call::<String>("GET lock:~distlock:record");
    let noted = format!(" {:08} ", GRACE.as_millis());
    eventually("the grace is noted", async || record().contains(&noted)).await;
    let careless = connect::<RedisRs>(&server.url(), no_grace()).await;
    careful.link.black_hole();
    server.call::<()>("FLUSHALL");
    sees_full_pause(&careless, NAME).await;
    let next = careless.lock(NAME).await.unwrap();
    assert!(!guard.is_held());
    next.unlock().await.unwrap();

    // What the holder had noted outlasts its guard by a moment.
    tokio::time::sleep(secs(2)).await;
    server.call::<()>("FLUSHALL");
    sees_no_pause(&careless, NAME).await;
}

async fn looking_writes_nothing() {
    let server = Server::start();
    let config = config()
        .recovery_grace(secs(3600))
        .startup(Startup::ReadOnly);
    let look = async || {
        let writes = || server.info("rdb_changes_since_last_save");
        let before = writes();
        let observer = connect::<RedisRs>(&server.url(), config.clone()).await;
        let seen = observer.list("").await.unwrap();
        assert_eq!(
            observer.info(NAME).await.unwrap().is_some(),
            !seen.is_empty()
        );
        observer.close().await.unwrap();
        assert_eq!(writes(), before);
        seen.len()
    };
    assert_eq!(look().await, 0);
    let holder = connect::<RedisRs>(&server.url(), no_grace()).await;
    let _guard = holder.lock(NAME).lease(secs(600)).await.unwrap();
    holder.link.cut();
    server.call::<()>("SAVE");
    server.restart();
    assert_eq!(look().await, 1);
}

async fn an_old_restart_costs_nothing<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config().recovery_grace(secs(3))).await;
    let before = client.lock(NAME).await.unwrap().fence();
    client.link.cut();
    server.restart();
    outlives(&server, secs(3));
    client.link.heal();
    eventually("the client is back", async || {
        client.info(NAME).await.is_ok()
    })
    .await;
    assert!(client.try_lock(NAME).await.unwrap().unwrap().fence() > before);
}

async fn a_grace_of_zero_costs_nothing<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), no_grace()).await;
    let guard = client.lock(NAME).lease(secs(600)).await.unwrap();
    assert!(guard.remaining() > secs(500));
    server.call::<()>("FLUSHALL");
    assert!(client.try_lock("other").await.unwrap().is_some());
    soon("the holder is told", guard.lost()).await;
}

async fn attaching_a_replica_starts_no_pause() {
    let [server, replica] = <[_; 2]>::try_from(start_many(2, |_| Server::start())).unwrap();
    let client = client(&server.url()).await;
    let line = server.info("master_replid");
    replica.replicate(&server);
    assert_ne!(server.info("master_replid"), line);
    sees_no_pause(&newcomer::<RedisRs>(&server.url()).await, NAME).await;
    sees_no_pause(&client, NAME).await;
}

async fn waiters_send_nothing_through_a_pause_and_none_fails() {
    let server = Server::start();
    // The pause is longer than the default wait, and does not count against it.
    let client = connect::<RedisRs>(&server.url(), config().wait(GRACE / 2)).await;
    server.call::<()>("FLUSHALL");
    let left = sees_grace(&client, NAME).await;
    let names: Vec<String> = (0..100).map(|index| index.to_string()).collect();
    let before = client.link.requests();
    let waiters = join_all(names.iter().map(|name| client.lock(name).into_future()));
    let count_requests = async {
        tokio::time::sleep(left / 2).await;
        client.link.requests() - before
    };
    let (guards, sent) = tokio::join!(waiters, count_requests);
    // Each waiter may ask once, and the client checks the server every second.
    assert!(sent <= names.len() + GRACE.as_secs() as usize, "{sent}");
    assert_eq!(guards.into_iter().find_map(Result::err), None);
}
