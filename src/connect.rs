use std::sync::Arc;

use lock_core::Engine;
use lock_core::memory::MemoryServer;
use lock_core::store::Source;
use lock_protocol::{Deployment, Login, Target, Topology, Url};

use crate::{Config, DistributedLock, Error, Result};

/// Connects to `url` with the default settings.
///
/// | URL | backend |
/// | --- | --- |
/// | `memory://` | a new store in this process |
/// | `redis://`, `rediss://`, `valkey://`, `redis+unix://` | one server |
/// | `redis-sentinel://h1:p,h2:p/NAME` | the primary that the Sentinels name |
/// | `redis-cluster://h1:p,h2:p` | a Cluster |
/// | `redlock://h1:p,h2:p,h3:p` | a quorum of independent servers |
///
/// With both drivers compiled in, `?driver=fred` picks fred.
///
/// A server that may have lost locks grants none for one
/// [recovery grace](field@Config::recovery_grace), and this waits for the end of that pause. A server
/// that has only just started is such a one, so give a test's server `?recovery_grace=0`. Every scheme
/// takes that parameter, with a duration such as `5s` or `1.5m`.
pub async fn connect(url: &str) -> Result<Arc<dyn DistributedLock>> {
    connect_with(url, Config::default()).await
}

/// Connects to `url`, as [`connect`] does, with other settings. The URL's `?recovery_grace=` wins
/// over that of `config`.
pub async fn connect_with(url: &str, config: Config) -> Result<Arc<dyn DistributedLock>> {
    Ok(Arc::new(connect_engine(url.parse()?, config).await?))
}

/// The same, for the `distlock` command, which needs more of a client than the trait has.
#[doc(hidden)]
pub async fn connect_engine(url: Url, config: Config) -> Result<Engine> {
    let config = url.configure(config);
    Engine::connect(&*source(url)?, config).await
}

pub(crate) fn source(Url { target, driver, .. }: Url) -> Result<Box<dyn Source>> {
    Ok(match target {
        Target::Memory => Box::new(MemoryServer::new()),
        Target::Server(topology) => Box::new(choose(driver.as_deref())?(*topology)?),
        #[cfg(feature = "redlock")]
        Target::Quorum(nodes) => {
            let nodes = nodes.into_iter().map(choose(driver.as_deref())?);
            Box::new(nodes.collect::<Result<crate::Quorum>>()?)
        }
        #[cfg(not(feature = "redlock"))]
        Target::Quorum(_) => return Err(needs_feature("`redlock`")),
    })
}

type Driver = fn(Topology<Login>) -> Result<Deployment>;

/// The drivers that are compiled in. The first is the default.
const DRIVERS: &[(&str, Driver)] = &[
    #[cfg(feature = "redis")]
    ("redis", lock_redis::deployment),
    #[cfg(feature = "fred")]
    ("fred", lock_fred::deployment),
];

fn choose(wanted: Option<&str>) -> Result<Driver> {
    let mut drivers = DRIVERS.iter();
    let found = drivers.find(|(name, _)| wanted.is_none_or(|wanted| wanted == *name));
    found
        .map(|(_, driver)| *driver)
        .ok_or_else(|| match wanted {
            None => needs_feature("`redis` or `fred`"),
            Some(name) => needs_feature(&format!("`{name}`")),
        })
}

fn needs_feature(feature: &str) -> Error {
    Error::Invalid(format!(
        "this URL needs distlock's {feature} feature; turn it on in Cargo.toml"
    ))
}
