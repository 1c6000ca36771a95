//! The same locks for code that is not async. `distlock::blocking` describes them.

mod guard;

use std::time::Duration;

use futures_util::StreamExt;
use tokio::task::coop::unconstrained;

pub use self::guard::Guard;
use crate::engine::background;
use crate::hold::OwnerId;
use crate::request::option_setters;
use crate::store::Source;
use crate::{
    Config, DistributedLock, DistributedLockExt, Engine, Leader, LockInfo, LockRequest, Options,
    Result, Ticket,
};

/// A blocking client. Clones are the same client.
///
/// The options of a call are set on a clone: `locks.clone().lease(secs(5)).lock("order:42")`.
#[derive(Debug, Clone)]
#[must_use]
pub struct Locks {
    engine: Engine,
    options: Options,
}

impl Locks {
    /// Connects to `source`. `distlock::blocking::connect` takes a URL instead.
    #[doc(hidden)]
    pub fn connect(source: &dyn Source, config: Config) -> Result<Self> {
        Ok(Self {
            engine: run(Engine::connect(source, config))?,
            options: Options::default(),
        })
    }

    option_setters!(waiting: options);
    option_setters!(holding: options);

    /// Waits for the lock `name`. See [`DistributedLockExt::lock`].
    pub fn lock(&self, name: &str) -> Result<Guard> {
        self.take(self.owner().lock(name))
    }

    /// Takes the lock `name` if it is free. `None` means busy, and never an outage.
    pub fn try_lock(&self, name: &str) -> Result<Option<Guard>> {
        let guard = run(self.configure(self.owner().lock(name)).if_free())?;
        Ok(guard.map(Guard::new))
    }

    /// Runs `body` under the lock `name`.
    ///
    /// Nothing can interrupt it. If the lock was lost meanwhile, the result is
    /// [`Error::Lost`](crate::Error::Lost), so a long `body` should look at its guard.
    pub fn with_lock<T>(&self, name: &str, body: impl FnOnce(&Guard) -> T) -> Result<T> {
        self.lock(name)?.run(body)
    }

    /// Waits for a share of the lock `name`. See [`DistributedLockExt::read`].
    pub fn read(&self, name: &str) -> Result<Guard> {
        self.take(self.owner().read(name))
    }

    /// The lock `name` as a semaphore. See [`DistributedLockExt::semaphore`].
    pub fn semaphore<'a>(&'a self, name: &'a str, permits: u32) -> Semaphore<'a> {
        Semaphore {
            locks: self,
            name,
            permits,
        }
    }

    /// Waits for all of `names`. See [`DistributedLockExt::lock_all`].
    pub fn lock_all(&self, names: impl IntoIterator<Item: Into<String>>) -> Result<Guard> {
        self.take(self.owner().lock_all(names))
    }

    /// Takes over the lock of `ticket`. See [`DistributedLockExt::redeem`].
    pub fn redeem(&self, ticket: &Ticket) -> Result<Guard> {
        self.take(self.owner().redeem(ticket))
    }

    /// The election of a leader through the lock `name`. See [`crate::Election`].
    pub fn election<'a>(&'a self, name: &'a str) -> Election<'a> {
        Election { locks: self, name }
    }

    /// Runs `job` at most once in each `period`. See [`DistributedLockExt::once_per`].
    pub fn once_per<T>(
        &self,
        name: &str,
        period: Duration,
        job: impl FnOnce(&Guard) -> T,
    ) -> Result<Option<T>> {
        let guard = run(self
            .configure(self.owner().lock(name))
            .if_free()
            .once_per(period))?;
        guard.map(|guard| Guard::new(guard).run(job)).transpose()
    }

    /// See [`DistributedLock::info`].
    pub fn info(&self, name: &str) -> Result<Option<LockInfo>> {
        run(self.engine.info(name))
    }

    /// See [`DistributedLockExt::list`].
    pub fn list(&self, prefix: &str) -> Result<Vec<LockInfo>> {
        run(self.engine.list(prefix))
    }

    /// See [`DistributedLockExt::force_unlock`].
    pub fn force_unlock(&self, name: &str) -> Result<Option<LockInfo>> {
        run(self.engine.force_unlock(name))
    }

    /// See [`DistributedLockExt::force_unlock_hold`].
    pub fn force_unlock_hold(&self, name: &str, fence: u64) -> Result<Option<LockInfo>> {
        run(self.engine.force_unlock_hold(name, fence))
    }

    /// See [`DistributedLock::close`].
    pub fn close(&self) -> Result<()> {
        run(self.engine.close())
    }

    fn owner(&self) -> Engine {
        thread_local! {
            static THREAD: OwnerId = OwnerId::new();
        }
        self.engine.as_owner(THREAD.with(|owner| *owner))
    }

    fn configure<'a>(&self, mut request: LockRequest<'a, Engine>) -> LockRequest<'a, Engine> {
        request.options = Options {
            access: request.options.access,
            ..self.options.clone()
        };
        request
    }

    fn take(&self, request: LockRequest<'_, Engine>) -> Result<Guard> {
        run(self.configure(request)).map(Guard::new)
    }
}

/// The blocking form of [`crate::Semaphore`].
#[derive(Debug)]
pub struct Semaphore<'a> {
    locks: &'a Locks,
    name: &'a str,
    permits: u32,
}

impl Semaphore<'_> {
    /// Waits for `count` permits, in order of arrival. It never re-enters: each call takes its own.
    pub fn acquire(&self, count: u32) -> Result<Guard> {
        let owner = self.locks.owner();
        self.locks
            .take(owner.semaphore(self.name, self.permits).acquire(count))
    }
}

/// The blocking form of [`crate::Election`].
#[derive(Debug)]
pub struct Election<'a> {
    locks: &'a Locks,
    name: &'a str,
}

impl<'a> Election<'a> {
    /// See [`crate::Election::campaign`].
    pub fn campaign(&self, value: &str) -> Result<Guard> {
        let wait = self.locks.options.wait.unwrap_or(Duration::MAX);
        self.locks.clone().label(value).wait(wait).lock(self.name)
    }

    /// Who leads now.
    pub fn leader(&self) -> Result<Option<Leader>> {
        run(self.locks.engine.election(self.name).leader())
    }

    /// See [`crate::Election::observe`].
    pub fn observe(&self) -> impl Iterator<Item = Result<Option<Leader>>> + use<'a> {
        let mut changes = self.locks.engine.election(self.name).observe().fuse();
        std::iter::from_fn(move || run(async { changes.next().await.transpose() }).transpose())
    }
}

/// Runs `work` on this thread, with the timers and sockets of a background thread.
fn run<T>(work: impl IntoFuture<Output = Result<T>>) -> Result<T> {
    let _context = background::runtime()?.enter();
    block_on(work.into_future())
}

/// Inside a task, its runtime would make `work` yield to a scheduler that this very call blocks.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    pollster::block_on(unconstrained(work))
}
