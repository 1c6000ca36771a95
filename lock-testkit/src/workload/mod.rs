//! Random use of locks, which leaves a [history](crate::history).
//!
//! The simulation and the torture run the same [`Worker`]s, and differ in what is around them.

mod cancel;
mod jobs;
mod recorder;
mod steps;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use lock_core::{DistributedLock, Ticket};
use tokio::time::sleep;

use self::cancel::cut_short;
pub use self::jobs::Job;
use self::jobs::Want;
pub use self::recorder::{Recorder, Witness};

/// What the workers of one run do.
#[derive(Debug, Clone)]
pub struct Plan {
    /// The jobs to pick from.
    pub jobs: Vec<Job>,
    /// The names to contend for.
    pub names: Vec<String>,
    /// The leases to pick from, shortest first.
    pub leases: Vec<Duration>,
    /// The longest that a lock is kept, or waited for, at a stretch. Most times are far shorter.
    pub longest_step: Duration,
    /// The pause between two jobs, at most.
    pub longest_rest: Duration,
    /// How long a call may take once the faults have stopped.
    pub patience: Duration,
}

/// A `once_per` on a name of its own, so that its periods can outlast a pause.
#[derive(Debug, Clone)]
pub struct Schedule {
    /// The name.
    pub name: String,
    /// The length of a period.
    pub period: Duration,
}

/// Where workers leave their latest ticket for each other.
#[derive(Debug, Default)]
pub struct Postbox(RefCell<Option<(Ticket, Want)>>);

/// One task of a client.
pub struct Worker<'a> {
    locks: Arc<dyn DistributedLock>,
    recorder: &'a Recorder,
    plan: &'a Plan,
    postbox: &'a Postbox,
    random: fastrand::Rng,
    is_patient: bool,
    schedule: Option<&'a Schedule>,
}

impl<'a> Worker<'a> {
    /// A worker whose choices all come from `seed`.
    pub fn new(
        locks: Arc<dyn DistributedLock>,
        recorder: &'a Recorder,
        plan: &'a Plan,
        postbox: &'a Postbox,
        seed: u64,
    ) -> Self {
        Self {
            locks,
            recorder,
            plan,
            postbox,
            random: fastrand::Rng::with_seed(seed),
            is_patient: false,
            schedule: None,
        }
    }

    /// Has it try for a run of `schedule` before every other job or so.
    #[must_use]
    pub fn with_schedule(self, schedule: Option<&'a Schedule>) -> Self {
        Self { schedule, ..self }
    }

    /// Does jobs until it `is_calm`, and cancels some. Then it does one more, which has to succeed.
    pub async fn run(mut self, is_calm: &Cell<bool>) {
        while !is_calm.get() {
            let (polls, time) = match self.random.u8(..8) {
                0 => (self.random.u32(1..6), Duration::MAX),
                1 => (u32::MAX, self.up_to(self.plan.longest_step)),
                _ => (u32::MAX, Duration::MAX),
            };
            cut_short(self.do_a_job(), polls, time).await;
            sleep(self.up_to(self.plan.longest_rest)).await;
        }
        self.is_patient = true;
        self.do_a_job().await;
    }

    fn pick<T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.random.usize(..choices.len())]
    }

    /// Short times find races and long ones find lapses, so each order of size gets its share.
    fn up_to(&mut self, longest: Duration) -> Duration {
        let longest = longest.as_millis() as u64 >> self.random.choice([0, 1, 3, 5, 8]).unwrap();
        Duration::from_millis(self.random.u64(..=longest))
    }
}
