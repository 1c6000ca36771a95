//! Other programs' keys, and what distlock stores beside them.

use distlock::prelude::*;
use distlock::{Error, Holder};
use futures_util::future::join_all;
use lock_testkit::eventually;
use lock_testkit::servers::Server;

use crate::contest::*;
use crate::support::Driver;

on_each_driver![
    a_plain_lock_and_ours_exclude_each_other,
    a_strange_value_harms_only_its_own_name,
    a_newer_record_is_left_alone_and_a_corrupt_one_starts_a_grace,
    format_version_1_is_read_whole,
    a_burst_is_sent_in_few_calls_of_bounded_size,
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
    let set = |key: &[u8], value: &[u8]| server.send::<()>(("SET", key, value)).unwrap();
    server.call::<()>("HSET lock:hash field value");
    set(b"lock:empty", b"");
    set(b"lock:short", b"\xFFDL\x01x");
    set(
        b"lock:corrupt",
        &[b"\xFFDL\x01x".as_slice(), &[0xFF; 60]].concat(),
    );
    set(
        b"lock:newer",
        &[b"\xFFDL\x02x".as_slice(), &[0; 60]].concat(),
    );
    set(b"lock:\xFFqbad-queue", b"not a sorted set");

    let strange = ["corrupt", "empty", "hash", "newer", "short"];
    let names = strange.into_iter().chain(["bad-queue", "healthy"]);
    let mut results = join_all(names.map(async |name| client.try_lock(name).await)).await;
    results
        .pop()
        .unwrap()
        .unwrap()
        .unwrap()
        .unlock()
        .await
        .unwrap();
    assert!(matches!(results.pop(), Some(Err(Error::Refused(_)))));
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
        assert!(lock.holder().is_none() && lock.time_left.is_none());
        client.force_unlock(&lock.name).await.unwrap();
        assert!(client.try_lock(&lock.name).await.unwrap().is_some());
    }
}

async fn a_newer_record_is_left_alone_and_a_corrupt_one_starts_a_grace<D: Driver>() {
    let (server, record) = (Server::start(), b"lock:\xFFr".as_slice());
    server
        .send::<()>(("SET", record, b"\xFFDR\x02...".as_slice()))
        .unwrap();
    let error = distlock::connect(&D::url(&server.url())).await.unwrap_err();
    assert!(
        matches!(&error, Error::Refused(why) if why.contains("newer version")),
        "{error}"
    );
    server.send::<()>(("SET", record, "junk")).unwrap();
    assert!(sees_grace(&connect::<D>(&server.url(), config()).await, NAME).await > GRACE / 2);
}

/// These bytes are built from docs/stored-format.md, and not by the code under test. Every later
/// release has to pass this as it stands.
async fn format_version_1_is_read_whole<D: Driver>() {
    let server = Server::start();
    let (n, far) = (|number: u64| number.to_be_bytes(), 5_000_000_000_000_000);
    let record: [&[u8]; 10] = [
        b"\xFFDR\x01",
        &n(7),
        &n(1),
        &n(0),
        &30_000u32.to_be_bytes(),
        &n(far),
        &[0, 0],
        &[b'0'; 32],
        &n(0),
        &n(far),
    ];
    let claim = |serial: u64| {
        let parts: [&[u8]; 6] = [
            b"\xFFDL\x01x",
            &n(9),
            &n(serial),
            b"\0\0\0\x02\0\x04main\0\x06import",
            b"\0\x05web-1\0\x0810.0.0.1",
            b"\0\0\x30\x39",
        ];
        parts.concat()
    };
    let hold = [claim(1), n(1000).into(), n(1_700_000_000_000_000).into()].concat();
    let place: [&[u8]; 8] = [
        b"q",
        &n(5),
        &n(9),
        &n(2),
        &n(far),
        &60_000u32.to_be_bytes(),
        &n(0),
        &claim(2),
    ];
    let index: [&[u8]; 4] = [b"p", &n(9), &n(2), &n(5)];
    server
        .send::<()>(("SET", b"lock:\xFFr".as_slice(), record.concat()))
        .unwrap();
    server.send::<()>(("SET", KEY, hold, "PX", 60_000)).unwrap();
    server
        .send::<()>((
            "ZADD",
            b"lock:\xFFqorder".as_slice(),
            0,
            place.concat(),
            0,
            index.concat(),
        ))
        .unwrap();

    let client = connect::<D>(&server.url(), config()).await;
    let info = client.force_unlock(NAME).await.unwrap().unwrap();
    let hold = info.holder().unwrap();
    assert_eq!(
        (&*hold.host, &*hold.address, hold.pid),
        ("web-1", "10.0.0.1", 12345)
    );
    assert_eq!(
        (&*hold.thread, hold.label.as_deref(), hold.count),
        ("main", Some("import"), 2)
    );
    assert_eq!((hold.fence, info.waiters), (1000 << 10, 1));
    assert_eq!(hold.held_since, std::time::UNIX_EPOCH + secs(1_700_000_000));

    // The stored waiter has the lock now, with a fence above the stored counter.
    let info = client.info(NAME).await.unwrap().unwrap();
    assert!(info.waiters == 0 && info.holder().unwrap().fence > far << 10);
}

async fn a_burst_is_sent_in_few_calls_of_bounded_size<D: Driver>() {
    let server = Server::start();
    // However slow the machine is, no renewal or repeat adds to the calls.
    let long = secs(600);
    let config = config().timeout(secs(30)).wait(long).lease(long);
    let client = connect::<D>(&server.url(), config.recovery_grace(long)).await;
    let names: Vec<String> = (0..6000).map(|index| index.to_string()).collect();
    server.call::<()>("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 100000");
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
    let log: Vec<Entry> = server.call("SLOWLOG GET -1");
    let calls = log.iter().filter(|entry| entry.3[0] == b"EVALSHA");
    let keys: Vec<usize> = calls
        .map(|entry| str::from_utf8(&entry.3[2]).unwrap().parse().unwrap())
        .collect();
    let most_arguments = keys.iter().max().unwrap() / 2 * 3 + 7;
    assert!(
        keys.len() < 60 && (1000..3999).contains(&most_arguments),
        "{keys:?}"
    );
    client.close().await.unwrap();
}
