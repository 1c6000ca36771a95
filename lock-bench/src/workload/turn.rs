//! What every workload is given.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::timeout_at;

use crate::metric::Metric;
use crate::servers::Site;
use crate::subject::{Locker, Release, Subject};

/// One subject's part in one round.
pub struct Turn<'a> {
    pub subject: Subject,
    pub site: Site<'a>,
    pub window: Duration,
    /// Whether to leave out what takes long to set up.
    pub is_quick: bool,
    /// Keeps its names apart from whatever earlier turns left.
    pub stem: String,
}

/// The part of a turn that counts. It starts after a warm-up.
#[derive(Clone, Copy)]
pub struct Window {
    start: Instant,
    pub end: Instant,
}

impl<'a> Turn<'a> {
    pub fn new(subject: Subject, site: Site<'a>, window: Duration, is_quick: bool) -> Self {
        let stem = format!("order-{:06x}", fastrand::u32(..1 << 24));
        Self {
            subject,
            site,
            window,
            is_quick,
            stem,
        }
    }

    /// Connects, and makes one cycle, since some peers connect lazily.
    pub async fn connect(&self) -> Result<Arc<dyn Locker>> {
        let locker = self.subject.connect(self.site).await?;
        locker
            .cycle(&self.stem, pin!(async {}), Release::Confirmed)
            .await?;
        Ok(locker)
    }

    pub fn open_window(&self) -> Window {
        let start = Instant::now() + self.window / 4;
        let end = start + self.window;
        Window { start, end }
    }

    pub fn rate(&self, cycles: f64) -> (Metric, f64) {
        (Metric::Rate, cycles / self.window.as_secs_f64())
    }
}

impl Window {
    pub fn contains(&self, time: Instant) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// How much of a cycle is inside. Many tasks end their cycles in waves, and whole ones would
    /// make the rate depend on where the last wave falls.
    pub fn share_of(&self, from: Instant, to: Instant) -> f64 {
        if self.contains(from) && self.contains(to) {
            return 1.0;
        }
        self.part_of(from, to)
            .div_duration_f64((to - from).max(Duration::from_nanos(1)))
    }

    /// Counts a cycle that ended `now` if that is inside, and returns whether to go on.
    pub fn count(&self, now: Instant, cycles: &mut u64) -> bool {
        *cycles += u64::from(self.contains(now));
        now < self.end
    }

    /// Stops `work` at the end, since a task that starves would keep the turn waiting.
    pub async fn cut_off(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        timeout_at(self.end.into(), work).await.unwrap_or(Ok(()))
    }

    pub fn part_of(&self, from: Instant, to: Instant) -> Duration {
        to.min(self.end)
            .saturating_duration_since(from.max(self.start))
    }
}

/// Work runs on the runtime's own threads, as a server's handlers do.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = tokio::spawn(work);
    async { task.await? }
}
