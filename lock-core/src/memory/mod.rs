//! A backend in this process, for tests.

mod faults;
mod holders;
mod lock;
mod server;
mod store;

use std::sync::Arc;

pub use self::faults::Dataset;
pub use self::server::MemoryServer;
pub use self::store::{MemoryStore, Transit};
use crate::store::{Context, Role};
use crate::time::Clock;
use crate::{Backend, Config, Engine, Result};

/// A [`DistributedLock`](crate::DistributedLock) with no server, on the same engine as the others.
///
/// It runs on tokio's clock, so it works under paused time.
///
/// ```
/// # use lock_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let ours = MemoryLock::new();
/// let theirs = ours.client();
///
/// let guard = ours.lock("order:42").await?;
/// assert!(theirs.try_lock("order:42").await?.is_none());
///
/// ours.expire("order:42");
/// guard.lost().await;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct MemoryLock {
    engine: Engine,
    server: MemoryServer,
}

impl MemoryLock {
    /// A client of a new, empty store.
    pub fn new() -> Self {
        Self::on(MemoryServer::new(), Context::in_process(Arc::default()))
    }

    /// The same, with other defaults.
    pub fn with_config(config: Config) -> Result<Self> {
        let context = Context::new(config, Clock::tokio())?;
        Ok(Self::on(MemoryServer::new(), context))
    }

    fn on(server: MemoryServer, context: Context) -> Self {
        let store = server.store(&context, Role::Sole);
        Self {
            engine: Engine::new(context, store),
            server,
        }
    }

    fn config(&self) -> &Arc<Config> {
        &self.engine.shared().context.config
    }

    /// Another client of the same store, as a second process would be.
    pub fn client(&self) -> Self {
        let context = Context::in_process(self.config().clone());
        Self::on(self.server.clone(), context)
    }

    /// Ends the lease of whoever holds `name`. The holder's guard is lost once the runtime has run.
    pub fn expire(&self, name: &str) {
        self.server.expire(self.config(), name);
    }

    /// Makes the store unreachable for all its clients. Leases go on running out.
    pub fn start_outage(&self) {
        self.server.set_reachable(false);
    }

    /// Makes the store reachable again.
    pub fn end_outage(&self) {
        self.server.set_reachable(true);
    }

    /// Makes the store lose its data, as a restart does. Live holders keep their locks, and no
    /// other is granted for the [recovery grace](field@Config::recovery_grace).
    pub fn restart(&self) {
        self.server.restart();
    }
}

impl Default for MemoryLock {
    fn default() -> Self {
        Self::new()
    }
}

impl Backend for MemoryLock {
    fn engine(&self) -> &Engine {
        &self.engine
    }
}
