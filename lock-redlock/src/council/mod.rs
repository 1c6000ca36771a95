//! Every decision of a quorum. It does no I/O, and is given the time.
//!
//! A request becomes a round of votes. An acquisition is won when a majority grants one and the same
//! fence in one round, so the fence is known to a majority before any guard shows it. Each round
//! proposes a fence above all that the client has seen, which the nodes usually accept as it is.

mod claim;
mod contender;
mod debts;
mod members;
mod round;
mod seats;
mod tally;
mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use lock_core::Result;
use lock_core::store::{Admission, Event, Name, Notice, Op, Outcome, Request, Token};
use lock_core::time::Moment;

use self::claim::Claim;
use self::members::Members;
pub use self::members::{Opening, same_server};
use self::round::Round;

/// What is to go to one node.
#[derive(Default)]
pub struct Mail {
    pub requests: Vec<Request>,
    pub admission: Option<Admission>,
    pub check: bool,
}

pub struct Council {
    pub now: Moment,
    pub members: Members,
    pub mail: Vec<Mail>,
    pub events: Vec<Event>,
    timeout: Duration,
    /// By tag, which is also the order of their deadlines.
    rounds: BTreeMap<u64, Round>,
    /// When a round's patience ends, or it is to be run again.
    alarms: BTreeSet<(Moment, u64)>,
    claims: HashMap<Token, Claim>,
    /// Claims that are leaving, and wait for a node or for a moment.
    debtors: BTreeSet<Token>,
    sweep_at: Moment,
    /// When the current check began.
    checked_at: Moment,
    /// For each node that has answered it, since when its epoch has been the same.
    verified_since: Vec<Option<Moment>>,
    next_tag: u64,
    random: fastrand::Rng,
}

/// The tag of a request that belongs to no round.
const NO_ROUND: u64 = 0;

impl Council {
    pub fn new(labels: Vec<String>, timeout: Duration, seed: u64) -> Self {
        Self {
            now: Moment::START,
            mail: labels.iter().map(|_| Mail::default()).collect(),
            checked_at: Moment::START,
            verified_since: vec![None; labels.len()],
            members: Members::new(labels),
            events: Vec::new(),
            timeout,
            rounds: BTreeMap::new(),
            alarms: BTreeSet::new(),
            claims: HashMap::default(),
            debtors: BTreeSet::new(),
            sweep_at: Moment::NEVER,
            next_tag: NO_ROUND,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn due(&self) -> Moment {
        let deadline = self
            .rounds
            .first_key_value()
            .map(|(_, round)| self.deadline(round));
        let alarm = self.alarms.first().map(|(at, _)| *at);
        deadline
            .into_iter()
            .chain(alarm)
            .fold(self.sweep_at, Ord::min)
    }

    pub fn is_flushed(&self) -> bool {
        let is_expected = |node| self.members.is_expected(node, self.now);
        let is_releasing = |claim: &Claim| claim.is_releasing(self.now, is_expected);
        !self.claims.values().any(is_releasing)
    }

    pub fn opening(&mut self) -> Result<Opening> {
        let opening = self.members.opening(self.now)?;
        if opening == Opening::Unclear {
            self.check_all();
        }
        Ok(opening)
    }

    pub fn request(&mut self, request: Request) {
        self.start_round(request, true);
    }

    pub fn hear(&mut self, node: usize, events: Vec<Event>) {
        for event in events {
            match event {
                Event::Status(status) => self.members.heard(node, status, self.now, &mut self.mail),
                Event::Answer(request, outcome) => self.answered(node, &request, outcome),
                Event::Notice(name, token, notice) => self.notified(node, name, token, notice),
                Event::Verified(verification) => self.verified(node, &verification),
                // The other nodes still vouch for the holds, and this one's recheck is about to come.
                Event::Replaced(_) => {}
                Event::DataLost => self.events.push(Event::DataLost),
                Event::Recheck => {
                    self.sweep();
                    self.events.push(Event::Recheck);
                }
            }
        }
    }

    fn answered(&mut self, node: usize, request: &Request, outcome: Outcome) {
        self.members.answered(node, &outcome, self.now);
        if let Some(claim) = self.claims.get_mut(&request.token) {
            // A node that is recovering confirms every release, whether or not it had the hold.
            let is_vague = matches!((&request.op, &outcome), (Op::Release(_), Outcome::Done))
                && self.members.is_recovering(node);
            let found = if is_vague { &Outcome::Gone } else { &outcome };
            claim.answered(node, request, found, self.now, self.timeout);
            if claim.is_leaving {
                self.clean_up(request.token);
            }
        }
        self.cast(request.tag, node, outcome);
    }

    /// A hand-over on one node settles nothing, so the waiter is woken to ask them all.
    fn notified(&mut self, node: usize, name: Name, token: Token, notice: Notice) {
        if let Notice::Granted { fence, lease, .. } = notice {
            self.members.saw(fence);
            if let Some(claim) = self.claims.get_mut(&token) {
                claim.stored(node, self.now + lease);
                claim.stands_aside = false;
            }
        }
        let notice = match self.claims.get(&token) {
            Some(claim) if claim.is_leaving => return self.clean_up(token),
            Some(_) if notice == Notice::Revoked => notice,
            Some(claim) if claim.is_won => return,
            // Only the reservation of a hold can be left, and the engine has to forget that.
            None if notice == Notice::Revoked && token == token.heir() => notice,
            None if notice == Notice::Revoked => return,
            _ => Notice::Wake,
        };
        self.events.push(Event::Notice(name, token, notice));
    }

    pub fn tick(&mut self) {
        while let Some(&(at, tag)) = self.alarms.first()
            && at <= self.now
        {
            self.alarms.pop_first();
            self.close(tag);
        }
        while let Some((&tag, round)) = self.rounds.first_key_value()
            && self.deadline(round) <= self.now
        {
            self.close(tag);
        }
        if self.sweep_at <= self.now {
            self.sweep();
        }
        if self.claims.is_empty() {
            self.claims.shrink_to(1024);
        }
    }
}

#[cfg(test)]
mod tests;
