//! A place in the server's queue for a name.

use std::time::Duration;

use super::desk::Desk;
use super::exit::{Claim, Legacy};
use super::waiter::Waiter;
use crate::Error;
use crate::options::Terms;
use crate::store::{Approach, Name, Op, PLACE_LEASE};
use crate::time::{Moment, backoff};

const REFRESH: Duration = Duration::from_secs(PLACE_LEASE.as_secs() / 3);
const STALE_GRANTS: u32 = 3;

pub struct Place {
    pub claim: Claim,
    /// The terms that were last asked for.
    pub terms: Terms,
    /// Whether the server was ever asked to queue this token.
    pub queued: bool,
    /// When the request that is on its way was sent. There is never more than one.
    pub asking_since: Option<Moment>,
    /// When the last request that the server turned down was sent. Earlier grants are void.
    pub refused_at: Moment,
    ask_at: Moment,
    /// Nothing is asked before this, whatever happens.
    quiet_until: Moment,
    failures: u32,
    stale_grants: u32,
}

pub fn too_slow(lease: Duration) -> Error {
    Error::Unreachable(format!(
        "grants arrive with too little of their {lease:?} lease left; use a longer lease"
    ))
}

impl Place {
    pub fn new(terms: Terms, desk: &mut Desk) -> Self {
        let mut claim = Claim::new(desk.new_token());
        // A redemption that is given up leaves the ticket as it was.
        if let Some(Approach::Redeem(ticket)) = terms.bypass {
            claim.legacy = Legacy::Ticket(ticket);
        }
        Self {
            claim,
            terms,
            queued: false,
            asking_since: None,
            refused_at: Moment::START,
            ask_at: Moment::START,
            quiet_until: Moment::START,
            failures: 0,
            stale_grants: 0,
        }
    }

    /// Asks nothing before a pause ends, unless news comes.
    pub fn park(&mut self, until: Moment) {
        self.ask_at = until;
    }

    /// Whether news has come since the last request was sent, or a refresh is due.
    pub fn is_due(&self, now: Moment) -> bool {
        self.ask_at <= now
    }

    /// The server may have granted what was asked for, and a lease cannot be shortened.
    pub fn suits(&self, waiter: &Waiter) -> bool {
        waiter.terms.access == self.terms.access && waiter.terms.lease >= self.terms.lease
    }

    pub fn due(&self) -> Moment {
        match self.asking_since {
            Some(_) => Moment::NEVER,
            None => self.ask_at.max(self.quiet_until),
        }
    }

    /// Has the server asked no later than `at`, or as soon after as it has answered.
    pub fn ask_by(&mut self, at: Moment) {
        self.ask_at = self.ask_at.min(at);
    }

    /// Asks on behalf of `waiter`, if it is time or the server has the wrong terms.
    pub fn ask_if_due(&mut self, name: &Name, waiter: &Waiter, queue: bool, desk: &mut Desk) {
        let outdated = self.terms != waiter.terms || (queue && !self.queued);
        let is_due = (self.ask_at <= desk.now || outdated) && self.quiet_until <= desk.now;
        if self.asking_since.is_some() || !is_due {
            return;
        }
        self.terms.clone_from(&waiter.terms);
        self.queued |= queue;
        self.asking_since = Some(desk.now);
        self.ask_at = desk.now.in_about(REFRESH);
        let op = Op::Acquire {
            lease: self.terms.lease,
            approach: match self.queued {
                true => Approach::Queue,
                false => self.terms.bypass.unwrap_or(Approach::Try),
            },
            stake: waiter.caller.stake(&waiter.terms, 1, desk.now),
            ballot: None,
        };
        self.claim.send(name, op, desk);
    }

    pub fn refused(&mut self, sent: Moment, ask_at: Moment) {
        self.refused_at = sent;
        self.failures = 0;
        self.ask_by(ask_at);
    }

    /// Takes note of an answer that came too late to start a guard on. If that goes on, it keeps the
    /// lock from everybody, so the place starts afresh after a pause and returns the claim to release.
    pub fn answer_was_stale(&mut self, desk: &mut Desk) -> Option<Claim> {
        self.stale_grants += 1;
        (self.stale_grants == STALE_GRANTS).then(|| {
            let old = std::mem::replace(self, Self::new(self.terms.clone(), desk));
            self.quiet_until = desk.now + REFRESH / 2;
            old.claim
        })
    }

    pub fn failed(&mut self, now: Moment) {
        self.failures += 1;
        self.ask_by(now + backoff(self.failures));
    }
}
