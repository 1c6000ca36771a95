//! What managed services deny, and replicas' confirmation.

use std::assert_matches;

use distlock::Error;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_testkit::servers::{Port, Server};
use lock_testkit::{Client, LEASE, eventually, soon};

use crate::cluster::takes_every_slot;
use crate::contest::*;
use crate::eviction::evict_by;
use crate::kinds::hold_every_kind;
use crate::support::{Driver, RedisRs};

on_each_driver![
    the_documented_acl_user_is_denied_nothing,
    locking_works_with_everything_optional_denied,
    a_grant_that_no_replica_confirms_is_undone,
    a_prefix_with_a_hash_tag_works_behind_a_sharding_proxy,
];
on_one_driver![
    without_info_a_holder_still_survives_restarts,
    a_user_that_is_denied_info_is_refused
];

/// The `ACL SETUSER` line of the deployment page, with `less` after it.
pub fn documented_user(less: &str) -> String {
    let page = include_str!("../../../docs/deployment.md");
    let line = page
        .lines()
        .find_map(|line| line.strip_prefix("ACL SETUSER "));
    format!("user {} {less}", line.unwrap())
}

const OPTIONAL: &str = "resetchannels -wait -publish -subscribe -pubsub -ping";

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
    let (a, b) = tokio::join!(connect::<D>(&url, config()), connect::<D>(&url, config()));
    exercise(&a, &b).await;
    hold_every_kind(&a, &b).await;

    // Keys have no TTL on such a server, and it takes other commands to sweep them.
    evict_by(&server, "volatile-lru");
    sees_grace(&a, NAME).await;
    pause_ends(&a).await;
    let _runs_out = a.lock(NAME).lease(LEASE).renew(false).await.unwrap();
    a.link.cut();
    let _sweeper = b.lock("other").await.unwrap();
    eventually("the key is swept", async || {
        let mut database = ::redis::Client::open(format!("{}/1", server.url())).unwrap();
        !::redis::Cmd::exists(KEY)
            .query::<bool>(&mut database)
            .unwrap()
    })
    .await;
    // fred also asks for its client id, and does without.
    let denials = format!("{:?}", server.call::<::redis::Value>("ACL LOG"));
    let count = |text| denials.matches(text).count();
    assert_eq!(
        count("\"object\""),
        count("\"client|") + count("\"client\""),
        "{denials}"
    );

    let error = distlock::connect_with(&D::url(&url), config().prefix("other:"))
        .await
        .unwrap_err();
    assert_matches!(&error, Error::Refused(why) if why.contains("NOPERM"));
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
    assert_matches!(&error, Error::Refused(why) if why.contains("WAIT"));
}

async fn without_info_a_holder_still_survives_restarts() {
    let survives = async |from_snapshot: bool| {
        let server = Server::start_with(&documented_user("-info"));
        let url = login(&server);
        let connect = || connect::<RedisRs>(&url, config().allow_unverified(true));
        let (holder, contender) = tokio::join!(connect(), connect());
        if from_snapshot {
            server.call::<()>("SAVE");
        }
        let contest = Contest::between(holder, contender).await;
        contest.contender.info(NAME).await.unwrap();
        server.restart();
        contest.is_recovered().await;
        contest.holder_keeps_it().await;
    };
    tokio::join!(survives(false), survives(true));
}

async fn a_grant_that_no_replica_confirms_is_undone<D: Driver>() {
    let [server, replica] = primary_and_replica();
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

/// A Cluster of one node that hides its `INFO` stands in for the proxy: it looks like one server,
/// and refuses calls across slots.
async fn a_prefix_with_a_hash_tag_works_behind_a_sharding_proxy<D: Driver>() {
    let (port, _bus) = Port::reserve_with_bus();
    let lines = format!("cluster-enabled yes\n{}", documented_user("-info"));
    let server = Server::start_on(port, tempfile::tempdir().unwrap(), &lines);
    takes_every_slot(&server);
    let error = distlock::connect(&D::url(&server.url())).await.unwrap_err();
    assert_matches!(&error, Error::Refused(why) if why.contains("redis-cluster://"));

    let (url, config) = (login(&server), config().allow_unverified(true));
    let untagged = async {
        let locks = distlock::connect_with(&D::url(&url), config.clone()).await?;
        locks.lock(NAME).await
    };
    let tagged = || connect::<D>(&url, config.clone().prefix("lock:{app}:"));
    let (untagged, a, b) = tokio::join!(untagged, tagged(), tagged());
    assert_matches!(&untagged, Err(Error::Refused(why)) if why.contains("hash tag"));
    exercise(&a, &b).await;
    let contest = Contest::between(a, b).await;
    server.call::<()>("FLUSHALL");
    contest.is_recovered().await;
    contest.holder_keeps_it().await;
}

async fn a_user_that_is_denied_info_is_refused() {
    let server = Server::start_with("user locks on >PASSWORD ~* &* +@all -@dangerous");
    let error = distlock::connect(&login(&server)).await.unwrap_err();
    assert_matches!(&error, Error::Refused(why) if why.contains("+info") && why.contains("allow_unverified"));
}
