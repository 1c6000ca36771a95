//! A cache that shares the servers and fills them up, so that they evict.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::servers::Server;

use crate::client::NAMES;
use crate::site::SETTLING;

/// What the cache's keys start with.
pub const CACHE_PREFIX: &str = "cache:";
/// The memory that is free when the flood starts. It lasts for about half a second.
const HEADROOM: u64 = 3 << 20;
const ENTRY_BYTES: usize = 256 << 10;
const ENTRY_INTERVAL: Duration = millis(40);

/// Switches `volatile-lru` on, and keeps the servers full for about `length`. Half of the time the
/// policy stays on, so that later faults meet it too. Returns how many keys they evicted.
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
    let evicted = || -> u64 {
        let counts = servers.iter().map(|server| number(server, "evicted_keys"));
        counts.flatten().sum()
    };
    let (before, entry) = (evicted(), "x".repeat(ENTRY_BYTES));
    let end = Instant::now() + secs(1) + length;
    // On a busy machine it takes longer to fill them.
    while Instant::now() < end || (evicted() == before && Instant::now() < end + SETTLING) {
        for server in servers {
            // On Cluster, the hash tag takes it to a primary that has a contended lock.
            let is_stored = |name: &&str| {
                let key = format!("{CACHE_PREFIX}{{lock:{name}}}:{}", fastrand::u64(..));
                server.send::<()>(("SET", key, &entry, "PX", 8000)).is_ok()
            };
            let _ = NAMES.into_iter().find(is_stored);
        }
        sleep(ENTRY_INTERVAL);
    }
    let policy = random.choice(["volatile-lru", "noeviction"]).unwrap();
    for server in servers {
        configure(server, policy, 1 << 30);
    }
    evicted().saturating_sub(before)
}
