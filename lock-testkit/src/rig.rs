use std::sync::Arc;

use lock_core::memory::MemoryServer;
use lock_core::store::Source;
use lock_core::{Config, DistributedLock, Result};

use crate::Link;

/// A backend under test, with whatever servers it needs. The cases that run together share one.
pub trait Rig: Send + Sync + Sized + 'static {
    /// Whether clients get a contended lock in exactly the order in which they asked.
    const KEEPS_ORDER: bool = true;

    /// How many times the processor time of one server a call takes. Fewer cases then run at once.
    const COST: u32 = 1;

    /// Starts the servers. Called outside any runtime, as is `drop`.
    fn start() -> Self;

    /// The backend as one client reaches it: every part of the way must pass through `link`.
    fn source(&self, link: &Link) -> Box<dyn Source>;

    /// The keys, or other traces, of the locks whose names contain `text`.
    fn traces(&self, text: &str) -> Vec<String>;
}

/// A backend that other processes can reach.
pub trait RemoteRig: Rig {
    /// What another process needs in order to [`connect`](Self::connect).
    fn url(&self) -> String;

    /// Connects as a user would.
    fn connect(url: &str, config: Config)
    -> impl Future<Output = Result<Arc<dyn DistributedLock>>>;
}

/// The [`Rig`] of the in-memory backend.
#[derive(Debug)]
pub struct MemoryRig(MemoryServer);

impl Rig for MemoryRig {
    fn start() -> Self {
        Self(MemoryServer::new())
    }

    fn source(&self, link: &Link) -> Box<dyn Source> {
        link.in_process(self.0.clone())
    }

    fn traces(&self, text: &str) -> Vec<String> {
        let names = self
            .0
            .names_in_use()
            .into_iter()
            .map(|name| name.to_string());
        names.filter(|name| name.contains(text)).collect()
    }
}
