//! The client's clock, and the arithmetic of leases.

use std::fmt::Debug;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

/// Shorthand for [`Duration::from_secs`].
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Shorthand for [`Duration::from_millis`].
pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The part of `lease` that a holder may count on, given that clocks drift and servers round.
pub(crate) fn validity(lease: Duration) -> Duration {
    lease.saturating_sub(drift(lease))
}

/// By how much two clocks may differ in measuring `time`.
pub(crate) fn drift(time: Duration) -> Duration {
    time / 100 + millis(2)
}

/// The pause before the next try, after `failures` in a row.
pub fn backoff(failures: u32) -> Duration {
    millis(1 << failures.min(8))
}

/// A reading of one client's [`Clock`]. Its arithmetic saturates, so no duration can overflow it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    /// Earlier than every reading, or equal to it.
    pub const START: Self = Self(0);
    /// Later than every reading.
    pub const NEVER: Self = Self(u64::MAX);

    /// The moment that [`nanos`](Self::nanos) stood for.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock started.
    pub const fn nanos(self) -> u64 {
        self.0
    }

    /// After `interval` or a little less, on a grid, so that periodic requests leave together.
    pub(crate) fn in_about(self, interval: Duration) -> Self {
        let grain = (interval / 16).min(millis(20)).as_nanos() as u64;
        let Self(exact) = self + interval;
        Self(exact - exact.checked_rem(grain).unwrap_or(0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The source of a client's [`Moment`]s.
#[derive(Debug, Clone)]
pub struct Clock(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Tokio(Instant),
    /// The [`uptime`] at its start.
    Real(Duration),
    Simulated(Arc<dyn SimulatedTime>),
}

/// Time as a simulation has it, where a clock may drift and a timer may fire late.
pub trait SimulatedTime: Debug + Send + Sync {
    /// The current reading.
    fn now(&self) -> Moment;

    /// Completes at `moment` or later.
    fn sleep_until(&self, moment: Moment) -> BoxFuture<'_, ()>;
}

impl Clock {
    /// Tokio's clock alone, which a test can pause. For stores in this process.
    pub fn tokio() -> Self {
        Self(Kind::Tokio(Instant::now()))
    }

    /// A clock that also runs while the machine is suspended, as a remote server's clock does.
    pub fn real() -> Self {
        Self(Kind::Real(uptime()))
    }

    /// A clock that shows `time`. For stores in this process.
    pub fn simulated(time: Arc<dyn SimulatedTime>) -> Self {
        Self(Kind::Simulated(time))
    }

    /// The current reading.
    pub fn now(&self) -> Moment {
        match &self.0 {
            Kind::Tokio(started) => Moment::START + started.elapsed(),
            Kind::Real(started) => Moment::START + uptime().saturating_sub(*started),
            Kind::Simulated(time) => time.now(),
        }
    }

    /// Sleeps until `moment`.
    pub async fn sleep_until(&self, moment: Moment) {
        match &self.0 {
            // A timer this far off would let paused time jump there.
            _ if moment == Moment::NEVER => std::future::pending().await,
            Kind::Simulated(time) => time.sleep_until(moment).await,
            Kind::Tokio(_) | Kind::Real(_) => tokio::time::sleep(moment - self.now()).await,
        }
    }

    /// Whether this is a [`real`](Self::real) clock.
    pub fn is_real(&self) -> bool {
        matches!(self.0, Kind::Real(_))
    }
}

/// The time since the machine started, which two processes can compare. It counts a suspend.
#[cfg(unix)]
pub fn uptime() -> Duration {
    use rustix::time::{ClockId, clock_gettime};

    let counts_suspend = cfg_select! {
        any(target_os = "linux", target_os = "android") => ClockId::Boottime,
        _ => ClockId::Monotonic,
    };
    clock_gettime(counts_suspend).try_into().unwrap_or_default()
}

/// On Windows `Instant` counts suspend already.
#[cfg(not(unix))]
fn uptime() -> Duration {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    START.get_or_init(std::time::Instant::now).elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validity_leaves_one_percent_and_two_milliseconds() {
        assert_eq!(validity(secs(30)), millis(29_698));
        assert_eq!(validity(millis(1)), Duration::ZERO);
    }

    #[test]
    fn periodic_moments_fall_together_and_are_never_late() {
        let at = |time| Moment::START + millis(time);
        assert_eq!(at(41).in_about(secs(1)), at(1040));
        assert_eq!(at(59).in_about(secs(1)), at(1040));
        assert_eq!(at(59).in_about(millis(32)), at(90));
        assert_eq!(at(59).in_about(Duration::ZERO), at(59));
    }

    #[test]
    fn moments_saturate() {
        assert_eq!(Moment::from_nanos(5) + Duration::MAX, Moment::NEVER);
        assert_eq!(Moment::START - Moment::NEVER, Duration::ZERO);
    }

    /// Paused time stands in for a suspend: tokio's clock stops and the machine's goes on.
    #[cfg(unix)]
    #[tokio::test(start_paused = true)]
    async fn the_real_clock_runs_while_tokios_stands_still() {
        let (real, paused) = (Clock::real(), Clock::tokio());
        std::thread::sleep(millis(5));
        assert_eq!(paused.now(), Moment::START);
        assert!(real.now() >= Moment::START + millis(5));
    }
}
