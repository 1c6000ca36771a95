use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use crate::time::Clock;
use crate::{Config, Error, Result};

/// What the engine and the stores of one client have in common.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Context {
    /// The client's random identity, which is part of each of its tokens.
    pub client: u64,
    /// The clock behind every [`Moment`](crate::time::Moment) in its requests.
    pub clock: Clock,
    /// Its settings, checked.
    pub config: Arc<Config>,
}

impl Context {
    /// Checks `config`, and draws an identity.
    pub fn new(config: Config, clock: Clock) -> Result<Self> {
        config.check()?;
        let client = getrandom::u64().map_err(|error| {
            Error::Invalid(format!("the system gave no random identity: {error}"))
        })?;
        Ok(Self {
            client,
            clock,
            config: Arc::new(config),
        })
    }

    /// For a store that only this process can reach, where a counter is identity enough.
    pub(crate) fn in_process(config: Arc<Config>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            client: NEXT.fetch_add(1, Ordering::Relaxed),
            clock: Clock::tokio(),
            config,
        }
    }
}

/// The process that a hold belongs to, for people to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The machine's host name.
    pub host: String,
    /// One of its IP addresses.
    pub address: String,
    /// The process id.
    pub pid: u32,
}

impl Origin {
    /// This process.
    pub fn here() -> &'static Self {
        static HERE: LazyLock<Origin> = LazyLock::new(|| {
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            let addresses = interfaces.iter().map(if_addrs::Interface::ip);
            let best = addresses.min_by_key(|ip| (ip.is_loopback(), ip.is_ipv6()));
            Origin {
                host: gethostname::gethostname().to_string_lossy().into_owned(),
                address: best.map(|ip| ip.to_string()).unwrap_or_default(),
                pid: std::process::id(),
            }
        });
        &HERE
    }
}
