//! One lock and its queue. This mirrors the server's `locks.lua`, rule for rule.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::holders::{Hold, Holders};
use crate::recovery::{EpochId, Pause};
use crate::store::{
    Approach, Ballot, Fence, Finished, HoldState, Notice, Op, Origin, Outcome, PLACE_LEASE,
    Request, Reservation, Retain, Role, Snapshot, Stake, Stance, Stored, Token,
};
use crate::time::Moment;
use crate::{Access, millis};

#[derive(Clone, Default)]
pub struct Lock {
    holders: Holders,
    /// The epoch that all its holds are of, if that is known.
    epoch: Option<EpochId>,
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
    pub role: Role,
    pub epoch: EpochId,
    pub counter: &'a mut Fence,
    /// For how long this client is granted nothing.
    pub closed_for: Option<Duration>,
    pub pause: Option<Pause>,
    /// When the pause of the epoch ends, or has ended.
    pub opens_at: Duration,
    pub is_listening: &'a dyn Fn(Token) -> bool,
    pub notices: Vec<(Token, Notice)>,
}

/// How waiters come by a lock.
#[derive(Clone, Copy, PartialEq)]
enum Vacancy {
    /// A holder has just made room, so the server cannot have lost the lock.
    HandedOver,
    Found,
}

impl Turn<'_> {
    /// On a sole server fences follow the clock. On the node of a quorum, ballots bring the time.
    fn next_fence(&mut self, ballot: Option<Ballot>) -> Fence {
        let least = match (ballot, self.role) {
            (Some(ballot), _) => ballot.fence,
            (None, Role::Sole) => Fence::of_time(self.now),
            (None, Role::Node) => Fence::default(),
        };
        *self.counter = Fence(self.counter.0 + 1).max(least);
        *self.counter
    }

    fn new_hold(&self, token: Token, stake: &Stake, fence: Fence, lease: Duration) -> Hold {
        let reserved = stake.reservation.as_ref().map(|r| self.now + r.left);
        Hold {
            token,
            stake: stake.clone(),
            fence,
            since: self.now,
            state: HoldState::Live,
            epoch: self.epoch,
            expires: self.now + lease,
            reserved: reserved.unwrap_or_default(),
        }
    }

    fn finished_hold(&self, token: Token, finished: &Finished) -> Hold {
        let hold = self.new_hold(token, &finished.stake, finished.fence, Duration::ZERO);
        hold.finished()
    }

    /// Whether `hold` is from before a loss of data, and is free unless its holder takes it back.
    fn is_void(&self, hold: &Hold) -> bool {
        hold.epoch != self.epoch && hold.reserved <= self.now
    }
}

impl Lock {
    pub fn is_held(&self, now: Duration) -> bool {
        self.holders.last_expiry().is_some_and(|at| at > now)
    }

    pub fn is_vacant(&self, now: Duration) -> bool {
        !self.is_held(now) && self.queue.values().all(|place| place.expires <= now)
    }

    /// The same, where holds from before `epoch` count only with their reservations.
    pub fn is_vacant_in(&self, epoch: Option<EpochId>, now: Duration) -> bool {
        let ends = |hold: &Hold| match Some(hold.epoch) == epoch {
            true => hold.ends(),
            false => hold.reserved,
        };
        self.holders.all().all(|hold| ends(hold) <= now)
            && self.queue.values().all(|place| place.expires <= now)
    }

    pub fn apply(&mut self, request: &Request, turn: &mut Turn<'_>) -> Outcome {
        self.open(turn);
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
            } => self.renew(turn.new_hold(token, stake, fence, lease), refill, turn),
            Op::Restore(ref finished) => self.restore(turn.finished_hold(token, finished), turn),
            Op::Release(ref retain) => self.release(token, retain.as_ref(), turn),
            Op::Break => self.revoke(token, turn),
            Op::Inspect => Outcome::Seen(Box::new(self.snapshot(turn))),
        }
    }

    /// Removes the holds that have expired, and after a pause those that nobody took back.
    fn open(&mut self, turn: &mut Turn<'_>) {
        self.holders.expire(turn.now);
        let epoch = turn.closed_for.is_none().then_some(turn.epoch);
        if std::mem::replace(&mut self.epoch, epoch) == epoch || epoch.is_none() {
            return;
        }
        let stale = self.holders.all().filter(|hold| hold.epoch != turn.epoch);
        for hold in stale.cloned().collect::<Vec<_>>() {
            self.holders.remove(hold.token);
            if !turn.is_void(&hold) {
                let epoch = turn.epoch;
                self.holders.put(Hold { epoch, ..hold }.finished());
            }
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
        // A place would lapse before the pause ends, since its waiter sends nothing until then.
        if let Some(left) = turn.closed_for {
            return Outcome::Recovering(left);
        }
        let access = place.stake.access;
        if let Err(error) = access.check_capacity(self.holders.capacity()) {
            return Outcome::not_done(error);
        }
        let stands_aside = ballot.filter(|ballot| ballot.stance == Stance::StandAside);
        if let Some(ballot) = stands_aside {
            let own = self.holders.find(token);
            if own.is_some_and(|own| own.fence < ballot.fence) {
                self.holders.remove(token);
            }
        } else if let Some(hold) = self.take(token, &place, approach, ballot, turn) {
            return match hold.stake.seats == place.stake.seats {
                true => Outcome::Granted(hold.fence),
                false => Outcome::Unseated(self.holders.taken_seats()),
            };
        }
        // A holder has no place as well, or its release would hand the lock to itself.
        if approach == Approach::Queue && self.holders.find(token).is_none() {
            let kept = self.leave(token);
            let rank = ballot.map(|ballot| ballot.rank).or(kept);
            let rank = rank.unwrap_or_else(|| turn.next_fence(None).0);
            self.ranks.insert(token, rank);
            self.queue.insert((rank, token), place);
        }
        let may_enter = stands_aside.is_some()
            && self.holders.has_room(access)
            && self.first(turn).is_none_or(|(_, first)| first == token);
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
                && self.first(turn).is_some_and(|at| at < (rank, token));
            if !gives_way {
                if !is_late && own.stake.access == place.stake.access {
                    own.stake = place.stake.clone();
                }
                own.fence = own.fence.max(ballot.map_or(own.fence, |b| b.fence));
                let asked = turn.new_hold(token, &place.stake, own.fence, place.lease);
                own.expires = own.expires.max(asked.expires);
                own.reserved = own.reserved.max(asked.reserved);
                return Some(self.put(own, turn));
            }
            self.holders.remove(token);
        }
        let access = place.stake.access;
        let has_access = |hold: &&Hold| hold.stake.access == access;
        match approach {
            Approach::Redeem(ticket) => {
                let mut old = [ticket.heir()].into_iter().chain(ballot.map(|_| ticket));
                let old = old.find_map(|old| self.holders.find(old).filter(has_access));
                let old = old.filter(|old| old.state != HoldState::Finished)?;
                self.holders.remove(old.token);
            }
            Approach::Beside(reader) => {
                let reader = self.holders.find(reader).filter(has_access);
                reader.filter(|_| access == Access::Shared)?;
            }
            Approach::Try | Approach::Queue => {
                let is_ahead = |at: (u64, Token)| at.1 != token && at < (rank, token);
                if !self.promote(is_ahead, Vacancy::Found, turn) || !self.holders.has_room(access) {
                    return None;
                }
            }
        }
        let fence = turn.next_fence(ballot);
        let hold = self.put(turn.new_hold(token, &place.stake, fence, place.lease), turn);
        self.promote(|_| true, Vacancy::Found, turn);
        Some(hold)
    }

    fn renew(&mut self, mut claim: Hold, refill: bool, turn: &mut Turn<'_>) -> Outcome {
        let is_paused = turn.closed_for.is_some();
        let mut is_downgrade = false;
        if let Some(own) = self.holders.remove(claim.token) {
            if claim.stake.access == Access::Exclusive {
                claim.stake.access = own.stake.access;
            }
            is_downgrade = claim.stake.access != own.stake.access;
            (claim.fence, claim.since) = (claim.fence.max(own.fence), own.since);
            claim.expires = claim.expires.max(own.expires);
            claim.reserved = claim.reserved.max(own.reserved);
        } else if is_paused {
            // Another client may have restored this very hold's reservation.
            let heir = self.holders.find(claim.token.heir());
            if heir.is_some_and(|heir| heir.state == HoldState::Finished) {
                let restored = self.holders.remove(claim.token.heir());
                claim.reserved = claim
                    .reserved
                    .max(restored.map(|r| r.reserved).unwrap_or_default());
            }
            if !self.make_room_for(&claim, turn) {
                return Outcome::Gone;
            }
        } else if !refill || !self.holders.has_room(claim.stake.access) {
            return Outcome::Gone;
        }
        if !self.holders.can_seat(&claim.stake) {
            return Outcome::Gone;
        }
        self.put(claim, turn);
        if is_downgrade {
            self.promote(|_| true, Vacancy::HandedOver, turn);
        }
        Outcome::Done
    }

    /// Removes what is in the way of a hold that is being taken back, unless one of those is the
    /// later. Returns whether it has room now.
    fn make_room_for(&mut self, claim: &Hold, turn: &mut Turn<'_>) -> bool {
        if self.holders.has_room(claim.stake.access) && self.holders.can_seat(&claim.stake) {
            return true;
        }
        let mut rivals = Vec::new();
        for other in self.holders.all() {
            let clashes = self.holders.clashes(other, &claim.stake);
            // One that has not been taken back may be over. If it is not, its own renewal decides.
            if turn.is_void(other) {
                rivals.push((other.token, false));
            } else if clashes && other.fence >= claim.fence {
                return false;
            } else if clashes {
                // A writer may have become this reader's companion. Its own renewal will show that.
                let kinds = (other.stake.access, claim.stake.access);
                rivals.push((other.token, kinds != (Access::Exclusive, Access::Shared)));
            }
        }
        for (token, is_told) in rivals {
            self.holders.remove(token);
            turn.notices
                .extend(is_told.then_some((token, Notice::Revoked)));
        }
        self.holders.has_room(claim.stake.access)
    }

    fn restore(&mut self, hold: Hold, turn: &mut Turn<'_>) -> Outcome {
        if self
            .holders
            .all()
            .any(|h| h.token.heir() == hold.token && h.reserved > turn.now)
        {
            return Outcome::Done;
        }
        let has_room = match turn.closed_for {
            _ if hold.reserved <= turn.now => false,
            Some(_) => self.make_room_for(&hold, turn),
            None => self.holders.has_room(hold.stake.access),
        };
        if !has_room {
            return Outcome::Gone;
        }
        self.put(hold, turn);
        Outcome::Done
    }

    fn release(&mut self, token: Token, retain: Option<&Retain>, turn: &mut Turn<'_>) -> Outcome {
        let own = self.holders.remove(token);
        self.leave(token);
        // During a pause the server may have lost a hold that was valid.
        let mut is_done = own.is_some() || turn.closed_for.is_some();
        let vacancy = own.as_ref().map_or(Vacancy::Found, |_| Vacancy::HandedOver);
        match (retain, own) {
            (Some(&Retain::Ticket(token)), Some(own)) => {
                let ticket = Hold {
                    token,
                    state: HoldState::Ticket,
                    since: turn.now,
                    epoch: turn.epoch,
                    ..own
                };
                self.put(ticket, turn);
                return Outcome::Done;
            }
            (Some(&Retain::Ticket(token)), None) => {
                let ticket = self.holders.find(token);
                is_done = ticket.is_some_and(|ticket| ticket.epoch == turn.epoch);
            }
            (Some(Retain::Reservation(finished)), Some(own)) => {
                let mut hold = own.finished();
                hold.reserved = hold
                    .reserved
                    .max(turn.finished_hold(token, finished).reserved);
                hold.epoch = turn.epoch;
                if hold.reserved > turn.now {
                    self.put(hold, turn);
                    // The lock may be free sooner than the first waiter was told.
                    let first = self.first(turn);
                    turn.notices.extend(first.map(|(_, t)| (t, Notice::Wake)));
                    return Outcome::Done;
                }
            }
            (Some(Retain::Reservation(finished)), None) if turn.closed_for.is_some() => {
                self.restore(turn.finished_hold(token, finished), turn);
            }
            (Some(Retain::Reservation(_)), None) => {
                is_done = self.holders.find(token.heir()).is_some();
            }
            (None, _) => {}
        }
        self.promote(|_| true, vacancy, turn);
        if is_done {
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
    fn promote(
        &mut self,
        is_due: impl Fn((u64, Token)) -> bool,
        vacancy: Vacancy,
        turn: &mut Turn<'_>,
    ) -> bool {
        if turn.closed_for.is_some() {
            return false;
        }
        while let Some(key @ (_, token)) = self.first(turn).filter(|key| is_due(*key)) {
            let place = self.queue.get(&key).cloned();
            let Some(place) = place.filter(|place| self.holders.has_room(place.stake.access))
            else {
                return false;
            };
            let (mut lease, sent) = (place.lease, place.sent);
            if !(turn.is_listening)(token) {
                lease = lease.min(place.expires - turn.now);
            }
            let fence = turn.next_fence(None);
            self.put(turn.new_hold(token, &place.stake, fence, lease), turn);
            let notice = match (vacancy, turn.role) {
                (Vacancy::Found, Role::Sole) => Notice::Wake,
                _ => Notice::Granted { fence, lease, sent },
            };
            turn.notices.push((token, notice));
        }
        true
    }

    fn put(&mut self, hold: Hold, turn: &mut Turn<'_>) -> Hold {
        self.leave(hold.token);
        *turn.counter = hold.fence.max(*turn.counter);
        self.holders.put(hold).clone()
    }

    /// Removes the place of `token`, and returns its rank.
    fn leave(&mut self, token: Token) -> Option<u64> {
        let rank = self.ranks.remove(&token)?;
        self.queue.remove(&(rank, token));
        Some(rank)
    }

    /// The first live place. Lapsed ones before it are removed.
    ///
    /// So are those from before the pause. Old data may bring back a place that its waiter has left.
    fn first(&mut self, turn: &Turn<'_>) -> Option<(u64, Token)> {
        loop {
            let (&key, place) = self.queue.first_key_value()?;
            let is_of_epoch = place.expires + millis(1) > turn.opens_at + PLACE_LEASE;
            if place.expires > turn.now && is_of_epoch {
                return Some(key);
            }
            self.leave(key.1);
        }
    }

    fn snapshot(&self, turn: &Turn<'_>) -> Snapshot {
        let now = turn.now;
        let stored = |hold: &Hold| {
            let mut stake = hold.stake.clone();
            let period = stake.reservation.and_then(|reservation| reservation.period);
            stake.reservation = Reservation::of(hold.reserved.saturating_sub(now), period);
            Stored::Client {
                origin: Origin::here().clone(),
                stake,
                fence: hold.fence,
                since: SystemTime::UNIX_EPOCH + hold.since,
                state: match hold.expires > now {
                    true => hold.state,
                    false => HoldState::Finished,
                },
            }
        };
        let holders = self.holders.all().map(|hold| (hold.token, stored(hold)));
        Snapshot {
            holders: holders.collect(),
            time_left: self.holders.last_expiry().map(|at| at - now),
            waiters: self.queue.values().filter(|p| p.expires > now).count(),
            now,
            pause: turn.pause,
        }
    }
}
