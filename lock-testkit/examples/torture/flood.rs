//! A cache that shares the servers and fills them up, so that they evict.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::servers::Server;

/// The memory that is free when the flood starts. It lasts for about half a second.
const HEADROOM: u64 = 3 << 20;
const ENTRY_BYTES: usize = 64 << 10;
const ENTRY_INTERVAL: Duration = millis(10);

/// Switches `volatile-lru` on, and keeps the servers full for about `length`. Half of the time the
/// policy stays on, so that later faults meet it too. Returns how many keys they have ever evicted.
pub fn flood(servers: &[&Server], length: Duration, random: &mut Rng) -> u64 {
    let number = |server: &Server, field| server.info(field)?.parse::<u64>().ok();
    let configure = |server: &Server, policy, limit: u64| {
        server.insist::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
        server.insist::<()>(&format!("CONFIG SET maxmemory {limit}"));
    };
    for server in servers {
        if let Some(used) = number(server, "used_memory") {
            configure(server, "volatile-lru", used + HEADROOM);
        }
    }
    let (end, entry) = (Instant::now() + secs(2) + length, "x".repeat(ENTRY_BYTES));
    while Instant::now() < end {
        for server in servers {
            // A Cluster node refuses the keys of other nodes, and a full server may refuse any.
            let key = format!("cache:{}", fastrand::u64(..));
            let _ = server.send::<()>(("SET", key, &entry, "PX", 3000));
        }
        sleep(ENTRY_INTERVAL);
    }
    let policy = random.choice(["volatile-lru", "noeviction"]).unwrap();
    for server in servers {
        configure(server, policy, 1 << 30);
    }
    let evicted = |server: &&Server| number(server, "evicted_keys");
    servers.iter().filter_map(evicted).sum()
}
