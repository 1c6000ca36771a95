//! One task, a new name each time, released by drop.

use std::pin::pin;
use std::time::Instant;

use anyhow::Result;

use super::{Turn, spawn};
use crate::metric::{Metric, Sample};
use crate::subject::Release;

impl Turn<'_> {
    pub(super) async fn dropping(&self) -> Result<Sample> {
        let (locker, stem) = (self.connect().await?, self.stem.clone());
        let reads = self.site.reads()?;
        let window = self.open_window();
        let (cycles, all) = spawn(async move {
            let (mut cycles, mut all) = (0, 0u32);
            while window.count(Instant::now(), &mut cycles) {
                all += 1;
                locker
                    .cycle(&format!("{stem}-{all}"), pin!(async {}), Release::ByDrop)
                    .await?;
            }
            Ok((cycles, all))
        })
        .await?;
        let round_trips = (self.site.reads()? - reads) as f64 / f64::from(all);
        Ok(vec![
            self.rate(cycles as f64),
            (Metric::RoundTrips, round_trips),
        ])
    }
}
