//! Gets the lock in the way that the options ask for.

use std::time::Duration;

use distlock::prelude::*;
use distlock::{Access, Error, Guard, Holder};
use lock_core::Engine;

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
pub async fn acquire(locks: &Engine, args: &Run, holds: &Holds) -> Result<Admission, Failure> {
    if let Some(fence) = holds.reenter(locks, args).await? {
        return Ok(Admission::Reentered { fence });
    }
    let name = &args.name;
    let mut request = match args.access() {
        Access::Exclusive => locks.lock(name),
        Access::Shared => locks.read(name),
        Access::Permits { count, of } => locks.semaphore(name, of).acquire(count),
    };
    if let Some(lease) = args.lease {
        request = request.lease(lease);
    }
    if let Some(label) = &args.label {
        request = request.label(label);
    }
    if let Some(period) = args.once_per {
        let once = request.if_free().once_per(period);
        return Ok(match progress::during(once, locks, name).await? {
            Some(guard) => Admission::Held(guard),
            None => Admission::Skipped(why_skipped(locks, name).await),
        });
    }
    let request = if args.no_wait {
        // A wait of zero would also give up in a pause, when nobody may be holding the lock.
        request.retry(Retry::spin(1, Duration::ZERO))
    } else {
        request.wait(args.wait.unwrap_or(Duration::MAX))
    };
    match progress::during(request, locks, name).await {
        Err(Error::Timeout { .. }) => Err(Failure::Busy(why_busy(locks, args).await)),
        // The library's error does not have the cause.
        Err(error @ Error::Recovering { .. }) => Err(match locks.pause(name).await {
            Ok(Some(pause)) => Failure::Busy(text::pause_with_advice(&pause)),
            _ => error.into(),
        }),
        result => Ok(Admission::Held(result?)),
    }
}

async fn why_busy(locks: &Engine, args: &Run) -> String {
    let name = &args.name;
    let busy = match args.wait.filter(|wait| !wait.is_zero()) {
        Some(wait) => format!(
            "lock {name:?} was still busy after {}",
            duration::show(wait)
        ),
        None => format!("lock {name:?} is busy"),
    };
    let lock = locks.info(name).await.ok().flatten();
    match lock.as_ref().and_then(text::holders) {
        Some(holders) => format!("{busy}: held by {holders}"),
        None => busy,
    }
}

async fn why_skipped(locks: &Engine, name: &str) -> String {
    let lock = locks.info(name).await.ok().flatten();
    let why = match lock.as_ref().and_then(|lock| lock.holders.first()) {
        Some(Holder::FinishedPeriod(hold)) => {
            format!("has run in this period, on {} pid {}", hold.host, hold.pid)
        }
        Some(holder @ Holder::Client(_)) => format!("is still running on {}", text::holder(holder)),
        Some(holder) => format!("is held by {}", text::holder(holder)),
        None => "has run in this period, or was still running".into(),
    };
    format!("skipped: {name:?} {why}")
}
