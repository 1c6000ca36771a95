//! Gets the lock in the way that the options ask for.

use std::time::Duration;

use distlock::prelude::*;
use distlock::{Access, Error, Guard};

use super::nesting::Holds;
use super::progress;
use crate::args::Run;
use crate::exit::Failure;
use crate::{duration, text};

/// Whether the command may run.
pub enum Admission {
    /// Yes, under this guard.
    Held(Guard),
    /// Yes, under the hold of an outer run.
    Reentered {
        /// The fence of that hold.
        fence: u64,
    },
    /// No, and that is as it should be.
    Skipped(String),
}

/// Waits for the lock. Cancelling it leaves the queue.
pub async fn acquire(
    locks: &dyn DistributedLock,
    args: &Run,
    holds: &Holds,
) -> Result<Admission, Failure> {
    if let Some(fence) = holds.reenter(locks, args).await? {
        return Ok(Admission::Reentered { fence });
    }
    match args.once_per {
        Some(period) => once_per(locks, args, period).await,
        None => wait(locks, args).await.map(Admission::Held),
    }
}

async fn wait(locks: &dyn DistributedLock, args: &Run) -> Result<Guard, Failure> {
    let name = &args.name;
    let wait = if args.no_wait {
        Duration::ZERO
    } else {
        args.wait.unwrap_or(Duration::MAX)
    };
    let request = match args.access() {
        Access::Exclusive => locks.lock(name),
        Access::Shared => locks.read(name),
        Access::Permits { count, of } => locks.semaphore(name, of).acquire(count),
    };
    let mut request = request.wait(wait).lease(args.lease);
    if let Some(label) = &args.label {
        request = request.label(label);
    }
    let result = tokio::select! {
        biased;
        result = request.into_future() => result,
        never = progress::show(locks, name) => match never {},
    };
    let Err(Error::Timeout { .. }) = result else {
        return Ok(result?);
    };
    let mut message = match wait {
        Duration::ZERO => format!("lock {name:?} is busy"),
        wait => format!(
            "lock {name:?} was still busy after {}",
            duration::show(wait)
        ),
    };
    if let Some(holders) = holders(locks, name).await {
        message += &format!(": held by {holders}");
    }
    Err(Failure::Busy(message))
}

async fn once_per(
    locks: &dyn DistributedLock,
    args: &Run,
    period: Duration,
) -> Result<Admission, Failure> {
    let name = &args.name;
    let mut request = locks.try_lock(name).lease(args.lease);
    if let Some(label) = &args.label {
        request = request.label(label);
    }
    if let Some(guard) = request.once_per(period).await? {
        return Ok(Admission::Held(guard));
    }
    let mut message = format!("skipped: {name:?} has run in this period, or is still running");
    if let Some(holders) = holders(locks, name).await {
        message += &format!(": taken by {holders}");
    }
    Ok(Admission::Skipped(message))
}

/// Who has `name`, if the server can say.
async fn holders(locks: &dyn DistributedLock, name: &str) -> Option<String> {
    text::holders(&locks.info(name).await.ok()??)
}
