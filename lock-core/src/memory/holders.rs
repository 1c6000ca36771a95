//! Who has one lock. This mirrors the server's `holders.lua`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::Access;
use crate::recovery::EpochId;
use crate::store::{Fence, HoldState, Seats, Stake, Token};

#[derive(Clone)]
pub struct Hold {
    pub token: Token,
    pub stake: Stake,
    pub fence: Fence,
    pub since: Duration,
    pub state: HoldState,
    /// The epoch in which it was last confirmed.
    pub epoch: EpochId,
    /// The end of its lease.
    pub expires: Duration,
    /// The end of its reservation.
    pub reserved: Duration,
}

impl Hold {
    pub fn ends(&self) -> Duration {
        self.expires.max(self.reserved)
    }

    /// What is left of it without its holder.
    pub fn finished(self) -> Self {
        Self {
            token: self.token.heir(),
            state: HoldState::Finished,
            expires: Duration::ZERO,
            ..self
        }
    }

    fn permits(&self) -> u32 {
        match self.stake.access {
            Access::Permits { count, .. } => count,
            Access::Exclusive | Access::Shared => 0,
        }
    }
}

fn seats(stake: &Stake) -> &[u16] {
    stake.seats.as_deref().unwrap_or_default()
}

#[derive(Clone, Default)]
pub struct Holders {
    holds: BTreeMap<Token, Hold>,
    expiries: BTreeSet<(Duration, Token)>,
    used: u32,
    taken: BTreeSet<u16>,
}

impl Holders {
    pub fn find(&self, token: Token) -> Option<&Hold> {
        self.holds.get(&token)
    }

    /// In the order of their tokens.
    pub fn all(&self) -> impl Iterator<Item = &Hold> {
        self.holds.values()
    }

    pub fn first_expiry(&self) -> Option<Duration> {
        self.expiries.first().map(|(at, _)| *at)
    }

    pub fn last_expiry(&self) -> Option<Duration> {
        self.expiries.last().map(|(at, _)| *at)
    }

    pub fn capacity(&self) -> Option<u32> {
        self.all().next()?.stake.access.capacity()
    }

    pub fn taken_seats(&self) -> Seats {
        self.taken.iter().copied().collect()
    }

    /// Whether `access` is of the kind that the holders have, however many they are.
    fn mixes_with(&self, access: Access) -> bool {
        self.all().next().is_none_or(|hold| {
            let held = hold.stake.access;
            ![held, access].contains(&Access::Exclusive) && held.capacity() == access.capacity()
        })
    }

    pub fn has_room(&self, access: Access) -> bool {
        self.mixes_with(access)
            && !matches!(access, Access::Permits { count, of } if self.used + count > of)
    }

    pub fn can_seat(&self, stake: &Stake) -> bool {
        seats(stake).iter().all(|seat| !self.taken.contains(seat))
    }

    /// Whether `hold` cannot have been valid beside `stake`, however few others there were.
    pub fn clashes(&self, hold: &Hold, stake: &Stake) -> bool {
        !self.mixes_with(stake.access)
            || seats(&hold.stake).iter().any(|s| seats(stake).contains(s))
    }

    /// Adds or replaces a hold. It loses its seats if others have any of them.
    pub fn put(&mut self, mut hold: Hold) -> &Hold {
        self.remove(hold.token);
        if !self.can_seat(&hold.stake) {
            hold.stake.seats = None;
        }
        self.used += hold.permits();
        self.taken.extend(seats(&hold.stake));
        self.expiries.insert((hold.ends(), hold.token));
        self.holds.entry(hold.token).or_insert(hold)
    }

    pub fn remove(&mut self, token: Token) -> Option<Hold> {
        let hold = self.holds.remove(&token)?;
        self.used -= hold.permits();
        for seat in seats(&hold.stake) {
            self.taken.remove(seat);
        }
        self.expiries.remove(&(hold.ends(), token));
        Some(hold)
    }

    pub fn expire(&mut self, now: Duration) {
        while let Some(&(at, token)) = self.expiries.first()
            && at <= now
        {
            self.remove(token);
        }
    }
}
