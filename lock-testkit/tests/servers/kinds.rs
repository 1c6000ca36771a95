//! The other kinds of lock, on servers that forget or disagree.

use std::assert_matches;

use distlock::Guard;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_testkit::servers::{Cluster, Server, start_many};
use lock_testkit::{Client, eventually, soon, stays_held};

use crate::contest::*;
use crate::support::{RedisRs, quorum_url};

on_one_driver![
    every_kind_survives_an_empty_restart,
    every_kind_survives_a_restart_from_a_stale_snapshot,
    every_kind_survives_a_flush_of_a_cluster,
    every_kind_survives_the_restart_of_a_majority,
    majorities_that_each_have_room_admit_no_more_than_the_capacity,
    many_names_raise_the_counter_of_each_slot,
    a_name_that_was_deleted_unseen_gets_no_higher_fence,
    a_stale_snapshot_does_not_revive_a_ticket,
    a_downgrade_that_the_server_forgot_costs_no_lock,
    tries_that_queue_behind_each_other_are_not_busy,
    a_plain_lock_is_excluded_by_a_group,
];

pub async fn hold_every_kind(a: &Client, b: &Client) -> Vec<Guard> {
    let mut downgraded = a.lock("catalog").await.unwrap();
    downgraded.downgrade().await.unwrap();
    let ticket = a.lock("passed").await.unwrap().into_ticket().await.unwrap();
    let others = [
        b.read("catalog"),
        a.semaphore("gpu", 3).acquire(2),
        b.semaphore("gpu", 3).acquire(1),
        a.lock_all(["account:1", "account:2"]),
        a.election("leader").campaign("a"),
        b.redeem(&ticket),
        a.lock("bounded")
            .hold_at_least(secs(600))
            .hold_at_most(secs(900)),
    ];
    let mut guards = vec![downgraded];
    for request in others {
        guards.push(request.await.unwrap());
    }
    guards.extend(a.try_lock("cron").once_per(MONTH).await.unwrap());
    guards
}

async fn every_kind_survives(url: &str, fault: impl FnOnce()) {
    let [a, b, rival] = clients(url).await;
    let guards = hold_every_kind(&a, &b).await;
    fault();
    // On Cluster, each primary's pause starts when a client first gets there.
    for name in [
        "other",
        "gpu",
        "catalog",
        "account:1",
        "account:2",
        "passed",
        "cron",
        "bounded",
    ] {
        sees_grace(&rival, name).await;
    }
    join_all(
        guards
            .iter()
            .map(|guard| stays_held(guard, GRACE + secs(1))),
    )
    .await;
    pause_ends(&rival).await;

    let one_more = rival.semaphore("gpu", 3).acquire(1);
    assert!(one_more.if_free().await.unwrap().is_none());
    for name in ["catalog", "account:1", "account:2", "passed"] {
        assert!(rival.try_lock(name).await.unwrap().is_none(), "{name}");
    }
    assert!(rival.read("catalog").if_free().await.unwrap().is_some());
    assert_eq!(
        rival
            .election("leader")
            .leader()
            .await
            .unwrap()
            .unwrap()
            .value,
        "a"
    );

    let highest = guards.iter().map(Guard::fence).max().unwrap();
    for guard in guards {
        guard.unlock().await.unwrap();
    }
    let all = soon("the permits are free", rival.semaphore("gpu", 3).acquire(3)).await;
    assert!(all.unwrap().fence() > highest);
    assert_eq!(rival.once_per("cron", MONTH, async |_| ()).await, Ok(None));
    assert!(rival.try_lock("bounded").await.unwrap().is_none());
}

async fn every_kind_survives_an_empty_restart() {
    let server = Server::start();
    every_kind_survives(&server.url(), || server.restart()).await;
}

/// The snapshot has a writer where there are readers now, and permits that were given back.
async fn every_kind_survives_a_restart_from_a_stale_snapshot() {
    let server = Server::start();
    let earlier = client(&server.url()).await;
    let in_the_snapshot = [
        earlier.lock("catalog").lease(secs(600)),
        earlier.semaphore("gpu", 3).acquire(1).lease(GRACE),
        earlier.semaphore("gpu", 3).acquire(2).lease(GRACE),
        earlier.read("account:1").lease(secs(600)),
        earlier.read("account:1").lease(secs(601)),
    ];
    let in_the_snapshot = join_all(in_the_snapshot.map(IntoFuture::into_future)).await;
    assert!(in_the_snapshot.iter().all(Result::is_ok));
    server.call::<()>("SAVE");
    earlier.close().await.unwrap();
    every_kind_survives(&server.url(), || server.restart()).await;
}

async fn every_kind_survives_a_flush_of_a_cluster() {
    let cluster = Cluster::start(false, 15_000);
    let flush = || cluster.nodes.iter().for_each(|node| node.call("FLUSHALL"));
    every_kind_survives(&cluster.url(), flush).await;
}

async fn every_kind_survives_the_restart_of_a_majority() {
    let nodes = start_many(3, |_| Server::start());
    let restart = || nodes[..2].iter().for_each(Server::restart);
    every_kind_survives(&quorum_url(&nodes), restart).await;
}

/// Each client misses another node, so no node sees more than two of the three.
async fn majorities_that_each_have_room_admit_no_more_than_the_capacity() {
    let nodes = start_many(3, |_| Server::start());
    let url = quorum_url(&nodes);
    let clients = clients::<3>(&url).await;
    for (client, node) in clients.iter().zip(&nodes) {
        client.link.cut_from(node.address());
    }
    let first = clients[0].semaphore("gpu", 2).acquire(1).await.unwrap();
    let _second = clients[1].semaphore("gpu", 2).acquire(1).await.unwrap();
    let third = clients[2].semaphore("gpu", 2);
    assert!(third.acquire(1).if_free().await.unwrap().is_none());
    drop(first);
    drop(soon("the third enters", third.acquire(1)).await.unwrap());
}

/// The counter of one name's slot is far ahead, as after a day on a primary whose clock was wrong.
async fn many_names_raise_the_counter_of_each_slot() {
    let cluster = Cluster::start(false, 15_000);
    let client = client(&cluster.url()).await;
    client.lock("a").await.unwrap().unlock().await.unwrap();
    let node = &cluster.nodes[Cluster::first_owner(cluster.slot("lock:a"))];
    let [record] = node.keys("~distlock:record").try_into().unwrap();
    let (counter_offset, far) = (51, 5_000_000_000_000_000u64);
    node.send::<()>(("SETRANGE", record, counter_offset, far))
        .unwrap();

    let both = client.lock_all(["a", "b"]).await.unwrap();
    let fence = both.fence();
    both.unlock().await.unwrap();
    assert!(fence > far << 10 && client.lock("b").await.unwrap().fence() > fence);
}

async fn a_name_that_was_deleted_unseen_gets_no_higher_fence() {
    let server = Server::start();
    let url = server.url();
    let [ours, theirs] = clients(&url).await;
    let last = theirs.lock("b").await.unwrap();
    let interfere = async {
        let waits = async || theirs.info("b").await.unwrap().unwrap().waiters == 1;
        eventually("it waits for the last name", waits).await;
        server.call::<()>("DEL lock:a");
        let successor = theirs.lock("a").await.unwrap();
        last.unlock().await.unwrap();
        successor
    };
    let (both, _successor) = tokio::join!(ours.lock_all(["a", "b"]).wait(secs(2)), interfere);
    assert_matches!(both, Err(distlock::Error::Timeout { .. }));
}

async fn a_stale_snapshot_does_not_revive_a_ticket() {
    let server = Server::start();
    let client = connect::<RedisRs>(&server.url(), config().recovery_grace(secs(3))).await;
    let guard = client.lock(NAME).lease(secs(600)).await.unwrap();
    let ticket = guard.into_ticket().await.unwrap();
    server.call::<()>("SAVE");
    client
        .redeem(&ticket)
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    server.restart();
    pause_ends(&client).await;
    let again = client.redeem(&ticket).await;
    assert_matches!(again, Err(distlock::Error::Lost { .. }));
}

async fn a_downgrade_that_the_server_forgot_costs_no_lock() {
    let server = Server::start();
    let url = server.url();
    let [a, b] = clients(&url).await;
    let mut writer = a.lock(NAME).await.unwrap();
    server.call::<()>("SAVE");
    writer.downgrade().await.unwrap();
    let reader = b.read(NAME).await.unwrap();
    b.link.cut();
    a.link.cut();
    server.restart();
    for (client, guard) in [(&b, &reader), (&a, &writer)] {
        client.link.heal();
        eventually("it is confirmed", async || {
            guard.extend(secs(30)).await.is_ok()
        })
        .await;
    }
    assert_eq!(a.info(NAME).await.unwrap().unwrap().holders.len(), 2);
}

/// Tries with different labels are asked one by one, which here takes longer than the timeout.
async fn tries_that_queue_behind_each_other_are_not_busy() {
    let server = Server::start();
    let client = client(&server.url()).await;
    client.link.delay(millis(25));
    let gpu = client.semaphore("gpu", 60);
    let tries = (0..60).map(|n| gpu.acquire(1).label(n.to_string()).if_free().into_future());
    let tries = join_all(tries).await;
    assert!(
        tries.iter().all(|tried| matches!(tried, Ok(Some(_)))),
        "{:?}",
        tries.last()
    );
}

async fn a_plain_lock_is_excluded_by_a_group() {
    let server = Server::start();
    let client = client(&server.url()).await;
    let plain_lock = || server.call::<bool>(&format!("SET {KEY} theirs NX PX 60000"));
    let mut readers = Vec::new();
    for lease in [secs(20), secs(600)] {
        readers.push(client.read(NAME).lease(lease).await.unwrap());
    }
    readers.pop().unwrap().unlock().await.unwrap();
    assert!(!plain_lock() && server.call::<u64>(&format!("PTTL {KEY}")) <= 20_000);
    drop(readers);
    eventually("the plain lock is taken", async || plain_lock()).await;
    assert!(client.read(NAME).if_free().await.unwrap().is_none());
}
