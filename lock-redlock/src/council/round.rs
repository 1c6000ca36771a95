//! A round of votes, from its requests to its answer.

use std::time::Duration;

use lock_core::store::{Approach, Ballot, Event, Op, Outcome, Request, Retain, Stance};
use lock_core::time::Moment;
use lock_core::{Access, Error};

use super::claim::Claim;
use super::contender::{Contender, PATIENCE, Step};
use super::members::Members;
use super::tally::{self, Verdict, Vote};
use super::{Council, seats};

pub struct Round {
    request: Request,
    votes: Vec<Vote>,
    started: Moment,
    stance: Stance,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Voting,
    /// A majority has answered, and the rest have until then.
    Closing(Moment),
    /// The vote was split, and will be repeated.
    Adjourned,
}

/// A vote ends a little before its caller gives up, so that the answer is the council's.
fn time_allowed(timeout: Duration) -> Duration {
    timeout - timeout / 10
}

impl Round {
    /// Whether it has left the hold of `claim` to a redeemer on a majority.
    fn issues_ticket(&self, claim: &Claim, members: &Members) -> bool {
        let has_ticket =
            |node: &usize| self.votes[*node] == Vote::Cast(Outcome::Done) && !claim.lags_on(*node);
        matches!(self.request.op, Op::Release(Some(Retain::Ticket(heir))) if heir == self.request.token.heir())
            && (0..self.votes.len()).filter(has_ticket).count() >= members.quorum()
    }
}

impl Council {
    pub(super) fn deadline(&self, round: &Round) -> Moment {
        round.started + time_allowed(self.timeout)
    }

    pub(super) fn start_round(&mut self, request: Request, may_give_way: bool) {
        self.next_tag += 1;
        let (tag, size) = (self.next_tag, self.mail.len());
        let (mut op, mut stance) = (request.op.clone(), Stance::Keep);
        let mut claim = match op {
            Op::Restore(_) | Op::Break | Op::Inspect => None,
            _ => Some(
                self.claims
                    .entry(request.token)
                    .or_insert_with(|| Claim::new(&request.name, size)),
            ),
        };
        match (&mut op, &mut claim) {
            (
                Op::Acquire {
                    ballot,
                    approach,
                    stake,
                    ..
                },
                Some(claim),
            ) => {
                if let Access::Permits { count, of } = stake.access {
                    let choose = || seats::choose(count, of, &[], &mut self.random);
                    stake.seats = Some(claim.seats.get_or_insert_with(choose).clone());
                }
                if let Approach::Redeem(ticket) = approach {
                    claim.retain = Some((Retain::Ticket(ticket.heir()), self.now));
                }
                let fence = self.members.propose(self.now);
                claim.rounds += 1;
                stance = match approach {
                    _ if claim.is_won => Stance::Keep,
                    Approach::Queue | Approach::Try if claim.stands_aside => Stance::StandAside,
                    Approach::Queue if may_give_way => Stance::GiveWay,
                    _ => Stance::Keep,
                };
                let rank = *claim.rank.get_or_insert(fence.0);
                *ballot = Some(Ballot {
                    fence,
                    rank,
                    stance,
                });
            }
            (Op::Renew { stake, .. }, Some(claim)) => stake.seats.clone_from(&claim.seats),
            (Op::Release(retain), Some(claim)) => {
                claim.is_leaving = true;
                claim.retain = retain.clone().map(|retain| (retain, self.now));
            }
            _ => {}
        }
        // A hold spreads to the nodes that lack it only while a majority is known to have it.
        let may_refill = claim
            .as_ref()
            .is_some_and(|claim| claim.holders() >= self.members.quorum());
        let limit = self.members.backlog_limit();
        let mut votes = Vec::with_capacity(size);
        for (node, mail) in self.mail.iter_mut().enumerate() {
            let is_owed = matches!(op, Op::Release(_))
                && claim.as_ref().is_some_and(|claim| claim.may_be_on(node));
            let is_asked =
                self.members.takes_requests(node, limit) || (is_owed && self.members.is_up(node));
            if !is_asked {
                mail.check |= self.members.is_due_for_check(node, self.now);
                votes.push(Vote::Absent);
                continue;
            }
            let mut op = op.clone();
            if let Some(claim) = &mut claim {
                if let Op::Renew { refill, .. } = &mut op {
                    *refill = may_refill && !claim.is_held_on(node);
                }
                claim.sent(node, &op);
            }
            self.members.sent(node);
            mail.requests.push(Request {
                name: request.name.clone(),
                token: request.token,
                sent: self.now,
                tag,
                op,
            });
            votes.push(Vote::Pending);
        }
        let round = Round {
            request,
            votes,
            started: self.now,
            stance,
            stage: Stage::Voting,
        };
        self.rounds.insert(tag, round);
    }

    pub(super) fn cast(&mut self, tag: u64, node: usize, outcome: Outcome) {
        if let Some(round) = self
            .rounds
            .get_mut(&tag)
            .filter(|r| r.stage != Stage::Adjourned)
        {
            round.votes[node] = Vote::Cast(outcome);
            self.count(tag, false);
        }
    }

    /// Decides the round if its votes allow. Once it is `closed`, missing votes are not waited for.
    fn count(&mut self, tag: u64, closed: bool) {
        let Some(round) = self.rounds.get_mut(&tag) else {
            return;
        };
        for (node, vote) in round.votes.iter_mut().enumerate() {
            if self.members.is_duplicate(node) || (closed && *vote == Vote::Pending) {
                *vote = Vote::Absent;
            }
        }
        let (verdict, token) = (
            tally::count(&round.request.op, &round.votes),
            round.request.token,
        );
        if verdict == Verdict::Open {
            return;
        }
        let claim = self.claims.get_mut(&token);
        let issues_ticket = claim
            .as_ref()
            .is_some_and(|claim| round.issues_ticket(claim, &self.members));
        let step = match (&round.request.op, claim) {
            (
                Op::Acquire {
                    approach, stake, ..
                },
                Some(claim),
            ) if !claim.is_leaving => {
                let mut has_free_seats = false;
                if let (Verdict::Unseated, Access::Permits { count, of }) = (&verdict, stake.access)
                {
                    let seats = seats::choose(count, of, &round.votes, &mut self.random);
                    has_free_seats = seats::are_free(&seats, &round.votes);
                    claim.seats = Some(seats);
                }
                let contender = Contender {
                    token,
                    approach: *approach,
                    time_left: round.request.sent + time_allowed(self.timeout) - self.now,
                    time_taken: self.now - round.request.sent,
                    round_took: self.now - round.started,
                    stood_aside: round.stance == Stance::StandAside,
                    can_admit: verdict == Verdict::Unadmitted && self.members.can_admit(),
                    has_free_seats,
                };
                contender.next_step(verdict, claim, &mut self.random)
            }
            (_, Some(claim)) if issues_ticket && !closed && claim.laggards().next().is_some() => {
                Step::Wait(PATIENCE)
            }
            _ => Step::after(verdict),
        };
        let outcome = match step {
            Step::Wait(patience) => {
                if round.stage == Stage::Voting {
                    let closes_at = self.now + patience.max(self.now - round.started);
                    round.stage = Stage::Closing(closes_at);
                    self.alarms.insert((closes_at, tag));
                }
                return;
            }
            Step::Repeat(Duration::ZERO) => return self.repeat(tag),
            Step::Repeat(pause) => {
                // The alarm for the missing votes would cut the pause short.
                if let Stage::Closing(closes_at) = round.stage {
                    self.alarms.remove(&(closes_at, tag));
                }
                round.stage = Stage::Adjourned;
                self.alarms.insert((self.now + pause, tag));
                return;
            }
            Step::Fail => {
                let cause = |node: usize| round.votes[node].error(self.timeout);
                Outcome::in_doubt(self.members.no_majority(cause))
            }
            Step::Answer(Outcome::Seen(mut snapshot)) => {
                snapshot.now = self.members.majority_clock(self.now);
                Outcome::Seen(snapshot)
            }
            Step::Answer(outcome) => outcome,
        };
        if let (Outcome::Granted(_) | Outcome::Done, Some(claim)) =
            (&outcome, self.claims.get_mut(&token))
        {
            claim.confirmed_at = claim.confirmed_at.max(round.started);
        }
        if let Some(round) = self.rounds.remove(&tag) {
            self.events.push(Event::Answer(round.request, outcome));
        }
        if issues_ticket {
            self.keep_ticket_from_laggards(token);
        }
        if self
            .claims
            .get(&token)
            .is_some_and(|claim| claim.is_leaving)
        {
            self.clean_up(token);
        }
    }

    fn repeat(&mut self, tag: u64) {
        let Some(Round { request, .. }) = self.rounds.remove(&tag) else {
            return;
        };
        if self
            .claims
            .get(&request.token)
            .is_some_and(|claim| !claim.is_leaving)
        {
            return self.start_round(request, false);
        }
        let withdrawn = Error::Unreachable("the request was withdrawn".into());
        self.events
            .push(Event::Answer(request, Outcome::not_done(withdrawn)));
    }

    pub(super) fn close(&mut self, tag: u64) {
        match self.rounds.get(&tag).map(|round| round.stage) {
            Some(Stage::Adjourned) => self.repeat(tag),
            Some(Stage::Voting | Stage::Closing(_)) => self.count(tag, true),
            None => {}
        }
    }
}
