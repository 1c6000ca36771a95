//! What a store keeps about its own history.

use std::fmt;
use std::time::Duration;

use crate::store::{Fence, Role, Standing};

/// The record of one prefix on one server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// The time since the last loss of data.
    pub epoch: Epoch,
    /// Whether the server decides alone, or has one vote of a quorum.
    pub role: Role,
    /// Whether it knows enough to grant locks once its pause is over.
    pub standing: Standing,
    /// The server that the record was written on, if that could be read.
    pub server: Option<Identity>,
    /// The name that Sentinel or Cluster has for that server, as a hash, or zero.
    pub node: u64,
    /// The database that the record was written in.
    pub database: u16,
    /// Which keys the server may evict. Unless that is none, no key gets a TTL.
    pub eviction: Eviction,
    /// Whether keys were ever left without a TTL, so that clients have to delete expired ones.
    pub needs_sweeping: bool,
    /// The highest fence so far.
    pub counter: Fence,
    /// The longest trust that a holder is known to have.
    pub trust: Trust,
}

/// A stretch of time in which no data was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    /// Each hold carries that of the epoch in which it was last confirmed.
    pub id: EpochId,
    /// Why it began.
    pub cause: Cause,
    /// The latest moment at which the data can have been lost.
    pub lost_at: Duration,
    /// The pause that every client keeps. One with a longer grace keeps that instead.
    pub pause: Duration,
}

impl Epoch {
    /// When the pause ends for a client with this `grace`.
    pub fn opens_at(&self, grace: Duration) -> Duration {
        match self.pause.max(grace) {
            // The clock may be a little behind the one that dated the loss.
            Duration::ZERO => Duration::ZERO,
            pause => self.lost_at.saturating_add(pause),
        }
    }

    /// What is left of that pause at `now`.
    pub fn pause_at(&self, now: Duration, grace: Duration) -> Option<Pause> {
        let (cause, remaining) = (self.cause, self.opens_at(grace).saturating_sub(now));
        (!remaining.is_zero()).then_some(Pause { cause, remaining })
    }
}

/// The identity of an [`Epoch`]: a time in milliseconds, and then random bits. Later ones are greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EpochId(pub u64);

impl EpochId {
    /// How many of its bits are random.
    pub const RANDOM_BITS: u32 = 20;

    /// A new one, which is greater than this one even if the clock has gone back.
    #[must_use]
    pub fn next(self, now: Duration, random: u64) -> Self {
        let time = (now.as_millis() as u64).max((self.0 >> Self::RANDOM_BITS) + 1);
        Self(time << Self::RANDOM_BITS | random >> (u64::BITS - Self::RANDOM_BITS))
    }
}

/// Why a server cannot be shown to have every lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It has no record, or none that can be read.
    NoRecord,
    /// Its record was written by another process.
    Restart,
    /// It has been a replica since its record was written.
    Failover,
    /// Its record was written in another database, or databases were swapped.
    Database,
    /// Its record is not the one that the client knew, nor a successor of that.
    Rollback,
    /// Its clock has jumped, so leases may have ended early.
    Clock,
    /// It has begun to evict keys.
    Eviction,
    /// A Cluster slot has arrived with no proof of its history.
    Slot,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRecord => "it is new to this prefix, or has lost its data",
            Self::Restart => "it has restarted or been replaced",
            Self::Failover => "it has taken over from another primary",
            Self::Database => "its databases have been swapped or copied",
            Self::Rollback => "its data has gone back to another state",
            Self::Clock => "its clock has jumped",
            Self::Eviction => "it may have evicted locks",
            Self::Slot => "a Cluster slot has come to it with an unknown history",
        })
    }
}

/// A pause that is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pause {
    /// Why the server grants no locks.
    pub cause: Cause,
    /// For how much longer.
    pub remaining: Duration,
}

/// What tells one server, with its data in one piece, from any other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Identity {
    /// It changes at a restart.
    pub process: u64,
    /// The replication id. It changes at a promotion, and when a first replica attaches.
    pub history: u64,
    /// How often databases have been swapped.
    pub swaps: u64,
    /// How many keys had been evicted when the policy last said that none is.
    pub evictions: u64,
}

/// Which keys a server may evict when its memory is full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    /// None.
    #[default]
    Never,
    /// Those with a TTL.
    Volatile,
    /// Any.
    AllKeys,
}

/// For how long a holder may go on without hearing from the server. Holders note it in the record,
/// so that a client with a shorter grace still waits for them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Trust {
    /// The holder's grace, or its lease if that is shorter.
    pub length: Duration,
    /// When the note lapses, unless the holder repeats it.
    pub until: Duration,
}

impl Trust {
    /// How often a holder repeats its note at least. The note lasts that much longer.
    pub const INTERVAL: Duration = Duration::from_secs(1);

    /// The pause that it calls for after a loss at `moment`.
    pub(super) fn pause_after(self, moment: Duration) -> Duration {
        match self.until > moment {
            true => self.length,
            false => Duration::ZERO,
        }
    }
}
