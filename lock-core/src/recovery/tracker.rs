//! What one client knows about one server's epoch, and the events that follow from it.

use std::fmt::Display;
use std::time::Duration;

use super::{Cause, ClockReading, Epoch, EpochId, Memory, Observation, Record};
use crate::store::{Event, Fence, Op, Standing, Status};
use crate::time::Moment;

/// A client's memory of a server. A store keeps one, and tells it what it has verified.
#[derive(Debug, Default)]
pub struct EpochTracker {
    memory: Option<Memory>,
    /// When the client began to go by the epoch.
    since: Moment,
    /// When every lease that the client has asked for will have ended.
    may_hold_until: Moment,
}

impl EpochTracker {
    /// What to [`decide`](super::decide) with.
    pub fn memory(&self) -> Option<&Memory> {
        self.memory.as_ref()
    }

    /// The moment from which requests have run in the current epoch.
    pub fn since(&self) -> Moment {
        self.since
    }

    /// Goes by `record`, which was [kept](super::Decision::Keep) after `seen`. Returns whether its
    /// epoch is another than before.
    pub fn accept(&mut self, record: Record, seen: &Observation, confirmed: Moment) -> bool {
        let earlier = self.memory.replace(Memory {
            record,
            clock: seen.clock,
            confirmed,
            predecessor: seen.predecessor,
        });
        let is_new = earlier.is_none_or(|earlier| earlier.record.epoch.id != record.epoch.id);
        if is_new {
            self.since = seen.clock.arrived;
        }
        is_new
    }

    /// Takes note of the counter after a call.
    pub fn saw_counter(&mut self, counter: Fence) {
        if let Some(memory) = &mut self.memory {
            memory.record.counter = memory.record.counter.max(counter);
        }
    }

    /// Takes note of a request that is being sent. One that waits out a pause holds nothing.
    pub fn sending(&mut self, op: &Op, is_paused: bool, now: Moment) {
        if let Some((lease, _)) = op.footprint()
            && !(is_paused && matches!(op, Op::Acquire { .. }))
        {
            self.may_hold_until = self.may_hold_until.max(now + lease);
        }
    }

    /// For how long a guard of this client may be valid without the server. Zero if it has none.
    pub fn trust(&self, grace: Duration, now: Moment) -> Duration {
        grace.min(self.may_hold_until - now)
    }

    /// How the server stands as a node of a quorum, at the time of `clock`.
    pub fn status(&self, clock: &ClockReading, grace: Duration) -> Option<Event> {
        let record = &self.memory?.record;
        Some(Event::Status(Status {
            asked: clock.asked,
            server: record.server.map(|server| server.process),
            epoch: record.epoch.id,
            counter: record.counter,
            clock: Fence::of_time(clock.time).0,
            grace: record.epoch.opens_at(grace).saturating_sub(clock.time),
            longest_grace: record.trust.pause_after(clock.time),
            standing: record.standing,
        }))
    }
}

impl Record {
    /// A new epoch for Cluster slots of this server whose history is unknown. It comes `after` theirs.
    pub fn epoch_of_unknown_slots(&self, after: EpochId, now: Duration, random: u64) -> Epoch {
        Epoch {
            id: after.next(now, random),
            cause: Cause::Slot,
            lost_at: now,
            pause: self.trust.pause_after(now),
        }
    }

    /// For how long a client with this `grace` is granted nothing. `None` if locks are granted now.
    pub fn closed_for(&self, now: Duration, grace: Duration) -> Option<Duration> {
        let left = self.epoch.opens_at(grace).saturating_sub(now);
        (!left.is_zero() || self.standing != Standing::Voter).then_some(left)
    }
}

/// Logs the pause of an `epoch` that the client has just learnt of, if that is still running.
pub fn log_pause(server: &dyn Display, epoch: &Epoch, now: Duration, grace: Duration) {
    if let Some(pause) = epoch.pause_at(now, grace) {
        let (cause, grace) = (pause.cause, pause.remaining);
        let hint = "tests can skip this pause with `recovery_grace=0`";
        tracing::warn!(target: "distlock", %server, %cause, ?grace, hint, "recovering from a loss of data");
    }
}
