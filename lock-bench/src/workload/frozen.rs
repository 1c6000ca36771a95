//! One task, first with all nodes healthy and then with some frozen.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use lock_testkit::servers::Server;
use tokio::time::timeout;

use super::{Turn, spawn};
use crate::metric::{Metric, Sample, percentile_in_micros};
use crate::subject::{Locker, Release};

impl Turn<'_> {
    pub(super) async fn frozen(&self, nodes: usize) -> Result<Sample> {
        let (locker, frozen) = (self.connect().await?, &self.site.servers[..nodes]);
        let healthy = self.p99(&locker).await?;
        frozen.iter().for_each(Server::freeze);
        let slowed = self.p99(&locker).await;
        frozen.iter().for_each(Server::thaw);
        let slowed = slowed?;
        Ok(vec![
            (Metric::HealthyP99, healthy),
            (Metric::FrozenP99, slowed),
            (Metric::Slowdown, slowed / healthy),
        ])
    }

    /// A cycle that takes more than two windows is stopped, and counted as that long.
    async fn p99(&self, locker: &Arc<dyn Locker>) -> Result<f64> {
        let (locker, stem, duration) = (locker.clone(), self.stem.clone(), self.window);
        spawn(async move {
            let (start, mut times) = (Instant::now(), Vec::new());
            while start.elapsed() < duration {
                let (name, asked) = (format!("{stem}-{}", fastrand::u32(..)), Instant::now());
                let cycle = async {
                    locker
                        .cycle(&name, pin!(async {}), Release::Confirmed)
                        .await
                };
                timeout(2 * duration, cycle).await.unwrap_or(Ok(()))?;
                times.push(asked.elapsed());
            }
            Ok(percentile_in_micros(times, 99))
        })
        .await
    }
}
