//! Every task of every client wants one name: how fast they get it, and how fairly.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::room::Room;
use super::{Turn, spawn};
use crate::metric::{Metric, Sample};
use crate::subject::{Locker, Release};

impl Turn<'_> {
    pub(super) async fn hot(&self, clients: usize, tasks: usize) -> Result<Sample> {
        let mut lockers = Vec::new();
        for _ in 0..clients {
            lockers.push(self.connect().await?);
        }
        self.contend(&lockers, tasks).await
    }

    /// Runs `tasks` tasks on each of `lockers`.
    pub(super) async fn contend(
        &self,
        lockers: &[Arc<dyn Locker>],
        tasks: usize,
    ) -> Result<Sample> {
        let room = Arc::new(Room::default());
        let window = self.open_window();
        let task = |locker: &Arc<dyn Locker>| {
            let (locker, name, room) = (locker.clone(), self.stem.clone(), room.clone());
            spawn(async move {
                let (mut cycles, mut longest, mut asked) = (0, Duration::ZERO, Instant::now());
                let mut is_waiting = true;
                let work = async {
                    loop {
                        let body = async {
                            let entered = room.visit(Room::SIZE, Instant::now);
                            longest = longest.max(window.part_of(asked, entered));
                            is_waiting = false;
                        };
                        locker.cycle(&name, pin!(body), Release::Confirmed).await?;
                        asked = Instant::now();
                        if !window.count(asked, &mut cycles) {
                            return anyhow::Ok(());
                        }
                        is_waiting = true;
                    }
                };
                window.cut_off(work).await?;
                // A task that starves is counted as waiting only until the end of the window.
                let starved = is_waiting.then(|| window.part_of(asked, window.end));
                Ok((cycles, longest.max(starved.unwrap_or_default())))
            })
        };
        let lockers = lockers
            .iter()
            .flat_map(|locker| std::iter::repeat_n(locker, tasks));
        let (cycles, waits): (Vec<u64>, Vec<Duration>) =
            try_join_all(lockers.map(task)).await?.into_iter().unzip();
        room.check()?;

        let total: u64 = cycles.iter().sum();
        let squares: f64 = cycles.iter().map(|cycles| (*cycles as f64).powi(2)).sum();
        let longest = waits.into_iter().max().unwrap_or_default();
        Ok(vec![
            self.rate(total as f64),
            (Metric::LongestWait, longest.as_secs_f64() * 1e3),
            (
                Metric::Fairness,
                (total as f64).powi(2) / (cycles.len() as f64 * squares),
            ),
        ])
    }
}
