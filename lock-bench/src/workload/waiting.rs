//! What it costs when many tasks only wait, for names that another client holds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use distlock::{DistributedLock, DistributedLockExt, Guard, millis, secs};
use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Turn;
use crate::metric::{Metric, Sample};
use crate::process::processor_time;

/// A waiter refreshes its place this often, so a shorter window could miss all the work.
const REFRESH: Duration = secs(1);
const PATIENCE: Duration = secs(60);

impl Turn<'_> {
    pub(super) async fn waiting(&self, tasks: usize, names: usize) -> Result<Sample> {
        let name = |index| format!("{}-{}", self.stem, index % names);
        // The holder is in this process, and counts against the waiter. Its first renewal is due
        // after the window.
        let holder = self.subject.connect_distlock(self.site).await?;
        let hold = async |index| holder.lock(&name(index)).await;
        let guards = try_join_all((0..names).map(hold)).await?;

        let last_connection = self.site.last_connection()?;
        let waiter = self.subject.connect_distlock(self.site).await?;
        let wait = |index| {
            let (waiter, name) = (waiter.clone(), name(index));
            async move { waiter.lock(&name).wait(PATIENCE).await?.unlock().await }
        };
        let mut waits: JoinSet<_> = (0..tasks).map(wait).collect();
        timeout(PATIENCE, self.until_queued(&*holder, names))
            .await
            .context("some names got no waiter")??;

        let used = || anyhow::Ok([processor_time()?, self.site.processor_time()?]);
        let (start, before) = (Instant::now(), used()?);
        sleep(self.window.max(REFRESH)).await;
        let (after, elapsed) = (used()?, start.elapsed());
        let percent = |side: usize| 100.0 * (after[side] - before[side]).div_duration_f64(elapsed);
        let connections = self.site.connections_since(last_connection)?;

        ensure!(
            waits.try_join_next().is_none(),
            "a task stopped waiting for a lock that was held"
        );
        try_join_all(guards.into_iter().map(Guard::unlock)).await?;
        waits
            .join_all()
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        Ok(vec![
            (Metric::Connections, connections as f64),
            (Metric::ClientCore, percent(0)),
            (Metric::ServerCore, percent(1)),
        ])
    }

    async fn until_queued(&self, observer: &dyn DistributedLock, names: usize) -> Result<()> {
        loop {
            let locks = observer.list(&self.stem).await?;
            if locks.iter().filter(|lock| lock.waiters > 0).count() == names {
                return Ok(());
            }
            sleep(millis(100)).await;
        }
    }
}
