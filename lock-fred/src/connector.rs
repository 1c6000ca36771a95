use std::time::Duration;

use async_trait::async_trait;
use fred::clients::Client;
use fred::types::RespVersion;
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, ServerConfig};
use lock_core::{Error, Result};
use lock_protocol::{Address, Connection, Connector, Login, Subscription, Tls};

use crate::connection::{Listener, Running};

/// fred drops messages beyond this. It then counts as a broken subscription, and waiters ask.
const MESSAGE_BACKLOG: usize = 1024;

/// A [`Connector`] on fred.
///
/// It uses one client for each server, with no reconnect policy. With one, fred sends commands
/// twice; its Cluster client mixes up replies while a slot migrates; and its Sentinel client stays
/// on a server that is no longer the primary.
pub struct FredConnector {
    /// Everything but the server.
    template: Config,
}

impl FredConnector {
    /// A connector that logs in as a URL says.
    pub fn new(login: Login) -> Result<Self> {
        let too_high = |_| Error::Invalid("fred reaches only databases 0 to 255".into());
        let config = Config {
            username: login.username,
            password: login.password.map(|password| password.0),
            database: Some(login.database.try_into().map_err(too_high)?).filter(|db| *db > 0),
            ..Config::default()
        };
        match login.tls {
            Some(tls) => with_tls(config, &tls).map(Self::from),
            None => Ok(config.into()),
        }
    }

    fn client(&self, address: &Address, message_backlog: usize) -> Result<Client> {
        let server = match address {
            Address::Tcp(host, port) => ServerConfig::new_centralized(host, *port),
            #[cfg(unix)]
            Address::Unix(path) => ServerConfig::Unix { path: path.clone() },
            #[cfg(not(unix))]
            Address::Unix(_) => {
                return Err(Error::Invalid("this system has no Unix sockets".into()));
            }
        };
        let config = Config {
            server,
            version: RespVersion::RESP2,
            fail_fast: true,
            ..self.template.clone()
        };
        let performance = PerformanceConfig {
            broadcast_channel_capacity: message_backlog,
            ..PerformanceConfig::default()
        };
        let mut connection = ConnectionConfig {
            connection_timeout: Duration::ZERO,
            internal_command_timeout: Duration::ZERO,
            max_command_attempts: 1,
            ..ConnectionConfig::default()
        };
        connection.tcp.nodelay = Some(true);
        Ok(Client::new(
            config,
            Some(performance),
            Some(connection),
            None,
        ))
    }
}

#[cfg(feature = "tls")]
fn with_tls(mut config: Config, tls: &Tls) -> Result<Config> {
    config.tls = Some(tls.client_config()?.into());
    Ok(config)
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: Config, _: &Tls) -> Result<Config> {
    Err(Tls::not_compiled_in())
}

impl From<Config> for FredConnector {
    fn from(template: Config) -> Self {
        Self { template }
    }
}

#[async_trait]
impl Connector for FredConnector {
    async fn connect(&self, address: &Address) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Running::start(self.client(address, 1)?).await?))
    }

    async fn subscribe(&self, address: &Address, channel: &str) -> Result<Box<dyn Subscription>> {
        let running = Running::start(self.client(address, MESSAGE_BACKLOG)?).await?;
        Ok(Box::new(Listener::start(running, channel).await?))
    }

    fn database(&self) -> u16 {
        self.template.database.unwrap_or(0).into()
    }
}
