//! The record of one namespace: its fence counter, and what it knows about lost data.
//!
//! Times are on the server's clock, as the time since the Unix epoch.

use std::time::Duration;

use crate::store::{Admission, Fence, Role, SETTLING_TIME, Standing};

pub struct Record {
    pub epoch: u64,
    pub counter: Fence,
    pub standing: Standing,
    pub longest_grace: Duration,
    pub grace_until: Duration,
    /// The latest moment at which the data before this record can have been lost.
    born: Duration,
}

/// What a client remembers of the last record that it saw.
#[derive(Clone, Copy)]
pub struct Memory {
    pub epoch: u64,
    pub counter: Fence,
    pub longest_grace: Duration,
}

/// The facts about one call.
#[derive(Clone, Copy)]
pub struct Visit {
    pub now: Duration,
    /// When the server last restarted, if it ever did.
    pub restarted: Option<Duration>,
    pub role: Role,
    pub grace: Duration,
}

impl Visit {
    fn settled_at(&self) -> Duration {
        let settling = self.restarted.filter(|_| !self.grace.is_zero());
        settling.map_or(Duration::ZERO, |at| at + SETTLING_TIME)
    }
}

impl Record {
    pub fn new(epoch: u64, visit: Visit) -> Self {
        let (standing, born, grace_until) = match visit.role {
            Role::Sole => (Standing::Admitted, visit.restarted, visit.settled_at()),
            Role::Node => (Standing::Blank, None, visit.now + visit.grace),
        };
        Self {
            epoch,
            counter: clock_fence(visit.now),
            standing,
            longest_grace: visit.grace,
            grace_until,
            born: born.unwrap_or(visit.now),
        }
    }

    /// Starts the grace if the client remembers a record that is gone.
    pub fn compare(&mut self, memory: Option<Memory>, visit: Visit) {
        self.longest_grace = self.longest_grace.max(visit.grace);
        if let Some(memory) = memory.filter(|memory| memory.epoch != self.epoch) {
            self.longest_grace = self.longest_grace.max(memory.longest_grace);
            self.grace_until = self.grace_until.max(self.born + self.longest_grace);
            self.counter = self.counter.max(memory.counter);
            if self.standing == Standing::Blank {
                self.standing = Standing::Amnesic;
            }
        }
    }

    pub fn admit(&mut self, admission: Admission, visit: Visit) {
        if admission.epoch != self.epoch {
            return;
        }
        self.counter = self.counter.max(admission.counter);
        if admission.founding && self.standing == Standing::Blank {
            (self.standing, self.grace_until) = (Standing::Admitted, visit.settled_at());
        } else if self.standing != Standing::Admitted {
            self.longest_grace = self.longest_grace.max(admission.longest_grace);
            self.grace_until = self.grace_until.max(self.born + self.longest_grace);
            if self.grace_until <= visit.now {
                self.standing = Standing::Admitted;
            }
        }
    }

    /// For how long no lock is granted. `None` if locks are granted now.
    pub fn closed_for(&self, now: Duration) -> Option<Duration> {
        let left = self.grace_until.saturating_sub(now);
        (!left.is_zero() || self.standing != Standing::Admitted).then_some(left)
    }

    pub fn next_fence(&mut self, at_least: Fence) -> Fence {
        self.counter = Fence(self.counter.0 + 1).max(at_least);
        self.counter
    }

    pub fn memory(&self) -> Memory {
        Memory {
            epoch: self.epoch,
            counter: self.counter,
            longest_grace: self.longest_grace,
        }
    }
}

pub fn clock_fence(now: Duration) -> Fence {
    Fence(now.as_micros().try_into().unwrap_or(Fence::MAX.0))
}
