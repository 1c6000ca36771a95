//! Clients and memory servers that do the same whenever `fastrand` has the same seed.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use lock_core::memory::MemoryServer;
use lock_core::store::{Context, Role, Source, Store};
use lock_core::time::Clock;
use lock_core::{Config, Result, secs};

/// What the clock of a new [`server`] shows.
pub fn start_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + secs(2_000_000_000)
}

pub fn server() -> MemoryServer {
    let server = MemoryServer::new();
    server.set_clock(start_time());
    server
}

/// A source whose clients take their identity from the seed. Identities decide split votes.
pub struct Seeded<S>(pub S);

impl<S: Source> Source for Seeded<S> {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        self.0.open(context, role)
    }

    fn context(&self, config: Config) -> Result<Context> {
        let mut context = Context::new(config, Clock::tokio())?;
        context.client = fastrand::u64(..);
        Ok(context)
    }
}

impl<S: Source> fmt::Display for Seeded<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
