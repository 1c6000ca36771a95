#[path = "../support/mod.rs"]
mod support;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use distlock::{Config, DistributedLock, Quorum, Result};
use lock_core::memory::MemoryServer;
use lock_core::store::Source;
use lock_testkit::servers::{Cluster, SentinelSet, Server, start_many};
use lock_testkit::{Link, RemoteRig, Rig};
use parking_lot::Mutex;

pub use self::support::tls::MutualTls;
use self::support::{Driver, quorum_url};
pub use self::support::{Fred, RedisRs};

/// Servers of one topology.
pub trait Servers: Send + Sync + 'static {
    const KEEPS_ORDER: bool = true;
    const COST: u32 = 1;

    fn start() -> Self;
    fn url(&self) -> String;
    fn primaries(&self) -> &[Server];
}

/// The servers `S`, reached through the driver `D`.
pub struct On<S, D>(Arc<S>, PhantomData<D>);

/// New servers pause for a grace. So the second driver's cases, which begin as the first's end, take
/// over servers that are still running.
fn running_or_new<S: Servers>() -> Arc<S> {
    static STARTED: Mutex<Vec<Weak<dyn Any + Send + Sync>>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock();
    let mut running = started.iter().filter_map(Weak::upgrade);
    let found = running.find_map(|servers| servers.downcast().ok());
    found.unwrap_or_else(|| {
        let servers = Arc::new(S::start());
        started.push(Arc::<S>::downgrade(&servers));
        servers
    })
}

impl<S: Servers, D: Driver> Rig for On<S, D> {
    const KEEPS_ORDER: bool = S::KEEPS_ORDER;
    const COST: u32 = S::COST;

    fn start() -> Self {
        Self(running_or_new(), PhantomData)
    }

    fn source(&self, link: &Link) -> Box<dyn Source> {
        D::source(&self.0.url(), link)
    }

    fn traces(&self, text: &str) -> Vec<String> {
        let live = self.0.primaries().iter().filter(|server| server.is_up());
        live.flat_map(|server| server.traces(text)).collect()
    }
}

impl<S: Servers, D: Driver> RemoteRig for On<S, D> {
    fn url(&self) -> String {
        D::url(&self.0.url())
    }

    async fn connect(url: &str, config: Config) -> Result<Arc<dyn DistributedLock>> {
        distlock::connect_with(url, config).await
    }
}

pub struct Tcp([Server; 1]);

impl Servers for Tcp {
    fn start() -> Self {
        Self([Server::start()])
    }

    fn url(&self) -> String {
        self.0[0].url()
    }

    fn primaries(&self) -> &[Server] {
        &self.0
    }
}

pub struct UnixSocket([Server; 1]);

impl Servers for UnixSocket {
    fn start() -> Self {
        Self([Server::start_with("unixsocket {dir}/redis.sock")])
    }

    fn url(&self) -> String {
        format!("redis+unix://{}/redis.sock", self.0[0].folder().display())
    }

    fn primaries(&self) -> &[Server] {
        &self.0
    }
}

impl Servers for MutualTls {
    fn start() -> Self {
        Self::start()
    }

    fn url(&self) -> String {
        self.url()
    }

    fn primaries(&self) -> &[Server] {
        std::slice::from_ref(&self.server)
    }
}

pub struct Sentinels(SentinelSet);

impl Servers for Sentinels {
    fn start() -> Self {
        Self(SentinelSet::start(30_000))
    }

    fn url(&self) -> String {
        self.0.url()
    }

    fn primaries(&self) -> &[Server] {
        &self.0.servers[..1]
    }
}

pub struct ThreePrimaries(Cluster);

impl Servers for ThreePrimaries {
    fn start() -> Self {
        Self(Cluster::start(false, 15_000))
    }

    fn url(&self) -> String {
        self.0.url()
    }

    fn primaries(&self) -> &[Server] {
        &self.0.nodes
    }
}

/// A quorum of `N` servers, of which `STOPPED` have crashed.
pub struct Nodes<const N: usize, const STOPPED: usize>(Vec<Server>);

impl<const N: usize, const STOPPED: usize> Servers for Nodes<N, STOPPED> {
    const KEEPS_ORDER: bool = false;
    const COST: u32 = N.div_ceil(2) as u32;

    fn start() -> Self {
        let servers = start_many(N, |_| Server::start());
        servers[..STOPPED].iter().for_each(Server::crash);
        Self(servers)
    }

    fn url(&self) -> String {
        quorum_url(&self.0)
    }

    fn primaries(&self) -> &[Server] {
        &self.0
    }
}

pub struct MemoryQuorum([MemoryServer; 5]);

impl Rig for MemoryQuorum {
    const KEEPS_ORDER: bool = false;

    fn start() -> Self {
        Self([(); 5].map(|()| MemoryServer::new()))
    }

    fn source(&self, link: &Link) -> Box<dyn Source> {
        Box::new(Quorum::from_iter(
            self.0.clone().map(|node| link.in_process(node)),
        ))
    }

    fn traces(&self, text: &str) -> Vec<String> {
        let names = self.0.iter().flat_map(MemoryServer::names_in_use);
        names
            .filter(|name| name.contains(text))
            .map(|name| name.to_string())
            .collect()
    }
}
