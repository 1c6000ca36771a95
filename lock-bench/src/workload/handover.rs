//! The time from the call that releases until a waiting client is in.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{Turn, spawn};
use crate::metric::{Metric, Sample, percentile_in_micros};
use crate::subject::Release;

impl Turn<'_> {
    pub(super) async fn handover(&self, shortest: u64, longest: u64) -> Result<Sample> {
        let (holder, waiter) = (self.connect().await?, self.connect().await?);
        let mut times = Vec::new();
        let count = self.window.as_millis().div_ceil(60) as u64;
        for index in 0..count {
            let hold = shortest + (longest - shortest) * (2 * index + 1) / (2 * count);
            let (holder, waiter) = (holder.clone(), waiter.clone());
            let (held, is_held) = oneshot::channel();
            let [name, same_name] = [self.stem.clone(), self.stem.clone()];
            let holding = spawn(async move {
                let mut released = Instant::now();
                let body = async {
                    let _ = held.send(());
                    sleep(Duration::from_millis(hold)).await;
                    released = Instant::now();
                };
                holder.cycle(&name, pin!(body), Release::Confirmed).await?;
                Ok(released)
            });
            let waiting = spawn(async move {
                is_held.await?;
                let mut entered = Instant::now();
                let body = async { entered = Instant::now() };
                waiter
                    .cycle(&same_name, pin!(body), Release::Confirmed)
                    .await?;
                Ok(entered)
            });
            let (released, entered) = tokio::try_join!(holding, waiting)?;
            ensure!(entered >= released, "the waiter entered beside the holder");
            times.push(entered - released);
        }
        Ok(vec![(Metric::Handover, percentile_in_micros(times, 50))])
    }
}
