//! One task, beside more and more holders that stay.

use std::pin::pin;
use std::time::Instant;

use anyhow::Result;
use distlock::{DistributedLockExt, secs};
use futures_util::future::try_join_all;

use super::{Kind, Turn, spawn};
use crate::metric::{Metric, Sample, percentile_in_micros};
use crate::subject::Ask;

const MOST_PERMITS: u32 = 10_000;

impl Turn<'_> {
    pub(super) async fn beside(&self, kind: Kind) -> Result<Sample> {
        let (stayers, locker) = (
            self.subject.connect_distlock(self.site).await?,
            self.connect().await?,
        );
        let name = format!("{}-crowded", self.stem);
        let stay = |_| {
            let request = match kind {
                Kind::Permits => stayers.semaphore(&name, MOST_PERMITS).acquire(1),
                _ => stayers.read(&name),
            };
            // Readers with a fixed lease share no hold.
            request.renew(false).wait(secs(60)).into_future()
        };
        let (mut holders, mut sample) = (Vec::new(), Vec::new());
        // The largest crowd takes too long to gather for a quick run.
        let sizes = [100, 1000]
            .into_iter()
            .chain((!self.is_quick).then_some(MOST_PERMITS - 1));
        for size in sizes {
            holders.extend(try_join_all((holders.len()..size as usize).map(stay)).await?);
            let (locker, name, end) = (
                locker.clone(),
                name.clone(),
                Instant::now() + self.window / 3,
            );
            let times = spawn(async move {
                let mut times = Vec::new();
                while Instant::now() < end {
                    let ask = match kind {
                        Kind::Permits => Ask::Permit(&name, MOST_PERMITS),
                        _ => Ask::Read(&name),
                    };
                    let asked = Instant::now();
                    locker.cycle_of(ask, pin!(async {})).await?;
                    times.push(asked.elapsed());
                }
                Ok(times)
            });
            sample.push((Metric::Beside(size), percentile_in_micros(times.await?, 50)));
        }
        try_join_all(holders.into_iter().map(|holder| holder.unlock())).await?;
        sample.push((Metric::Growth, sample[1].1 / sample[0].1));
        Ok(sample)
    }
}
