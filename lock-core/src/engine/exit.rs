//! Releases. An exit outlives its caller, and ends when the token can hold nothing any more.

use std::time::Duration;

use super::desk::Desk;
use super::reservations::Reserved;
use super::tenure::{Releaser, Reply};
use super::timers::{Alarm, Timer};
use crate::store::{Name, Op, Outcome, Request, Retain, Token, expired_by, in_doubt_until};
use crate::time::{Moment, backoff};
use crate::{Error, Result};

/// A token, and what the server may have or may yet get under it.
pub struct Claim {
    pub token: Token,
    pub legacy: Legacy,
    /// Acquisitions and renewals that are on their way.
    unanswered: u32,
    /// Until when a request that failed may still take effect.
    doubt_until: Moment,
    /// When everything that is known to be stored has expired.
    stored_until: Moment,
}

/// What the release of a claim leaves behind.
pub enum Legacy {
    Nothing,
    Reserved(Box<Reserved>),
    /// The lock waits for the redeemer of the ticket with this token.
    Ticket(Token),
}

impl Claim {
    pub fn new(token: Token) -> Self {
        Self {
            token,
            legacy: Legacy::Nothing,
            unanswered: 0,
            doubt_until: Moment::START,
            stored_until: Moment::START,
        }
    }

    pub fn send(&mut self, name: &Name, op: Op, desk: &mut Desk) -> u64 {
        self.unanswered += 1;
        desk.send(name, self.token, op)
    }

    /// Takes note of the answer to an acquisition or a renewal.
    pub fn answered(&mut self, request: &Request, outcome: &Outcome, desk: &Desk) {
        let Some((lease, queued)) = request.op.footprint() else {
            return;
        };
        self.unanswered = self.unanswered.saturating_sub(1);
        match outcome {
            Outcome::Failed(failure) if !failure.in_doubt => {}
            Outcome::Failed(_) => {
                self.doubt_until = in_doubt_until(desk.now, desk.timeout);
                self.stored(self.doubt_until, lease);
            }
            Outcome::Busy { .. } | Outcome::Recovering(_) if !queued => {}
            _ => self.stored(desk.now, lease),
        }
    }

    pub fn stored(&mut self, at: Moment, lease: Duration) {
        self.stored_until = self.stored_until.max(expired_by(at, lease));
    }

    /// What a release at `now` has to leave behind.
    pub fn retained(&self, now: Moment) -> Option<Retain> {
        match &self.legacy {
            Legacy::Reserved(reserved) => reserved.at(now).map(Retain::Reservation),
            Legacy::Ticket(token) => Some(Retain::Ticket(token.heir())),
            Legacy::Nothing => None,
        }
    }

    fn is_void(&self, now: Moment) -> bool {
        self.unanswered == 0 && self.stored_until <= now
    }
}

pub struct Exit {
    name: Name,
    claim: Claim,
    stage: Stage,
    /// Until when "gone" is a sign of a loss. It is not once the lease may have run out by itself, or
    /// a release may have got through unseen.
    expected_until: Moment,
    failures: u32,
    caller: Option<(Reply, Moment)>,
    last_error: Option<Error>,
    timer: Timer,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// A release is to be sent at this moment.
    Due(Moment),
    /// A release is on its way. Unless it is the `last`, it may overtake what it should undo.
    Sent { last: bool },
    /// Released, and waiting until nothing else can arrive to release once more.
    Lingering,
}

impl Desk {
    /// Starts to release `claim` at `at`.
    pub fn exit(&mut self, name: &Name, claim: Claim, at: Moment, caller: Option<Releaser>) {
        let exit = Exit {
            name: name.clone(),
            claim,
            stage: Stage::Due(at),
            expected_until: caller
                .as_ref()
                .map_or(Moment::START, |(_, deadline)| *deadline),
            failures: 0,
            caller: caller.map(|(reply, _)| (reply, self.now + self.timeout)),
            last_error: None,
            timer: Timer::default(),
        };
        self.advance_exit(exit);
    }

    /// Releases a token that no caller knows of, and again once `doubt_until` has passed.
    pub fn exit_stray(&mut self, name: &Name, token: Token, doubt_until: Moment) {
        let mut stray = Claim::new(token);
        stray.doubt_until = doubt_until;
        stray.stored(self.now.max(doubt_until), self.timeout);
        self.exit(name, stray, self.now, None);
    }

    /// Frees the hold of a ticket that nobody can redeem. A release may yet be passing it to its heir.
    pub fn revoke_ticket(&mut self, name: &Name, token: Token) {
        self.with_exit(token, |exit, _| exit.claim.legacy = Legacy::Nothing);
        let doubt_until = in_doubt_until(self.now + self.timeout, self.timeout);
        self.exit_stray(name, token.heir(), doubt_until);
    }

    /// Applies `change` to the exit of `token`, if it has one.
    pub fn with_exit(&mut self, token: Token, change: impl FnOnce(&mut Exit, &Desk)) {
        if let Some(mut exit) = self.exits.remove(&token) {
            change(&mut exit, self);
            self.advance_exit(exit);
        }
    }

    fn advance_exit(&mut self, mut exit: Exit) {
        let (now, token) = (self.now, exit.claim.token);
        if let Some((reply, _)) = exit.caller.take_if(|(_, give_up)| *give_up <= now) {
            let error = exit.last_error.clone();
            let _ = reply.send(Err(error.unwrap_or(Error::no_answer(self.timeout))));
        }
        // A store may keep notes on a token until it has seen one release.
        let is_untried = matches!(exit.stage, Stage::Due(_)) && exit.failures == 0;
        if exit
            .claim
            .is_void(if is_untried { Moment::START } else { now })
        {
            exit.reply(Ok(()));
            return self.timers.clear(&mut exit.timer);
        }
        if exit.next_release() <= now {
            self.send(&exit.name, token, Op::Release(exit.claim.retained(now)));
            let last = exit.claim.unanswered == 0 && exit.claim.doubt_until <= now;
            exit.stage = Stage::Sent { last };
        }
        let give_up = exit.caller.as_ref().map_or(Moment::NEVER, |(_, at)| *at);
        let due = exit.next_release().min(give_up);
        self.set(&mut exit.timer, due, || Alarm::Exit(token));
        self.exits.insert(token, exit);
    }
}

impl Exit {
    fn next_release(&self) -> Moment {
        match self.stage {
            Stage::Due(at) => at,
            Stage::Lingering if self.claim.unanswered == 0 => self.claim.doubt_until,
            Stage::Lingering | Stage::Sent { .. } => Moment::NEVER,
        }
    }

    /// Whether the server has confirmed a release.
    pub fn is_flushed(&self) -> bool {
        self.stage == Stage::Lingering
    }

    /// Cuts a pause between two tries short.
    pub fn hurry(&mut self, desk: &Desk) {
        if matches!(self.stage, Stage::Due(_)) {
            self.stage = Stage::Due(desk.now);
        }
    }

    /// The lock was handed to this token after all.
    pub fn granted(&mut self, desk: &Desk) {
        if self.is_flushed() {
            self.stage = Stage::Due(desk.now);
        }
    }

    pub fn answered(&mut self, request: &Request, outcome: &Outcome, desk: &Desk) {
        let (Op::Release(_), Stage::Sent { last }) = (&request.op, self.stage) else {
            return self.claim.answered(request, outcome, desk);
        };
        if let Outcome::Failed(failure) = outcome {
            if failure.in_doubt {
                self.expected_until = Moment::START;
            }
            self.failures += 1;
            self.stage = Stage::Due(desk.now + backoff(self.failures));
            if !failure.error.is_unreachable() {
                self.reply(Err(failure.error.clone()));
            }
            self.last_error = Some(failure.error.clone());
            return;
        }
        self.reply(match outcome {
            Outcome::Gone if desk.now < self.expected_until => Err(Error::lost(&self.name)),
            _ => Ok(()),
        });
        // The ticket is out. Whatever a late request stores must not become a second one.
        if matches!(self.claim.legacy, Legacy::Ticket(token) if token == self.claim.token) {
            self.claim.legacy = Legacy::Nothing;
        }
        self.stage = Stage::Lingering;
        if last {
            self.claim.stored_until = Moment::START;
        }
    }

    fn reply(&mut self, result: Result<()>) {
        if let Some((reply, _)) = self.caller.take() {
            let _ = reply.send(result);
        }
    }
}
