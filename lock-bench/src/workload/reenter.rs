//! A nested acquisition and release.

use std::time::Instant;

use anyhow::Result;
use distlock::DistributedLockExt;

use super::{Turn, spawn};
use crate::metric::{Metric, Sample};

impl Turn<'_> {
    pub(super) async fn reenter(&self) -> Result<Sample> {
        let (locks, name) = (
            self.subject.connect_distlock(self.site).await?,
            self.stem.clone(),
        );
        let (reads, duration) = (self.site.reads()?, self.window);
        let (elapsed, cycles) = spawn(async move {
            let nested = locks.with_lock(&name, async |_| {
                let (start, mut cycles) = (Instant::now(), 0u32);
                while start.elapsed() < duration {
                    for _ in 0..1000 {
                        locks.lock(&name).await?.unlock().await?;
                    }
                    cycles += 1000;
                }
                Ok((start.elapsed(), f64::from(cycles)))
            });
            nested.await?
        })
        .await?;
        Ok(vec![
            (Metric::Nanoseconds, elapsed.as_secs_f64() * 1e9 / cycles),
            (
                Metric::RoundTrips,
                (self.site.reads()? - reads) as f64 / cycles,
            ),
        ])
    }
}
