//! The conveniences that every [`DistributedLock`] gets.
#![expect(
    async_fn_in_trait,
    reason = "each is `Send` whenever its arguments are"
)]

use std::time::Duration;

use futures_util::TryStreamExt;

use crate::request::Target;
use crate::{
    Access, DistributedLock, Election, Guard, LockInfo, LockRequest, Result, Ticket, TryLockRequest,
};

/// The ways to take a lock. Every kind takes the same options, and gives the same [`Guard`].
pub trait DistributedLockExt: DistributedLock {
    /// Waits for the lock `name`. Set options on the result, then await it.
    ///
    /// Each call is a new owner, so tasks that share a client exclude each other. Inside
    /// [`with_lock`](Self::with_lock) for the same name, it re-enters.
    fn lock<'a>(&'a self, name: &'a str) -> LockRequest<'a, Self> {
        LockRequest::new(self, Target::One(name), Access::Exclusive)
    }

    /// Takes the lock `name` if it is free. `None` means busy, and never an outage.
    fn try_lock<'a>(&'a self, name: &'a str) -> TryLockRequest<'a, Self> {
        self.lock(name).if_free()
    }

    /// Runs `body` under the lock `name`. See [`LockRequest::run`], which also takes options.
    ///
    /// ```
    /// # use lock_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let locks = MemoryLock::new();
    /// let depth = locks.with_lock("order:42", async |_| {
    ///     locks.with_lock("order:42", async |inner| inner.hold_count()).await
    /// });
    /// assert_eq!(depth.await??, 2);
    /// # Ok(()) }
    /// ```
    async fn with_lock<T>(&self, name: &str, body: impl AsyncFnOnce(&Guard) -> T) -> Result<T> {
        self.lock(name).run(body).await
    }

    /// Waits for a share of the lock `name`, beside other readers. [`lock`](Self::lock) is the
    /// write side, and both wait in one queue, so neither starves.
    ///
    /// It re-enters the caller's own read or write, even while a writer waits. Asking to write
    /// inside one's own read fails at once with [`Error::Invalid`](crate::Error::Invalid).
    fn read<'a>(&'a self, name: &'a str) -> LockRequest<'a, Self> {
        LockRequest::new(self, Target::One(name), Access::Shared)
    }

    /// The lock `name` as a semaphore with 1 to 10,000 `permits`. All its clients give the same number.
    fn semaphore<'a>(&'a self, name: &'a str, permits: u32) -> Semaphore<'a, Self> {
        Semaphore {
            locks: self,
            name,
            permits,
        }
    }

    /// Waits for all of 1 to 10,000 `names`, and holds none if it fails. Repeats count once.
    ///
    /// Two calls never deadlock, in whatever order they list their names. While a call waits for one
    /// name, it holds those that sort before it.
    fn lock_all(&self, names: impl IntoIterator<Item: Into<String>>) -> LockRequest<'_, Self> {
        let names = names.into_iter().map(Into::into).collect();
        LockRequest::new(self, Target::All(names), Access::Exclusive)
    }

    /// Takes over the lock that [`Guard::into_ticket`] gave up, with a new fence and lease.
    ///
    /// It waits for no other holder. [`Error::Lost`](crate::Error::Lost) means that the ticket has expired or has
    /// been redeemed.
    fn redeem<'a>(&'a self, ticket: &'a Ticket) -> LockRequest<'a, Self> {
        LockRequest::new(self, Target::Ticket(ticket), ticket.access)
    }

    /// The election of a leader through the lock `name`.
    fn election<'a>(&'a self, name: &'a str) -> Election<'a, Self> {
        Election { locks: self, name }
    }

    /// Runs `job`, unless it has started in this `period` or is still running. `None` if it did not.
    ///
    /// See [`TryLockRequest::once_per`], which also takes options.
    async fn once_per<T>(
        &self,
        name: &str,
        period: Duration,
        job: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<Option<T>> {
        match self.try_lock(name).once_per(period).await? {
            Some(guard) => crate::scope::run(guard, job).await.map(Some),
            None => Ok(None),
        }
    }

    /// All that [`scan`](DistributedLock::scan) finds.
    async fn list(&self, prefix: &str) -> Result<Vec<LockInfo>> {
        self.scan(prefix).try_collect().await
    }

    /// Breaks the lock `name`, whoever holds it, and returns whose it was.
    ///
    /// Its holders are told at once, but may be in the middle of a write: only a fence stops that.
    async fn force_unlock(&self, name: &str) -> Result<Option<LockInfo>> {
        self.break_holds(name, None).await
    }

    /// The same, for only the hold with this `fence`. `None` if that is over already.
    ///
    /// Tasks of one client that got the lock from one grant count as one hold.
    async fn force_unlock_hold(&self, name: &str, fence: u64) -> Result<Option<LockInfo>> {
        self.break_holds(name, Some(fence)).await
    }
}

impl<L: DistributedLock + ?Sized> DistributedLockExt for L {}

/// A lock that a limited number of holders share. See [`semaphore`](DistributedLockExt::semaphore).
#[derive(Debug)]
pub struct Semaphore<'a, L: ?Sized> {
    locks: &'a L,
    name: &'a str,
    permits: u32,
}

impl<'a, L: DistributedLock + ?Sized> Semaphore<'a, L> {
    /// Waits for `count` permits, in order of arrival. It never re-enters: each call takes its own.
    pub fn acquire(&self, count: u32) -> LockRequest<'a, L> {
        let of = self.permits;
        LockRequest::new(
            self.locks,
            Target::One(self.name),
            Access::Permits { count, of },
        )
    }
}
