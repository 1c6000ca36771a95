//! distlock on the [`fred`] crate.
//!
//! ```no_run
//! use lock_core::{Config, DistributedLockExt};
//! use lock_fred::FredLock;
//!
//! # async fn example(fred_config: fred::prelude::Config) -> lock_core::Result<()> {
//! let locks = FredLock::from_config(fred_config, Config::default()).await?;
//! let guard = locks.lock("order:42").await?;
//! # Ok(()) }
//! ```

mod connection;
mod connector;

use std::sync::Arc;

use fred::types::config::{Config as FredConfig, Server, ServerConfig};
use lock_core::{Backend, Config, Engine, Result};
use lock_protocol::{Address, Connector, Deployment, Login, Topology, Url};

use self::connector::FredConnector;

/// A [`DistributedLock`](lock_core::DistributedLock) on one server, Sentinel or Cluster, through
/// fred. Clones are the same client.
#[derive(Debug, Clone)]
pub struct FredLock(Engine);

impl FredLock {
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

    /// Opens connections of its own to the servers of `fred`, with its login and TLS settings.
    pub async fn from_config(fred: FredConfig, config: Config) -> Result<Self> {
        Engine::connect(&node(fred), config).await.map(Self)
    }
}

impl Backend for FredLock {
    fn engine(&self) -> &Engine {
        &self.0
    }
}

/// The servers of a parsed URL, reached through fred.
pub fn deployment(topology: Topology<Login>) -> Result<Deployment> {
    topology.try_map(|login| FredConnector::new(login).map(shared))
}

/// The servers of `config`. A single one can be a node of a quorum.
pub fn node(config: FredConfig) -> Deployment {
    let address = |server: &Server| Address::Tcp(server.host.to_string(), server.port);
    let login = shared(config.clone().into());
    match config.server.clone() {
        ServerConfig::Centralized { server } => Topology::Single {
            address: address(&server),
            login,
        },
        #[cfg(unix)]
        ServerConfig::Unix { path } => Topology::Single {
            address: Address::Unix(path),
            login,
        },
        ServerConfig::Clustered { hosts, .. } => Topology::Cluster {
            seeds: hosts.iter().map(address).collect(),
            login,
        },
        ServerConfig::Sentinel {
            hosts,
            service_name,
            username,
            password,
        } => {
            let sentinel_config = FredConfig {
                username,
                password,
                database: None,
                ..config
            };
            Topology::Sentinel {
                sentinels: hosts.iter().map(address).collect(),
                name: service_name,
                login,
                sentinel_login: shared(sentinel_config.into()),
            }
        }
    }
}

fn shared(connector: FredConnector) -> Arc<dyn Connector> {
    Arc::new(connector)
}
