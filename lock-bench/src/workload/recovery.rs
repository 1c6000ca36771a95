//! How long locks are out after a fault, for a client that calls `lock()` throughout.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use distlock::{DistributedLock, DistributedLockExt, millis, secs};
use lock_testkit::servers::{Server, wait_until};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Fault, Turn, spawn};
use crate::metric::{Metric, Sample, in_millis};

const CALL_INTERVAL: Duration = millis(10);
const GIVE_UP: Duration = secs(60);

#[derive(Default)]
struct Calls {
    failed: u32,
    longest: Duration,
}

impl Turn<'_> {
    pub(super) async fn recovery(&self, fault: Fault) -> Result<Sample> {
        let locks = self.subject.connect_distlock(self.site).await?;
        // The hash tag puts all of the turn's names in one Cluster slot.
        let tag = format!("{{{}}}", self.stem);
        locks.lock(&tag).await?.unlock().await?;
        let (stop, stopped) = watch::channel(());
        let calls = spawn(keep_calling(locks.clone(), tag.clone(), stopped));

        let struck = fault.strike(self.site, &tag)?;
        let answered = Instant::now();
        let unnamed = self.site.sentinels.map_or(Duration::ZERO, |set| {
            wait_until("the Sentinels name it", || set.is_primary(struck.primary));
            answered.elapsed()
        });
        let (granted, failed) = first_grant(&*locks, &tag, struck.primary).await?;
        drop(stop);
        let calls = calls.await?;
        locks.close().await?;
        (struck.repair)();
        Ok(vec![
            (Metric::Recovery, in_millis(granted - answered)),
            (Metric::Unnamed, in_millis(unnamed)),
            (Metric::LongestWait, in_millis(calls.longest)),
            (Metric::FailedCalls, (calls.failed + failed).into()),
        ])
    }
}

async fn keep_calling(
    locks: Arc<dyn DistributedLock>,
    tag: String,
    stopped: watch::Receiver<()>,
) -> Result<Calls> {
    let mut calls = Calls::default();
    while stopped.has_changed().is_ok() {
        let (name, asked) = (format!("{tag}-{}", fastrand::u64(..)), Instant::now());
        if let Err(error) = locks.lock(&name).await {
            eprintln!("a call failed: {error}");
            calls.failed += 1;
        }
        calls.longest = calls.longest.max(asked.elapsed());
        sleep(CALL_INTERVAL).await;
    }
    Ok(calls)
}

/// When `lock()` first returns a lock that `primary` has, and how many calls failed before that.
/// Until the Sentinels have heard of a failover, the old primary goes on granting locks.
async fn first_grant(
    locks: &dyn DistributedLock,
    tag: &str,
    primary: &Server,
) -> Result<(Instant, u32)> {
    let (start, mut failed) = (Instant::now(), 0);
    while start.elapsed() < GIVE_UP {
        let name = format!("{tag}-{}", fastrand::u64(..));
        let (result, returned) = (locks.lock(&name).await, Instant::now());
        match &result {
            Ok(_) if !primary.keys(&name).is_empty() => return Ok((returned, failed)),
            Ok(_) => {}
            Err(error) => {
                eprintln!("a call failed: {error}");
                failed += 1;
            }
        }
        sleep(CALL_INTERVAL).await;
    }
    bail!("the new primary granted no lock in {GIVE_UP:?}")
}
