//! When to stop the command, so that it is gone before its guard ends. It does no I/O.

use std::time::Duration;

use distlock::{millis, secs};

/// The most time that a command gets between TERM and KILL.
pub const PATIENCE: Duration = secs(4);
/// The most time that is left for KILL to take effect.
const MARGIN: Duration = millis(500);

/// How the hold stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The command may go on.
    Safe,
    /// The guard is running out unconfirmed, and it is time for TERM.
    Ending,
    /// The hold is gone, or it is time for KILL.
    Over,
}

/// The deadlines of one hold. Its moments are readings of [`uptime`](lock_core::time::uptime).
pub struct Countdown {
    margin: Duration,
    patience: Duration,
    kill_at: Duration,
}

impl Countdown {
    /// For a new hold of `lease`, whose guard has `remaining`.
    pub fn start(now: Duration, remaining: Duration, lease: Duration) -> Self {
        // TERM comes with a sixth left. On default settings an outage may start with only 8.9 s left,
        // just before a check, and this leaves it 6 s and then time for the next check.
        let validity = remaining.min(lease);
        let margin = (validity / 10).min(MARGIN);
        Self {
            margin,
            patience: (validity / 6 - margin).min(PATIENCE),
            kill_at: now + remaining - margin,
        }
    }

    /// Takes in what the guard has `remaining`.
    pub fn update(&mut self, now: Duration, remaining: Duration) -> Standing {
        // The watchdog has acted on a deadline that has passed, whatever was confirmed since.
        if remaining.is_zero() || now >= self.kill_at {
            return Standing::Over;
        }
        self.kill_at = (now + remaining).saturating_sub(self.margin);
        if now + self.patience >= self.kill_at {
            Standing::Ending
        } else {
            Standing::Safe
        }
    }

    /// When the command must be killed, unless a renewal comes first.
    pub fn kill_at(&self) -> Duration {
        self.kill_at
    }

    /// How long until the next [`update`](Self::update), which tells the watchdog of renewals.
    pub fn pause(&self, now: Duration) -> Duration {
        let until_term = self.kill_at.saturating_sub(now + self.patience);
        until_term.min(self.patience).min(secs(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows an outage that starts when the guard has `remaining`, and returns the time of TERM.
    fn term_at(countdown: &mut Countdown, remaining: Duration) -> Duration {
        let mut now = Duration::ZERO;
        while countdown.update(now, remaining - now) == Standing::Safe {
            now += countdown.pause(now);
        }
        now
    }

    #[test]
    fn without_renewals_term_and_kill_come_before_the_guard_ends() {
        let times = [millis(100), secs(1), secs(10), secs(30), secs(86_400)];
        for (lease, grace) in times
            .into_iter()
            .flat_map(|lease| times.map(|grace| (lease, grace)))
        {
            let remaining = lease.min(grace);
            let mut countdown = Countdown::start(Duration::ZERO, remaining, lease);
            let (term, kill) = (term_at(&mut countdown, remaining), countdown.kill_at());
            assert!(term >= remaining * 5 / 6, "{lease:?}, {grace:?}");
            assert!(term < kill && kill - term <= PATIENCE);
            assert_eq!(remaining - kill, (remaining / 10).min(MARGIN));
        }
    }

    #[test]
    fn the_defaults_leave_six_seconds_of_outage_and_one_for_the_next_check() {
        let (just_checked, almost_due) = (millis(9898), millis(8898));
        for at_start in [just_checked, almost_due] {
            let mut countdown = Countdown::start(Duration::ZERO, at_start, secs(30));
            assert!(term_at(&mut countdown, almost_due) > secs(7));
        }
    }

    #[test]
    fn a_renewal_moves_the_deadline_unless_that_has_passed() {
        let mut countdown = Countdown::start(secs(0), secs(30), secs(30));
        assert_eq!(countdown.update(secs(29), secs(30)), Standing::Safe);
        assert_eq!(countdown.update(secs(59), secs(30)), Standing::Over);
    }
}
