use std::collections::BTreeSet;
use std::fmt;

use super::hold::Position;
use super::{Event, Fact};

/// How many of the faults that led up to a violation are shown with it.
const FAULTS_SHOWN: usize = 4;

/// What a history is checked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    /// Two holds that conflict are never valid together.
    Exclusion,
    /// The valid holds of a semaphore never have more permits than there are.
    PermitCeiling,
    /// A hold has a greater fence than every earlier one that conflicts with it.
    RisingFences,
    /// Re-entry keeps the fence.
    SameFenceOnReentry,
    /// Nobody else ends a hold before its deadline, and a lost guard cannot unlock.
    OwnerOnly,
    /// A lost guard is never held again.
    LossIsFinal,
    /// A register that refuses lower fences than it has seen loses no update.
    NoLostUpdate,
    /// A period has at most one run. It may have another only if data was lost since the first, and
    /// the client of the first was out of touch at some time between that loss and the second.
    OncePerPeriod,
    /// Once the faults stop, every client gets its locks.
    Progress,
    /// Once the clients have finished, no key or task is left.
    NothingLeft,
}

/// A broken promise. It prints as a timeline.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// The promise.
    pub promise: Promise,
    /// The events that show it, and the last few faults before it.
    pub timeline: Vec<Event>,
}

/// A violation, as positions in its history.
pub(super) struct Finding {
    promise: Promise,
    /// Where the promise broke.
    pub at: Position,
    evidence: BTreeSet<Position>,
}

impl Finding {
    pub fn new(
        promise: Promise,
        at: Position,
        evidence: impl IntoIterator<Item = Position>,
    ) -> Self {
        let evidence = evidence.into_iter().chain([at]).collect();
        Self {
            promise,
            at,
            evidence,
        }
    }

    pub fn explain(mut self, events: &[Event]) -> Violation {
        let is_fault = |position: &Position| matches!(events[*position].fact, Fact::Fault(_));
        let faults = (0..self.at).rev().filter(is_fault);
        self.evidence.extend(faults.take(FAULTS_SHOWN));
        Violation {
            promise: self.promise,
            timeline: self.evidence.iter().map(|at| events[*at].clone()).collect(),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.promise {
            Promise::Exclusion => "two holders:",
            Promise::PermitCeiling => "more permits are held than there are:",
            Promise::RisingFences => "a fence did not rise:",
            Promise::SameFenceOnReentry => "re-entry changed the fence:",
            Promise::OwnerOnly => "a hold was ended, and not by its owner:",
            Promise::LossIsFinal => "a lost guard was held again:",
            Promise::NoLostUpdate => "an update was lost:",
            Promise::OncePerPeriod => "a period had two runs:",
            Promise::Progress => "no progress after the faults:",
            Promise::NothingLeft => "something was left behind:",
        })?;
        let mut events = self.timeline.iter();
        events.try_for_each(|event| write!(f, "\n{event}"))
    }
}
