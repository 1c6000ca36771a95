//! One lock and its queue. This mirrors the server's `locks.lua`, rule for rule.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::holders::{Hold, Holders};
use super::record::Record;
use crate::store::{
    Approach, Ballot, Fence, Heir, Notice, Op, Origin, Outcome, PLACE_LEASE, Request, Snapshot,
    Stake, Stance, Stored, Token,
};
use crate::time::Moment;
use crate::{Access, millis};

#[derive(Default)]
pub struct Lock {
    holders: Holders,
    queue: BTreeMap<(u64, Token), Place>,
    ranks: BTreeMap<Token, u64>,
}

#[derive(Clone)]
struct Place {
    stake: Stake,
    lease: Duration,
    sent: Moment,
    expires: Duration,
}

/// What an operation can reach besides its lock.
pub struct Turn<'a> {
    pub now: Duration,
    pub record: &'a mut Record,
    /// The clock as a fence, except on the node of a quorum, where ballots bring the time.
    pub least_fence: Fence,
    pub is_listening: &'a dyn Fn(Token) -> bool,
    pub notices: Vec<(Token, Notice)>,
}

impl Lock {
    pub fn is_held(&self, now: Duration) -> bool {
        self.holders.last_expiry().is_some_and(|at| at > now)
    }

    pub fn is_vacant(&self, now: Duration) -> bool {
        !self.is_held(now) && self.queue.values().all(|place| place.expires <= now)
    }

    pub fn apply(&mut self, request: &Request, turn: &mut Turn<'_>) -> Outcome {
        self.holders.expire(turn.now);
        let token = request.token;
        match request.op {
            Op::Acquire {
                lease,
                approach,
                ref stake,
                ballot,
            } => {
                let place = Place {
                    stake: stake.clone(),
                    lease,
                    sent: request.sent,
                    expires: turn.now + PLACE_LEASE,
                };
                self.acquire(token, place, approach, ballot, turn)
            }
            Op::Renew {
                lease,
                fence,
                ref stake,
                refill,
            } => {
                let hold = Hold {
                    token,
                    stake: stake.clone(),
                    fence,
                    since: turn.now,
                    expires: turn.now + lease,
                };
                self.renew(hold, refill, turn)
            }
            Op::Release(heir) => self.release(token, heir, turn),
            Op::Break => self.revoke(token, turn),
            Op::Inspect => Outcome::Seen(Box::new(self.snapshot(turn.now))),
        }
    }

    fn acquire(
        &mut self,
        token: Token,
        place: Place,
        approach: Approach,
        ballot: Option<Ballot>,
        turn: &mut Turn<'_>,
    ) -> Outcome {
        let (closed_for, access) = (turn.record.closed_for(turn.now), place.stake.access);
        if let (None, Err(error)) = (closed_for, access.check_capacity(self.holders.capacity())) {
            return Outcome::not_done(error);
        }
        let stands_aside = ballot.filter(|ballot| ballot.stance == Stance::StandAside);
        if let Some(ballot) = stands_aside {
            let own = self.holders.find(token);
            if own.is_some_and(|own| own.fence < ballot.fence) {
                self.holders.remove(token);
            }
        } else if closed_for.is_none()
            && let Some(hold) = self.take(token, &place, approach, ballot, turn)
        {
            return match hold.stake.seats == place.stake.seats {
                true => Outcome::Granted(hold.fence),
                false => Outcome::Unseated(self.holders.taken_seats()),
            };
        }
        // A holder has no place as well, or its release would hand the lock to itself.
        if approach == Approach::Queue && self.holders.find(token).is_none() {
            let kept = self.leave(token);
            let rank = ballot.map(|ballot| ballot.rank).or(kept);
            let rank = rank.unwrap_or_else(|| turn.record.next_fence(turn.least_fence).0);
            self.ranks.insert(token, rank);
            self.queue.insert((rank, token), place);
        }
        if let Some(left) = closed_for {
            return Outcome::Recovering(left);
        }
        let may_enter = stands_aside.is_some()
            && self.holders.has_room(access)
            && self.first(turn.now).is_none_or(|(_, first)| first == token);
        let holder = match approach {
            Approach::Redeem(_) => self.holders.all().max_by_key(|hold| hold.fence),
            _ => self.holders.all().next().filter(|_| !may_enter),
        };
        let expiry = self.holders.first_expiry();
        Outcome::Busy {
            ask_in: expiry.map_or(PLACE_LEASE, |at| PLACE_LEASE.min(at - turn.now + millis(1))),
            holder: holder.map_or(token, |hold| hold.token),
        }
    }

    /// Gives `token` the lock if that is its due, after any waiters ahead of it.
    fn take(
        &mut self,
        token: Token,
        place: &Place,
        approach: Approach,
        ballot: Option<Ballot>,
        turn: &mut Turn<'_>,
    ) -> Option<Hold> {
        let rank = ballot.map_or(u64::MAX, |ballot| ballot.rank);
        if let Some(mut own) = self.holders.find(token).cloned() {
            let is_late = ballot.is_some_and(|ballot| ballot.fence <= own.fence);
            let gives_way = ballot.is_some_and(|ballot| ballot.stance == Stance::GiveWay)
                && !is_late
                && self.first(turn.now).is_some_and(|at| at < (rank, token));
            if !gives_way {
                if !is_late && own.stake.access == place.stake.access {
                    own.stake = place.stake.clone();
                }
                own.fence = own.fence.max(ballot.map_or(own.fence, |b| b.fence));
                own.expires = own.expires.max(turn.now + place.lease);
                return Some(self.put(own, turn));
            }
            self.holders.remove(token);
        }
        let access = place.stake.access;
        let has_access = |hold: &&Hold| hold.stake.access == access;
        match approach {
            Approach::Redeem(ticket) => {
                let mut old = [ticket.heir()].into_iter().chain(ballot.map(|_| ticket));
                let old = old.find_map(|old| self.holders.find(old).filter(has_access))?;
                self.holders.remove(old.token);
            }
            Approach::Beside(reader) => {
                let reader = self.holders.find(reader).filter(has_access);
                reader.filter(|_| access == Access::Shared)?;
            }
            Approach::Try | Approach::Queue => {
                let is_ahead = |at: (u64, Token)| at.1 != token && at < (rank, token);
                if !self.promote(is_ahead, turn) || !self.holders.has_room(access) {
                    return None;
                }
            }
        }
        let least = ballot.map_or(turn.least_fence, |ballot| ballot.fence);
        let hold = Hold {
            token,
            stake: place.stake.clone(),
            fence: turn.record.next_fence(least),
            since: turn.now,
            expires: turn.now + place.lease,
        };
        let hold = self.put(hold, turn);
        self.promote(|_| true, turn);
        Some(hold)
    }

    fn renew(&mut self, mut claim: Hold, refill: bool, turn: &mut Turn<'_>) -> Outcome {
        let recovering = turn.record.closed_for(turn.now).is_some();
        let mut is_downgrade = false;
        if let Some(own) = self.holders.remove(claim.token) {
            if claim.stake.access == Access::Exclusive {
                claim.stake.access = own.stake.access;
            }
            is_downgrade = claim.stake.access != own.stake.access;
            (claim.fence, claim.since) = (claim.fence.max(own.fence), own.since);
            claim.expires = claim.expires.max(own.expires);
        } else if recovering {
            // Permits are not counted here: some that the server remembers may be released already.
            let rivals = self.holders.rivals(&claim.stake);
            if rivals.iter().any(|rival| rival.fence >= claim.fence) {
                return Outcome::Gone;
            }
            for rival in rivals {
                self.holders.remove(rival.token);
                // A writer may have become this reader's companion. Its own renewal will show that.
                if (rival.stake.access, claim.stake.access) != (Access::Exclusive, Access::Shared) {
                    turn.notices.push((rival.token, Notice::Revoked));
                }
            }
        } else if !refill || !self.holders.has_room(claim.stake.access) {
            return Outcome::Gone;
        }
        if !self.holders.can_seat(&claim.stake) {
            return Outcome::Gone;
        }
        self.put(claim, turn);
        if is_downgrade && !recovering {
            self.promote(|_| true, turn);
        }
        Outcome::Done
    }

    fn release(&mut self, token: Token, heir: Option<Heir>, turn: &mut Turn<'_>) -> Outcome {
        let recovering = turn.record.closed_for(turn.now).is_some();
        let own = self.holders.remove(token);
        self.leave(token);
        let end = heir.and_then(|heir| heir.end).map(|end| {
            let at = end.at.duration_since(SystemTime::UNIX_EPOCH);
            let earliest = turn.now + end.after;
            at.unwrap_or_default()
                .clamp(earliest, earliest + end.leeway)
        });
        let heir = heir.filter(|_| end.is_none_or(|end| end > turn.now));
        if let Some((mut hold, heir)) = own.clone().zip(heir) {
            hold.token = heir.token;
            match end {
                Some(end) => hold.expires = end,
                None => hold.since = turn.now,
            }
            self.put(hold, turn);
            // The lock may be free sooner than the first waiter was told.
            let first = self.first(turn.now).filter(|_| end.is_some());
            turn.notices.extend(first.map(|(_, t)| (t, Notice::Wake)));
        } else if !recovering {
            self.promote(|_| true, turn);
        }
        let has_heir = heir.is_some_and(|heir| self.holders.find(heir.token).is_some());
        if own.is_some() || has_heir || recovering {
            Outcome::Done
        } else {
            Outcome::Gone
        }
    }

    fn revoke(&mut self, token: Token, turn: &mut Turn<'_>) -> Outcome {
        if self.holders.find(token).is_some() {
            turn.notices.push((token, Notice::Revoked));
        }
        self.release(token, None, turn)
    }

    pub fn revoke_all(&mut self, turn: &mut Turn<'_>) {
        let tokens: Vec<Token> = self.holders.all().map(|hold| hold.token).collect();
        for token in tokens {
            self.revoke(token, turn);
        }
    }

    /// Lets in the waiters that are `due`, in order, while there is room. Returns whether all are in.
    fn promote(&mut self, is_due: impl Fn((u64, Token)) -> bool, turn: &mut Turn<'_>) -> bool {
        while let Some(key @ (_, token)) = self.first(turn.now).filter(|key| is_due(*key)) {
            let place = self.queue.get(&key).cloned();
            let Some(place) = place.filter(|place| self.holders.has_room(place.stake.access))
            else {
                return false;
            };
            let (mut lease, sent) = (place.lease, place.sent);
            if !(turn.is_listening)(token) {
                lease = lease.min(place.expires - turn.now);
            }
            let fence = turn.record.next_fence(turn.least_fence);
            let hold = Hold {
                token,
                stake: place.stake,
                fence,
                since: turn.now,
                expires: turn.now + lease,
            };
            self.put(hold, turn);
            turn.notices
                .push((token, Notice::Granted { fence, lease, sent }));
        }
        true
    }

    fn put(&mut self, hold: Hold, turn: &mut Turn<'_>) -> Hold {
        self.leave(hold.token);
        turn.record.counter = turn.record.counter.max(hold.fence);
        self.holders.put(hold).clone()
    }

    /// Removes the place of `token`, and returns its rank.
    fn leave(&mut self, token: Token) -> Option<u64> {
        let rank = self.ranks.remove(&token)?;
        self.queue.remove(&(rank, token));
        Some(rank)
    }

    /// The first live place. Lapsed ones before it are removed.
    fn first(&mut self, now: Duration) -> Option<(u64, Token)> {
        loop {
            let (&key, place) = self.queue.first_key_value()?;
            if place.expires > now {
                return Some(key);
            }
            self.leave(key.1);
        }
    }

    fn snapshot(&self, now: Duration) -> Snapshot {
        let stored = |hold: &Hold| Stored::Client {
            origin: Origin::here().clone(),
            stake: hold.stake.clone(),
            fence: hold.fence,
            since: SystemTime::UNIX_EPOCH + hold.since,
        };
        let holders = self.holders.all().map(|hold| (hold.token, stored(hold)));
        Snapshot {
            holders: holders.collect(),
            time_left: self.holders.last_expiry().map(|at| at - now),
            waiters: self.queue.values().filter(|p| p.expires > now).count(),
        }
    }
}
