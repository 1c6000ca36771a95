//! What each node may have under one token, so that all of it can be released.

use std::time::Duration;

use lock_core::store::{Name, Op, Outcome, Request, Retain, Seats, expired_by, in_doubt_until};
use lock_core::time::{Moment, backoff};

pub struct Claim {
    pub name: Name,
    /// Its position in every node's queue.
    pub rank: Option<u64>,
    /// Rounds in a row that found no holder.
    pub rounds: u32,
    /// The last round found another token with a majority, or one that this try makes room for.
    pub stands_aside: bool,
    pub is_won: bool,
    pub is_leaving: bool,
    /// The permits that it asks for, or has won.
    pub seats: Option<Seats>,
    /// What stays when it leaves, as of that moment.
    pub retain: Option<(Retain, Moment)>,
    /// When the last round began in which a majority confirmed the hold.
    pub confirmed_at: Moment,
    /// When the last check began that verified it.
    pub verified_at: Moment,
    traces: Vec<Trace>,
}

#[derive(Clone, Default)]
struct Trace {
    /// Acquisitions and renewals that are on their way.
    unanswered: u32,
    /// How many of those it has ever been sent.
    asked: u32,
    /// Releases that are on their way.
    releasing: u32,
    /// One of those, or else the last, was sent while something that it should undo was on its way.
    may_overtake: bool,
    /// Whether the node's last word was that the token has the lock.
    is_held: bool,
    /// When the request was sent that it said so to.
    asked_at: Moment,
    /// When whatever the node may have will have expired.
    stored_until: Moment,
    /// Until when a request that failed may still take effect.
    doubt_until: Moment,
    release_not_before: Moment,
}

impl Claim {
    pub fn new(name: &Name, nodes: usize) -> Self {
        Self {
            name: name.clone(),
            rank: None,
            rounds: 0,
            stands_aside: false,
            is_won: false,
            is_leaving: false,
            seats: None,
            retain: None,
            confirmed_at: Moment::START,
            verified_at: Moment::START,
            traces: vec![Trace::default(); nodes],
        }
    }

    pub fn is_held_on(&self, node: usize) -> bool {
        self.traces[node].is_held
    }

    /// Whether `node` has the lease that the engine counts on, and confirmed it `since` then.
    pub fn is_confirmed_on(&self, node: usize, since: Moment) -> bool {
        let trace = &self.traces[node];
        trace.is_held && trace.asked_at >= since.max(self.confirmed_at)
    }

    /// What a release that is sent `now` leaves behind.
    pub fn retained(&self, now: Moment) -> Option<Retain> {
        let (mut retain, as_of) = self.retain.clone()?;
        if let Retain::Reservation(finished) = &mut retain
            && let Some(reservation) = &mut finished.stake.reservation
        {
            reservation.left = reservation.left.saturating_sub(now - as_of);
        }
        Some(retain)
    }

    pub fn holders(&self) -> usize {
        self.traces.iter().filter(|trace| trace.is_held).count()
    }

    pub fn may_be_on(&self, node: usize) -> bool {
        let trace = &self.traces[node];
        trace.unanswered > 0 || trace.stored_until > Moment::START
    }

    /// Whether `node` may have yet to learn of the hold, or of its downgrade.
    pub fn lags_on(&self, node: usize) -> bool {
        self.traces[node].unanswered > 0
    }

    pub fn laggards(&self) -> impl Iterator<Item = usize> {
        (0..self.traces.len()).filter(|node| self.lags_on(*node))
    }

    pub fn sent(&mut self, node: usize, op: &Op) {
        let trace = &mut self.traces[node];
        if let Op::Release(_) = op {
            let earlier_may = trace.releasing > 0 && trace.may_overtake;
            trace.may_overtake = trace.unanswered > 0 || earlier_may;
            trace.releasing += 1;
        } else {
            trace.unanswered += 1;
            trace.asked = trace.asked.saturating_add(1);
        }
    }

    pub fn stored(&mut self, node: usize, until: Moment) {
        let trace = &mut self.traces[node];
        trace.stored_until = trace.stored_until.max(until);
    }

    pub fn answered(
        &mut self,
        node: usize,
        request: &Request,
        outcome: &Outcome,
        now: Moment,
        timeout: Duration,
    ) {
        let trace = &mut self.traces[node];
        let Some((lease, queued)) = request.op.footprint() else {
            if let Op::Release(_) = request.op {
                trace.released(request, outcome, now);
            }
            return;
        };
        trace.unanswered = trace.unanswered.saturating_sub(1);
        let stored_at = match outcome {
            Outcome::Failed(failure) if !failure.in_doubt => return,
            Outcome::Failed(_) => {
                trace.doubt_until = in_doubt_until(now, timeout);
                trace.doubt_until
            }
            _ => {
                trace.is_held = matches!(outcome, Outcome::Granted(_) | Outcome::Done);
                trace.asked_at = request.sent;
                if !trace.is_held && !queued && !matches!(outcome, Outcome::Unseated(_)) {
                    return;
                }
                now
            }
        };
        self.stored(node, expired_by(stored_at, lease));
    }

    /// When `node` should be sent a release, if it needs one that is not on its way.
    pub fn release_due(&self, node: usize, now: Moment) -> Option<Moment> {
        let trace = &self.traces[node];
        // Another release would overtake the same request, however often it was sent.
        let is_busy = trace.releasing > 0 || (trace.may_overtake && trace.unanswered > 0);
        (!is_busy && trace.stored_until > now).then_some(trace.release_not_before)
    }

    /// Whether a node that `is_expected` has yet to confirm a release, apart from one that must wait.
    pub fn is_releasing(&self, now: Moment, is_expected: impl Fn(usize) -> bool) -> bool {
        let is_due = |node| self.release_due(node, now).is_some_and(|at| at <= now);
        let is_busy = |node: usize| self.traces[node].releasing + self.traces[node].unanswered > 0;
        self.is_leaving
            && (0..self.traces.len())
                .any(|node| is_expected(node) && (is_busy(node) || is_due(node)))
    }
}

impl Trace {
    fn released(&mut self, request: &Request, outcome: &Outcome, now: Moment) {
        self.releasing = self.releasing.saturating_sub(1);
        match outcome {
            // A node that is down gets its release when it is back.
            Outcome::Failed(failure) if failure.error.is_unreachable() => {}
            Outcome::Failed(_) => self.release_not_before = now + backoff(u32::MAX),
            // It may have overtaken what it should undo.
            _ if request.sent < self.doubt_until => self.release_not_before = self.doubt_until,
            // To have found a hold shows that it came last only if one request alone made holds.
            _ if self.may_overtake && (*outcome == Outcome::Gone || self.asked > 1) => {}
            _ => self.stored_until = Moment::START,
        }
    }
}
