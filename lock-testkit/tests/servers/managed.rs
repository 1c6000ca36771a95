//! What managed services deny, and replicas' confirmation.

use distlock::Error;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_testkit::servers::{Port, Server, start_many, wait_until};
use lock_testkit::{Client, LEASE, eventually, soon, stays_held};

use crate::contest::*;
use crate::support::Driver;

on_each_driver![
    the_documented_acl_user_is_denied_nothing,
    locking_works_with_everything_optional_denied,
    without_info_a_holder_still_survives_restarts,
    a_grant_that_no_replica_confirms_is_undone,
    one_slot_per_batch_works_behind_a_proxy,
];

/// The `ACL SETUSER` line of the deployment page, with `less` after it.
pub fn documented_user(less: &str) -> String {
    let page = include_str!("../../../docs/deployment.md");
    let line = page
        .lines()
        .find_map(|line| line.strip_prefix("ACL SETUSER "));
    format!("user {} {less}", line.unwrap())
}

const OPTIONAL: &str = "resetchannels -info -wait -publish -subscribe -pubsub|numsub -ping";

fn login(server: &Server) -> String {
    format!("redis://locks:PASSWORD@{}", server.address())
}

/// Goes through every command of the script.
pub async fn exercise(a: &Client, b: &Client) {
    let guard = a.lock(NAME).label("first").await.unwrap();
    let release = async {
        eventually("b waits", async || {
            a.info(NAME).await.unwrap().unwrap().waiters == 1
        })
        .await;
        guard.extend(secs(60)).await.unwrap();
        guard.unlock().await.unwrap();
    };
    let (next, ()) = tokio::join!(b.lock(NAME).lease(2 * LEASE), release);
    let next = next.unwrap();
    assert_eq!(a.list("").await.unwrap().len(), 1);
    a.force_unlock(NAME).await.unwrap();
    soon("the holder is told", next.lost()).await;
    a.lock(NAME).await.unwrap().unlock().await.unwrap();
}

async fn the_documented_acl_user_is_denied_nothing<D: Driver>() {
    let server = Server::start_with(&documented_user(""));
    let url = format!("{}/1", login(&server));
    exercise(
        &connect::<D>(&url, config()).await,
        &connect::<D>(&url, config()).await,
    )
    .await;
    // fred also asks for its client id, and does without.
    let denials = format!("{:?}", server.call::<::redis::Value>("ACL LOG"));
    assert_eq!(
        denials.matches("\"object\"").count(),
        denials.matches("\"client|").count(),
        "{denials}"
    );

    let error = distlock::connect_with(&D::url(&url), config().prefix("other:"))
        .await
        .unwrap_err();
    assert!(
        matches!(&error, Error::Refused(why) if why.contains("NOPERM")),
        "{error}"
    );
}

async fn locking_works_with_everything_optional_denied<D: Driver>() {
    let server = Server::start_with(&documented_user(OPTIONAL));
    let url = login(&server);
    exercise(
        &connect::<D>(&url, config()).await,
        &connect::<D>(&url, config()).await,
    )
    .await;
    let error = distlock::connect_with(&D::url(&url), config().confirm_replicas(1))
        .await
        .unwrap_err();
    assert!(
        matches!(&error, Error::Refused(why) if why.contains("WAIT")),
        "{error}"
    );
}

async fn without_info_a_holder_still_survives_restarts<D: Driver>() {
    let survives = async |from_snapshot: bool| {
        let server = Server::start_with(&documented_user(OPTIONAL));
        let url = login(&server);
        let (holder, contender) =
            tokio::join!(connect::<D>(&url, config()), connect::<D>(&url, config()));
        if from_snapshot {
            server.call::<()>("SAVE");
        }
        let contest = Contest::between(holder, contender).await;
        contest.contender.info(NAME).await.unwrap();
        server.restart();
        contest.is_recovered().await;
        contest.holder_keeps_it().await;
    };
    survives(false).await;
    survives(true).await;
}

async fn a_grant_that_no_replica_confirms_is_undone<D: Driver>() {
    let [server, replica] = <[_; 2]>::try_from(start_many(2, |_| Server::start())).unwrap();
    replica.call::<()>(&format!("REPLICAOF 127.0.0.1 {}", server.port()));
    replica.catch_up_with(&server);
    let (url, confirming) = (server.url(), config().confirm_replicas(1).timeout(secs(6)));
    let (a, b) = tokio::join!(
        connect::<D>(&url, confirming.clone()),
        connect::<D>(&url, confirming)
    );
    exercise(&a, &b).await;

    let flush = || server.call::<()>("SCRIPT FLUSH");
    flush();
    let guard = a.lock(NAME).await.unwrap();
    flush();
    guard.extend(secs(60)).await.unwrap();
    flush();
    guard.unlock().await.unwrap();

    flush();
    let names: Vec<String> = (0..200).map(|index| format!("held-{index}")).collect();
    server.call::<()>("CONFIG RESETSTAT");
    a.link.hold_replies();
    let all_sent = a.link.requests() + names.len();
    let burst = join_all(names.iter().map(async |name| a.lock(name).await.unwrap()));
    let queued = async {
        eventually("all are queued", async || a.link.requests() >= all_sent).await;
        a.link.heal();
    };
    let (guards, ()) = tokio::join!(burst, queued);
    assert_eq!(replica.keys("held-").len(), 200);
    let waits = server.info("cmdstat_wait").unwrap();
    assert!(
        waits
            .split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
            < 100,
        "{waits}"
    );

    replica.freeze();
    let unconfirmed = Error::Unconfirmed {
        wanted: 1,
        confirmed: 0,
    };
    assert_eq!(a.lock(NAME).await.unwrap_err(), unconfirmed);
    eventually("the grant is undone", async || {
        server.traces(NAME).is_empty()
    })
    .await;
    assert_eq!(guards[0].extend(secs(600)).await, Err(unconfirmed));
    replica.thaw();
    replica.catch_up_with(&server);
    assert!(b.lock(NAME).await.is_ok());
}

/// A Cluster of one node stands in for the proxy: it has one address, and refuses calls across slots.
async fn one_slot_per_batch_works_behind_a_proxy<D: Driver>() {
    let bus = Port::reserve();
    let server = Server::start_with(&format!("cluster-enabled yes\ncluster-port {}", bus.number));
    server.call::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until("it is up", || {
        server
            .call::<String>("CLUSTER INFO")
            .contains("cluster_state:ok")
    });
    let error = distlock::connect(&D::url(&server.url())).await.unwrap_err();
    assert!(
        matches!(&error, Error::Refused(why) if why.contains("redis-cluster://")),
        "{error}"
    );

    let (url, config) = (server.url(), config().slot_per_batch(true));
    let (a, b) = tokio::join!(
        connect::<D>(&url, config.clone()),
        connect::<D>(&url, config)
    );
    exercise(&a, &b).await;
    let names: Vec<String> = (0..100).map(|index| format!("held-{index}")).collect();
    let guards = join_all(
        names
            .iter()
            .map(async |name| a.lock(name).lease(2 * LEASE).await.unwrap()),
    )
    .await;
    join_all(guards.iter().map(|guard| stays_held(guard, 6 * LEASE))).await;
    drop(guards);
    // By the time of the flush, those slots are remembered and not in use.
    let contest = Contest::between(a, b).await;
    let client = contest.holder.clone();
    stays_held(&contest.guard, secs(3)).await;
    server.call::<()>("FLUSHALL");
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
    assert!(
        client
            .try_lock(&names[0])
            .await
            .expect("one grace is enough")
            .is_some()
    );
}
