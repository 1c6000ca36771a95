//! From `connect` to the first lock, on a local server that has been up for a while.

use std::time::Instant;

use anyhow::Result;
use distlock::{Config, DistributedLockExt};

use super::Turn;
use crate::metric::{Metric, Sample, in_millis};

impl Turn<'_> {
    pub(super) async fn first_use(&self) -> Result<Sample> {
        // Under a new prefix, the server has nothing of distlock's.
        let config = Config::default().prefix(format!("{}:", self.stem));
        let (url, start) = (self.subject.distlock_url(self.site), Instant::now());
        let locks = distlock::connect_with(&url, config).await?;
        let guard = locks.lock("first").await?;
        let time = start.elapsed();
        guard.unlock().await?;
        Ok(vec![(Metric::FirstLock, in_millis(time))])
    }
}
