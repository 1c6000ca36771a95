//! Redlock on real servers that freeze, crash and restart.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use distlock::prelude::*;
use distlock::{Config, Error, Quorum, Redlock};
use lock_testkit::servers::{Server, start_many};
use lock_testkit::{eventually, soon};
use tokio::task::JoinSet;

use crate::contest::*;
use crate::support::tls::MutualTls;
use crate::support::{Driver, RedisRs, quorum_url};

on_each_driver![
    a_frozen_minority_is_not_waited_for_and_is_cleaned_up,
    without_a_majority_the_error_names_each_node,
    a_server_that_is_listed_twice_is_refused,
    each_node_can_have_its_own_login,
];
on_one_driver![
    a_client_starts_with_a_minority_down_and_takes_it_back,
    a_node_that_restarts_empty_lets_no_second_holder_in,
    a_holder_outlives_a_rolling_restart,
    eight_clients_share_a_name_fairly,
    clients_that_disagree_about_the_topology_are_refused
];

/// Servers that have been used as a quorum once.
async fn founded<D: Driver>(size: usize) -> (Vec<Server>, String) {
    let servers = start_many(size, |_| Server::start());
    let url = quorum_url(&servers);
    sees_no_pause(&connect::<D>(&url, config()).await, "first").await;
    (servers, url)
}

async fn all_have_the_lock(servers: &[Server]) {
    eventually("each node has the lock", async || {
        servers.iter().all(|server| !server.keys(KEY).is_empty())
    })
    .await;
}

async fn all_are_clean(servers: &[Server]) {
    eventually("no key is left", async || {
        servers.iter().all(|server| server.traces(NAME).is_empty())
    })
    .await;
}

async fn a_frozen_minority_is_not_waited_for_and_is_cleaned_up<D: Driver>() {
    let (servers, url) = founded::<D>(5).await;
    // If any call waited for a frozen node, the case would not end in time.
    let client = connect::<D>(&url, config().timeout(secs(600)).connect_timeout(secs(600))).await;
    let from_before = client.lock(NAME).await.unwrap();
    all_have_the_lock(&servers).await;
    servers[..2].iter().for_each(Server::freeze);
    let work = async {
        from_before.extend(secs(60)).await.unwrap();
        from_before.unlock().await.unwrap();
        for index in 0..20 {
            client
                .lock(&format!("{NAME}-{index}"))
                .await
                .unwrap()
                .unlock()
                .await
                .unwrap();
        }
        connect::<D>(&url, config().connect_timeout(secs(600)))
            .await
            .list("")
            .await
            .unwrap()
    };
    assert_eq!(soon("the work is done", work).await, []);
    servers[..2].iter().for_each(Server::thaw);
    all_are_clean(&servers).await;

    // This time the client gives the node up, and owes it the release.
    let client = connect::<D>(&url, config()).await;
    let guard = client.lock(NAME).await.unwrap();
    all_have_the_lock(&servers).await;
    client.link.cut_from(servers[0].address());
    guard.unlock().await.unwrap();
    client.link.heal();
    all_are_clean(&servers).await;
}

async fn a_client_starts_with_a_minority_down_and_takes_it_back() {
    let (servers, url) = founded::<RedisRs>(5).await;
    servers[..2].iter().for_each(Server::crash);
    let contest = Contest::start::<RedisRs>(&url).await;
    servers[..2].iter().for_each(Server::revive);
    all_have_the_lock(&servers).await;
    servers[3..].iter().for_each(Server::freeze);
    lock_testkit::stays_held(&contest.guard, GRACE).await;
    servers[3..].iter().for_each(Server::thaw);
    let contender = contest.contender.clone();
    contest.holder_keeps_it().await;
    servers[3..].iter().for_each(Server::crash);
    assert!(
        contender.lock(NAME).await.is_ok(),
        "the nodes that came back do not vote"
    );
}

async fn without_a_majority_the_error_names_each_node<D: Driver>() {
    let (servers, url) = founded::<D>(5).await;
    let (holder, client) = tokio::join!(connect::<D>(&url, config()), connect::<D>(&url, config()));
    let _guard = holder.lock(NAME).await.unwrap();
    servers[..2].iter().for_each(Server::crash);
    servers[2].freeze();
    let url = D::url(&url);
    let (tried, connected) = tokio::join!(client.try_lock(NAME), distlock::connect(&url));
    for error in [tried.unwrap_err(), connected.unwrap_err()] {
        let Error::Unreachable(why) = &error else {
            panic!("{error}")
        };
        let named: Vec<bool> = servers
            .iter()
            .map(|server| why.contains(&server.address().to_string()))
            .collect();
        assert_eq!(named, [true, true, true, false, false], "{why}");
        assert!(
            why.contains(&format!("{}: no answer", servers[2].address())),
            "{why}"
        );
    }
}

async fn a_node_that_restarts_empty_lets_no_second_holder_in() {
    let (servers, url) = founded::<RedisRs>(3).await;
    let holder = client(&url).await;
    holder.link.cut_from(servers[2].address());
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.black_hole();
    servers[0].restart();

    let newcomer = client(&url).await;
    let next = newcomer.lock(NAME).wait(4 * GRACE).await.unwrap();
    assert!(!guard.is_held(), "two holders");
    assert!(next.fence() > guard.fence());
}

async fn a_holder_outlives_a_rolling_restart() {
    let (servers, url) = founded::<RedisRs>(3).await;
    let mut contest = Contest::start::<RedisRs>(&url).await;
    for server in &servers {
        server.restart();
        contest.join(newcomer::<RedisRs>(&url).await);
        eventually("the holder has refilled it", async || {
            !server.keys(KEY).is_empty()
        })
        .await;
    }
    contest.holder_keeps_it().await;
}

async fn eight_clients_share_a_name_fairly() {
    let (_servers, url) = founded::<RedisRs>(5).await;
    let clients = futures_util::future::join_all((0..8).map(|_| client(&url))).await;
    let (total, mut tasks) = (Arc::new(AtomicU32::new(0)), JoinSet::new());
    let starter = client(&url).await;
    let gate = starter.lock(NAME).await.unwrap();
    for client in clients {
        let total = total.clone();
        tasks.spawn(async move {
            let mut entries = 0.0;
            while client
                .lock(NAME)
                .wait(secs(60))
                .run(async |_| total.fetch_add(1, SeqCst))
                .await
                .unwrap()
                < 400
            {
                entries += 1.0;
            }
            entries
        });
    }
    let all_wait = async || starter.info(NAME).await.unwrap().unwrap().waiters == 8;
    eventually("all wait", all_wait).await;
    drop(gate);
    let entries: Vec<f64> = tasks.join_all().await;
    let jain =
        entries.iter().sum::<f64>().powi(2) / (8.0 * entries.iter().map(|n| n * n).sum::<f64>());
    assert!(jain >= 0.9, "{entries:?}");
}

async fn a_server_that_is_listed_twice_is_refused<D: Driver>() {
    let servers = start_many(2, |_| {
        Server::start_with("unixsocket {dir}/redis.sock\nuser blind on >x ~* &* +@all -info")
    });
    let (first, port, other) = (
        servers[0].address().to_string(),
        servers[0].port(),
        servers[1].address(),
    );
    let socket = format!("{}/redis.sock", servers[0].folder().display());
    let spellings = [
        (String::new(), first.clone(), first.clone()),
        (
            String::new(),
            format!("localhost:{port}"),
            format!("localhost:{port}"),
        ),
        (
            String::new(),
            format!("redis://localhost:{port}/5"),
            format!("localhost:{port}"),
        ),
        (String::new(), format!("redis+unix://{socket}"), socket),
        (
            "blind:x@".into(),
            format!("localhost:{port}"),
            format!("localhost:{port}"),
        ),
    ];
    for (login, again, label) in spellings {
        let url = D::url(&format!("redlock://{login}{first},{other},{again}"));
        let config = config().allow_unverified(!login.is_empty());
        let error = distlock::connect_with(&url, config).await.unwrap_err();
        assert_matches!(&error, Error::Invalid(why) if why.contains(&format!("{first} and {label}")));
    }
    assert_matches!(
        Redlock::connect(Quorum::default(), config()).await,
        Err(Error::Invalid(_))
    );
}

async fn each_node_can_have_its_own_login<D: Driver>() {
    let (tls, plain) = (
        MutualTls::start(),
        start_many(2, |index| {
            Server::start_with(&format!("user app on >secret-{index} ~* &* +@all"))
        }),
    );
    let (first, second, url) = (plain[0].address(), plain[1].address(), tls.url());
    let client = connect::<D>(
        &format!("redlock://app:secret-0@{first}/1,app:secret-1@{second}/2,{url}"),
        config(),
    )
    .await;
    let _guard = client.lock(NAME).await.unwrap();
    let has_lock_in = |server: &Server, db: &str| {
        server
            .info(db)
            .is_some_and(|keys| keys.starts_with("keys=2"))
    };
    eventually("each node has it", async || {
        has_lock_in(&plain[0], "db1")
            && has_lock_in(&plain[1], "db2")
            && has_lock_in(&tls.server, "db0")
    })
    .await;
}

async fn clients_that_disagree_about_the_topology_are_refused() {
    let servers = start_many(3, |_| Server::start());
    let (alone, quorum) = (servers[0].url(), quorum_url(&servers));
    let refuses = async |prefix: &str, first: &str, second: &str| {
        let connect = async |url| distlock::connect_with(url, config().prefix(prefix)).await;
        let _guard = connect(first).await.unwrap().lock(NAME).await.unwrap();
        let second = connect(second).await;
        assert_matches!(second, Err(Error::Refused(_)));
    };
    tokio::join!(
        refuses("a:", &alone, &quorum),
        refuses("b:", &quorum, &alone)
    );
}

#[test]
fn the_nodes_may_use_different_drivers() {
    crate::run(async {
        let servers = start_many(3, |_| Server::start());
        let on_redis = |server: &Server| {
            lock_redis::node(::redis::Client::open(server.url()).unwrap()).unwrap()
        };
        let on_fred =
            lock_fred::node(::fred::prelude::Config::from_url(&servers[2].url()).unwrap());
        let quorum = Quorum::from_iter(servers[..2].iter().map(on_redis)).node(on_fred);
        let mixed = Redlock::connect(quorum, Config::default()).await.unwrap();
        let other = distlock::connect(&quorum_url(&servers)).await.unwrap();
        servers[0].crash();
        let _guard = mixed.lock(NAME).await.unwrap();
        assert!(other.try_lock(NAME).await.unwrap().is_none());
    });
}
