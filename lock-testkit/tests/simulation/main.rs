//! The real engine and the real quorum, over memory stores and a faulty network, on virtual time.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `DISTLOCK_TEST_SEED` | the first seed; 0 if unset |
//! | `DISTLOCK_TEST_SEEDS` | how many to run; 1,000 if unset. With 1, every event and message is printed |

mod agenda;
mod losses;
mod machine;
mod nemesis;
mod node;
mod scenario;
mod wire;
mod world;

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lock_testkit::history::{Fact, History};
use parking_lot::Mutex;

use self::scenario::Scenario;

/// After this many failures, more would say nothing new, so they are only counted.
const FAILURES_SHOWN: usize = 10;

fn simulate(seed: u64, is_traced: bool) -> History {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let world = world::run(Scenario::from_seed(seed), is_traced);
    tokio::task::LocalSet::new().block_on(&runtime, world)
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[derive(Default)]
struct Totals {
    holds: usize,
    losses: usize,
    runs: usize,
    faults: usize,
    failures: Vec<u64>,
}

impl Totals {
    fn add(&mut self, seed: u64, history: &History) {
        self.holds += history.count(|fact| matches!(fact, Fact::Acquired { .. }));
        self.losses += history.count(|fact| matches!(fact, Fact::Lost(_)));
        self.runs += history.count(|fact| matches!(fact, Fact::Ran { .. }));
        self.faults += history.count(|fact| matches!(fact, Fact::Fault(_)));
        if let Some(violation) = history.check().first() {
            self.fail(seed, violation);
        }
    }

    fn fail(&mut self, seed: u64, why: impl Display) {
        let scenario = Scenario::from_seed(seed);
        let again = format!("DISTLOCK_TEST_SEED={seed} DISTLOCK_TEST_SEEDS=1");
        if self.failures.len() < FAILURES_SHOWN {
            println!("{again}\n{scenario:?}\n{why}\n");
        }
        self.failures.push(seed);
    }
}

#[test]
fn no_seed_breaks_a_promise() {
    let first = variable("DISTLOCK_TEST_SEED", 0);
    let count = variable("DISTLOCK_TEST_SEEDS", 1000);
    let (next, totals) = (AtomicU64::new(first), Mutex::new(Totals::default()));
    let run_seeds = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in seeds.take_while(|seed| seed - first < count) {
            let history = std::panic::catch_unwind(|| simulate(seed, count == 1));
            let mut totals = totals.lock();
            match history {
                Ok(history) => totals.add(seed, &history),
                Err(_) => totals.fail(seed, "it panicked"),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(run_seeds);
        }
    });
    let Totals {
        holds,
        losses,
        runs,
        faults,
        failures,
    } = totals.into_inner();
    assert!(
        failures.is_empty(),
        "{} seeds failed: {failures:?}",
        failures.len()
    );
    // Straight to the stream, since the harness hides what a passing test prints.
    let summary =
        format!("{count} seeds from {first}: {holds} holds, {runs} runs, {faults} faults");
    writeln!(std::io::stderr(), "simulation: {summary}").unwrap();
    assert!(
        count < 100 || (holds as u64 > 10 * count && losses > 0 && runs > 0),
        "too little happened to mean anything"
    );
}

#[test]
fn a_try_does_not_spin_while_nodes_await_their_admission() {
    assert_eq!(simulate(45_183, false).check(), []);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let simulate = |seed| simulate(seed, false);
    for seed in 0..30 {
        // Another thread has other hash keys and other random state.
        let again = std::thread::spawn(move || simulate(seed));
        assert!(simulate(seed) == again.join().unwrap(), "seed {seed}");
    }
    assert!(simulate(0) != simulate(1));
}
