//! The timers of one client. Most are cleared within a round trip, so they are sorted only later.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use slab::Slab;

use super::waiter::WaiterId;
use crate::store::{Name, Token};
use crate::time::Moment;

const MOST_UNSORTED: usize = 4096;

/// What to look at when a timer fires.
pub enum Alarm {
    Line(Name),
    /// With the serial of its token. Every held lock has one, so it is kept small.
    Tenure(Name, u64),
    Waiter(Name, WaiterId),
    Exit(Token),
}

/// When a timer fires, and a serial number that is never used again.
type Key = (Moment, NonZeroU64);

/// The handle of a timer that may be set: its key, and its slot for as long as it is unsorted.
#[derive(Debug, Default)]
pub struct Timer(Option<(Key, u16)>);

pub struct Timers {
    sorted: BTreeMap<Key, Alarm>,
    unsorted: Slab<(Key, Alarm)>,
    /// No unsorted timer fires before this.
    sort_at: Moment,
    serial: NonZeroU64,
}

impl Timers {
    pub fn new() -> Self {
        Self {
            sorted: BTreeMap::new(),
            unsorted: Slab::new(),
            sort_at: Moment::NEVER,
            serial: NonZeroU64::MIN,
        }
    }

    pub fn set(
        &mut self,
        timer: &mut Timer,
        at: Moment,
        now: Moment,
        alarm: impl FnOnce() -> Alarm,
    ) {
        // A timer that is due may have been taken off the list already.
        if timer.0.is_some_and(|((old, _), _)| old == at && at > now) {
            return;
        }
        self.clear(timer);
        if at == Moment::NEVER {
            return;
        }
        if self.unsorted.len() == MOST_UNSORTED {
            self.sort();
        }
        self.serial = self.serial.saturating_add(1);
        let key = (at, self.serial);
        timer.0 = Some((key, self.unsorted.insert((key, alarm())) as u16));
        self.sort_at = self.sort_at.min(at);
    }

    pub fn clear(&mut self, timer: &mut Timer) {
        let Some((key, slot)) = timer.0.take() else {
            return;
        };
        match self.unsorted.get(slot.into()) {
            Some((occupant, _)) if *occupant == key => _ = self.unsorted.remove(slot.into()),
            _ => _ = self.sorted.remove(&key),
        }
    }

    fn sort(&mut self) {
        self.sorted.extend(self.unsorted.drain());
        self.sort_at = Moment::NEVER;
    }

    /// No timer fires before this.
    pub fn due(&self) -> Moment {
        let first = self.sorted.first_key_value();
        first.map_or(self.sort_at, |((at, _), _)| self.sort_at.min(*at))
    }

    pub fn take_due(&mut self, now: Moment) -> Option<Alarm> {
        if self.sort_at <= now {
            self.sort();
        }
        let first = self.sorted.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_in_order_unless_cleared_whether_or_not_they_were_sorted() {
        let count = 3 * MOST_UNSORTED as u64;
        let (mut timers, mut handles) = (Timers::new(), Vec::new());
        for serial in (0..count).rev() {
            let (mut timer, at) = (Timer::default(), Moment::from_nanos(serial + 1));
            let alarm = || Alarm::Exit(Token { client: 1, serial });
            timers.set(&mut timer, at, Moment::START, alarm);
            handles.push(timer);
        }
        handles.iter_mut().step_by(2).for_each(|t| timers.clear(t));
        assert_eq!(timers.due(), Moment::from_nanos(1));

        let last = count / 2;
        let fired = std::iter::from_fn(|| match timers.take_due(Moment::from_nanos(last))? {
            Alarm::Exit(token) => Some(token.serial),
            _ => None,
        });
        assert!(fired.eq((0..last).step_by(2)));
        assert_eq!(timers.due(), Moment::from_nanos(last + 1));
    }
}
