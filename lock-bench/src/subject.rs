//! The locks that are measured, each used as its own docs show.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use distkit::lock::{LockOptions, Mutex, RwLock};
use distlock::{DistributedLock, DistributedLockExt};
use distributed_lock_core::error::{LockError, LockResult};
use distributed_lock_core::traits::{
    DistributedLock as _, DistributedReaderWriterLock, DistributedSemaphore, LockHandle,
    LockProvider, ReaderWriterLockProvider, SemaphoreProvider,
};
use distributed_lock_redis::RedisLockProvider;
use redis::aio::ConnectionManager;
use serde::{Serialize, Serializer};

use crate::baseline::Baseline;
use crate::servers::{Site, Topology};

/// For the peers that have no default, the same as distlock's.
pub const LEASE: Duration = Duration::from_secs(30);

const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    OnRedisRs,
    OnFred,
    Rslock,
    AsyncRedisLock,
    Distkit,
    DistributedLockRedis,
    Redlock,
    Recipe,
    Wake,
}

/// How a cycle ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Confirmed,
    ByDrop,
}

/// What one cycle takes.
#[derive(Debug, Clone, Copy)]
pub enum Ask<'a> {
    Read(&'a str),
    Write(&'a str),
    /// One permit of this many.
    Permit(&'a str, u32),
    All(&'a [String]),
    Campaign(&'a str),
    /// The turn of a job, if it is to be had.
    Period(&'a str),
    /// The lock, which then becomes a ticket and is redeemed.
    Ticket(&'a str),
}

pub type Body<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

#[async_trait]
pub trait Locker: Send + Sync {
    /// Takes `name`, awaits `body`, and releases.
    async fn cycle(&self, name: &str, body: Body<'_>, release: Release) -> Result<()>;

    /// The same for another kind of lock, with a confirmed release.
    async fn cycle_of(&self, ask: Ask<'_>, _: Body<'_>) -> Result<()> {
        bail!("it has no such lock as {ask:?}")
    }
}

impl Subject {
    pub fn name(self) -> &'static str {
        match self {
            Self::OnRedisRs => "distlock/redis",
            Self::OnFred => "distlock/fred",
            Self::Rslock => "rslock",
            Self::AsyncRedisLock => "async-redis-lock",
            Self::Distkit => "distkit",
            Self::DistributedLockRedis => "distributed-lock-redis",
            Self::Redlock => "redlock",
            Self::Recipe => "recipe",
            Self::Wake => "wake",
        }
    }

    pub fn is_distlock(self) -> bool {
        matches!(self, Self::OnRedisRs | Self::OnFred)
    }

    pub fn is_peer(self) -> bool {
        !self.is_distlock() && !matches!(self, Self::Recipe | Self::Wake)
    }

    /// For distlock, the driver as its URLs name it.
    pub fn driver(self) -> &'static str {
        self.name().trim_start_matches("distlock/")
    }

    pub fn distlock_url(self, site: Site<'_>) -> String {
        site.distlock_url(self.driver())
    }

    pub async fn connect_distlock(self, site: Site<'_>) -> Result<Arc<dyn DistributedLock>> {
        Ok(distlock::connect(&self.distlock_url(site)).await?)
    }

    pub async fn connect(self, site: Site<'_>) -> Result<Arc<dyn Locker>> {
        let urls = site.urls();
        let client = redis::Client::open(&*urls[0])?;
        Ok(match self {
            Self::OnRedisRs | Self::OnFred => Arc::new(self.connect_distlock(site).await?),
            Self::Rslock if site.topology == Topology::Cluster => {
                Arc::new(rslock::LockManager::new_cluster(urls)?)
            }
            Self::Rslock => Arc::new(rslock::LockManager::new(urls)),
            Self::AsyncRedisLock => Arc::new(async_redis_lock::Locker::from_client(client).await?),
            Self::Distkit => Arc::new(Distkit(client.get_connection_manager().await?)),
            Self::DistributedLockRedis => {
                Arc::new(RedisLockProvider::builder().urls(&urls).build().await?)
            }
            Self::Redlock => bail!("the redlock crate only blocks"),
            Self::Recipe => Arc::new(Baseline::recipe(&client).await?),
            Self::Wake => Arc::new(Baseline::wake(&client).await?),
        })
    }
}

impl Serialize for Subject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[async_trait]
impl Locker for Arc<dyn DistributedLock> {
    async fn cycle(&self, name: &str, body: Body<'_>, release: Release) -> Result<()> {
        let guard = self.lock(name).await?;
        body.await;
        if release == Release::Confirmed {
            guard.unlock().await?;
        }
        Ok(())
    }

    async fn cycle_of(&self, ask: Ask<'_>, body: Body<'_>) -> Result<()> {
        let guard = match ask {
            Ask::Read(name) => self.read(name).await?,
            Ask::Write(name) => self.lock(name).await?,
            Ask::Permit(name, of) => self.semaphore(name, of).acquire(1).await?,
            Ask::All(names) => self.lock_all(names).await?,
            Ask::Campaign(name) => self.election(name).campaign("candidate").await?,
            Ask::Ticket(name) => {
                self.redeem(&self.lock(name).await?.into_ticket().await?)
                    .await?
            }
            Ask::Period(name) => {
                self.once_per(name, PERIOD, async |_| body.await).await?;
                return Ok(());
            }
        };
        body.await;
        Ok(guard.unlock().await?)
    }
}

#[async_trait]
impl Locker for rslock::LockManager {
    async fn cycle(&self, name: &str, body: Body<'_>, _: Release) -> Result<()> {
        let guard = self.acquire(name, LEASE).await?;
        body.await;
        guard.release().await;
        Ok(())
    }
}

#[async_trait]
impl Locker for async_redis_lock::Locker {
    async fn cycle(&self, name: &str, body: Body<'_>, release: Release) -> Result<()> {
        // Its default wait is shorter than it leaves a task waiting under contention.
        let options = async_redis_lock::Options::new().timeout(None);
        let lock = self.acquire_with_options(&options, name).await?;
        body.await;
        if release == Release::Confirmed {
            lock.release().await?;
        }
        Ok(())
    }

    async fn cycle_of(&self, ask: Ask<'_>, body: Body<'_>) -> Result<()> {
        let Ask::All(names) = ask else {
            bail!("async-redis-lock has no such lock as {ask:?}");
        };
        let options = async_redis_lock::Options::new().timeout(None);
        let lock = self.acquire_with_options(&options, names).await?;
        body.await;
        Ok(lock.release().await?)
    }
}

struct Distkit(ConnectionManager);

#[async_trait]
impl Locker for Distkit {
    async fn cycle(&self, name: &str, body: Body<'_>, release: Release) -> Result<()> {
        let key = distkit::DistkitRedisKey::new(name.into())?;
        let guard = Mutex::new(LockOptions::new(key, self.0.clone()))
            .lock()
            .await?;
        body.await;
        if release == Release::Confirmed {
            guard.release().await?;
        }
        Ok(())
    }

    async fn cycle_of(&self, ask: Ask<'_>, body: Body<'_>) -> Result<()> {
        let (Ask::Read(name) | Ask::Write(name)) = ask else {
            bail!("distkit has no such lock as {ask:?}");
        };
        let key = distkit::DistkitRedisKey::new(name.into())?;
        let lock = RwLock::new(LockOptions::new(key, self.0.clone()));
        if let Ask::Read(_) = ask {
            let guard = lock.read().await?;
            body.await;
            guard.release().await?;
        } else {
            let guard = lock.write().await?;
            body.await;
            guard.release().await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Locker for RedisLockProvider {
    async fn cycle(&self, name: &str, body: Body<'_>, _: Release) -> Result<()> {
        let lock = self.create_lock(name);
        hold(|| lock.acquire(None), body).await
    }

    async fn cycle_of(&self, ask: Ask<'_>, body: Body<'_>) -> Result<()> {
        match ask {
            Ask::Read(name) => {
                let lock = self.create_reader_writer_lock(name);
                hold(|| lock.acquire_read(None), body).await
            }
            Ask::Write(name) => {
                let lock = self.create_reader_writer_lock(name);
                hold(|| lock.acquire_write(None), body).await
            }
            Ask::Permit(name, of) => {
                let semaphore = self.create_semaphore(name, of);
                hold(|| semaphore.acquire(None), body).await
            }
            _ => bail!("distributed-lock-redis has no such lock as {ask:?}"),
        }
    }
}

/// Some of its calls give up at once on a busy lock, even with no time limit.
async fn hold<H: LockHandle, F: Future<Output = LockResult<H>>>(
    acquire: impl Fn() -> F,
    body: Body<'_>,
) -> Result<()> {
    let handle = loop {
        match acquire().await {
            Err(LockError::Timeout(_)) => tokio::time::sleep(Duration::from_millis(1)).await,
            result => break result.map_err(|error| anyhow!("{error}"))?,
        }
    };
    body.await;
    handle.release().await.map_err(|error| anyhow!("{error}"))
}
