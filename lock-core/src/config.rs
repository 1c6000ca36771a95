use std::ops::RangeInclusive;
use std::time::Duration;

use crate::options::check_lease;
use crate::recovery::Trust;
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
    /// How long a server that may have lost locks grants none. Default 10 s.
    ///
    /// No guard is valid for longer than this after its client last verified the server, so it is
    /// also about the longest outage that a holder survives. Give all clients of a prefix the same
    /// grace. Zero allows two holders after a restart: it suits tests, and locks that only save work.
    pub recovery_grace: Duration,
    /// Accepts a server with an `allkeys-*` eviction policy. Default `false`.
    ///
    /// An evicted lock has two holders until the first one's next renewal tells it. A `volatile-*`
    /// policy is safe, and needs no setting.
    pub allow_eviction: bool,
    /// Accepts a server that hides its identity or its eviction policy from `INFO`. Default `false`.
    ///
    /// A new client then cannot tell that the server has come back with old data, and may enter
    /// beside a holder.
    pub allow_unverified: bool,
    /// How many replicas must confirm each grant and renewal. Default 0.
    ///
    /// Exclusion does not rest on it. It makes a failover less likely to forget a period, and costs a
    /// round trip to the replicas.
    pub confirm_replicas: u16,
    /// Runs the client's connections and renewals on a thread of distlock's. Default `true`.
    ///
    /// Without it they run on the runtime that connected, which saves each call a switch of threads
    /// and loses the locks if that runtime is blocked for long. A store in memory stays on a runtime
    /// with a single thread either way, so that it follows paused time.
    pub own_thread: bool,
    /// What connecting does about a pause.
    #[doc(hidden)]
    pub startup: Startup,
}

/// What connecting does about a pause. The `distlock` command chooses by its subcommand.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Startup {
    /// It waits for the pause to end.
    AwaitPause,
    /// It returns at once, and leaves the waiting to the calls.
    SkipPause,
    /// The client only looks at locks, or breaks them. It neither starts a pause nor waits for one.
    ReadOnly,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            prefix: "lock:".into(),
            lease: secs(30),
            wait: secs(10),
            timeout: secs(2),
            connect_timeout: secs(5),
            recovery_grace: secs(10),
            allow_eviction: false,
            confirm_replicas: 0,
            allow_unverified: false,
            own_thread: true,
            startup: Startup::AwaitPause,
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
        allow_unverified: bool,
        own_thread: bool,
    }

    /// Sets [`startup`](field@Self::startup).
    #[doc(hidden)]
    #[must_use]
    pub fn startup(mut self, startup: Startup) -> Self {
        self.startup = startup;
        self
    }

    /// How often a client that is using locks verifies the server. Each time renews its trust.
    pub(crate) fn check_interval(&self) -> Duration {
        match self.recovery_grace {
            Duration::ZERO => Trust::INTERVAL,
            grace => Trust::INTERVAL.min(grace / 10),
        }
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
