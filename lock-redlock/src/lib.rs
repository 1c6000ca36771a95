//! distlock on a quorum of independent servers.
//!
//! A [`Quorum`] is a store made of stores, so the engine above it is the same as on one server. Its
//! nodes may use either driver, or be in memory:
//!
//! ```
//! use lock_core::memory::MemoryServer;
//! use lock_core::{Config, DistributedLockExt};
//! use lock_redlock::{Quorum, Redlock};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> lock_core::Result<()> {
//! let nodes = [(); 3].map(|()| MemoryServer::new());
//! let locks = Redlock::connect(Quorum::from_iter(nodes.clone()), Config::default()).await?;
//!
//! nodes[0].set_reachable(false);
//! assert!(locks.try_lock("order:42").await?.is_some());
//! # Ok(()) }
//! ```

mod council;
mod store;

use std::fmt;
use std::sync::Arc;

use lock_core::store::{Context, Role, Source, Store};
use lock_core::time::Clock;
use lock_core::{Backend, Config, Engine, Error, Result};

use self::store::QuorumStore;

/// A [`DistributedLock`](lock_core::DistributedLock) that needs a majority of its nodes. Clones are
/// the same client.
#[derive(Debug, Clone)]
pub struct Redlock(Engine);

impl Redlock {
    /// Connects, as soon as a majority answers and has ended any pause. The other nodes join when
    /// they can.
    ///
    /// It refuses an empty quorum, a server that is in it twice, and a node that is a replica.
    pub async fn connect(quorum: Quorum, config: Config) -> Result<Self> {
        Engine::connect(&quorum, config).await.map(Self)
    }
}

impl Backend for Redlock {
    fn engine(&self) -> &Engine {
        &self.0
    }
}

/// The nodes of a [`Redlock`]. Every client of a lock must list the same ones, in any order.
#[derive(Default)]
pub struct Quorum(Vec<Box<dyn Source>>);

impl Quorum {
    /// Adds a node, such as `lock_redis::node(client)` or `lock_fred::node(config)`.
    #[must_use]
    pub fn node(mut self, node: impl Source + 'static) -> Self {
        self.0.push(Box::new(node));
        self
    }
}

impl<S: Source + 'static> FromIterator<S> for Quorum {
    fn from_iter<I: IntoIterator<Item = S>>(nodes: I) -> Self {
        nodes.into_iter().fold(Self::default(), Self::node)
    }
}

impl Source for Quorum {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        let labels: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        let repeated = |(index, label): &(usize, &String)| labels[..*index].contains(label);
        if labels.is_empty() {
            return Err(Error::Invalid("a quorum needs at least one node".into()));
        } else if role == Role::Node {
            return Err(Error::Invalid(
                "a quorum cannot be a node of another".into(),
            ));
        } else if let Some((_, label)) = labels.iter().enumerate().find(repeated) {
            return Err(council::same_server(label, label));
        }
        let nodes = self.0.iter().map(|node| node.open(context, Role::Node));
        Ok(Arc::new(QuorumStore::new(
            context,
            labels,
            nodes.collect::<Result<_>>()?,
        )))
    }

    fn clock(&self) -> Clock {
        let mut clocks = self.0.iter().map(|node| node.clock());
        clocks.find(Clock::is_real).unwrap_or_else(Clock::tokio)
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        write!(f, "the quorum of {}", labels.join(", "))
    }
}

impl fmt::Debug for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
