//! Real servers on loopback, which stop when they are dropped.
//!
//! With a Docker engine they run in containers, and otherwise as `redis-server` processes.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `DISTLOCK_TEST_IMAGE` | the image; `redis:8` if unset |
//! | `DISTLOCK_TEST_SERVER` | a server program to run as processes, even where Docker works |
//!
//! The calls here block. They may be made inside a runtime, whose other threads then carry on.

mod bus;
mod cluster;
mod host;
mod partition;
mod sentinel;
mod server;
mod slots;

use std::time::Instant;

use lock_core::{millis, secs};

pub use self::cluster::Cluster;
pub use self::host::use_processes;
pub use self::sentinel::SentinelSet;
pub use self::server::{Port, Server};

/// Blocks until `condition` holds, and panics if that takes too long.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let give_up = Instant::now() + secs(60);
    while !condition() {
        assert!(Instant::now() < give_up, "it never became true that {what}");
        std::thread::sleep(millis(20));
    }
}

/// Starts `count` servers side by side. `start` gets each one's index.
pub fn start_many(count: usize, start: impl Fn(usize) -> Server + Sync) -> Vec<Server> {
    std::thread::scope(|scope| {
        let start = &start;
        let threads: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || start(index)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("the server should start"))
            .collect()
    })
}
