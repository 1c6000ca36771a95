//! Failovers and resharding in a Cluster.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use distlock::Error;
use distlock::prelude::*;
use lock_testkit::servers::{Cluster, Server, wait_until};
use lock_testkit::{Client, eventually, soon};
use tokio::task::JoinSet;

use crate::contest::*;
use crate::managed::{documented_user, exercise};
use crate::support::{Driver, RedisRs};

on_each_driver![
    a_planned_failover_and_a_failback_cost_no_pause_and_no_ticket,
    a_crash_that_loses_the_lock,
    grants_can_wait_for_the_replica,
    slots_migrate_under_holders_and_waiters,
    a_frozen_primary_stops_only_its_own_locks,
    the_documented_acl_user_and_a_tagged_prefix_work,
];
on_one_driver![
    a_forced_failover_that_loses_the_lock,
    a_crash_with_the_lock_replicated,
    a_holder_that_reaches_only_the_deposed_primary_is_told_first,
    a_holder_survives_a_flush_and_an_empty_restart,
    a_holder_survives_a_restart_from_a_stale_snapshot,
];

/// For cases in which nothing crashes, so that a busy machine starts no failover by itself.
pub const NEVER_DOWN: u32 = 60_000;
const SOON_DOWN: u32 = 2_000;

/// The primary that has [`KEY`] at the start, and its replica if it has one.
pub fn owners(cluster: &Cluster) -> (&Server, &Server) {
    let index = Cluster::first_owner(cluster.slot(KEY));
    (
        &cluster.nodes[index],
        &cluster.nodes[(index + 3) % cluster.nodes.len()],
    )
}

/// Makes `node` a Cluster by itself.
pub fn takes_every_slot(node: &Server) {
    let slots = Vec::from_iter(0..16384);
    node.send::<()>(("CLUSTER", "ADDSLOTS", slots)).unwrap();
    let state = || node.call::<String>("CLUSTER INFO");
    wait_until("it is up", || state().contains("cluster_state:ok"));
}

/// A manual failover lapses after 5 s, which a busy machine can take.
fn takes_over(replica: &Server, command: &str) {
    let mut ask_at = Instant::now();
    wait_until("the replica has taken over", || {
        if ask_at <= Instant::now() {
            let _ = replica.try_call::<()>(command);
            ask_at = Instant::now() + secs(6);
        }
        replica.is_primary()
    });
}

/// A name that is in another slot of the same primary as [`NAME`], or on another primary.
pub fn other_name(cluster: &Cluster, on_the_same_primary: bool) -> String {
    let owner = |name: &str| Cluster::first_owner(cluster.slot(&format!("lock:{name}")));
    let mut names = (0..).map(|index| format!("other-{index}"));
    names
        .find(|name| (owner(name) == owner(NAME)) == on_the_same_primary)
        .unwrap()
}

async fn a_planned_failover_and_a_failback_cost_no_pause_and_no_ticket<D: Driver>() {
    let cluster = Cluster::start(true, NEVER_DOWN);
    let (url, (first, second)) = (cluster.url(), owners(&cluster));
    let mut contest = Contest::start::<D>(&url).await;
    let (passed, never_used) = (format!("{{{KEY}}}passed"), other_name(&cluster, true));
    for (old, new) in [(first, second), (second, first)] {
        let guard = contest.contender.lock(&passed).await.unwrap();
        let ticket = guard.into_ticket().await.unwrap();
        cluster.knows_as_replica(new);
        new.catch_up_with(old);
        takes_over(new, "CLUSTER FAILOVER");
        let fresh = newcomer::<D>(&url).await;
        sees_no_pause(&fresh, &never_used).await;
        sees_no_pause(&contest.contender, &never_used).await;
        fresh.redeem(&ticket).await.unwrap().unlock().await.unwrap();
        contest.join(fresh);
    }
    contest.holder_keeps_it().await;
}

async fn fails_over<D: Driver>(crashes: bool, is_replicated: bool) {
    let cluster = Cluster::start(true, if crashes { SOON_DOWN } else { NEVER_DOWN });
    let (url, (primary, replica)) = (cluster.url(), owners(&cluster));
    let mut contest = Contest::before_failover::<D>(&url, primary, replica, is_replicated).await;
    if crashes {
        // A replica that asks for votes before the voters know of the crash has to wait for 8 s.
        replica.call::<()>("CONFIG SET cluster-replica-no-failover yes");
        primary.crash();
        let knows = |node: &Server| node.call::<String>("CLUSTER NODES").contains(",fail ");
        wait_until("all know of the crash", || {
            cluster.nodes.iter().filter(|node| node.is_up()).all(knows)
        });
        replica.call::<()>("CONFIG SET cluster-replica-no-failover no");
        wait_until("the replica is elected", || replica.is_primary());
    } else {
        takes_over(replica, "CLUSTER FAILOVER FORCE");
    }
    contest.is_recovered().await;
    contest.join(newcomer::<D>(&url).await);
    contest.holder_keeps_it().await;
}

async fn a_forced_failover_that_loses_the_lock() {
    fails_over::<RedisRs>(false, false).await;
}

async fn a_crash_with_the_lock_replicated() {
    fails_over::<RedisRs>(true, true).await;
}

async fn a_crash_that_loses_the_lock<D: Driver>() {
    fails_over::<D>(true, false).await;
}

async fn a_holder_that_reaches_only_the_deposed_primary_is_told_first() {
    let cluster = Cluster::start(true, NEVER_DOWN);
    let contest = Contest::start::<RedisRs>(&cluster.url()).await;
    let (primary, replica) = owners(&cluster);
    for node in cluster
        .nodes
        .iter()
        .filter(|node| node.port() != primary.port())
    {
        contest.holder.link.cut_from(node.address());
    }
    cluster.isolate(primary);
    takes_over(replica, "CLUSTER FAILOVER FORCE");
    contest.holder_is_told_first().await;
    primary.call::<()>(&format!("SET {{{KEY}}}still writable"));
}

async fn a_holder_survives_a_flush_and_an_empty_restart() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let (url, (primary, _)) = (cluster.url(), owners(&cluster));
    let bystander = client(&url).await;
    let mut contest = Contest::start::<RedisRs>(&url).await;
    contest.holder.link.hold_requests();
    contest.contender.link.hold_requests();
    primary.call::<()>("FLUSHALL");
    // It has never used this slot, and still knows.
    sees_full_pause(&bystander, NAME).await;
    contest.holder.link.heal();
    contest.contender.link.heal();
    contest.is_recovered().await;

    primary.restart();
    contest.join(newcomer::<RedisRs>(&url).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn a_holder_survives_a_restart_from_a_stale_snapshot() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let (url, (primary, _)) = (cluster.url(), owners(&cluster));
    let earlier = client(&url).await;
    let _in_the_snapshot = earlier.lock(NAME).lease(secs(600)).await.unwrap();
    primary.call::<()>("SAVE");
    earlier.close().await.unwrap();
    let mut contest = Contest::start::<RedisRs>(&url).await;
    primary.restart();
    contest.join(newcomer::<RedisRs>(&url).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn grants_can_wait_for_the_replica<D: Driver>() {
    let cluster = Cluster::start(true, NEVER_DOWN);
    grants_wait_for::<D>(&cluster.url(), owners(&cluster).1).await;
}

async fn slots_migrate_under_holders_and_waiters<D: Driver>() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let (url, slot) = (cluster.url(), cluster.slot(KEY));
    let contest = Contest::start::<D>(&url).await;
    // Inside, how often, and the last fence.
    let seen = Arc::new((AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0)));
    let (stop, mut workers) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for _ in 0..3 {
        let (client, seen, stop): (Client, _, _) = (
            connect::<D>(&url, config()).await,
            seen.clone(),
            stop.clone(),
        );
        workers.spawn(async move {
            let (name, (inside, entries, last_fence)) = (format!("{{{KEY}}}busy"), &*seen);
            while !stop.load(SeqCst) {
                let guard = client.lock(&name).wait(secs(30)).await.unwrap();
                assert!(
                    !inside.swap(true, SeqCst)
                        && last_fence.swap(guard.fence(), SeqCst) < guard.fence()
                );
                tokio::time::sleep(millis(5)).await;
                entries.fetch_add(1, SeqCst);
                inside.store(false, SeqCst);
            }
        });
    }

    let home = Cluster::first_owner(slot);
    let node = |step: usize| &cluster.nodes[(home + step) % 3];
    // The second and third are the lowest slots of their nodes, which have the nodes' own records.
    for (slot, from, to) in [
        (slot, node(0), node(1)),
        (0, &cluster.nodes[0], &cluster.nodes[2]),
        (5461, &cluster.nodes[1], &cluster.nodes[0]),
        (slot, node(1), node(2)),
    ] {
        cluster.migrate(slot, from, to, || std::thread::sleep(millis(150)));
        let before = seen.1.load(SeqCst);
        eventually("the workers go on", async || {
            seen.1.load(SeqCst) > before + 10
        })
        .await;
    }
    stop.store(true, SeqCst);
    soon("everyone finishes", workers.join_all()).await;

    // This move stays unfinished, with the node's record gone from it.
    let (from, to) = (&cluster.nodes[2], &cluster.nodes[1]);
    cluster.start_migration(16383, from, to, || ());
    for client in [contest.contender.clone(), newcomer::<D>(&url).await] {
        for index in 0..20 {
            client
                .try_lock(&format!("free-{index}"))
                .await
                .expect("no pause")
                .unwrap()
                .unlock()
                .await
                .unwrap();
        }
    }
    contest.holder_keeps_it().await;
}

async fn a_frozen_primary_stops_only_its_own_locks<D: Driver>() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let (client, elsewhere) = (
        connect::<D>(&cluster.url(), config()).await,
        other_name(&cluster, false),
    );
    let (primary, _) = owners(&cluster);
    primary.freeze();
    let (stuck, free) = tokio::join!(client.try_lock(NAME), client.try_lock(&elsewhere));
    assert!(stuck.unwrap_err().is_unreachable() && free.unwrap().is_some());
    primary.thaw();
    assert!(client.lock(NAME).await.is_ok());
}

async fn the_documented_acl_user_and_a_tagged_prefix_work<D: Driver>() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    for node in &cluster.nodes {
        node.call::<()>(&documented_user("").replace("user ", "ACL SETUSER "));
    }
    let url = cluster.url().replace("://", "://locks:PASSWORD@");
    for prefix in ["lock:", "lock:{app}:"] {
        let config = config().prefix(prefix);
        exercise(
            &connect::<D>(&url, config.clone()).await,
            &connect::<D>(&url, config).await,
        )
        .await;
    }
    let half_a_tag = distlock::connect_with(&D::url(&url), config().prefix("lock:{app:")).await;
    assert_matches!(half_a_tag, Err(Error::Invalid(_)));
}
