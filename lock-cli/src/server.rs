//! The options that say which server to use, and how.

use std::time::Duration;

use distlock::Config;
use lock_core::{Engine, Startup};
use lock_protocol::{Url, parse_duration};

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
    /// How long a server that may have lost locks grants none [default: 10s]
    #[arg(long, global = true, value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    recovery_grace: Option<Duration>,
    /// Accept a server whose allkeys-* policy may evict a lock
    #[arg(long, global = true)]
    allow_eviction: bool,
    /// Accept a server that denies INFO, though it may lose locks unnoticed
    #[arg(long, global = true)]
    allow_unverified: bool,
}

/// The options, checked and in the library's terms.
pub struct Settings {
    /// Where the server is.
    pub url: Url,
    /// How to use it.
    pub config: Config,
}

impl Server {
    /// There is no default URL, since a lock on the wrong server excludes nobody.
    pub fn settings(&self) -> Result<Settings, Failure> {
        let Some(url) = self.url.as_deref().filter(|url| !url.trim().is_empty()) else {
            return Err(Failure::Usage(
                "no server is given; pass --url redis://HOST:PORT, or set DISTLOCK_URL".into(),
            ));
        };
        let url: Url = url.parse()?;
        let mut config = Config::default()
            .allow_eviction(self.allow_eviction)
            .allow_unverified(self.allow_unverified)
            // Nothing blocks this program's runtime, so another thread would only cost time.
            .own_thread(false);
        config.prefix = self.prefix.clone().unwrap_or(config.prefix);
        config.recovery_grace = self.recovery_grace.unwrap_or(config.recovery_grace);
        let config = url.configure(config);
        if self
            .recovery_grace
            .is_some_and(|given| given != config.recovery_grace)
        {
            return Err(Failure::Usage(
                "--recovery-grace differs from the URL's `recovery_grace`; give only one of them"
                    .into(),
            ));
        }
        Ok(Settings { url, config })
    }
}

impl Settings {
    /// A client that takes locks. It does not wait for a pause here, so that the call can show it.
    pub async fn connect(&self) -> distlock::Result<Engine> {
        self.connect_as(Startup::SkipPause).await
    }

    /// A client that takes none, and so sets no terms for those that do.
    pub async fn connect_to_look(&self) -> distlock::Result<Engine> {
        self.connect_as(Startup::ReadOnly).await
    }

    async fn connect_as(&self, startup: Startup) -> distlock::Result<Engine> {
        distlock::connect_engine(self.url.clone(), self.config.clone().startup(startup)).await
    }
}
