use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::hold::OwnerId;
use crate::{Engine, Guard, LockInfo, Options, Result, Ticket};

/// A client of a lock service. Share one per process, as `Arc<dyn DistributedLock>`.
///
/// Take locks through [`DistributedLockExt`](crate::DistributedLockExt), which has `lock` and the
/// other kinds. Every future here may be cancelled at any point, and leaves no lock behind.
#[async_trait]
pub trait DistributedLock: Debug + Send + Sync {
    /// Takes the lock `name`. `lock`, `read` and a semaphore's `acquire` all end here.
    async fn acquire(&self, name: &str, options: Options) -> Result<Guard>;

    /// What [`lock_all`](crate::DistributedLockExt::lock_all) calls.
    async fn acquire_all(&self, names: &[String], options: Options) -> Result<Guard>;

    /// What [`redeem`](crate::DistributedLockExt::redeem) calls.
    async fn take_over(&self, ticket: &Ticket, options: Options) -> Result<Guard>;

    /// Who holds `name` and how many wait for it. `None` if it is free and nobody waits.
    async fn info(&self, name: &str) -> Result<Option<LockInfo>>;

    /// The held locks whose names start with `prefix`, sorted by name. The prefix is plain text.
    ///
    /// It finds the names first, and then looks at a few hundred locks at a time.
    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<LockInfo>>;

    /// What [`force_unlock`](crate::DistributedLockExt::force_unlock) calls, and with a `fence`,
    /// [`force_unlock_hold`](crate::DistributedLockExt::force_unlock_hold).
    async fn break_holds(&self, name: &str, fence: Option<u64>) -> Result<Option<LockInfo>>;

    /// A new owner, whose acquisitions of a name count up and down instead of excluding each other.
    fn owner(&self) -> Owner;

    /// Releases everything that this client holds, waits for the server to confirm it, and stops.
    ///
    /// Guards that are still alive become lost. Waiting and later calls get
    /// [`Error::Closed`](crate::Error::Closed).
    async fn close(&self) -> Result<()>;
}

/// A type that wraps an [`Engine`], and so is a [`DistributedLock`].
pub trait Backend: Debug + Send + Sync {
    /// The engine that does the work.
    fn engine(&self) -> &Engine;
}

#[async_trait]
impl<B: Backend> DistributedLock for B {
    // Written out, so that the hottest call is not wrapped in another future.
    fn acquire<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
        options: Options,
    ) -> BoxFuture<'f, Result<Guard>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f,
    {
        Box::pin(self.engine().take(name, options))
    }

    async fn acquire_all(&self, names: &[String], options: Options) -> Result<Guard> {
        self.engine().take_all(names, options).await
    }

    async fn take_over(&self, ticket: &Ticket, options: Options) -> Result<Guard> {
        self.engine().redeem_ticket(ticket, options).await
    }

    async fn info(&self, name: &str) -> Result<Option<LockInfo>> {
        self.engine().describe(name).await
    }

    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<LockInfo>> {
        self.engine().describe_all(prefix)
    }

    async fn break_holds(&self, name: &str, fence: Option<u64>) -> Result<Option<LockInfo>> {
        self.engine().break_lock(name, fence).await
    }

    fn owner(&self) -> Owner {
        Owner(self.engine().as_owner(OwnerId::new()))
    }

    async fn close(&self) -> Result<()> {
        self.engine().shared().close().await
    }
}

#[async_trait]
impl<L: DistributedLock + ?Sized> DistributedLock for Arc<L> {
    // Written out, so that the hottest call is not boxed twice.
    fn acquire<'s, 'n, 'f>(
        &'s self,
        name: &'n str,
        options: Options,
    ) -> BoxFuture<'f, Result<Guard>>
    where
        's: 'f,
        'n: 'f,
        Self: 'f,
    {
        (**self).acquire(name, options)
    }

    async fn acquire_all(&self, names: &[String], options: Options) -> Result<Guard> {
        (**self).acquire_all(names, options).await
    }

    async fn take_over(&self, ticket: &Ticket, options: Options) -> Result<Guard> {
        (**self).take_over(ticket, options).await
    }

    async fn info(&self, name: &str) -> Result<Option<LockInfo>> {
        (**self).info(name).await
    }

    fn scan<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<LockInfo>> {
        (**self).scan(prefix)
    }

    async fn break_holds(&self, name: &str, fence: Option<u64>) -> Result<Option<LockInfo>> {
        (**self).break_holds(name, fence).await
    }

    fn owner(&self) -> Owner {
        (**self).owner()
    }

    async fn close(&self) -> Result<()> {
        (**self).close().await
    }
}

/// A classic re-entrant owner: it may take a lock that it holds, from any task or thread, and the
/// lock is free when all its guards are gone. Clones are the same owner.
///
/// ```
/// # use lock_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let locks = MemoryLock::new();
/// let owner = locks.owner();
/// let outer = owner.lock("order:42").await?;
/// let inner = owner.lock("order:42").await?;
/// assert_eq!((inner.hold_count(), inner.fence()), (2, outer.fence()));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Owner(Engine);

impl Backend for Owner {
    fn engine(&self) -> &Engine {
        &self.0
    }
}

impl Backend for Engine {
    fn engine(&self) -> &Engine {
        self
    }
}
