//! Servers that evict keys when their memory is full.

use distlock::prelude::*;
use distlock::{Error, Guard};
use futures_util::future::join_all;
use lock_testkit::servers::{Cluster, Server, start_many};
use lock_testkit::{Client, LEASE, eventually, soon, stays_held};

use crate::cluster::NEVER_DOWN;
use crate::contest::*;
use crate::kinds::hold_every_kind;
use crate::support::{RedisRs, quorum_url};

on_one_driver![
    volatile_lru_that_is_switched_on_later_gives_no_second_holder,
    under_volatile_lru_no_key_has_a_ttl_and_a_flood_evicts_no_lock,
    a_crashed_holders_keys_are_swept_from_one_server,
    a_crashed_holders_keys_are_swept_from_a_cluster,
    keys_that_a_snapshot_brings_back_are_swept_from_a_quorums_node,
    keys_are_swept_when_both_the_record_and_the_policy_are_gone,
    allkeys_lru_is_refused,
    allkeys_lru_that_is_switched_on_later_stops_only_new_grants,
    with_eviction_allowed_the_holder_sees_its_loss,
];

pub fn evict_by(server: &Server, policy: &str) {
    server.call::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
    server.call::<()>("CONFIG SET maxmemory 8mb");
}

/// Writes cache entries of many times the server's memory.
fn flood(server: &Server) {
    let evicted = || server.info("evicted_keys").unwrap().parse::<u32>().unwrap();
    let (enough, value) = (evicted() + 5000, vec![b'x'; 10_000]);
    let client = ::redis::Client::open(server.url()).unwrap();
    let mut connection = client.get_connection().unwrap();
    while evicted() < enough {
        let mut entries = ::redis::pipe();
        for _ in 0..100 {
            entries.set_ex(format!("cache:{}", fastrand::u64(..)), &value, 3600);
        }
        entries.exec(&mut connection).unwrap();
    }
}

async fn all_stay_busy(guards: &[Guard], rival: &Client) {
    for guard in guards {
        let tried = rival.try_lock(guard.name()).await;
        assert!(
            matches!(tried, Ok(None) | Err(Error::Recovering { .. })) && guard.is_held(),
            "{tried:?} beside {guard:?}"
        );
    }
}

async fn volatile_lru_that_is_switched_on_later_gives_no_second_holder() {
    let server = Server::start();
    let [holder, rival] = clients(&server.url()).await;
    let take = async |index| holder.lock(&format!("{NAME}-{index}")).await.unwrap();
    let guards = join_all((0..20).map(take)).await;
    evict_by(&server, "volatile-lru");
    flood(&server);
    all_stay_busy(&guards, &rival).await;
    pause_ends(&rival).await;
    flood(&server);
    all_stay_busy(&guards, &rival).await;
    sees_no_pause(&rival, "free").await;
}

async fn under_volatile_lru_no_key_has_a_ttl_and_a_flood_evicts_no_lock() {
    let server = Server::start();
    evict_by(&server, "volatile-lru");
    let [a, b, rival] = clients(&server.url()).await;
    let mut guards = hold_every_kind(&a, &b).await;
    let ticket = a.lock("ticket").await.unwrap().into_ticket().await.unwrap();
    let guard = a.lock(NAME).await.unwrap();
    let release = async {
        let waits = async || a.info(NAME).await.unwrap().unwrap().waiters == 1;
        eventually("b waits", waits).await;
        guard.extend(secs(60)).await.unwrap();
        for key in server.traces("lock:") {
            assert_eq!(server.send(("PTTL", &key)), Ok(-1), "{key}");
        }
        flood(&server);
        guard.unlock().await.unwrap();
    };
    let (next, ()) = tokio::join!(b.lock(NAME).wait(secs(60)), release);
    guards.extend([next.unwrap(), b.redeem(&ticket).await.unwrap()]);
    flood(&server);
    all_stay_busy(&guards, &rival).await;
    sees_no_pause(&rival, "free").await;
    assert!(rival.info(NAME).await.unwrap().unwrap().time_left.is_some());
}

/// The client that is left has never used those names, or on Cluster their slots.
async fn a_crashed_holders_keys_are_swept(url: &str, servers: &[Server]) {
    servers
        .iter()
        .for_each(|server| evict_by(server, "volatile-lru"));
    let short_lease = || connect::<RedisRs>(url, config().lease(2 * LEASE));
    let (a, b, survivor) = tokio::join!(short_lease(), short_lease(), client(url));
    let kept = survivor.lock(NAME).await.unwrap();
    let names = (0..10).map(|index| format!("crashed-{index}"));
    let _guards = (
        a.lock_all(names).await.unwrap(),
        a.read("crashed-readers").await.unwrap(),
        b.read("crashed-readers").await.unwrap(),
    );
    let traces = || -> Vec<_> {
        servers
            .iter()
            .flat_map(|server| server.traces("crashed"))
            .collect()
    };
    let crash = async {
        let waits = async || a.info("crashed-0").await.unwrap().unwrap().waiters == 1;
        eventually("b waits", waits).await;
        assert!(traces().len() > 11);
        a.link.cut();
        b.link.cut();
    };
    tokio::select! {
        entered = b.lock("crashed-0").into_future() => panic!("{entered:?}"),
        () = crash => {}
    }
    eventually("their keys are gone", async || traces().is_empty()).await;
    kept.unlock().await.unwrap();
}

async fn a_crashed_holders_keys_are_swept_from_one_server() {
    let servers = [Server::start()];
    a_crashed_holders_keys_are_swept(&servers[0].url(), &servers).await;
}

async fn a_crashed_holders_keys_are_swept_from_a_cluster() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    a_crashed_holders_keys_are_swept(&cluster.url(), &cluster.nodes).await;
}

/// Leaves keys with no TTL on the first of `servers`, and then has it `suffer`.
async fn keys_are_swept_after(url: &str, servers: &[Server], suffer: impl Fn(&Server)) {
    evict_by(&servers[0], "volatile-lru");
    let [crashed, _survivor] = clients(url).await;
    let _guard = crashed.lock(NAME).lease(2 * LEASE).await.unwrap();
    let is_there = || !servers[0].traces(NAME).is_empty();
    eventually("it has the lock", async || is_there()).await;
    crashed.link.cut();
    suffer(&servers[0]);
    assert_eq!(servers[0].send(("PTTL", KEY)), Ok(-1));
    eventually("the key is gone", async || !is_there()).await;
}

async fn keys_that_a_snapshot_brings_back_are_swept_from_a_quorums_node() {
    let servers = start_many(3, |_| Server::start());
    let restart = |server: &Server| {
        server.call::<()>("SAVE");
        server.restart();
    };
    keys_are_swept_after(&quorum_url(&servers), &servers, restart).await;
}

async fn keys_are_swept_when_both_the_record_and_the_policy_are_gone() {
    let servers = [Server::start()];
    let forget = |server: &Server| {
        server.call::<()>("CONFIG SET maxmemory-policy noeviction");
        server.call::<()>("DEL lock:~distlock:record");
    };
    keys_are_swept_after(&servers[0].url(), &servers, forget).await;
}

fn gives_the_fix(error: &Error) -> bool {
    let words = ["allkeys-", "noeviction", "allow_eviction"];
    matches!(error, Error::Refused(why) if words.iter().all(|word| why.contains(word)))
}

async fn allkeys_lru_is_refused() {
    let server = Server::start();
    evict_by(&server, "allkeys-lru");
    let error = distlock::connect(&server.url()).await.unwrap_err();
    assert!(gives_the_fix(&error), "{error}");
    // With no limit on memory, the policy never applies.
    server.call::<()>("CONFIG SET maxmemory 0");
    distlock::connect(&server.url()).await.unwrap();
}

async fn allkeys_lru_that_is_switched_on_later_stops_only_new_grants() {
    let server = Server::start();
    let holder = client(&server.url()).await;
    let guard = holder.lock(NAME).lease(4 * LEASE).await.unwrap();
    evict_by(&server, "allkeys-lru");
    eventually("grants are refused", async || {
        let tried = holder.try_lock("other").await;
        tried.is_err_and(|error| gives_the_fix(&error))
    })
    .await;
    stays_held(&guard, GRACE + secs(1)).await;
    guard.unlock().await.unwrap();
    assert_eq!(server.traces(NAME), [""; 0]);

    server.call::<()>("CONFIG SET maxmemory-policy noeviction");
    eventually("grants are no longer refused", async || {
        !matches!(holder.try_lock("other").await, Err(Error::Refused(_)))
    })
    .await;
    pause_ends(&holder).await;
}

/// The record is used all the time, so a lock is evicted long before it. `DEL` does the same.
async fn with_eviction_allowed_the_holder_sees_its_loss() {
    let server = Server::start();
    evict_by(&server, "allkeys-lru");
    let client = connect::<RedisRs>(&server.url(), config().allow_eviction(true)).await;
    let guard = client.lock(NAME).lease(secs(6)).await.unwrap();
    server.call::<()>(&format!("DEL {KEY}"));
    soon("the holder is told", guard.lost()).await;
    assert!(client.lock(NAME).await.unwrap().fence() > guard.fence());
}
