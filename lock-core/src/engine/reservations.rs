//! The periods and `hold_at_least`s that a client has seen. Nobody holds them any more, so after a
//! loss of data the client puts them back.

use super::desk::Desk;
use crate::store::{Finished, Name, Op, Outcome, Reservation, Snapshot, Stored, Token};
use crate::time::Moment;

/// Past this many, a ticket or another program's lock may be looked at a second time.
const MOST_LOOKED_AT: usize = 16 * 1024;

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

    /// Remembers every reservation in `snapshot`, which has just arrived.
    pub fn remember_all(&mut self, name: &Name, snapshot: &Snapshot) {
        for (token, stored) in &snapshot.holders {
            if let Stored::Client { stake, fence, .. } = stored
                && let Some(reservation) = &stake.reservation
            {
                let (fence, stake) = (*fence, stake.clone());
                let (until, hold) = (self.now + reservation.left, Finished { fence, stake });
                self.remember(name, *token, Reserved { until, hold });
            }
        }
    }

    /// A call has found `name` busy. If its `holder` may be a reservation, has that looked at, once.
    pub fn met(&mut self, name: &Name, holder: Token) {
        let is_new = holder == holder.heir() && !self.reservations.contains_key(&holder);
        if is_new && self.looked_at.insert(holder, ()).is_none() {
            let token = self.new_token();
            self.send(name, token, Op::Inspect);
        }
        if self.looked_at.len() > MOST_LOOKED_AT {
            self.looked_at.clear();
        }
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
