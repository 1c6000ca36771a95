use std::ops::RangeInclusive;
use std::time::Duration;

use crate::options::check_lease;
use crate::{Error, Result, millis, secs};

const MAX_PREFIX_BYTES: usize = 1024;
const TIMEOUTS: RangeInclusive<Duration> = millis(10)..=secs(3600);
const GRACES: RangeInclusive<Duration> = secs(1)..=secs(24 * 3600);

/// The settings of one client. Each field has a method of the same name that sets it.
///
/// ```
/// use lock_core::{Config, secs};
///
/// let config = Config::default().prefix("billing:").lease(secs(10));
/// assert_eq!(config.wait, secs(10));
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// What goes before a name to make its key. Default `lock:`.
    ///
    /// Only clients with the same prefix exclude each other.
    pub prefix: String,
    /// The lease of a call that names none. Default 30 s.
    ///
    /// A shorter one frees a crashed holder's locks sooner, and rides out shorter outages.
    pub lease: Duration,
    /// The wait of a call that names none. Default 10 s.
    pub wait: Duration,
    /// How long the server may take to answer before it counts as unreachable. Default 2 s.
    pub timeout: Duration,
    /// How long a new connection may take, with its handshake. Default 5 s.
    pub connect_timeout: Duration,
    /// How long a server that may have lost locks grants none. Default 30 s.
    ///
    /// No guard trusts one confirmation for longer than this, so a shorter grace also means more
    /// renewals, and shorter outages survived. Zero turns both off, and allows two holders after a
    /// restart: it suits locks that only save work.
    pub recovery_grace: Duration,
    /// Accepts a server that evicts keys when its memory is full. Default `false`.
    ///
    /// An evicted lock has two holders until the first one's next renewal tells it.
    pub allow_eviction: bool,
    /// How many replicas must confirm each grant and renewal. Default 0.
    ///
    /// Exclusion does not rest on it. It narrows the one known gap, in which a client with no history
    /// meets a promoted replica that never received anything, and costs a round trip to the replicas.
    pub confirm_replicas: u16,
    /// Keeps each script call within one hash slot, as on Cluster. Default `false`.
    ///
    /// For a proxy that looks like one server and has shards behind it. All clients of a prefix must
    /// agree on this.
    pub slot_per_batch: bool,
    /// Runs the client's connections and renewals on a thread of distlock's. Default `false`.
    ///
    /// For programs whose work blocks their runtime for a good part of a lease. It costs each call a
    /// switch of threads.
    pub own_thread: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            prefix: "lock:".into(),
            lease: secs(30),
            wait: secs(10),
            timeout: secs(2),
            connect_timeout: secs(5),
            recovery_grace: secs(30),
            allow_eviction: false,
            confirm_replicas: 0,
            slot_per_batch: false,
            own_thread: false,
        }
    }
}

macro_rules! setters {
    ($($field:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field.into();
            self
        }
    )*};
}

impl Config {
    setters! {
        prefix: impl Into<String>,
        lease: Duration,
        wait: Duration,
        timeout: Duration,
        connect_timeout: Duration,
        recovery_grace: Duration,
        allow_eviction: bool,
        confirm_replicas: u16,
        slot_per_batch: bool,
        own_thread: bool,
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_lease(self.lease)?;
        let problem = if self.prefix.len() > MAX_PREFIX_BYTES {
            format!("a prefix takes up to {MAX_PREFIX_BYTES} bytes")
        } else if !TIMEOUTS.contains(&self.timeout) || !TIMEOUTS.contains(&self.connect_timeout) {
            "a timeout must be from 10 ms to 1 hour".into()
        } else if !self.recovery_grace.is_zero() && !GRACES.contains(&self.recovery_grace) {
            "the recovery grace must be zero, or from 1 s to 1 day".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }
}
