use std::time::Duration;

/// The result of a lock operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a lock operation failed. Each variant calls for a different next step.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Somebody held the lock for the whole wait. Try later, or wait longer.
    #[error("lock {name:?} was still busy after {waited:.1?}{}", advice(*.held_by_this_task))]
    #[non_exhaustive]
    Timeout {
        /// The name of the lock.
        name: String,
        /// How long the call waited.
        waited: Duration,
        /// The caller was waiting for itself, so a longer wait would not help.
        held_by_this_task: bool,
    },

    /// The hold is over and somebody else may have the lock. Stop the work that it protected.
    #[error("lock {name:?} was lost; stop the work that it protected")]
    Lost {
        /// The name of the lock.
        name: String,
    },

    /// The server gave no usable answer in time. This says nothing about who holds the lock.
    #[error("the lock server is unreachable: {0}")]
    Unreachable(String),

    /// The server may have forgotten locks, and grants none while their holders take them back.
    ///
    /// Only a try and a call with an explicit [`wait`](crate::LockRequest::wait) end with this.
    #[error(
        "the lock server is recovering, and grants no lock for another {remaining:.1?}: after a \
         restart, a failover or a flush, or on first use, it may lack locks that are still held. \
         Tests can skip this pause with `recovery_grace=0`"
    )]
    Recovering {
        /// The time until the server grants locks again.
        remaining: Duration,
    },

    /// The server refused, for a reason that a retry will not cure. Fix the server or the login.
    #[error("the lock server refused: {0}")]
    Refused(String),

    /// Too few replicas confirmed the grant, so it was undone. Look at the replication.
    #[error("only {confirmed} of {wanted} replicas confirmed the lock")]
    Unconfirmed {
        /// The [setting](field@crate::Config::confirm_replicas).
        wanted: u16,
        /// How many confirmed in time.
        confirmed: u16,
    },

    /// An argument, a setting or a URL is wrong. Nothing was changed.
    #[error("{0}")]
    Invalid(String),

    /// The client was [closed](crate::DistributedLock::close). Connect again.
    #[error("the lock client is closed")]
    Closed,
}

impl Error {
    pub(crate) fn lost(name: &str) -> Self {
        Self::Lost { name: name.into() }
    }

    pub(crate) fn write_inside_read(name: &str) -> Self {
        Self::Invalid(format!(
            "the caller is reading {name:?}, so it would wait for itself to write; take the lock \
             with `lock` first, and `downgrade` it"
        ))
    }

    /// The error for a reply that does not fit its request.
    #[doc(hidden)]
    pub fn senseless_reply() -> Self {
        Self::Unreachable("a reply made no sense".into())
    }

    /// The error for a server that stayed silent for `timeout`.
    #[doc(hidden)]
    pub fn no_answer(timeout: Duration) -> Self {
        Self::Unreachable(format!("no answer within {timeout:?}"))
    }

    /// Whether the server might do better if asked again.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

fn advice(held_by_this_task: bool) -> &'static str {
    if held_by_this_task {
        "; this task holds it already, and re-enters only inside `with_lock` or through `owner()`"
    } else {
        ""
    }
}
