//! Re-entrancy by scope: what the closure of `with_lock` and everything that it awaits inherit.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task;
use tracing::Instrument;

use crate::hold::Hold;
use crate::{Access, Error, Guard, Result};

tokio::task_local! {
    static INNERMOST: Arc<Level>;
}

/// One running closure.
struct Level {
    client: u64,
    /// The task that is polling it. The tasks of a `LocalSet` run inside the poll of another, and so
    /// see its task-locals.
    task: Mutex<Option<task::Id>>,
    /// Sorted by name.
    held: Vec<Arc<Held>>,
    outer: Option<Arc<Level>>,
}

/// One name that a closure holds.
pub(crate) struct Held {
    pub hold: Arc<Hold>,
    pub access: Access,
    /// Re-entries at this level take their [`share`] of these, so that joined futures stay exclusive.
    pub turns: Arc<Semaphore>,
}

pub(crate) fn share(access: Access) -> u32 {
    match access {
        Access::Exclusive => 1 << 28,
        Access::Shared | Access::Permits { .. } => 1,
    }
}

/// What the innermost level around the caller at which `client` holds `name` has of it.
pub(crate) fn find(client: u64, name: &str) -> Option<Arc<Held>> {
    let search = |innermost: &Arc<Level>| {
        let levels = std::iter::successors(Some(innermost), |level| level.outer.as_ref());
        let task = task::try_id();
        levels
            .filter(|level| level.client == client && *level.task.lock() == task)
            .find_map(|level| {
                let index = level
                    .held
                    .binary_search_by(|held| (*held.hold.name).cmp(name));
                level.held.get(index.ok()?).cloned()
            })
    };
    INNERMOST.try_with(search).ok().flatten()
}

/// Runs `body` in a new level for as long as `guard` is held, and then releases it.
pub(crate) async fn run<T>(guard: Guard, body: impl AsyncFnOnce(&Guard) -> T) -> Result<T> {
    let held = |part: &Guard| Held {
        hold: part.hold.clone(),
        access: part.access,
        turns: Arc::new(Semaphore::new(share(Access::Exclusive) as usize)),
    };
    let reentrant = guard.parts().filter(|part| part.access.reenters());
    let level = Arc::new(Level {
        client: guard.shared.context.client,
        task: Mutex::default(),
        held: reentrant.map(held).map(Arc::new).collect(),
        outer: INNERMOST.try_with(Arc::clone).ok(),
    });
    let value = {
        let body = async { body(&guard).await }.instrument(guard.span());
        let mut body = pin!(INNERMOST.scope(level.clone(), body));
        let mut lost = pin!(guard.lost());
        let mut resumed = false;
        poll_fn(|cx| {
            // After a pause both may be ready, and the body must not take another step.
            if std::mem::replace(&mut resumed, true) && !guard.is_held() {
                return Poll::Ready(None);
            }
            *level.task.lock() = task::try_id();
            match body.as_mut().poll(cx) {
                Poll::Ready(value) => Poll::Ready(Some(value)),
                Poll::Pending => lost.as_mut().poll(cx).map(|()| None),
            }
        })
        .await
    };
    let value = value.ok_or_else(|| guard.lost_error())?;
    unless_lost(value, guard.unlock().await)
}

/// The result of a closure that gave `value`, after the `release` of its lock.
pub(crate) fn unless_lost<T>(value: T, release: Result<()>) -> Result<T> {
    match release {
        Err(lost @ Error::Lost { .. }) => Err(lost),
        // The work was done under the lock, and the release goes on in the background.
        Ok(()) | Err(_) => Ok(value),
    }
}
