//! Turns what guards say into facts.

use std::borrow::Borrow;
use std::cell::Cell;
use std::time::Duration;

use lock_core::{Error, Guard, Result};

use super::jobs::Want;
use crate::history::{Access, Fact, Serial};

/// One client's access to the history, and to the clock that all clients share.
pub trait Witness {
    /// The shared clock.
    fn now(&self) -> Duration;

    /// Adds to the history. It must get there even if the client is killed right afterwards.
    fn record(&self, at: Duration, fact: Fact);

    /// How long `time` on the client's own clock is on the shared one, rounded down.
    fn true_length(&self, time: Duration) -> Duration {
        time
    }

    /// The number of the period that the client has last asked for under `name`, if that is known.
    /// Only then are runs counted.
    fn period(&self, _name: &str) -> Option<u64> {
        None
    }
}

/// Writes one client's part of a history.
pub struct Recorder {
    witness: Box<dyn Witness>,
    holds: Cell<Serial>,
}

impl Recorder {
    /// A recorder that has seen no hold yet.
    pub fn new(witness: impl Witness + 'static) -> Self {
        Self {
            witness: Box::new(witness),
            holds: Cell::new(0),
        }
    }

    /// Records that `fact` is so now.
    pub fn note(&self, fact: Fact) {
        self.witness.record(self.witness.now(), fact);
    }

    /// Records a new hold, and returns its number. `remaining` tells how long it is still valid.
    pub fn acquired(
        &self,
        names: Vec<String>,
        access: Access,
        fence: Option<u64>,
        remaining: impl FnOnce() -> Duration,
    ) -> Serial {
        let hold = self.holds.replace(self.holds.get() + 1);
        let (at, until) = self.deadline(remaining);
        let fact = Fact::Acquired {
            hold,
            names,
            access,
            fence,
            until,
        };
        self.witness.record(at, fact);
        hold
    }

    /// The clock is read first, so that a stall in between can only make the hold look shorter.
    fn deadline(&self, remaining: impl FnOnce() -> Duration) -> (Duration, Duration) {
        let now = self.witness.now();
        (now, now + self.witness.true_length(remaining()))
    }

    pub(super) fn watch<G: Borrow<Guard>>(&self, guard: G, want: &Want) -> Watched<'_, G> {
        let (Want { names, access }, seen) = (want.clone(), guard.borrow());
        Watched {
            recorder: self,
            hold: self.acquired(names, access, Some(seen.fence()), || seen.remaining()),
            guard: Some(guard),
        }
    }
}

/// A guard whose end is recorded, however that comes.
pub(super) struct Watched<'a, G: Borrow<Guard>> {
    recorder: &'a Recorder,
    pub hold: Serial,
    guard: Option<G>,
}

impl<G: Borrow<Guard>> Watched<'_, G> {
    pub fn guard(&self) -> &Guard {
        self.guard.as_ref().expect("it has not left").borrow()
    }

    /// Records what the guard says, and returns whether it is held.
    pub fn look(&self) -> bool {
        let (at, until) = self.recorder.deadline(|| self.guard().remaining());
        let hold = self.hold;
        if until > at {
            let witness = &self.recorder.witness;
            witness.record(at, Fact::Confirmed { hold, until });
        } else if !self.guard().is_held() {
            self.recorder.note(Fact::Lost(hold));
        }
        until > at
    }

    /// Records the hold as the run of its period.
    pub fn count_as_run(&self) {
        if let Some(period) = self.recorder.witness.period(self.guard().name()) {
            let hold = self.hold;
            self.recorder.note(Fact::Ran { hold, period });
        }
    }

    /// Records it if a call on the guard said `Lost`.
    pub fn heed<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(Error::Lost { .. }) = result {
            self.recorder.note(Fact::Lost(self.hold));
        }
        result.ok()
    }

    /// Ends the hold as far as the history goes, and hands out the guard to be given up.
    pub fn leave(&mut self) -> G {
        self.look();
        self.recorder.note(Fact::Leaving(self.hold));
        self.guard.take().expect("it has not left")
    }
}

impl Watched<'_, Guard> {
    pub async fn downgrade(&mut self) {
        self.recorder.note(Fact::Downgrading(self.hold));
        let guard = self.guard.as_mut().expect("it has not left");
        let result = guard.downgrade().await;
        self.heed(result);
    }

    pub async fn unlock(mut self) {
        let result = self.leave().unlock().await;
        if self.heed(result).is_some() {
            self.recorder.note(Fact::Unlocked(self.hold));
        }
    }
}

impl<G: Borrow<Guard>> Drop for Watched<'_, G> {
    fn drop(&mut self) {
        if self.guard.is_some() {
            self.leave();
        }
    }
}
