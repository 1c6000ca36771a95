use std::num::NonZeroU64;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use crate::store::{Approach, Period};
use crate::time::Moment;
use crate::{Access, Config, Error, Result, millis, secs};

const LEASES: RangeInclusive<Duration> = millis(10)..=secs(30 * 24 * 3600);
const MAX_LABEL_BYTES: usize = 1024;
/// A short period shortens the default lease only this far, since a hiccup would end a shorter one.
const SHORTEST_PERIODS_LEASE: Duration = secs(1);

/// The options of one acquisition. Those left out come from the client's [`Config`].
///
/// [`LockRequest`](crate::LockRequest) fills this in, and describes each field.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// How much of the lock to take.
    pub access: Access,
    /// How long to wait.
    pub wait: Option<Duration>,
    /// How long the lock outlives its holder.
    pub lease: Option<Duration>,
    /// Whether the lease runs out instead of being renewed.
    pub fixed: bool,
    /// A note for people who look at the lock.
    pub label: Option<Arc<str>>,
    /// How often to ask, and when to give up.
    pub retry: Option<Retry>,
    /// How long the lock stays taken, even if it is released sooner.
    pub hold_at_least: Option<Duration>,
    /// When the lock is lost, even if its guard lives on.
    pub hold_at_most: Option<Duration>,
    /// The length of the periods, for `once_per`.
    pub(crate) period: Option<Duration>,
}

/// What a hold is asked for with. Tasks pass a hold to each other only on equal terms.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Terms {
    pub lease: Duration,
    pub fixed: bool,
    pub label: Option<Arc<str>>,
    pub access: Access,
    /// A way in that does not go through the queue.
    pub bypass: Option<Approach>,
    /// For one of many names, a hash of them all.
    pub set: Option<NonZeroU64>,
    /// Whether it re-enters what its caller holds.
    pub reenters: bool,
    /// The hold is neither passed between tasks nor shared by readers.
    pub private: bool,
    /// How long the lock stays taken without its holder.
    pub reserved: Option<Box<ReservedUntil>>,
}

/// A [`Reservation`](crate::store::Reservation) on the client's clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ReservedUntil {
    pub until: Moment,
    pub period: Option<Period>,
}

impl Terms {
    /// Whether one hold on the server can serve many readers at once.
    pub fn serves_many(&self) -> bool {
        self.access == Access::Shared && !self.fixed && !self.private
    }
}

/// The shortest and the longest that a lock is to be held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub at_least: Duration,
    /// It also lasts to the end of the current period of this length.
    pub period: Option<Duration>,
    pub at_most: Option<Duration>,
}

impl Bounds {
    fn check(self) -> Result<()> {
        let Self {
            at_least, at_most, ..
        } = self;
        let problem = match at_most {
            Some(at_most) if !LEASES.contains(&at_most) => {
                format!("`hold_at_most` must be from 10 ms to 30 days, and is {at_most:?}")
            }
            Some(at_most) if at_most < at_least => {
                format!("`hold_at_least` is {at_least:?}, and `hold_at_most` only {at_most:?}")
            }
            _ if at_least > *LEASES.end() => {
                format!("`hold_at_least` takes up to 30 days, and is {at_least:?}")
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem))
    }
}

/// How long and how actively a caller waits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Patience {
    pub wait: Duration,
    pub retry: Option<Retry>,
    /// Whether a pause of the server stops the clock of the wait.
    pub waits_out_pause: bool,
}

impl Options {
    pub(crate) fn resolve(self, config: &Config) -> Result<(Terms, Patience, Bounds)> {
        self.access.check()?;
        let bounds = Bounds {
            at_least: self.hold_at_least.unwrap_or_default(),
            period: self.period,
            at_most: self.hold_at_most,
        };
        bounds.check()?;
        // The lease of a run that crashes must not take the next period with it.
        let longest = self
            .period
            .map_or(Duration::MAX, |p| p.max(SHORTEST_PERIODS_LEASE));
        let mut lease = check_lease(self.lease.unwrap_or(config.lease.min(longest)))?;
        if let Some(at_most) = bounds.at_most {
            lease = lease.min(check_lease(at_most)?);
        }
        let label_bytes = self.label.as_deref().map_or(0, str::len);
        if label_bytes > MAX_LABEL_BYTES {
            return Err(Error::Invalid(format!(
                "a label takes up to {MAX_LABEL_BYTES} bytes, and this one has {label_bytes}"
            )));
        }
        self.retry.map(Retry::check).transpose()?;
        let wait = match self.retry.map(|retry| retry.limit) {
            Some(Limit::Attempts(1)) => Duration::ZERO,
            Some(Limit::Attempts(_) | Limit::Unlimited) => self.wait.unwrap_or(Duration::MAX),
            Some(Limit::Wait) | None => self.wait.unwrap_or(config.wait),
        };
        let terms = Terms {
            lease,
            fixed: self.fixed,
            label: self.label,
            access: self.access,
            bypass: None,
            set: None,
            reenters: self.period.is_none() && self.access.reenters(),
            private: bounds != Bounds::default(),
            reserved: None,
        };
        let patience = Patience {
            wait,
            retry: self.retry,
            waits_out_pause: self.wait.is_none() || self.period.is_some(),
        };
        Ok((terms, patience, bounds))
    }
}

impl Patience {
    pub const NONE: Self = Self {
        wait: Duration::ZERO,
        retry: None,
        waits_out_pause: false,
    };

    /// One try, at the end of any pause.
    pub const AFTER_PAUSE: Self = Self {
        waits_out_pause: true,
        ..Self::NONE
    };

    /// The whole wait, for a caller that has nobody to ask.
    pub fn longest(&self) -> Duration {
        match self.retry {
            Some(Retry {
                longest,
                limit: Limit::Attempts(attempts),
                ..
            }) => self.wait.min(longest.saturating_mul(attempts - 1)),
            _ => self.wait,
        }
    }
}

/// Checks the range of `period`, and rounds it up to a millisecond.
pub(crate) fn check_period(period: Duration) -> Result<Duration> {
    check_lease(period).map_err(|_| {
        Error::Invalid(format!(
            "a period must be from 10 ms to 30 days, and this one is {period:?}"
        ))
    })
}

/// Checks the range of `lease`, and rounds it up to a millisecond.
pub(crate) fn check_lease(lease: Duration) -> Result<Duration> {
    if !LEASES.contains(&lease) {
        return Err(Error::Invalid(format!(
            "a lease must be from 10 ms to 30 days, and this one is {lease:?}"
        )));
    }
    Ok(secs(lease.as_secs()) + millis(lease.subsec_nanos().div_ceil(1_000_000).into()))
}

/// How often a waiter asks by itself, and when it gives up with [`Error::Timeout`].
///
/// The waiter keeps its place in the queue, so a release still reaches it between two attempts.
/// An explicit [`wait`](crate::LockRequest::wait) always ends the call, whatever attempts are left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    shortest: Duration,
    longest: Duration,
    limit: Limit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Limit {
    Attempts(u32),
    Unlimited,
    Wait,
}

impl Retry {
    /// Makes `attempts` attempts, `interval` apart. The client's default wait does not apply.
    pub const fn spin(attempts: u32, interval: Duration) -> Self {
        Self::spin_forever(interval).attempts(attempts)
    }

    /// Asks every `interval`, and never gives up. The client's default wait does not apply.
    pub const fn spin_forever(interval: Duration) -> Self {
        Self {
            shortest: interval,
            longest: interval,
            limit: Limit::Unlimited,
        }
    }

    /// Asks after pauses drawn at random from `pauses`, until the wait is over.
    pub const fn jitter(pauses: Range<Duration>) -> Self {
        Self {
            shortest: pauses.start,
            longest: pauses.end,
            limit: Limit::Wait,
        }
    }

    /// Gives up after `attempts` attempts, instead of after the client's default wait.
    #[must_use]
    pub const fn attempts(mut self, attempts: u32) -> Self {
        self.limit = Limit::Attempts(attempts);
        self
    }

    fn check(self) -> Result<()> {
        let problem = if self.limit == Limit::Attempts(0) {
            "a retry needs at least one attempt"
        } else if self.shortest > self.longest {
            "the range of a jittered retry ends before it starts"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }

    /// Counts one attempt, and gives the pause before the next. `None` if that was the last.
    pub(crate) fn next_pause(&mut self, random: &mut fastrand::Rng) -> Option<Duration> {
        if let Limit::Attempts(left) = &mut self.limit {
            *left = left.checked_sub(1).filter(|left| *left > 0)?;
        }
        let spread = (self.longest - self.shortest) / 1024 * random.u32(0..1024);
        // Timers have no finer grain, and a zero pause would never yield.
        Some((self.shortest + spread).max(millis(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(mut retry: Retry) -> impl Iterator<Item = Duration> {
        let mut random = fastrand::Rng::with_seed(1);
        std::iter::from_fn(move || retry.next_pause(&mut random))
    }

    #[test]
    fn a_lease_is_rounded_up_to_a_millisecond() {
        assert_eq!(check_lease(Duration::from_micros(10_001)), Ok(millis(11)));
        assert_eq!(check_lease(millis(10)), Ok(millis(10)));
    }

    #[test]
    fn three_attempts_have_two_pauses() {
        let pauses: Vec<_> = pauses(Retry::spin(3, millis(10))).collect();
        assert_eq!(pauses, [millis(10); 2]);
    }

    #[test]
    fn jitter_spreads_over_its_range() {
        let range = millis(100)..millis(400);
        let pauses: Vec<_> = pauses(Retry::jitter(range.clone())).take(100).collect();
        assert!(pauses.iter().all(|pause| range.contains(pause)));
        assert!(pauses.iter().any(|pause| *pause < millis(150)));
        assert!(pauses.iter().any(|pause| *pause > millis(350)));
    }
}
