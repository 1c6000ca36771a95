use async_trait::async_trait;
use lock_core::{Error, Result};
use lock_protocol::{Address, Connection, Connector, Login, Subscription, Tls};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    ProtocolVersion,
};

use crate::connection::{Commands, Listener, error};

/// A [`Connector`] on redis-rs.
///
/// It uses plain connections. The library's managed ones send commands twice, or stay on a server
/// that is no longer the primary.
pub struct RedisConnector {
    /// The address in here only says whether and how to use TLS.
    template: ConnectionInfo,
}

impl RedisConnector {
    /// A connector that logs in as a URL says.
    pub fn new(login: Login) -> Result<Self> {
        let info = match login.tls {
            Some(tls) => with_tls(tls)?,
            None => ConnectionAddr::Tcp(String::new(), 0)
                .into_connection_info()
                .map_err(error)?,
        };
        let mut settings = info.redis_settings().clone().set_db(login.database.into());
        if let Some(username) = login.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = login.password {
            settings = settings.set_password(password.0);
        }
        let template = info.set_redis_settings(settings.set_skip_set_lib_name());
        Ok(Self { template })
    }

    pub(crate) fn address(&self) -> Result<Address> {
        match self.template.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Ok(Address::Tcp(host.clone(), *port))
            }
            ConnectionAddr::Unix(path) => Ok(Address::Unix(path.clone())),
            other => Err(Error::Invalid(format!(
                "the address {other} is of an unknown kind"
            ))),
        }
    }

    fn client(&self, address: &Address) -> Result<Client> {
        let mut addr = self.template.addr().clone();
        match (address, &mut addr) {
            (Address::Tcp(to_host, to_port), ConnectionAddr::TcpTls { host, port, .. }) => {
                (*host, *port) = (to_host.clone(), *to_port);
            }
            (Address::Tcp(host, port), _) => addr = ConnectionAddr::Tcp(host.clone(), *port),
            (Address::Unix(path), _) => addr = ConnectionAddr::Unix(path.clone()),
        }
        let info = self.template.clone();
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let settings = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP2);
        Client::open(
            info.set_addr(addr)
                .set_tcp_settings(tcp)
                .set_redis_settings(settings),
        )
        .map_err(error)
    }
}

#[cfg(feature = "tls")]
fn with_tls(tls: Tls) -> Result<ConnectionInfo> {
    // This names a bad file in the same words on both drivers, and chooses a crypto provider.
    tls.client_config()?;
    let certificates = redis::TlsCertificates {
        client_tls: tls
            .identity
            .map(|(client_cert, key)| redis::ClientTlsConfig {
                client_cert,
                client_key: key.0,
            }),
        root_cert: tls.authorities,
    };
    let addr = ConnectionAddr::TcpTls {
        host: String::new(),
        port: 0,
        insecure: false,
        tls_params: None,
    };
    let client = Client::build_with_tls(addr, certificates).map_err(error)?;
    Ok(client.get_connection_info().clone())
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: Tls) -> Result<ConnectionInfo> {
    Err(Tls::not_compiled_in())
}

impl From<Client> for RedisConnector {
    fn from(client: Client) -> Self {
        let template = client.get_connection_info().clone();
        Self { template }
    }
}

#[async_trait]
impl Connector for RedisConnector {
    async fn connect(&self, address: &Address) -> Result<Box<dyn Connection>> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let client = self.client(address)?;
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Box::new(Commands(connection.await.map_err(error)?)))
    }

    async fn subscribe(&self, address: &Address, channel: &str) -> Result<Box<dyn Subscription>> {
        let pubsub = self.client(address)?.get_async_pubsub().await;
        let (mut commands, messages) = pubsub.map_err(error)?.split();
        commands.subscribe(channel).await.map_err(error)?;
        Ok(Box::new(Listener { commands, messages }))
    }

    fn database(&self) -> u16 {
        self.template.redis_settings().db() as u16
    }
}
