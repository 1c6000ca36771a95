//! One server that forgets.

use distlock::prelude::*;
use distlock::{Config, Error};
use lock_testkit::servers::{Server, start_many, wait_until};
use lock_testkit::{eventually, soon};

use crate::contest::*;
use crate::support::Driver;

on_each_driver![
    a_holder_survives_an_empty_restart,
    a_holder_survives_a_restart_from_a_stale_snapshot,
    a_holder_survives_a_restart_from_the_append_only_file,
    a_holder_survives_a_flush,
    a_holder_survives_a_failback_on_an_open_connection,
    a_holder_that_misses_the_restart_is_told_first,
    a_new_client_sees_a_stale_snapshot_by_itself,
    the_default_grace_is_thirty_seconds,
    the_longest_grace_in_use_applies,
    an_old_restart_costs_nothing,
    a_grace_of_zero_costs_nothing,
    attaching_a_replica_starts_no_grace,
];

/// Restarts `server` under `contest`, and adds a rival that has never seen it.
async fn survives_restart<D: Driver>(server: &Server, mut contest: Contest) {
    server.restart();
    contest.join(connect::<D>(&server.url(), config()).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn a_holder_survives_an_empty_restart<D: Driver>() {
    let server = Server::start();
    survives_restart::<D>(&server, Contest::start::<D>(&server.url()).await).await;
}

async fn a_holder_survives_a_restart_from_a_stale_snapshot<D: Driver>() {
    let server = Server::start();
    let earlier = connect::<D>(&server.url(), config()).await;
    let in_the_snapshot = earlier.lock(NAME).lease(secs(600)).await.unwrap();
    server.call::<()>("SAVE");
    in_the_snapshot.unlock().await.unwrap();
    drop(earlier);
    survives_restart::<D>(&server, Contest::start::<D>(&server.url()).await).await;
}

async fn a_holder_survives_a_restart_from_the_append_only_file<D: Driver>() {
    let server = Server::start_with("appendonly yes");
    survives_restart::<D>(&server, Contest::start::<D>(&server.url()).await).await;
}

async fn a_holder_survives_a_flush<D: Driver>() {
    let server = Server::start();
    let contest = Contest::start::<D>(&server.url()).await;
    server.call::<()>("FLUSHALL");
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

/// The same process is the primary before and after, with the record and without the lock.
async fn a_holder_survives_a_failback_on_an_open_connection<D: Driver>() {
    let [server, other] = <[_; 2]>::try_from(start_many(2, |_| Server::start())).unwrap();
    let (url, follow) = (server.url(), |of: &Server| {
        format!("REPLICAOF 127.0.0.1 {}", of.port())
    });
    let holder = connect::<D>(&url, config()).await;
    other.call::<()>(&follow(&server));
    other.catch_up_with(&server);
    other.call::<()>("REPLICAOF NO ONE");
    let guard = holder.lock(NAME).await.unwrap();

    holder.link.hold_requests();
    server.call::<()>(&follow(&other));
    wait_until("the lock is gone", || {
        server.try_call("EXISTS lock:order") == Ok(0)
    });
    server.catch_up_with(&other);
    server.call::<()>("REPLICAOF NO ONE");
    let newcomer = connect::<D>(&url, config()).await;
    assert!(matches!(
        newcomer.try_lock(NAME).await,
        Err(Error::Recovering { .. })
    ));
    holder.link.heal();
    eventually("the holder has it back", async || {
        server.call("EXISTS lock:order")
    })
    .await;
    assert!(guard.is_held());
}

async fn a_holder_that_misses_the_restart_is_told_first<D: Driver>() {
    let server = Server::start();
    let contest = Contest::start::<D>(&server.url()).await;
    contest.holder.link.black_hole();
    server.restart();
    contest.holder_is_told_first().await;
}

async fn a_new_client_sees_a_stale_snapshot_by_itself<D: Driver>() {
    let server = Server::start();
    let holder = connect::<D>(&server.url(), config()).await;
    server.call::<()>("SAVE");
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.black_hole();
    server.restart();
    let newcomer = connect::<D>(&server.url(), config()).await;
    let next = newcomer.lock(NAME).wait(3 * GRACE).await.unwrap();
    assert!(!guard.is_held() && next.fence() > guard.fence());
}

async fn the_default_grace_is_thirty_seconds<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), Config::default()).await;
    server.call::<()>("FLUSHALL");
    let left = sees_grace(&client, NAME).await;
    assert!(left > secs(20) && left <= secs(30), "{left:?}");
    let waited = client.lock(NAME).wait(millis(50)).await;
    assert!(
        matches!(waited, Err(Error::Recovering { .. })),
        "{waited:?}"
    );
}

async fn the_longest_grace_in_use_applies<D: Driver>() {
    let server = Server::start();
    let careful = connect::<D>(&server.url(), config().recovery_grace(secs(100))).await;
    let careless = connect::<D>(&server.url(), config().recovery_grace(secs(0))).await;
    careful.link.black_hole();
    server.call::<()>("FLUSHALL");
    assert!(sees_grace(&careless, NAME).await > secs(80));
}

async fn an_old_restart_costs_nothing<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config().recovery_grace(secs(3))).await;
    let before = client.lock(NAME).await.unwrap().fence();
    client.link.cut();
    server.restart();
    let uptime = || {
        server
            .info("uptime_in_seconds")
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    wait_until("the restart is long ago", || uptime() > 4);
    client.link.heal();
    eventually("the client is back", async || {
        client.info(NAME).await.is_ok()
    })
    .await;
    assert!(client.try_lock(NAME).await.unwrap().unwrap().fence() > before);
}

async fn a_grace_of_zero_costs_nothing<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config().recovery_grace(secs(0))).await;
    let guard = client.lock(NAME).lease(secs(600)).await.unwrap();
    assert!(guard.remaining() > secs(500));
    server.call::<()>("FLUSHALL");
    assert!(client.try_lock("other").await.unwrap().is_some());
    soon("the holder is told", guard.lost()).await;
}

async fn attaching_a_replica_starts_no_grace<D: Driver>() {
    let [server, replica] = <[_; 2]>::try_from(start_many(2, |_| Server::start())).unwrap();
    let client = connect::<D>(&server.url(), config()).await;
    let line = server.info("master_replid");
    replica.call::<()>(&format!("REPLICAOF 127.0.0.1 {}", server.port()));
    replica.catch_up_with(&server);
    assert_ne!(server.info("master_replid"), line);
    for client in [connect::<D>(&server.url(), config()).await, client] {
        client
            .try_lock(NAME)
            .await
            .unwrap()
            .unwrap()
            .unlock()
            .await
            .unwrap();
    }
}
