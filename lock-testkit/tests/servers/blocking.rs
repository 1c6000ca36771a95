//! Callers that block: the blocking API, and async code that blocks its runtime.

use std::assert_matches;

use distlock::prelude::*;
use distlock::{Config, Error, blocking};
use lock_testkit::LEASE;
use lock_testkit::servers::{Cluster, Server, start_many};
use tokio::runtime::Builder;

use crate::contest::no_grace;
use crate::support::{Driver, Fred, RedisRs, quorum_url};

fn uses_every_kind(url: &str, prefix: &str) {
    let connect = || blocking::connect_with(url, Config::default().prefix(prefix)).unwrap();
    let (ours, theirs) = (connect(), connect());
    let is_busy = |locks: &blocking::Locks, name| locks.try_lock(name).unwrap().is_none();

    let mut outer = ours.clone().lease(2 * LEASE).lock("order").unwrap();
    let inner = ours.with_lock("order", |inner| (inner.hold_count(), inner.fence()));
    assert_eq!(inner, Ok((2, outer.fence())));
    assert!(std::thread::scope(|scope| scope
        .spawn(|| is_busy(&ours, "order"))
        .join()
        .unwrap()));
    // The thread does nothing for the lock in this time.
    assert!(!outer.lost_within(3 * LEASE) && is_busy(&theirs, "order"));
    outer.extend(secs(20)).unwrap();
    assert!(outer.remaining() > 2 * LEASE);
    outer.downgrade().unwrap();
    assert_matches!(ours.lock("order"), Err(Error::Invalid(_)));
    drop((theirs.read("order").unwrap(), outer));
    assert!(!is_busy(&theirs, "order"));

    let permits = [1, 2].map(|count| ours.semaphore("gpu", 3).acquire(count).unwrap());
    let one_more = theirs
        .clone()
        .wait(millis(10))
        .semaphore("gpu", 3)
        .acquire(1);
    assert_matches!(one_more, Err(Error::Timeout { .. }), "{permits:?}");

    let ticket = ours.lock_all(["a", "b"]).unwrap().into_ticket().unwrap();
    let both = theirs.redeem(&ticket).unwrap();
    assert_eq!(
        ours.list("b").unwrap()[0].holder().unwrap().fence,
        both.fence()
    );
    ours.force_unlock("b").unwrap();
    assert!(both.lost_within(secs(12)));

    let _leader = ours.election("leader").campaign("ours").unwrap();
    let seen = theirs.election("leader").observe().next().unwrap().unwrap();
    assert_eq!(seen.unwrap().value, "ours");
    let runs =
        [&ours, &ours, &theirs].map(|l| l.once_per("cron", secs(30 * 86_400), |_| ()).unwrap());
    assert_eq!(runs, [Some(()), None, None]);
}

fn on_both_drivers(url: &str) {
    std::thread::scope(|scope| {
        scope.spawn(|| uses_every_kind(&RedisRs::url(url), "first:"));
        uses_every_kind(&Fred::url(url), "second:");
    });
}

#[test]
fn every_kind_works_on_one_server() {
    let server = Server::start();
    on_both_drivers(&server.url());
}

#[test]
fn every_kind_works_on_a_cluster() {
    let cluster = Cluster::start(false, 15_000);
    on_both_drivers(&cluster.url());
}

#[test]
fn every_kind_works_on_a_quorum() {
    let nodes = start_many(3, |_| Server::start());
    on_both_drivers(&quorum_url(&nodes));
}

/// More calls than a task has budget for, on the only thread that the runtime has.
#[test]
fn it_works_inside_a_runtime() {
    let server = Server::start();
    let url = server.url();
    let runtime = Builder::new_current_thread().build().unwrap();
    let task = runtime.spawn(async move {
        let locks = blocking::connect(&url).unwrap();
        let fences: Vec<_> = (0..300)
            .map(|_| locks.lock("order").unwrap().fence())
            .collect();
        assert!(fences.is_sorted() && locks.list("").unwrap().is_empty());
    });
    runtime.block_on(task).unwrap();
}

#[test]
fn a_client_renews_while_the_runtime_is_blocked_and_releases_when_it_ends() {
    let server = Server::start();
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let (locks, outlives_the_runtime) = runtime.block_on(async {
        let config = no_grace();
        let locks = distlock::connect_with(&server.url(), config).await.unwrap();
        let guard = locks.lock("held:order").lease(2 * LEASE).await.unwrap();
        std::thread::sleep(3 * LEASE);
        assert!(guard.is_held());
        let outer = locks.lock("held:outer").await.unwrap();
        let _dropped_last = locks.lock("held:inner").await.unwrap();
        server.call::<()>("CLIENT PAUSE 300 WRITE");
        (locks, outer)
    });
    drop(runtime);
    assert_eq!(server.traces("lock:held"), ["lock:held:outer"]);
    server.call::<()>("CLIENT PAUSE 300 WRITE");
    drop(outlives_the_runtime);
    assert_eq!(server.traces("lock:held"), [""; 0], "{locks:?}");
}
