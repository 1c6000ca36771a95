use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The number of a hold within its client.
pub type Serial = u32;

/// One line of a history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// When, on one clock that all clients share.
    pub at: Duration,
    /// Who saw it. A restarted client has a new number.
    pub client: u32,
    /// What.
    pub fact: Fact,
}

/// How much of a lock a hold takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// All of it.
    Exclusive,
    /// A reader's share.
    Shared,
    /// Some permits of a semaphore.
    Permits {
        /// How many it takes.
        taken: u32,
        /// How many there are.
        of: u32,
    },
}

impl Access {
    /// Whether two holds cannot be valid together, even with no third.
    pub fn conflicts_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Shared, Self::Shared) => false,
            (Self::Permits { taken, of }, Self::Permits { taken: more, .. }) => taken + more > of,
            _ => true,
        }
    }
}

/// Something that a client, or whoever causes the faults, saw or did.
///
/// A hold counts as valid from `Acquired` until `Leaving`, or until the last deadline that its
/// guard showed if that comes first. So record a gain after it, and a surrender before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    /// A call returned a guard.
    Acquired {
        /// The new hold.
        hold: Serial,
        /// The locks that it has.
        names: Vec<String>,
        /// How much of each.
        access: Access,
        /// Its fence, if this kind of lock has them.
        fence: Option<u64>,
        /// The guard's deadline.
        until: Duration,
    },
    /// The guard showed a deadline that is still ahead.
    Confirmed {
        /// The hold.
        hold: Serial,
        /// The deadline.
        until: Duration,
    },
    /// The owner took the lock again.
    Reentered {
        /// The outer hold.
        hold: Serial,
        /// The fence of the inner guard.
        fence: u64,
    },
    /// The owner is about to make the hold a shared one.
    Downgrading(Serial),
    /// The owner read the fenced register of each of the hold's names.
    Read(Serial),
    /// The owner wrote back one more than it had read, without a look at its guard.
    Wrote(Serial),
    /// The guard, or a call on it, said that the lock is lost.
    Lost(Serial),
    /// The owner is about to give up the guard.
    Leaving(Serial),
    /// `unlock` succeeded.
    Unlocked(Serial),
    /// A call gave no guard.
    Failed {
        /// What it said.
        error: String,
        /// It began after the faults, and waited long enough for all their effects to pass.
        was_patient: bool,
    },
    /// The hold is the run of `once_per` for a period.
    Ran {
        /// The hold.
        hold: Serial,
        /// The number of the period.
        period: u64,
    },
    /// A server has lost data. The loss may take in what it grants until then.
    DataLost {
        /// That moment.
        until: Duration,
    },
    /// The client may not reach the servers until then, so it cannot be counted on to restore a period.
    OutOfTouch {
        /// That moment.
        until: Duration,
    },
    /// A fault, in words.
    Fault(String),
    /// The faults are over, and this client is expected to get a lock again.
    Calm,
    /// Something was still there after all clients had finished.
    LeftBehind(String),
}

impl Fact {
    /// The hold that it is about.
    pub fn hold(&self) -> Option<Serial> {
        match *self {
            Self::Acquired { hold, .. }
            | Self::Confirmed { hold, .. }
            | Self::Reentered { hold, .. }
            | Self::Ran { hold, .. }
            | Self::Downgrading(hold)
            | Self::Read(hold)
            | Self::Wrote(hold)
            | Self::Lost(hold)
            | Self::Leaving(hold)
            | Self::Unlocked(hold) => Some(hold),
            Self::Failed { .. }
            | Self::DataLost { .. }
            | Self::OutOfTouch { .. }
            | Self::Fault(_)
            | Self::Calm
            | Self::LeftBehind(_) => None,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:10.4} s  ", self.at.as_secs_f64())?;
        if !matches!(
            self.fact,
            Fact::Fault(_) | Fact::DataLost { .. } | Fact::LeftBehind(_)
        ) {
            write!(f, "client {} ", self.client)?;
        }
        if let Some(hold) = self.fact.hold() {
            write!(f, "hold {hold} ")?;
        }
        match &self.fact {
            Fact::Acquired {
                names,
                access,
                fence,
                until,
                ..
            } => {
                write!(f, "takes {} ({access:?})", names.join(" and "))?;
                if let Some(fence) = fence {
                    write!(f, " with fence {fence}")?;
                }
                write!(f, " until {:.4} s", until.as_secs_f64())
            }
            Fact::Confirmed { until, .. } => {
                write!(f, "is valid until {:.4} s", until.as_secs_f64())
            }
            Fact::Reentered { fence, .. } => write!(f, "is re-entered with fence {fence}"),
            Fact::Downgrading(_) => write!(f, "is downgraded"),
            Fact::Read(_) => write!(f, "reads the register"),
            Fact::Wrote(_) => write!(f, "writes the register"),
            Fact::Lost(_) => write!(f, "is lost"),
            Fact::Leaving(_) => write!(f, "is given up"),
            Fact::Unlocked(_) => write!(f, "is unlocked"),
            Fact::Failed { error, .. } => write!(f, "fails: {error}"),
            Fact::Ran { period, .. } => write!(f, "is the run of period {period}"),
            Fact::DataLost { .. } => write!(f, "data is lost"),
            Fact::OutOfTouch { until } => {
                write!(f, "is out of touch until {:.4} s", until.as_secs_f64())
            }
            Fact::Fault(fault) => write!(f, "fault: {fault}"),
            Fact::Calm => write!(f, "sees the faults end"),
            Fact::LeftBehind(what) => write!(f, "left behind: {what}"),
        }
    }
}
