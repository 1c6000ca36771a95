//! `once_per`: which period a call is for, and whether that has had its run.
//!
//! A call first looks at the lock and the store's clock. It then asks for the lock together with a
//! reservation to the end of the period, so that no crash can come between the two.

use std::time::Duration;

use super::Engine;
use super::acquire::wait;
use crate::options::{Patience, ReservedUntil, Terms};
use crate::recovery::ClockReading;
use crate::store::{HoldState, Name, Period, Snapshot, Stored, Token};
use crate::time::Moment;
use crate::{Error, Guard, Result, millis, secs};

/// How often a call looks at the hold of an earlier period.
const WATCH_INTERVAL: Duration = millis(100);

/// How far before a boundary a call counts as early for the next period. A caller's clock and its
/// timer are never exact. If the period has had its run, waiting costs no run, so it reaches further.
fn early_margin(length: Duration, is_used: bool) -> Duration {
    match is_used {
        true => (length / 4).min(secs(5)),
        false => (length / 16).min(secs(1)),
    }
}

/// One look at a lock.
struct Look {
    snapshot: Snapshot,
    clock: ClockReading,
    period: Period,
}

/// The hold of an earlier period, and the latest moment at which it ends unless it is renewed.
type Watched = (Token, Moment);

impl Look {
    fn left(&self) -> Duration {
        self.period.end() - self.clock.time
    }

    /// The holder, if it may be a run that has crashed, or is only just outlasting its period.
    fn earlier_run(&self, lease: Duration) -> Option<Watched> {
        let ([(token, Stored::Client { stake, state, .. })], Some(left)) =
            (&self.snapshot.holders[..], self.snapshot.time_left)
        else {
            return None;
        };
        let margin = early_margin(self.period.length, true);
        let is_earlier = match stake.reservation.as_ref().and_then(|r| r.period) {
            Some(period) => period.end() <= self.period.start() && left <= lease + margin,
            // The first stored format has no numbers for its periods.
            None => *state != HoldState::Live && left <= margin,
        };
        is_earlier.then_some((token.heir(), self.clock.arrived + left))
    }
}

impl Engine {
    /// Takes `name` for the current period of this `length`. `Timeout` if that has had its run.
    pub(super) async fn take_period(
        &self,
        name: &str,
        length: Duration,
        terms: &Terms,
        patience: &Patience,
    ) -> Result<Guard> {
        let (shared, name) = (self.shared(), Name::new(name)?);
        let Look { clock, period, .. } = self.await_turn(&name, length, terms.lease).await?;
        let reserve = |period: Period| ReservedUntil {
            until: clock.arrived + (period.end() - clock.time),
            period: Some(period),
        };
        let terms = Terms {
            reserved: Some(Box::new(reserve(period))),
            ..terms.clone()
        };
        let (guard, _) = wait(shared, name, self.owner, &terms, patience).await?;

        // If the grant came late, the run belongs to a later period. That has had no run either,
        // or its reservation would have been in the way.
        let current = Period::at(clock.latest(shared.now()), length);
        if current != period {
            guard
                .renew_each(|tenure, desk| {
                    tenure.reserve_until(reserve(current));
                    Ok(Some(tenure.extend(Duration::ZERO, desk)))
                })
                .await?;
            let starts = clock.arrived + (current.start() - clock.time);
            shared.context.clock.sleep_until(starts).await;
        }
        Ok(guard)
    }

    /// Waits until the lock is free in the period that the call is meant for.
    async fn await_turn(&self, name: &Name, length: Duration, lease: Duration) -> Result<Look> {
        let clock = &self.shared().context.clock;
        let (started, mut early_in, mut watched) = (clock.now(), None, None::<Watched>);
        loop {
            let look = self.look(name, length).await?;
            let is_taken = !look.snapshot.holders.is_empty();
            // A call is early once. But a fast clock may wake it before the boundary that it waits for.
            let is_early = match early_in {
                None => look.left() <= early_margin(length, is_taken),
                Some(period) => period == look.period && look.left() <= early_margin(length, true),
            };
            let pause = if let Some(pause) = look.snapshot.pause {
                pause.remaining
            } else if is_early {
                early_in = Some(look.period);
                look.left() + millis(1)
            } else if !is_taken {
                return Ok(look);
            } else if let Some((token, ends)) = look.earlier_run(lease)
                && let (first_token, first_end) = *watched.get_or_insert((token, ends))
                && let left = ends - look.clock.arrived
                && token == first_token
                // If its end has moved out, it is being renewed.
                && look.clock.asked + left <= first_end + WATCH_INTERVAL
            {
                (left + millis(1)).min(WATCH_INTERVAL)
            } else {
                return Err(Error::Timeout {
                    name: name.to_string(),
                    waited: clock.now() - started,
                    held_by_this_task: false,
                });
            };
            clock.sleep_until(look.clock.arrived + pause).await;
        }
    }

    /// Also remembers the reservations that it sees.
    async fn look(&self, name: &Name, length: Duration) -> Result<Look> {
        let shared = self.shared();
        let asked = shared.now();
        let snapshot = self.snapshot(name).await?;
        let clock = ClockReading {
            time: snapshot.now,
            asked,
            arrived: shared.now(),
        };
        shared.update(|state| state.desk.remember_all(name, &snapshot));
        Ok(Look {
            period: Period::at(clock.time, length),
            snapshot,
            clock,
        })
    }
}
