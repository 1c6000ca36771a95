//! Faults at the level of bytes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use lock_core::{Error, Result};
use lock_protocol::{Address, Connection, Connector, Subscription};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use super::{Faults, Link};

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    server: Address,
    carries_notices: bool,
}

impl Route {
    fn is_cut(&self, faults: &Faults) -> bool {
        faults.cut
            || (faults.cut_notices && self.carries_notices)
            || faults.unreachable.contains(&self.server)
    }
}

/// A [`Connector`] that sends its driver to a proxy instead of the server.
pub struct Proxies {
    link: Link,
    driver: Arc<dyn Connector>,
    /// The proxies end with this runtime.
    runtime: tokio::runtime::Handle,
    entrances: Mutex<HashMap<Route, (Address, Option<TempDir>)>>,
}

impl Proxies {
    pub fn new(link: Link, driver: Arc<dyn Connector>) -> Self {
        Self {
            link,
            driver,
            runtime: tokio::runtime::Handle::current(),
            entrances: Mutex::default(),
        }
    }

    async fn entrance(&self, server: &Address, carries_notices: bool) -> Result<Address> {
        let server = server.clone();
        let route = Route {
            server,
            carries_notices,
        };
        // Once a proxy is gone, its port may be anybody's. So is its runtime, and with that the
        // faults: go straight to the server.
        if self.runtime.spawn(async {}).await.is_err() {
            return Ok(route.server);
        }
        let mut entrances = self.entrances.lock().await;
        if let Some((entrance, _)) = entrances.get(&route) {
            return Ok(entrance.clone());
        }
        // The caller may be on the client's own thread, which the proxy has to outlive.
        let opening = self.runtime.spawn(open(self.link.clone(), route.clone()));
        let opened = opening.await.unwrap_or_else(|ended| Err(ended.into()));
        let opened = opened.map_err(|error| Error::Unreachable(error.to_string()))?;
        Ok(entrances.entry(route).or_insert(opened).0.clone())
    }
}

#[async_trait]
impl Connector for Proxies {
    async fn connect(&self, address: &Address) -> Result<Box<dyn Connection>> {
        self.driver
            .connect(&self.entrance(address, false).await?)
            .await
    }

    async fn subscribe(&self, address: &Address, channel: &str) -> Result<Box<dyn Subscription>> {
        self.driver
            .subscribe(&self.entrance(address, true).await?, channel)
            .await
    }

    fn database(&self) -> u16 {
        self.driver.database()
    }
}

pub async fn open_plain(link: Link, server: Address) -> Address {
    let route = Route {
        server,
        carries_notices: false,
    };
    open(link, route).await.expect("a free port").0
}

async fn open(link: Link, route: Route) -> io::Result<(Address, Option<TempDir>)> {
    match route.server.clone() {
        Address::Tcp(host, port) => {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let entrance = Address::Tcp("127.0.0.1".into(), listener.local_addr()?.port());
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    if !route.is_cut(&link.0.faults.borrow())
                        && let Ok(server) = TcpStream::connect((host.as_str(), port)).await
                    {
                        let _ = (client.set_nodelay(true), server.set_nodelay(true));
                        tokio::spawn(relay(link.clone(), route.clone(), client, server));
                    }
                }
            });
            Ok((entrance, None))
        }
        Address::Unix(path) => {
            let folder = TempDir::new()?;
            let entrance = folder.path().join("proxy.sock");
            let listener = UnixListener::bind(&entrance)?;
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    if let Ok(server) = UnixStream::connect(&path).await {
                        tokio::spawn(relay(link.clone(), route.clone(), client, server));
                    }
                }
            });
            Ok((Address::Unix(entrance), Some(folder)))
        }
    }
}

async fn relay<S: AsyncRead + AsyncWrite>(link: Link, route: Route, client: S, server: S) {
    let mut faults = link.0.faults.subscribe();
    let generation = faults.borrow().generation;
    let ((from_client, to_client), (from_server, to_server)) = (split(client), split(server));
    link.0.connections.fetch_add(1, SeqCst);
    tokio::select! {
        biased;
        _ = faults.wait_for(|faults| route.is_cut(faults)) => {}
        () = carry(&link, from_client, to_server, |f| f.hold_requests || f.generation != generation) => {}
        () = carry(&link, from_server, to_client, |f| f.hold_replies || f.generation != generation) => {}
    }
    link.0.connections.fetch_sub(1, SeqCst);
}

/// Copies one direction. What was kept back is still delivered after its sender has hung up.
async fn carry(
    link: &Link,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    is_held: impl Fn(&Faults) -> bool,
) {
    let (sender, mut on_the_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now(), buffer[..length].to_vec()));
        }
        drop(sender);
        std::future::pending().await
    };
    let write = async {
        let mut faults = link.0.faults.subscribe();
        loop {
            let chunk = on_the_way.recv().await;
            let delay = faults
                .wait_for(|faults| !is_held(faults))
                .await
                .map(|faults| faults.delay);
            let (Some((sent, bytes)), Ok(delay)) = (chunk, delay) else {
                return;
            };
            if !delay.is_zero() {
                tokio::time::sleep_until(sent + delay).await;
            }
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = write => {}
    }
}
