//! distlock on the [`redis`] crate.
//!
//! ```no_run
//! use lock_core::{Config, DistributedLockExt};
//! use lock_redis::RedisLock;
//!
//! # async fn example(client: redis::Client) -> lock_core::Result<()> {
//! let locks = RedisLock::from_client(client, Config::default()).await?;
//! let guard = locks.lock("order:42").await?;
//! # Ok(()) }
//! ```

mod connection;
mod connector;

use std::sync::Arc;

use lock_core::{Backend, Config, Engine, Result};
pub use lock_protocol::{Address, Topology};
use lock_protocol::{Connector, Deployment, Login, Url};

use self::connector::RedisConnector;

/// A [`DistributedLock`](lock_core::DistributedLock) on one server, Sentinel or Cluster, through
/// redis-rs. Clones are the same client.
#[derive(Debug, Clone)]
pub struct RedisLock(Engine);

impl RedisLock {
    /// Connects to `url` with the default settings.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, Config::default()).await
    }

    /// Connects to `url`. Its `?recovery_grace=` wins over that of `config`.
    pub async fn connect_with(url: &str, config: Config) -> Result<Self> {
        let url: Url = url.parse()?;
        let config = url.configure(config);
        let deployment = deployment(url.server()?)?;
        Engine::connect(&deployment, config).await.map(Self)
    }

    /// Opens connections of its own to the server of `client`, with its login and TLS settings.
    pub async fn from_client(client: redis::Client, config: Config) -> Result<Self> {
        Engine::connect(&node(client)?, config).await.map(Self)
    }

    /// Connects to Sentinel or Cluster with the settings of the given clients. Of their addresses
    /// only the TLS settings are used.
    pub async fn from_topology(topology: Topology<redis::Client>, config: Config) -> Result<Self> {
        let deployment = topology.try_map(|client| Ok(shared(client.into())))?;
        Engine::connect(&deployment, config).await.map(Self)
    }
}

impl Backend for RedisLock {
    fn engine(&self) -> &Engine {
        &self.0
    }
}

/// The servers of a parsed URL, reached through redis-rs.
pub fn deployment(topology: Topology<Login>) -> Result<Deployment> {
    topology.try_map(|login| RedisConnector::new(login).map(shared))
}

/// The server of `client`, as a node for a quorum.
pub fn node(client: redis::Client) -> Result<Deployment> {
    let connector = RedisConnector::from(client);
    Ok(Topology::Single {
        address: connector.address()?,
        login: shared(connector),
    })
}

fn shared(connector: RedisConnector) -> Arc<dyn Connector> {
    Arc::new(connector)
}
