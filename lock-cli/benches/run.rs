//! Times an uncontended `distlock run NAME -- true` on warm local servers, from start to exit.
//!
//! Run it with `cargo bench -p lock-cli`.

use std::process::Command;
use std::time::{Duration, Instant};

use lock_testkit::servers::{self, Cluster, Server, start_many};

const WARM_UP: usize = 20;
const RUNS: usize = 300;
/// In milliseconds.
const NEVER_DOWN: u32 = 60_000;

fn main() {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    servers::use_processes();
    let (server, cluster) = (Server::start(), Cluster::start(false, NEVER_DOWN));
    let nodes = start_many(5, |_| Server::start());
    let addresses: Vec<_> = nodes.iter().map(|n| n.address().to_string()).collect();
    println!("| command | median | 99th percentile |\n| --- | --- | --- |");
    report("`true` alone", &mut Command::new("true"));
    for (topology, url) in [
        ("one server", server.url()),
        ("Cluster", cluster.url()),
        ("Redlock", format!("redlock://{}", addresses.join(","))),
    ] {
        for driver in ["redis", "fred"] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_distlock"));
            command.env("DISTLOCK_URL", format!("{url}?driver={driver}"));
            // The first run of the warm-up waits out the pause of these new servers.
            command.args(["run", "bench", "--", "true"]);
            report(&format!("{topology}, {driver}"), &mut command);
        }
    }
}

fn report(what: &str, command: &mut Command) {
    // Cargo's library path would send the loader through several more folders.
    command.env_remove("LD_LIBRARY_PATH");
    let time = || {
        let started = Instant::now();
        assert!(
            command.status().is_ok_and(|status| status.success()),
            "{what} failed"
        );
        started.elapsed()
    };
    let all: Vec<Duration> = std::iter::repeat_with(time).take(WARM_UP + RUNS).collect();
    let mut times = all[WARM_UP..].to_vec();
    times.sort_unstable();
    println!(
        "| {what} | {:.1?} | {:.1?} |",
        times[RUNS / 2],
        times[RUNS * 99 / 100]
    );
}
