//! When to stop the command, so that it is gone before the lease is. It does no I/O.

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
    /// The lease is running out unconfirmed, and it is time for TERM.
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
        // Renewals start with two thirds left. They get the middle third, and this gets the last.
        let validity = remaining.min(lease);
        let margin = (validity / 10).min(MARGIN);
        Self {
            margin,
            patience: (validity / 3 - margin).min(PATIENCE),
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

    #[test]
    fn without_renewals_term_and_kill_come_before_the_lease_ends() {
        for lease in [millis(100), secs(1), secs(30), secs(86_400)] {
            let mut now = Duration::ZERO;
            let mut countdown = Countdown::start(now, lease, lease);
            while countdown.update(now, lease - now) == Standing::Safe {
                now += countdown.pause(now);
            }
            assert!(now >= lease * 2 / 3, "renewals get a third of {lease:?}");
            assert!(now < countdown.kill_at() && countdown.kill_at() < lease);
            assert!(countdown.kill_at() - now < secs(5));
        }
    }

    #[test]
    fn a_renewal_moves_the_deadline_unless_that_has_passed() {
        let mut countdown = Countdown::start(secs(0), secs(30), secs(30));
        assert_eq!(countdown.update(secs(29), secs(30)), Standing::Safe);
        assert_eq!(countdown.update(secs(59), secs(30)), Standing::Over);
    }
}
