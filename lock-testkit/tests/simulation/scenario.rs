//! What a seed decides before anything runs.
//!
//! Each seed leaves out most kinds of fault and of job. With all at once, one would hide another.

use std::time::Duration;

use fastrand::Rng;
use lock_core::store::PLACE_LEASE;
use lock_core::{Config, millis, secs};
use lock_testkit::workload::{Job, Plan};

use crate::nemesis::Fault;

/// A lease that outlasts the run, so that a lock which is not released stays in the way.
const ENDLESS_LEASE: Duration = secs(600);

#[derive(Debug)]
pub struct Scenario {
    /// For what is decided along the way.
    pub random: Rng,
    /// One is a server by itself, and more are a quorum.
    pub nodes: usize,
    /// The nodes' clocks are hours apart. Fences then rise only while a majority keeps its data.
    pub is_skewed: bool,
    pub clients: usize,
    pub workers: usize,
    pub timeout: Duration,
    pub grace: Duration,
    pub plan: Plan,
    pub faults: Vec<Fault>,
    pub weather: Weather,
    /// How long the faults go on.
    pub storm: Duration,
    /// How long the effects of the last fault may last.
    pub aftermath: Duration,
}

/// What happens to messages during the storm. Shares are in percent.
#[derive(Debug, Clone, Copy)]
pub struct Weather {
    /// In ms. Most messages take up to this long.
    pub latency: u64,
    pub slow: u8,
    pub lost: u8,
    pub repeated: u8,
    pub reorders: bool,
    /// Requests take effect however late they are. The promises hold, but locks may be left to expire.
    pub has_stragglers: bool,
}

impl Scenario {
    pub fn from_seed(seed: u64) -> Self {
        // Neighbouring seeds would start out alike.
        let random = &mut Rng::with_seed(seed).fork();
        // Only a grace that outlasts the settling of a young server is put to the test.
        let (timeout, grace) = (
            millis(pick(random, [200, 500])),
            secs(pick(random, [1, 3, 5])),
        );
        let weather = Weather {
            latency: pick(random, [0, 1, 5, 30]),
            slow: pick(random, [0, 2, 15]),
            lost: pick(random, [0, 0, 2, 15]),
            repeated: pick(random, [0, 0, 5, 30]),
            reorders: random.bool(),
            has_stragglers: random.u8(..4) == 0,
        };
        let faults = some_of(random, Fault::ALL);
        let mut leases = some_of(random, &[millis(400), secs(1), secs(5)]);
        let longest_lease = *leases.iter().max().unwrap();
        if !weather.has_stragglers && !faults.contains(&Fault::ClientCrash) {
            leases.push(ENDLESS_LEASE);
        }
        let (clients, workers) = pick(random, [(2, 1), (2, 2), (3, 1), (3, 2), (4, 1)]);
        let longest_step = millis(pick(random, [600, 1500, 3000]));
        let aftermath = longest_lease.max(longest_step) + PLACE_LEASE + grace + 4 * timeout;
        let names = ["a", "b"][..random.usize(1..=2)].iter();
        Self {
            nodes: pick(random, [1, 1, 1, 1, 3, 3, 4, 5]),
            is_skewed: random.u8(..3) == 0,
            clients,
            workers,
            timeout,
            grace,
            plan: Plan {
                jobs: some_of(random, Job::ALL),
                names: names.map(ToString::to_string).collect(),
                leases,
                longest_step,
                longest_rest: millis(pick(random, [300, 1500])),
                // Every other worker may be ahead, with the two steps of a job, twice.
                patience: aftermath + longest_step * (4 * clients * workers) as u32,
            },
            faults,
            weather,
            storm: secs(random.u64(3..8)),
            aftermath,
            random: random.fork(),
        }
    }

    pub fn config(&self) -> Config {
        let config = Config::default().timeout(self.timeout);
        config.recovery_grace(self.grace)
    }
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

/// About a third of `all`, and at least one.
fn some_of<T: Copy>(random: &mut Rng, all: &[T]) -> Vec<T> {
    let certain = random.usize(..all.len());
    let chosen = (0..all.len()).filter(|index| *index == certain || random.u8(..4) == 0);
    chosen.map(|index| all[index]).collect()
}
