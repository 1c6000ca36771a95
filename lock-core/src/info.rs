use std::time::{Duration, SystemTime};

use crate::Access;

/// What is known about a lock that is held or waited for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct LockInfo {
    /// The name, without the prefix.
    pub name: String,
    /// Who holds it, by fence. Empty while waiters queue for a lock that nobody may have yet.
    pub holders: Vec<Holder>,
    /// The time until its last holder expires, unless it is renewed. `None` if it has no expiry.
    pub time_left: Option<Duration>,
    /// How many places the queue has. The tasks of one client share one, or up to 32 if they can hold
    /// the lock side by side.
    pub waiters: usize,
}

/// One holder of a lock.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(tag = "kind", rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Holder {
    /// A distlock client.
    Client(ClientHold),
    /// A run of `once_per` that has ended. The lock stays taken to the end of its period, and
    /// breaking it lets the job run again.
    FinishedPeriod(ClientHold),
    /// A hold that has ended, and keeps the lock taken for the rest of its `hold_at_least`.
    Reserved(ClientHold),
    /// A hold that was given up for a ticket, and waits for its redeemer.
    Ticket(ClientHold),
    /// Another program, such as one that uses `SET ... NX PX`.
    Foreign {
        /// The start of the value that it stored, as text.
        value: String,
    },
}

/// A hold of a distlock client. The text is for people to read: ownership does not rest on it.
///
/// In the holder's own client all of it is exact. Elsewhere `thread`, `count` and the last ten bits
/// of `fence` can lag: the first two until the next renewal. Readers that entered together in one
/// client show there as one hold.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ClientHold {
    /// The host name of the holder's machine.
    pub host: String,
    /// An IP address of that machine.
    pub address: String,
    /// The holder's process id.
    pub pid: u32,
    /// The thread that asked for the lock.
    pub thread: String,
    /// The [`label`](crate::LockRequest::label) that it gave.
    pub label: Option<String>,
    /// How much of the lock it has.
    pub access: Access,
    /// How many guards share the hold through re-entry.
    pub count: u32,
    /// The [fence](crate::Guard::fence). Serialised as a string, which JSON readers do not round.
    #[cfg_attr(feature = "serde", serde(with = "as_string"))]
    pub fence: u64,
    /// When the server granted the hold, on the server's clock.
    pub held_since: SystemTime,
}

impl LockInfo {
    /// The first distlock client that holds the lock now. A finished period, a reservation and a
    /// ticket do not count.
    pub fn holder(&self) -> Option<&ClientHold> {
        self.holders.iter().find_map(|holder| match holder {
            Holder::Client(hold) => Some(hold),
            _ => None,
        })
    }
}

impl Holder {
    /// The hold that this is, or is left from. `None` for another program's lock.
    pub fn hold(&self) -> Option<&ClientHold> {
        match self {
            Self::Client(hold)
            | Self::FinishedPeriod(hold)
            | Self::Reserved(hold)
            | Self::Ticket(hold) => Some(hold),
            Self::Foreign { .. } => None,
        }
    }
}

#[cfg(feature = "serde")]
mod as_string {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(fence: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(fence)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(D::Error::custom)
    }
}
