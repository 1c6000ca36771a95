use std::marker::PhantomData;
use std::sync::MutexGuard;
use std::time::Duration;

use tokio::runtime::Handle;

use super::{block_on, run};
use crate::{Error, Result, Ticket, scope};

/// The blocking form of [`crate::Guard`]. It stays on its thread, which is the owner.
///
/// Dropping it waits for the release, so a lock is free even if `main` ends next.
///
/// ```compile_fail
/// fn sends(_: impl Send) {}
/// fn check(guard: lock_core::blocking::Guard) { sends(guard) }
/// ```
#[derive(Debug)]
#[must_use = "the lock is released when its guard is dropped"]
pub struct Guard {
    /// Only `None` on the way out.
    inner: Option<crate::Guard>,
    not_send: PhantomData<MutexGuard<'static, ()>>,
}

impl Guard {
    pub(super) fn new(inner: crate::Guard) -> Self {
        Self {
            inner: Some(inner),
            not_send: PhantomData,
        }
    }

    fn get<T: Default>(&self, read: impl FnOnce(&crate::Guard) -> T) -> T {
        self.inner.as_ref().map(read).unwrap_or_default()
    }

    /// See [`crate::Guard::name`].
    pub fn name(&self) -> &str {
        self.inner.as_ref().map_or("", crate::Guard::name)
    }

    /// See [`crate::Guard::fence`].
    pub fn fence(&self) -> u64 {
        self.get(crate::Guard::fence)
    }

    /// Whether the lock is still held. It does no I/O, and once `false` it stays so.
    pub fn is_held(&self) -> bool {
        self.get(crate::Guard::is_held)
    }

    /// How many of this thread's guards share the hold.
    pub fn hold_count(&self) -> u32 {
        self.get(crate::Guard::hold_count)
    }

    /// See [`crate::Guard::remaining`].
    pub fn remaining(&self) -> Duration {
        self.get(crate::Guard::remaining)
    }

    /// Sleeps for `time`, but wakes as soon as the lock is lost. Returns whether it is.
    pub fn lost_within(&self, time: Duration) -> bool {
        let wait = async |guard: &crate::Guard| Ok(tokio::time::timeout(time, guard.lost()).await);
        let _ = self.inner.as_ref().map(|guard| run(wait(guard)));
        !self.is_held()
    }

    /// See [`crate::Guard::extend`].
    pub fn extend(&self, lease: Duration) -> Result<()> {
        block_on(self.inner.as_ref().ok_or(Error::Closed)?.extend(lease))
    }

    /// See [`crate::Guard::downgrade`].
    pub fn downgrade(&mut self) -> Result<()> {
        block_on(self.inner.as_mut().ok_or(Error::Closed)?.downgrade())
    }

    /// See [`crate::Guard::into_ticket`].
    pub fn into_ticket(mut self) -> Result<Ticket> {
        run(self.inner.take().ok_or(Error::Closed)?.into_ticket())
    }

    /// The same as dropping it, with the result. See [`crate::Guard::unlock`].
    pub fn unlock(mut self) -> Result<()> {
        self.release()
    }

    pub(super) fn run<T>(self, body: impl FnOnce(&Self) -> T) -> Result<T> {
        let span = self.inner.as_ref().map(|guard| guard.span().entered());
        let value = body(&self);
        drop(span);
        scope::unless_lost(value, self.unlock())
    }

    fn release(&mut self) -> Result<()> {
        let Some(guard) = self.inner.take() else {
            return Ok(());
        };
        let unlock = || block_on(guard.unlock());
        // The guard was in a thread-local, and tokio's clock cannot be read on this thread any more.
        if Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
            let thread = std::thread::Builder::new().spawn(unlock).ok();
            return thread
                .and_then(|thread| thread.join().ok())
                .unwrap_or(Err(Error::Closed));
        }
        unlock()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
