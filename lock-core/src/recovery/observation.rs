//! What a client can see of a server, and what it remembers.

use std::time::Duration;

use super::{Eviction, Identity, Record};
use crate::millis;
use crate::store::{Fence, Standing};
use crate::time::{Moment, drift};

/// How far a server's clock may be from where it is expected, apart from drift.
pub(super) const CLOCK_TOLERANCE: Duration = millis(100);

/// One look at a server. The record is read first, so that the rest is at least as new.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    /// The server's clock.
    pub clock: ClockReading,
    /// Its record.
    pub record: Found,
    /// What it says about itself, unless that is hidden.
    pub server: Option<ServerInfo>,
    /// The name that Sentinel or Cluster has for it, as a hash, or zero.
    pub node: u64,
    /// The database that the client uses.
    pub database: u16,
    /// Whether it is reached directly on this machine, so that no other server can have had its
    /// address since it started.
    pub is_local: bool,
    /// The server that the record was written on, if that is now one of this one's replicas.
    pub former_primary: Option<FormerPrimary>,
    /// The record of the previous stored format, while clients of that format may be running.
    pub predecessor: Option<Predecessor>,
}

/// What is in the record's place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// Nothing.
    Nothing,
    /// Something else, or nothing where this process is known to have had a record. Either way somebody has
    /// been at the keys.
    Damage,
    /// A record.
    Record(Record),
}

/// What a server says about itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ServerInfo {
    /// Who it is.
    pub identity: Identity,
    /// Where its replication history branched off, if it did.
    pub promotion: Option<Promotion>,
    /// The latest moment at which it can have started.
    pub started: Duration,
    /// Whether it shows no flush, swap or reset of statistics since then.
    pub is_untouched: bool,
    /// Which keys it may evict.
    pub eviction: Eviction,
}

impl ServerInfo {
    /// Its identity, with a count of evictions only where that should stand still.
    pub fn identity_to_record(&self) -> Identity {
        match self.eviction {
            Eviction::Never => self.identity,
            Eviction::Volatile | Eviction::AllKeys => Identity {
                evictions: 0,
                ..self.identity
            },
        }
    }
}

/// The point at which one replication history was continued as another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Promotion {
    /// The history before it.
    pub previous: u64,
    /// How much of that history the server had.
    pub offset: u64,
}

/// A primary that has become a replica.
#[derive(Debug, Clone, Copy)]
pub struct FormerPrimary {
    /// What it says about itself.
    pub server: ServerInfo,
    /// Its clock, read after the new primary's.
    pub clock: ClockReading,
}

/// The record of an earlier stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Predecessor {
    /// The process that it was written on.
    pub process: u64,
    /// The replication history that it was written in.
    pub history: u64,
    /// The latest moment at which the data before it can have been lost.
    pub lost_at: Duration,
    /// Until when its clients grant nothing because of a loss.
    pub paused_until: Duration,
    /// For how long they trust a confirmation.
    pub grace: Duration,
    /// Whether the server may vote in their quorum.
    pub standing: Standing,
    /// Their highest fence.
    pub counter: Fence,
}

/// What a client keeps of the last observation that it went by.
#[derive(Debug, Clone, Copy)]
pub struct Memory {
    /// The record, with the highest counter that the client has seen since.
    pub record: Record,
    /// The server's clock.
    pub clock: ClockReading,
    /// The last moment at which that server is known to have been the primary.
    pub confirmed: Moment,
    /// The record of the earlier format.
    pub predecessor: Option<Predecessor>,
}

/// A time that a server's clock showed between two moments on the client's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ClockReading {
    /// The time.
    pub time: Duration,
    /// When the client asked.
    pub asked: Moment,
    /// When the answer arrived.
    pub arrived: Moment,
}

impl ClockReading {
    /// The least that the server's clock shows at `moment`, if it ticks like the client's.
    pub fn earliest(&self, moment: Moment) -> Duration {
        self.time.saturating_add(moment - self.arrived)
    }

    /// The most that it shows then.
    pub fn latest(&self, moment: Moment) -> Duration {
        self.time.saturating_add(moment - self.asked)
    }

    /// Whether this clock may take over from that of a `later` reading. Expiries are absolute, so one
    /// that is ahead would end leases early, and those have no margin but that for drift.
    pub fn can_replace(&self, later: &Self) -> bool {
        let margin = drift(later.arrived - self.asked);
        !self.has_jumped(later) && self.earliest(later.asked) <= later.time.saturating_add(margin)
    }

    /// Whether the clock has jumped between this reading and a `later` one.
    pub fn has_jumped(&self, later: &Self) -> bool {
        let margin = drift(later.arrived - self.asked) + CLOCK_TOLERANCE;
        later.time.saturating_add(margin) < self.earliest(later.asked)
            || later.time > self.latest(later.arrived).saturating_add(margin)
    }
}
