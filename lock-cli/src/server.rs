//! The options that say which server to use, and how.

use std::sync::Arc;
use std::time::Duration;

use distlock::{Config, DistributedLock};
use lock_protocol::parse_duration;

use crate::exit::Failure;

/// It has no `Debug`, since the URL can hold a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Server", about = None, long_about = None)]
pub struct Server {
    /// The server, such as redis://HOST:6379; also redis-sentinel, redis-cluster and redlock
    #[arg(long, global = true, env = "DISTLOCK_URL", hide_env_values = true)]
    url: Option<String>,
    /// What goes before a name to make its key [default: lock:]
    #[arg(long, global = true, value_name = "TEXT")]
    prefix: Option<String>,
    /// How long a server that may have lost locks grants none [default: 30s]
    #[arg(long, global = true, value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    recovery_grace: Option<Duration>,
    /// Accept a server that may evict a lock when its memory is full
    #[arg(long, global = true)]
    allow_eviction: bool,
    /// Keep each call in one hash slot, for a proxy with shards behind it
    #[arg(long, global = true)]
    slot_per_batch: bool,
}

impl Server {
    /// The URL. There is no default, since a lock on the wrong server excludes nobody.
    pub fn url(&self) -> Result<&str, Failure> {
        let url = self.url.as_deref().filter(|url| !url.trim().is_empty());
        url.ok_or_else(|| {
            Failure::Usage(
                "no server is given; pass --url redis://HOST:PORT, or set DISTLOCK_URL".into(),
            )
        })
    }

    /// The library's settings for these options.
    pub fn config(&self) -> Config {
        let mut config = Config::default()
            .allow_eviction(self.allow_eviction)
            .slot_per_batch(self.slot_per_batch);
        config.prefix = self.prefix.clone().unwrap_or(config.prefix);
        config.recovery_grace = self.recovery_grace.unwrap_or(config.recovery_grace);
        config
    }

    /// Connects.
    pub async fn connect(&self) -> Result<Arc<dyn DistributedLock>, Failure> {
        Ok(distlock::connect_with(self.url()?, self.config()).await?)
    }
}
