//! Stored bytes that every later release has to read. They are built from docs/stored-format.md, and
//! not by the code under test.

use distlock::prelude::*;
use distlock::{Access, Holder};
use lock_testkit::servers::Server;

use crate::contest::*;
use crate::support::{Driver, RedisRs};

on_each_driver![format_version_1_is_read_whole];

on_one_driver![
    groups_of_format_1_are_read_whole,
    a_person_can_read_a_hold_of_format_2,
];

/// A moment far ahead, in microseconds.
const FAR: u64 = 5_000_000_000_000_000;

fn n(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

/// The record names this very process, so it shows that nothing was lost. Its counter is [`FAR`].
fn server_with_a_record_of_format_1() -> Server {
    let server = Server::start();
    let ids = ["run_id", "master_replid"].map(|field| server.info(field).unwrap());
    let record: [&[u8]; 11] = [
        b"\xFFDR\x01",
        &n(7),
        &n(1),
        &n(0),
        &30_000u32.to_be_bytes(),
        &n(FAR),
        &[0, 0],
        &ids[0].as_bytes()[..16],
        &ids[1].as_bytes()[..16],
        &n(0),
        &n(FAR),
    ];
    server
        .send::<()>(("SET", b"lock:\xFFr".as_slice(), record.concat()))
        .unwrap();
    server
}

/// Every later release has to pass this as it stands.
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

async fn groups_of_format_1_are_read_whole() {
    let server = server_with_a_record_of_format_1();
    let client = connect::<RedisRs>(&server.url(), no_grace()).await;
    let far = FAR / 1000;
    let details = b"\0\0\0\x01\0\x04main\0\0\0\x05web-1\0\x0810.0.0.1\0\0\x30\x39";
    let value = |kind: &[u8], serial, permits: &[u8]| {
        [
            b"\xFFDL\x01",
            kind,
            &n(9),
            &n(serial),
            permits,
            details,
            &n(serial),
            &n(1),
        ]
        .concat()
    };
    let set = |name: &str, value: &[u8]| {
        server
            .send::<()>(("SET", format!("lock:{name}"), value, "PXAT", far))
            .unwrap();
    };
    set("reader", &value(b"s", 1, b""));
    set("gpu", b"\xFFDL\x01gp\0\x05\0\0\0\x04\x08");
    for (serial, permits) in [
        (1, b"\0\x01\0\x05\0\x02\0\x03".as_slice()),
        (2, b"\0\x03\0\x05\0\0"),
    ] {
        let holder = [
            b"h",
            &n(9)[..],
            &n(serial),
            &n(far),
            &value(b"p", serial, permits),
        ]
        .concat();
        let expiry = [b"e", &n(far)[..], &n(9), &n(serial)].concat();
        server
            .send::<()>(("ZADD", b"lock:\xFFqgpu".as_slice(), 0, holder, 0, expiry))
            .unwrap();
    }

    let holds = async |name| {
        let holders = client
            .info(name)
            .await
            .unwrap()
            .unwrap()
            .holders
            .into_iter();
        let describe = |holder| match holder {
            Holder::Client(hold) => (hold.access, hold.fence >> 10, hold.pid),
            other => panic!("{other:?}"),
        };
        holders.map(describe).collect::<Vec<_>>()
    };
    let permits = |count| Access::Permits { count, of: 5 };
    assert_eq!(holds("reader").await, [(Access::Shared, 1, 12345)]);
    assert_eq!(
        holds("gpu").await,
        [(permits(1), 1, 12345), (permits(3), 2, 12345)]
    );
    let gpu = client.semaphore("gpu", 5);
    assert!(gpu.acquire(2).if_free().await.unwrap().is_none());
    client.force_unlock_hold("gpu", 1 << 10).await.unwrap();
    assert!(gpu.acquire(2).if_free().await.unwrap().is_some());
    let reader = client.read("reader").if_free().await.unwrap().unwrap();
    assert!(reader.fence() > FAR << 10);
}

async fn a_person_can_read_a_hold_of_format_2() {
    let server = Server::start();
    let client = connect::<RedisRs>(&server.url(), no_grace()).await;
    let guard = client.lock(NAME).label("nightly import").await.unwrap();
    let value: String = server.call(&format!("GET {KEY}"));
    let words: Vec<_> = value.split(' ').collect();
    let (fence, pid) = (guard.fence() >> 10, std::process::id());
    assert_eq!(
        [words[0], words[2], words[4], words[8], words[12]],
        [
            "distlock/2",
            "live",
            &fence.to_string(),
            "exclusive",
            &format!("pid={pid}")
        ]
    );
    assert!(value.ends_with(" count=1 label=nightly import"), "{value}");
}
