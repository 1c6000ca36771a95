//! What a seed decides before anything runs.
//!
//! Each seed leaves out most kinds of fault and of job. With all at once, one would hide another.

use std::time::Duration;

use fastrand::Rng;
use lock_core::store::PLACE_LEASE;
use lock_core::{Config, millis, secs};
use lock_testkit::workload::{Job, Plan, Schedule};

use crate::losses::Loss;
use crate::nemesis::Fault;

/// A lease that outlasts the run, so that a lock which is not released stays in the way.
const ENDLESS_LEASE: Duration = secs(600);

/// How many fresh clients turn up right after a loss of data, at most.
pub const NEWCOMERS: usize = 2;

#[derive(Debug)]
pub struct Scenario {
    /// For what is decided along the way.
    pub random: Rng,
    /// One is a server by itself, and more are a quorum.
    pub nodes: usize,
    /// The nodes' clocks are hours apart. Fences then rise only while a majority keeps its data.
    pub is_skewed: bool,
    /// How far apart the clocks of one node's servers may be. After a loss, fences rest on that.
    pub clock_spread: Duration,
    /// The servers are on the clients' machine, so a pause may count from their start.
    pub is_local: bool,
    /// During the storm each client reaches only a bare majority, so clients know different fences.
    pub has_blind_spots: bool,
    pub clients: usize,
    pub workers: usize,
    pub timeout: Duration,
    pub grace: Duration,
    pub plan: Plan,
    /// The first worker of each client follows it, and its runs are counted.
    pub schedule: Option<Schedule>,
    pub faults: Vec<Fault>,
    /// The storm ends with a restart of every node from its latest data. That has to free the holds
    /// of crashed clients, whose leases may be endless.
    pub ends_with_restart: bool,
    pub weather: Weather,
    /// For how long there is no fault at first, so that the first pause can pass.
    pub prelude: Duration,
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
        let (timeout, grace) = (
            millis(pick(random, [200, 500])),
            secs(pick(random, [1, 1, 2, 4])),
        );
        let weather = Weather {
            latency: pick(random, [0, 1, 5, 30]),
            slow: pick(random, [0, 2, 15]),
            lost: pick(random, [0, 0, 2, 15]),
            repeated: pick(random, [0, 0, 5, 30]),
            reorders: random.bool(),
            has_stragglers: random.u8(..4) == 0,
        };
        let mut faults = some_of(random, Fault::ALL);
        if random.u8(..5) > 0 {
            let losses = [(); 2].map(|()| Fault::Loss(*random.choice(Loss::ALL).unwrap()));
            faults.extend(&losses[..random.usize(1..=2)]);
        }
        let has_standby =
            |fault: &Fault| matches!(fault, Fault::Loss(loss) if loss.needs_standby());
        let is_local = !faults.iter().any(has_standby) && random.bool();
        let has_crashes = faults.contains(&Fault::ClientCrash);
        let ends_with_restart = has_crashes && random.bool();
        let mut leases = some_of(random, &[millis(400), secs(1), secs(5)]);
        let longest_lease = *leases.iter().max().unwrap();
        if !weather.has_stragglers && (!has_crashes || ends_with_restart) {
            leases.push(ENDLESS_LEASE);
        }
        let (clients, workers) = pick(random, [(2, 1), (2, 2), (3, 1), (3, 2), (4, 1)]);
        let longest_step = millis(pick(random, [600, 1500, 3000]));
        let aftermath = longest_lease.max(longest_step) + PLACE_LEASE + 2 * grace + 4 * timeout;
        let (nodes, is_skewed) = (pick(random, [1, 1, 1, 1, 3, 3, 4, 5]), random.u8(..3) == 0);
        // Periods rest on clocks that agree within a sixteenth of one, and a quorum's drift apart.
        let period = match nodes {
            1 => pick(random, [millis(700), 2 * grace, 4 * grace]),
            _ => 4 * grace,
        };
        let has_schedule = (nodes == 1 || !is_skewed) && random.u8(..3) == 0;
        let schedule = has_schedule.then(|| Schedule {
            name: "schedule".into(),
            period,
        });
        let names = ["a", "b"][..random.usize(1..=2)].iter();
        let scenario = Self {
            nodes,
            is_skewed,
            clock_spread: if has_schedule { period / 32 } else { grace / 3 },
            is_local,
            has_blind_spots: nodes > 1 && !has_schedule && random.u8(..3) < 1 + u8::from(is_skewed),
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
                patience: aftermath + longest_step * (4 * (clients + NEWCOMERS) * workers) as u32,
            },
            faults,
            ends_with_restart,
            weather,
            prelude: grace * u32::from(!is_local && random.u8(..6) > 0),
            storm: secs(random.u64(3..7)) + grace,
            aftermath: aftermath + schedule.as_ref().map_or(Duration::ZERO, |s| s.period),
            schedule,
            random: random.fork(),
        };
        match random.u8(..8) {
            0 => scenario.aimed_at_fences(),
            _ => scenario,
        }
    }

    /// Clients that seldom meet, and that go by different clocks, propose fences that are out of date.
    /// Only then do the nodes grant different ones, which chance alone hardly ever brings about.
    fn aimed_at_fences(self) -> Self {
        Self {
            nodes: 5,
            is_skewed: true,
            has_blind_spots: true,
            clients: 5,
            workers: 1,
            plan: Plan {
                jobs: vec![Job::Lock],
                names: vec!["a".into()],
                longest_step: millis(20),
                longest_rest: secs(4),
                ..self.plan
            },
            schedule: None,
            weather: Weather {
                latency: 1,
                slow: 0,
                lost: 0,
                ..self.weather
            },
            ..self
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
