//! Other programs' keys, and what distlock stores beside them.

use std::assert_matches;

use distlock::prelude::*;
use distlock::{Error, Holder};
use futures_util::future::join_all;
use lock_testkit::servers::{Cluster, Server, start_many};
use lock_testkit::{eventually, soon};

use crate::cluster::NEVER_DOWN;
use crate::contest::*;
use crate::kinds::hold_every_kind;
use crate::support::{Driver, RedisRs, quorum_url};

on_each_driver![
    a_plain_lock_and_ours_exclude_each_other,
    a_strange_value_harms_only_its_own_name,
    a_newer_record_is_left_alone_and_a_corrupt_one_starts_a_pause,
    a_burst_is_sent_in_few_calls_of_bounded_size,
];
on_one_driver![
    all_that_one_server_stores_is_utf8,
    all_that_a_cluster_stores_is_utf8,
    all_that_a_quorum_stores_is_utf8,
    force_unlock_refuses_a_key_that_is_no_lock,
    names_that_look_like_our_own_keys_are_plain_names,
];

async fn a_plain_lock_and_ours_exclude_each_other<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config()).await;
    let take_plain = || server.call::<bool>("SET lock:order their-token NX PX 60000");
    let script =
        "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";
    let release_plain = || {
        server
            .send::<bool>(("EVAL", script, 1, KEY, "their-token"))
            .unwrap()
    };

    assert!(take_plain() && client.try_lock(NAME).await.unwrap().is_none());
    let theirs = [Holder::Foreign {
        value: "their-token".into(),
    }];
    assert_eq!(client.list("").await.unwrap()[0].holders, theirs);
    let release = async {
        eventually("we wait", async || {
            client.info(NAME).await.unwrap().unwrap().waiters == 1
        })
        .await;
        assert!(release_plain(), "their value was changed");
    };
    let (guard, ()) = tokio::join!(client.lock(NAME), release);
    assert!(!take_plain() && !release_plain());
    guard.unwrap().unlock().await.unwrap();

    assert!(take_plain());
    assert_eq!(
        client.force_unlock(NAME).await.unwrap().unwrap().holders,
        theirs
    );
    assert_eq!(server.traces(NAME), [""; 0]);
}

async fn a_strange_value_harms_only_its_own_name<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config()).await;
    let set = |key: &[u8], value: &[u8]| server.send::<()>(("SET", key, value, "EX", 600)).unwrap();
    server.call::<()>("HSET lock:hash field value");
    server.call::<()>("EXPIRE lock:hash 600");
    set(b"lock:empty", b"");
    set(b"lock:short", b"distlock/2 ");
    set(
        b"lock:corrupt",
        b"distlock/2 0 live 0 1 2 3 4 exclusive \xFF",
    );
    set(b"lock:newer", b"distlock/3 something else");
    set(b"lock:older-short", b"\xFFDL\x01x");
    set(
        b"lock:older-corrupt",
        &[b"\xFFDL\x01x".as_slice(), &[0xFF; 60]].concat(),
    );
    set(b"lock:~distlock:queue:bad-queue", b"not a sorted set");

    let strange = [
        "corrupt",
        "empty",
        "hash",
        "newer",
        "older-corrupt",
        "older-short",
        "short",
    ];
    // Queues are looked at only while somebody waits for some lock.
    let other = connect::<D>(&server.url(), no_grace()).await;
    let tries = async {
        let waits = async || client.info("empty").await.unwrap().unwrap().waiters == 1;
        eventually("somebody waits", waits).await;
        let names = strange.into_iter().chain(["bad-queue", "healthy"]);
        join_all(names.map(async |name| client.try_lock(name).await)).await
    };
    let mut results = tokio::select! {
        entered = other.lock("empty").into_future() => panic!("{entered:?}"),
        results = tries => results,
    };
    other.close().await.unwrap();
    results
        .pop()
        .unwrap()
        .unwrap()
        .unwrap()
        .unlock()
        .await
        .unwrap();
    assert_matches!(results.pop(), Some(Err(Error::Refused(_))));
    assert!(
        results.iter().all(|result| matches!(result, Ok(None))),
        "{results:?}"
    );

    let listed = client.list("").await.unwrap();
    assert_eq!(
        listed.iter().map(|lock| &lock.name).collect::<Vec<_>>(),
        strange
    );
    for lock in listed {
        assert_matches!(lock.holders[..], [Holder::Foreign { .. }], "{lock:?}");
        client.force_unlock(&lock.name).await.unwrap();
        assert!(client.try_lock(&lock.name).await.unwrap().is_some());
    }
}

async fn a_newer_record_is_left_alone_and_a_corrupt_one_starts_a_pause<D: Driver>() {
    let (server, record) = (Server::start(), "lock:~distlock:record");
    server
        .send::<()>(("SET", record, "distlock/3 record"))
        .unwrap();
    let error = distlock::connect(&D::url(&server.url())).await.unwrap_err();
    assert_matches!(&error, Error::Refused(why) if why.contains("newer version"));
    server.send::<()>(("SET", record, "junk")).unwrap();
    sees_full_pause(&newcomer::<D>(&server.url()).await, NAME).await;
}

async fn a_burst_is_sent_in_few_calls_of_bounded_size<D: Driver>() {
    let server = Server::start();
    // However slow the machine is, no renewal or repeat adds to the calls.
    let long = secs(600);
    let config = no_grace().timeout(secs(30)).wait(long).lease(long);
    let client = connect::<D>(&server.url(), config).await;
    let names: Vec<String> = (0..6000).map(|index| index.to_string()).collect();
    server.call::<()>("CONFIG SET slowlog-max-len 100000");
    server.call::<()>("CONFIG SET slowlog-log-slower-than 0");
    client.link.hold_replies();
    let burst = join_all(
        names
            .iter()
            .map(async |name| client.lock(name).await.unwrap()),
    );
    let queued = async {
        eventually("all are queued", async || {
            client.link.requests() >= names.len()
        })
        .await;
        client.link.heal();
    };
    let (_guards, ()) = tokio::join!(burst, queued);

    type Entry = (u64, u64, u64, Vec<Vec<u8>>, ::redis::Value, ::redis::Value);
    let log: Vec<Entry> = server.call("SLOWLOG GET 100000");
    let calls = log.iter().filter(|entry| entry.3[0] == b"EVALSHA");
    let keys: Vec<usize> = calls
        .map(|entry| str::from_utf8(&entry.3[2]).unwrap().parse().unwrap())
        .collect();
    let most_arguments = keys.iter().max().unwrap() * 2 + 7;
    assert!(
        keys.len() < 60 && (1000..3999).contains(&most_arguments),
        "{keys:?}"
    );
    client.close().await.unwrap();
}

/// Reads `servers` as redis-py does with `decode_responses=True`, while every kind of lock is in use.
async fn all_that_is_stored_is_utf8(url: &str, servers: &[Server]) {
    let scan = || {
        for server in servers {
            for key in server.keys("") {
                let key = String::from_utf8(key).expect("a key that is UTF-8");
                assert!(key.starts_with("lock:"), "{key}");
                if server.send::<String>(("TYPE", &key)).unwrap() == "string" {
                    let value: Vec<u8> = server.send(("GET", &key)).unwrap();
                    assert!(
                        str::from_utf8(&value).is_ok(),
                        "{key}: {}",
                        value.escape_ascii()
                    );
                }
            }
        }
    };
    let [a, b] = clients(url).await;
    let guards = hold_every_kind(&a, &b).await;
    let ticket = a.lock("ticket").await.unwrap().into_ticket().await.unwrap();
    let guard = a.lock(NAME).label("größe 🔒").await.unwrap();
    let release = async {
        let waits = async || a.info(NAME).await.unwrap().unwrap().waiters == 1;
        eventually("b waits", waits).await;
        scan();
        guard.unlock().await.unwrap();
    };
    let (handed_over, ()) = tokio::join!(b.lock(NAME), release);
    let redeemed = b.redeem(&ticket).await.unwrap();
    scan();
    for guard in guards.into_iter().chain([handed_over.unwrap(), redeemed]) {
        guard.unlock().await.unwrap();
    }
    scan();
}

async fn all_that_one_server_stores_is_utf8() {
    let servers = [Server::start()];
    all_that_is_stored_is_utf8(&servers[0].url(), &servers).await;
}

async fn all_that_a_cluster_stores_is_utf8() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    all_that_is_stored_is_utf8(&cluster.url(), &cluster.nodes).await;
}

async fn all_that_a_quorum_stores_is_utf8() {
    let nodes = start_many(3, |_| Server::start());
    all_that_is_stored_is_utf8(&quorum_url(&nodes), &nodes).await;
}

async fn force_unlock_refuses_a_key_that_is_no_lock() {
    let server = Server::start();
    let client = connect::<RedisRs>(&server.url(), config().prefix("")).await;
    server.call::<()>("HSET cart:1 apples 3");
    server.call::<()>("SET user:1 Ada");
    for key in ["cart:1", "user:1"] {
        let result = client.force_unlock(key).await;
        assert_matches!(&result, Err(Error::Refused(why)) if why.contains("no lock"));
        assert_eq!(server.traces(key), [key]);
    }
}

async fn names_that_look_like_our_own_keys_are_plain_names() {
    let server = Server::start();
    let [a, b] = clients(&server.url()).await;
    let mut names = [
        NAME,
        "~distlock:",
        "~distlock:index",
        "~distlock:name:~distlock:record",
        "~distlock:node",
        "~distlock:queue:order",
        "~distlock:record",
    ];
    names.sort_unstable();
    let mut guards = Vec::new();
    for name in names {
        guards.push(a.try_lock(name).await.expect(name).expect(name));
    }
    let listed = async |prefix| {
        let locks = b.list(prefix).await.unwrap();
        locks.into_iter().map(|lock| lock.name).collect::<Vec<_>>()
    };
    assert_eq!(listed("").await, names);
    for prefix in ["~", "~distlock:"] {
        assert_eq!(listed(prefix).await, names[1..]);
    }
    assert_eq!(listed("~distlock:r").await, ["~distlock:record"]);

    for guard in guards {
        let name = guard.name().to_owned();
        let release = async {
            let waits = async || a.info(&name).await.unwrap().unwrap().waiters == 1;
            eventually("b waits", waits).await;
            guard.unlock().await.unwrap();
        };
        let (next, ()) = tokio::join!(b.lock(&name), release);
        let next = next.unwrap();
        assert!(a.force_unlock(&name).await.unwrap().is_some());
        soon("the holder is told", next.lost()).await;
    }
    assert_eq!(listed("").await, [""; 0]);
    sees_no_pause(&a, NAME).await;
}
