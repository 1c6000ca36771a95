//! Logins, TLS, and servers that are not what the URL says.

use std::assert_matches;

use distlock::prelude::*;
use distlock::{Config, Error, FredLock, RedisLock};
use lock_testkit::servers::{Port, Server};
use lock_testkit::{LEASE, stays_held};

use crate::cluster::takes_every_slot;
use crate::contest::*;
use crate::support::Driver;
use crate::support::tls::{MutualTls, tls_config};

on_each_driver![
    what_people_type_works,
    a_wrong_password_is_refused_and_never_shown,
    a_server_that_is_down_is_unreachable,
    a_replica_is_refused_even_if_it_accepts_writes,
    tls_checks_both_sides,
    tls_reaches_a_cluster,
    tls_reaches_a_sentinel_and_its_primary,
];

async fn what_people_type_works<D: Driver>() {
    let server = Server::start_with("user app on >p@ss/w,rd+ ~* &* +@all");
    let (port, driver) = (server.port(), D::NAME);
    let urls = [
        format!("redis://app:p%40ss%2Fw%2Crd+@127.0.0.1:{port}/3?driver={driver}"),
        format!(
            " REDIS://LocalHost:{port}/3/?DRIVER={}\n",
            driver.to_uppercase()
        ),
        format!("valkey://127.0.0.1:{port}/?db=3&driver={driver}"),
    ];
    let _guard = distlock::connect(&urls[0])
        .await
        .unwrap()
        .lock(NAME)
        .await
        .unwrap();
    for url in &urls {
        assert!(
            distlock::connect(url)
                .await
                .unwrap()
                .try_lock(NAME)
                .await
                .unwrap()
                .is_none(),
            "{url}"
        );
    }
    assert_eq!(server.traces(NAME), [""; 0], "it is in database 0");
}

async fn a_wrong_password_is_refused_and_never_shown<D: Driver>() {
    let server = Server::start_with("requirepass right-secret");
    let connect = async |login: &str| {
        let url = D::url(&format!("redis://{login}{}", server.address()));
        distlock::connect_with(&url, no_grace()).await
    };
    for login in ["", ":wrong-secret@", "nobody:wrong-secret@"] {
        let error = connect(login).await.unwrap_err();
        assert_matches!(error, Error::Refused(_), "{login}: {error}");
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
    let no_auth = Server::start_with("rename-command AUTH \"\"");
    let error = distlock::connect(&D::url(&format!("redis://:secret@{}", no_auth.address())))
        .await
        .unwrap_err();
    assert!(!error.to_string().contains("secret"), "{error}");

    let locks = connect(":right-secret@").await.unwrap();
    let guard = locks.lock(NAME).await.unwrap();
    assert!(
        !format!(
            "{locks:?} {guard:?} {:?} {:?}",
            locks.owner(),
            locks.lock(NAME)
        )
        .contains("secret")
    );
}

async fn a_server_that_is_down_is_unreachable<D: Driver>() {
    let port = Port::reserve();
    let address = format!("127.0.0.1:{}", port.number);
    for url in [
        "redis://{}",
        "redis-sentinel://{}/main",
        "redis-cluster://{}",
        "redlock://{}",
    ] {
        let error = distlock::connect(&D::url(&url.replace("{}", &address)))
            .await
            .unwrap_err();
        assert_matches!(&error, Error::Unreachable(why) if why.contains(&address) && why.contains("refused"));
    }
}

async fn a_replica_is_refused_even_if_it_accepts_writes<D: Driver>() {
    let servers = primary_and_replica();
    servers[1].call::<()>("CONFIG SET replica-read-only no");
    for url in [servers[1].url(), crate::support::quorum_url(&servers)] {
        let error = distlock::connect(&D::url(&url)).await.unwrap_err();
        let names_it =
            |why: &str| why.contains("replica") && why.contains(&servers[1].address().to_string());
        assert_matches!(&error, Error::Refused(why) if names_it(why));
    }
}

async fn tls_checks_both_sides<D: Driver>() {
    let (ours, theirs) = (MutualTls::start(), MutualTls::start());
    let connect = async |url: &str| distlock::connect_with(&D::url(url), no_grace()).await;
    let url = ours.url();
    assert!(connect(&url).await.is_ok());

    let authority = |tls: &MutualTls| format!("tls_ca={}", tls.server.folder().display());
    let error = connect(&url.replace(&authority(&ours), &authority(&theirs)))
        .await
        .unwrap_err();
    assert!(
        error.to_string().to_lowercase().contains("certificate"),
        "{error}"
    );
    assert!(
        connect(url.split('&').next().unwrap()).await.is_err(),
        "no client certificate was needed"
    );
    assert!(
        connect(&format!("rediss://{}", ours.server.address()))
            .await
            .is_err(),
        "it spoke plain text"
    );
    let error = connect(&url.replace("ca.pem", "client.key"))
        .await
        .unwrap_err();
    assert_matches!(&error, Error::Invalid(why) if why.contains("tls_ca"));
}

async fn tls_reaches_a_cluster<D: Driver>() {
    let node = MutualTls::start_with("cluster-enabled yes\ntls-cluster yes");
    takes_every_slot(&node.server);
    locks_on::<D>(&node.url().replace("://", "-cluster://"), &node.server).await;
}

async fn tls_reaches_a_sentinel_and_its_primary<D: Driver>() {
    let (primary, port, folder) = (
        MutualTls::start(),
        Port::reserve(),
        tempfile::tempdir().unwrap(),
    );
    for file in ["ca.pem", "server.pem", "server.key"] {
        std::fs::copy(primary.server.folder().join(file), folder.path().join(file)).unwrap();
    }
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.port.number);
    let config = format!("{}\ntls-replication yes\n{monitor}", tls_config(&port));
    let _sentinel = Server::start_sentinel_in(folder, &config);
    let url = primary.url();
    let (_, certificates) = url.split_once('?').unwrap();
    let url = format!(
        "rediss-sentinel://127.0.0.1:{}/main?{certificates}",
        port.number
    );
    locks_on::<D>(&url, &primary.server).await;
}

async fn locks_on<D: Driver>(url: &str, server: &Server) {
    let locks = distlock::connect_with(&D::url(url), no_grace())
        .await
        .unwrap();
    let guard = locks.lock(NAME).await.unwrap();
    assert_eq!(server.traces(NAME), [KEY]);
    guard.unlock().await.unwrap();
}

#[test]
fn the_adapters_take_their_drivers_own_settings() {
    crate::run(async {
        let server = Server::start_with("user app on >secret ~* &* +@all");
        let url = format!("redis://app:secret@{}/2", server.address());
        let client = ::redis::Client::open(format!("{url}?protocol=resp3")).unwrap();
        let on_redis = RedisLock::from_client(client, Config::default())
            .await
            .unwrap();
        let settings = ::fred::prelude::Config::from_url(&url).unwrap();
        let on_fred = FredLock::from_config(settings, Config::default())
            .await
            .unwrap();

        let guard = on_redis.lock(NAME).await.unwrap();
        assert!(on_fred.try_lock(NAME).await.unwrap().is_none());
        assert!(
            FredLock::connect(&url)
                .await
                .unwrap()
                .try_lock(NAME)
                .await
                .unwrap()
                .is_none()
        );
        let (next, released) = tokio::join!(on_fred.lock(NAME), guard.unlock());
        assert!(next.is_ok() && released.is_ok());
        assert!(
            RedisLock::connect(&url)
                .await
                .unwrap()
                .try_lock(NAME)
                .await
                .unwrap()
                .is_none()
        );
        assert!(!format!("{on_redis:?} {on_fred:?}").contains("secret"));
    });
}

#[test]
fn a_client_outlives_the_runtime_that_it_connected_on() {
    let server = Server::start();
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    for driver in ["redis", "fred"] {
        let url = format!("{}?driver={driver}", server.url());
        let connects = distlock::connect_with(&url, no_grace().own_thread(false));
        let locks = runtime().block_on(connects).unwrap();
        let guard = runtime()
            .block_on(async { locks.lock(NAME).lease(2 * LEASE).await })
            .unwrap();
        runtime().block_on(stays_held(&guard, 3 * LEASE));
        drop(guard);
        assert_eq!(server.traces(NAME), [""; 0]);
    }
}

#[test]
fn the_adapters_take_their_drivers_own_settings_for_sentinel_and_cluster() {
    use ::fred::types::config::ServerConfig;
    use lock_protocol::Topology;
    use lock_testkit::servers::{Cluster, SentinelSet};

    crate::run(async {
        let (set, cluster) = (SentinelSet::start(30_000), Cluster::start(false, 15_000));
        let (sentinel, seed) = (&set.sentinels[0], &cluster.nodes[0]);
        let client = |server: &Server| ::redis::Client::open(server.url()).unwrap();
        let hosts = |server: &Server| vec![("127.0.0.1", server.port())];
        let sentinels = Topology::Sentinel {
            sentinels: vec![sentinel.address()],
            name: "main".into(),
            login: client(&set.servers[0]),
            sentinel_login: client(sentinel),
        };
        let nodes = Topology::Cluster {
            seeds: vec![seed.address()],
            login: client(seed),
        };
        for (topology, server) in [
            (
                sentinels,
                ServerConfig::new_sentinel(hosts(sentinel), "main"),
            ),
            (nodes, ServerConfig::new_clustered(hosts(seed))),
        ] {
            let settings = ::fred::prelude::Config {
                server,
                ..Default::default()
            };
            let on_redis = RedisLock::from_topology(topology, no_grace())
                .await
                .unwrap();
            let on_fred = FredLock::from_config(settings, no_grace()).await.unwrap();
            for name in ["a", "b", "c", "d"] {
                let _guard = on_redis.lock(name).await.unwrap();
                assert!(on_fred.try_lock(name).await.unwrap().is_none());
            }
        }
    });
}

#[test]
fn a_quorum_takes_one_set_of_certificates_for_all_its_nodes() {
    crate::run(async {
        let tls = MutualTls::start();
        let url = tls.url().replace("rediss://", "redlocks://");
        let _guard = distlock::connect(&url)
            .await
            .unwrap()
            .lock(NAME)
            .await
            .unwrap();
        assert_eq!(tls.server.traces(NAME), [KEY]);
    });
}
