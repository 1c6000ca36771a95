//! The decision about lost data. It does no I/O, and is the same for every store.
//!
//! A store keeps one [`Record`] beside its locks. A client makes an [`Observation`] of the record and
//! of the server, and [`decide`] compares it with the client's [`Memory`] of the last one. Whatever
//! does not prove that the server still has every lock counts as a loss, and starts a new [`Epoch`].
//!
//! Exclusion follows from two rules. No guard is valid for more than one grace after its client last
//! verified the epoch. And a new epoch grants nothing for one grace, counted from a moment that is no
//! earlier than the loss. So by the end of the pause, each earlier hold has been taken back or is over.
//!
//! A time on the server's clock is a `Duration` since the Unix epoch.

mod decide;
mod observation;
mod record;
#[cfg(test)]
mod tests;
mod tracker;

pub use self::decide::{Client, Decision, decide};
pub use self::observation::{
    ClockReading, FormerPrimary, Found, Memory, Observation, Predecessor, Promotion, ServerInfo,
};
pub use self::record::{Cause, Epoch, EpochId, Eviction, Identity, Pause, Record, Trust};
pub use self::tracker::{EpochTracker, log_pause};
