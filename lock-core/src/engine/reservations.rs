//! The periods and `hold_at_least`s that a client has seen. Nobody holds them any more, so after a
//! loss of data the client puts them back.

use super::desk::Desk;
use crate::store::{Finished, Name, Op, Outcome, Reservation, Token};
use crate::time::Moment;

/// A hold that stays taken after its holder has gone.
#[derive(Clone)]
pub struct Reserved {
    pub until: Moment,
    pub hold: Finished,
}

impl Reserved {
    /// As the store is told of it `now`. `None` once it is over.
    pub fn at(&self, now: Moment) -> Option<Box<Finished>> {
        let mut hold = (self.until > now).then(|| Box::new(self.hold.clone()))?;
        let period = hold.stake.reservation.and_then(|r| r.period);
        hold.stake.reservation = Reservation::of(self.until - now, period);
        Some(hold)
    }
}

pub struct Remembered {
    name: Name,
    reserved: Reserved,
    /// The store may lack it, and no request to restore it is on its way.
    is_due: bool,
}

impl Desk {
    /// Remembers the reservation of the hold with this `token` until it ends.
    pub fn remember(&mut self, name: &Name, token: Token, reserved: Reserved) {
        let remembered = Remembered {
            name: name.clone(),
            reserved,
            is_due: false,
        };
        self.reservations.insert(token.heir(), remembered);
    }

    /// Somebody has broken the hold on purpose, which gives its period back.
    pub fn forget(&mut self, token: Token) {
        self.reservations.remove(&token.heir());
    }

    pub fn data_was_lost(&mut self) {
        self.reservations.values_mut().for_each(|r| r.is_due = true);
        self.tend_reservations();
    }

    pub fn restore_answered(&mut self, token: Token, outcome: &Outcome) {
        if let Some(remembered) = self.reservations.get_mut(&token) {
            remembered.is_due |= matches!(outcome, Outcome::Failed(_));
        }
    }

    /// Forgets those that are over, and restores those that are due.
    pub fn tend_reservations(&mut self) {
        let (now, mut due) = (self.now, Vec::new());
        self.reservations.retain(|token, remembered| {
            if std::mem::take(&mut remembered.is_due) {
                let hold = remembered.reserved.at(now);
                due.extend(hold.map(|hold| (remembered.name.clone(), *token, hold)));
            }
            remembered.reserved.until > now
        });
        for (name, token, hold) in due {
            self.send(&name, token, Op::Restore(hold));
        }
    }
}
