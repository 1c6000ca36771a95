//! Failovers under Sentinel.

use std::assert_matches;

use distlock::Error;
use distlock::prelude::*;
use lock_testkit::servers::{SentinelSet, Server, wait_until};
use lock_testkit::{eventually, stays_held};
use tokio::task::JoinSet;

use crate::contest::*;
use crate::support::Driver;

on_each_driver![
    a_planned_failover_and_a_failback,
    a_planned_failover_that_loses_the_lock,
    a_planned_failover_fails_no_call_on_default_settings,
    a_failover_that_loses_no_write_costs_no_pause,
    a_crash_with_the_lock_replicated,
    a_crash_that_loses_the_lock,
    a_holder_that_reaches_only_the_deposed_primary_is_told_first,
    a_holder_that_reaches_both_primaries_follows_the_sentinels,
    a_former_primary_that_was_never_a_replica_starts_a_pause,
    a_holder_survives_a_flush_and_an_empty_restart,
    a_sentinel_that_has_forgotten_the_others_is_no_majority,
    grants_can_wait_for_the_replica,
    one_listed_sentinel_finds_the_others_and_wrong_urls_say_why,
];

/// For cases in which nothing crashes, so that a busy machine starts no failover by itself.
const NEVER_DOWN: u32 = 60_000;
const SOON_DOWN: u32 = 1_500;

async fn a_planned_failover_and_a_failback<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    let mut contest = Contest::start::<D>(&set.url()).await;
    let [first, second] = [&set.servers[0], &set.servers[1]];
    second.catch_up_with(first);
    set.fail_over_to(second);
    contest.is_recovered().await;

    first.replicate(second);
    set.fail_over_to(first);
    contest.join(newcomer::<D>(&set.url()).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn a_planned_failover_fails_no_call_on_default_settings<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    let (url, [primary, replica]) = (D::url(&set.url()), [&set.servers[0], &set.servers[1]]);
    let locks = distlock::connect(&url).await.unwrap();
    let held = locks.lock(NAME).await.unwrap();
    replica.catch_up_with(primary);

    let (caller, (stop, stopped)) = (locks.clone(), tokio::sync::watch::channel(()));
    let calls = tokio::spawn(async move {
        // Each call is a task of its own, so that calls start at every stage of the failover.
        let mut calls = JoinSet::new();
        while stopped.has_changed().is_ok() {
            let (caller, name) = (caller.clone(), format!("call-{}", calls.len()));
            calls.spawn(async move { caller.lock(&name).await.map(drop) });
            tokio::time::sleep(millis(20)).await;
        }
        calls.join_all().await
    });
    set.fail_over_to(replica);
    let newcomer = distlock::connect(&url).await.unwrap();
    let _granted = newcomer.lock("after").await.unwrap();
    assert_eq!(replica.keys("lock:after").len(), 1);
    drop(stop);

    let failures = Vec::from_iter(calls.await.unwrap().into_iter().filter_map(Result::err));
    assert!(failures.is_empty(), "{failures:?}");
    assert!(newcomer.try_lock(NAME).await.unwrap().is_none());
    held.unlock().await.unwrap();
}

/// `FAILOVER` stops writes until the replica has them all, which `SENTINEL FAILOVER` does not.
async fn a_failover_that_loses_no_write_costs_no_pause<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    let (url, [old, new]) = (set.url(), [&set.servers[0], &set.servers[1]]);
    let contest = Contest::start::<D>(&url).await;
    let ticket = contest
        .holder
        .lock("ticket")
        .lease(secs(120))
        .await
        .unwrap();
    let ticket = ticket.into_ticket().await.unwrap();

    old.call::<()>("FAILOVER");
    wait_until("the replica is promoted", || new.is_primary());
    point_at(&set, new);

    let newcomer = newcomer::<D>(&url).await;
    for client in [&newcomer, &contest.contender] {
        sees_no_pause(client, "free").await;
        assert!(client.try_lock(NAME).await.unwrap().is_none());
    }
    let redeemed = newcomer.redeem(&ticket).await.unwrap();
    redeemed.unlock().await.unwrap();
    contest.holder_keeps_it().await;
}

/// Has the Sentinels name `primary`, with no failover of their own.
fn point_at(set: &SentinelSet, primary: &Server) {
    for sentinel in &set.sentinels {
        sentinel.call::<()>("SENTINEL REMOVE main");
    }
    for sentinel in &set.sentinels {
        let port = primary.port();
        sentinel.call::<()>(&format!("SENTINEL MONITOR main 127.0.0.1 {port} 2"));
    }
}

async fn fails_over<D: Driver>(crashes: bool, is_replicated: bool) {
    let set = SentinelSet::start(if crashes { SOON_DOWN } else { NEVER_DOWN });
    set.agree_on_a_leader();
    let (url, [primary, replica]) = (set.url(), [&set.servers[0], &set.servers[1]]);
    let mut contest = Contest::before_failover::<D>(&url, primary, replica, is_replicated).await;
    if crashes {
        primary.crash();
        wait_until("the replica is the primary", || set.is_primary(replica));
    } else {
        set.fail_over_to(replica);
    }
    contest.join(newcomer::<D>(&url).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn a_planned_failover_that_loses_the_lock<D: Driver>() {
    fails_over::<D>(false, false).await;
}

async fn a_crash_with_the_lock_replicated<D: Driver>() {
    fails_over::<D>(true, true).await;
}

async fn a_crash_that_loses_the_lock<D: Driver>() {
    fails_over::<D>(true, false).await;
}

/// The Sentinels and the replica lose the primary, which goes on serving clients.
async fn split_brain<D: Driver>(holder_is_cut_off: bool) -> (SentinelSet, Contest) {
    let set = SentinelSet::start(SOON_DOWN);
    set.agree_on_a_leader();
    let contest = Contest::start::<D>(&set.url()).await;
    if holder_is_cut_off {
        for server in set.sentinels.iter().chain(&set.servers[1..]) {
            contest.holder.link.cut_from(server.address());
        }
    }
    set.isolate(&[&set.servers[0]]);
    wait_until("the replica is the primary", || {
        set.is_primary(&set.servers[1])
    });
    set.servers[0].call::<()>("SET still writable");
    (set, contest)
}

async fn a_holder_that_reaches_only_the_deposed_primary_is_told_first<D: Driver>() {
    let (_set, contest) = split_brain::<D>(true).await;
    contest.holder_is_told_first().await;
}

async fn a_holder_that_reaches_both_primaries_follows_the_sentinels<D: Driver>() {
    let (_set, contest) = split_brain::<D>(false).await;
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

/// Its record is intact and as old as a grace, so only the clients know that it has missed locks.
async fn a_former_primary_that_was_never_a_replica_starts_a_pause<D: Driver>() {
    let (set, former) = (SentinelSet::start(NEVER_DOWN), Server::start());
    drop(connect::<D>(&former.url(), config()).await);
    let contest = Contest::start::<D>(&set.url()).await;
    stays_held(&contest.guard, GRACE).await;
    point_at(&set, &former);
    contest.is_recovered().await;
    assert!(contest.guard.is_held());
}

async fn a_holder_survives_a_flush_and_an_empty_restart<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    let mut contest = Contest::start::<D>(&set.url()).await;
    set.servers[0].call::<()>("FLUSHALL");
    contest.is_recovered().await;
    set.servers[0].restart();
    contest.join(newcomer::<D>(&set.url()).await);
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn grants_can_wait_for_the_replica<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    grants_wait_for::<D>(&set.url(), &set.servers[1]).await;
}

async fn one_listed_sentinel_finds_the_others_and_wrong_urls_say_why<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    let listed = set.sentinels[0].address();
    for (url, hint) in [
        (format!("redis-sentinel://{listed}/other"), "\"other\""),
        (format!("redis://{listed}"), "redis-sentinel://"),
    ] {
        let error = distlock::connect(&D::url(&url)).await.unwrap_err();
        assert_matches!(&error, Error::Refused(why) if why.contains(hint));
    }

    let watcher = "ACL SETUSER watcher on >secret -@all +sentinel|get-master-addr-by-name +sentinel|sentinels +sentinel|myid +ping";
    set.sentinels[0].call::<()>(watcher);
    let denied =
        format!("redis-sentinel://{listed}/main?sentinel_username=watcher&sentinel_password=wrong");
    assert_matches!(
        distlock::connect(&D::url(&denied)).await,
        Err(Error::Refused(_))
    );
    for sentinel in &set.sentinels[1..] {
        sentinel.call::<()>(watcher);
    }
    let client = connect::<D>(&denied.replace("wrong", "secret"), config()).await;
    let guard = client.lock(NAME).lease(secs(5)).await.unwrap();
    set.sentinels[0].crash();
    stays_held(&guard, secs(6)).await;

    set.sentinels[1].crash();
    eventually("no majority is left", async || {
        client
            .try_lock("other")
            .await
            .is_err_and(|e| e.is_unreachable())
    })
    .await;
}

/// It knows no peers, so by its own account it is a majority.
async fn a_sentinel_that_has_forgotten_the_others_is_no_majority<D: Driver>() {
    let set = SentinelSet::start(NEVER_DOWN);
    let ([old, new], forgetful) = ([&set.servers[0], &set.servers[1]], &set.sentinels[2]);
    forgetful.crash();
    set.fail_over_to(new);
    // No other Sentinel may greet it, or demote the old primary.
    set.sentinels[..2].iter().for_each(Server::crash);
    old.call::<()>("REPLICAOF NO ONE");
    forgetful.restart_from_first_config();
    let (_, named): (String, u16) = forgetful.call("SENTINEL GET-MASTER-ADDR-BY-NAME main");
    assert_eq!(named, old.port());
    let peers: Vec<::redis::Value> = forgetful.call("SENTINEL SENTINELS main");
    assert_eq!(peers, []);

    let error = distlock::connect(&D::url(&set.url())).await.unwrap_err();
    assert_matches!(&error, Error::Unreachable(why) if why.contains("no majority"));
}
