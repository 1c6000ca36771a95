//! The tasks of one client that wait for a name, and their places on the server.

use std::sync::Arc;

use smallvec::SmallVec;

use super::desk::Desk;
use super::place::{Place, too_slow};
use super::tenure::{Grant, Reply, Tenure};
use super::tenures::Tenures;
use super::waiter::{Waiter, WaiterId};
use super::waiters::Waiters;
use crate::hold::Hold;
use crate::store::{Name, Notice, Op, Outcome, Request, Token};
use crate::time::Moment;
use crate::{Access, Error};

/// Tasks that can hold a name side by side ask for it this many at a time.
const MOST_PLACES: usize = 32;

pub struct Queue {
    pub name: Name,
    waiters: Waiters,
    /// All ask for what the first waiter wants, and whichever is granted goes to that waiter.
    places: SmallVec<Place, 1>,
    verdict: Verdict,
}

/// Why the lock has not been had yet.
enum Verdict {
    Unknown,
    Busy,
    Contested,
    Recovering { until: Moment },
    Failed(Box<Error>),
}

impl Queue {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            waiters: Waiters::default(),
            places: SmallVec::new(),
            verdict: Verdict::Unknown,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn arrive(&mut self, mut waiter: Waiter, tenures: &mut Tenures, desk: &mut Desk) {
        let ahead = self.waiters.first().map(|first| first.terms.access);
        let in_use = tenures.access(desk).or(ahead).and_then(Access::capacity);
        if let Err(error) = waiter.terms.access.check_capacity(in_use) {
            return waiter.finish(Err(error), desk);
        }
        if waiter.last_try {
            if tenures.exclude(&waiter, desk) {
                let error = self.timeout(&waiter, tenures, desk);
                return waiter.finish(Err(error), desk);
            }
            self.ask_now(desk);
        }
        if let Verdict::Recovering { until } = self.verdict {
            waiter.wait_out(until.max(desk.now), desk.now);
        }
        waiter.set_timer(&self.name, desk);
        self.waiters.push(waiter);
        tenures.share(&mut self.waiters, desk);
    }

    fn ask_now(&mut self, desk: &Desk) {
        if let Some(place) = self.places.first_mut().filter(|p| p.asking_since.is_none()) {
            place.ask_by(desk.now);
        }
    }

    pub fn cancel(&mut self, id: WaiterId, desk: &mut Desk) {
        if let Some(waiter) = self.waiters.remove(id) {
            waiter.finish(Err(Error::Closed), desk);
        }
    }

    /// The timer of a waiter has fired: for its next attempt, or at the end of its wait.
    pub fn wake(&mut self, id: WaiterId, tenures: &Tenures, desk: &mut Desk) {
        let Some(waiter) = self.waiters.get(id) else {
            return;
        };
        let is_excluded = tenures.exclude(waiter, desk);
        if waiter.attempt(desk) && !is_excluded {
            self.ask_now(desk);
            self.tend_places(tenures, desk);
        }
        // An answer that is on its way tells an outage from contention, so it is worth waiting for.
        let is_awaited = !is_excluded && !matches!(self.verdict, Verdict::Failed(_));
        let asking = self.places.iter().filter_map(|place| place.asking_since);
        let next_vote = matches!(self.verdict, Verdict::Contested).then_some(desk.now);
        let asking_since = asking.min().or(next_vote).filter(|_| is_awaited);
        let Some(waiter) = self.waiters.get(id) else {
            return;
        };
        // For as long as answers come, it is the waiters ahead that use up the time.
        let last_try = asking_since.filter(|_| waiter.give_up <= desk.now);
        waiter.give_up = last_try.map_or(waiter.give_up, |since| since + desk.timeout);
        if waiter.give_up > desk.now {
            waiter.set_timer(&self.name, desk);
            if last_try.is_some() {
                self.waiters.start_last_try(id);
                if next_vote.is_some() {
                    self.ask_now(desk);
                }
            }
        } else {
            let silence = asking_since.map(|_| Error::no_answer(desk.timeout));
            self.fail(vec![id], silence.as_ref(), tenures, desk);
        }
    }

    /// Why `waiter` did not get the lock.
    fn reason(&self, waiter: &Waiter, tenures: &Tenures, desk: &Desk) -> Error {
        match &self.verdict {
            _ if tenures.exclude(waiter, desk) => self.timeout(waiter, tenures, desk),
            Verdict::Busy | Verdict::Contested => self.timeout(waiter, tenures, desk),
            Verdict::Recovering { until } => Error::Recovering {
                remaining: *until - desk.now,
            },
            Verdict::Failed(error) => (**error).clone(),
            Verdict::Unknown => Error::no_answer(desk.timeout),
        }
    }

    fn timeout(&self, waiter: &Waiter, tenures: &Tenures, desk: &Desk) -> Error {
        Error::Timeout {
            name: self.name.to_string(),
            waited: desk.now - waiter.arrived,
            held_by_this_task: tenures.are_held_by(waiter.caller.task),
        }
    }

    /// Ends the waits of `ids`, with `error` or else for the reason that the latest news gives.
    fn fail(
        &mut self,
        ids: Vec<WaiterId>,
        error: Option<&Error>,
        tenures: &Tenures,
        desk: &mut Desk,
    ) {
        for id in ids {
            if let Some(waiter) = self.waiters.remove(id) {
                let error = error.map_or_else(|| self.reason(&waiter, tenures, desk), Error::clone);
                waiter.finish(Err(error), desk);
            }
        }
    }

    /// The last guard of `hold` is gone.
    pub fn release(
        &mut self,
        hold: &Arc<Hold>,
        reply: Option<Reply>,
        is_wanted: bool,
        tenures: &mut Tenures,
        desk: &mut Desk,
    ) {
        let vacated = tenures.vacate(hold, reply, is_wanted, &mut self.waiters, desk);
        let Some((tenure, caller)) = vacated else {
            return;
        };
        // A place that nobody needs leaves first, or the release would hand the lock to it.
        self.leave_places(self.places_wanted(), desk);
        tenure.release(caller, desk);
        // This goes in the same call, and is quicker and surer than waiting for the notice.
        if let Some(place) = self.places.first_mut() {
            place.ask_by(desk.now);
        }
    }

    fn place_of(&self, token: Token) -> Option<usize> {
        self.places.iter().position(|p| p.claim.token == token)
    }

    /// Returns whether the answer was for one of its places.
    pub fn answered(
        &mut self,
        request: &Request,
        outcome: &Outcome,
        tenures: &mut Tenures,
        desk: &mut Desk,
    ) -> bool {
        let (token, sent) = (request.token, request.sent);
        let (Some(index), &Op::Acquire { lease, .. }) = (self.place_of(token), &request.op) else {
            return false;
        };
        let place = &mut self.places[index];
        place.claim.answered(request, outcome, desk);
        place.asking_since = None;
        match *outcome {
            Outcome::Granted(fence) => {
                self.granted(index, Grant { fence, lease, sent }, tenures, desk)
            }
            Outcome::Busy { ask_in, holder } => {
                desk.met(&self.name, holder);
                place.refused(sent, desk.now + ask_in);
                self.refused(index, Verdict::Busy, tenures, desk);
            }
            Outcome::Contested(pause) => {
                place.refused(sent, desk.now + pause);
                self.verdict = Verdict::Contested;
            }
            Outcome::Recovering(remaining) => {
                let until = desk.now + remaining;
                place.refused(sent, until);
                if !place.is_due(desk.now) {
                    place.park(until);
                }
                desk.pauses.add(until, desk.now);
                self.waiters.wait_out(until, desk.now);
                self.refused(index, Verdict::Recovering { until }, tenures, desk);
            }
            Outcome::Failed(ref failure) if !failure.error.is_unreachable() => {
                let alike = self
                    .waiters
                    .iter()
                    .filter(|w| w.terms.access == place.terms.access);
                let alike = alike.map(|waiter| waiter.id).collect();
                self.fail(alike, Some(&failure.error), tenures, desk);
            }
            Outcome::Failed(ref failure) => {
                place.failed(desk.now);
                self.verdict = Verdict::Failed(failure.error.clone().into());
            }
            Outcome::Unseated(_) | Outcome::Done | Outcome::Gone | Outcome::Seen(_) => {
                place.failed(desk.now);
                self.verdict = Verdict::Failed(Error::senseless_reply().into());
            }
        }
        true
    }

    fn refused(&mut self, index: usize, verdict: Verdict, tenures: &Tenures, desk: &mut Desk) {
        self.verdict = verdict;
        let place = &self.places[index];
        let queued = place.queued;
        // Each request that is still on its way may yet let one waiter in.
        let hopeful = self.places.iter().filter_map(|p| p.asking_since).count();
        let stays_ahead = queued && self.waiters.has_patient();
        let fails = |position, waiter: &Waiter| match self.verdict {
            Verdict::Recovering { .. } => !waiter.waits_out_pause,
            _ => position >= hopeful && (stays_ahead || waiter.terms.access == place.terms.access),
        };
        self.fail(self.waiters.last_tries(fails), None, tenures, desk);
        // A store may clean up after a token that it turned away, so that token is not used again.
        if !queued {
            self.leave_place(index, desk);
        }
    }

    fn granted(&mut self, index: usize, grant: Grant, tenures: &mut Tenures, desk: &mut Desk) {
        let place = &mut self.places[index];
        tenures.make_way_for(place.terms.access, desk);
        place.claim.stored(desk.now, grant.lease);
        let Some(first) = self.waiters.first().filter(|first| place.suits(first)) else {
            return self.leave_place(index, desk);
        };
        if first.terms.lease > grant.lease || first.terms != place.terms {
            place.ask_by(desk.now);
        } else if !grant.is_fresh(desk) {
            // Asking again renews the grant. A notice names an old refresh, which says nothing about
            // the link.
            place.ask_by(desk.now);
            if grant.sent != place.refused_at {
                self.verdict = Verdict::Failed(too_slow(grant.lease).into());
                if let Some(abandoned) = place.answer_was_stale(desk) {
                    desk.exit(&self.name, abandoned, desk.now, None);
                }
            }
        } else if let Some(first) = self.waiters.pop() {
            let Place { claim, terms, .. } = self.places.remove(index);
            let excludes_all = terms.access == Access::Exclusive;
            let tenure = Tenure::begin(&self.name, claim, grant, terms, desk);
            tenures.begin(tenure, first, &mut self.waiters, desk);
            self.verdict = Verdict::Busy;
            if excludes_all {
                self.fail(self.waiters.last_tries(|_, _| true), None, tenures, desk);
            }
        }
    }

    /// Returns whether the notice was for one of its places.
    pub fn notified(
        &mut self,
        token: Token,
        notice: Notice,
        tenures: &mut Tenures,
        desk: &mut Desk,
    ) -> bool {
        let Some(index) = self.place_of(token) else {
            return false;
        };
        let place = &mut self.places[index];
        match notice {
            Notice::Granted { fence, lease, sent } if sent >= place.refused_at => {
                self.granted(index, Grant { fence, lease, sent }, tenures, desk);
            }
            Notice::Granted { .. } | Notice::Wake => place.ask_by(desk.now),
            // The grant may still be on its way, and must not be believed.
            Notice::Revoked => self.leave_place(index, desk),
        }
        true
    }

    pub fn recheck(&mut self, desk: &Desk) {
        for place in &mut self.places {
            place.ask_by(desk.now);
        }
    }

    pub fn close(&mut self, tenures: &Tenures, desk: &mut Desk) {
        let all = self.waiters.iter().map(|waiter| waiter.id).collect();
        self.fail(all, Some(&Error::Closed), tenures, desk);
        self.leave_places(0, desk);
    }

    fn leave_place(&mut self, index: usize, desk: &mut Desk) {
        let place = self.places.remove(index);
        desk.exit(&self.name, place.claim, desk.now, None);
    }

    /// Leaves all but the first `kept`, from the last, so that none hands the lock to another.
    fn leave_places(&mut self, kept: usize, desk: &mut Desk) {
        for index in (kept..self.places.len()).rev() {
            self.leave_place(index, desk);
        }
    }

    /// One for each of the first waiters that could all hold the lock on the same terms.
    fn places_wanted(&self) -> usize {
        let Some(first) = self.waiters.first() else {
            return 0;
        };
        let most = match first.terms.access {
            _ if first.terms.serves_many() => return 1,
            Access::Exclusive => return 1,
            Access::Shared => MOST_PLACES,
            Access::Permits { count, of } => MOST_PLACES.min((of / count.max(1)) as usize),
        };
        let alike = self.waiters.iter().take_while(|w| w.terms == first.terms);
        alike.take(most).count()
    }

    /// Keeps places for as long as anybody waits, and returns when to come back.
    pub fn tend_places(&mut self, tenures: &Tenures, desk: &mut Desk) -> Moment {
        let (wanted, mut due) = (self.places_wanted(), Moment::NEVER);
        let is_misfit = |first: &Waiter| self.places.iter().any(|place| !place.suits(first));
        if self.waiters.first().is_some_and(is_misfit) {
            self.leave_places(0, desk);
        } else if self.places.len() > wanted && tenures.passing_ends() > desk.now {
            // While tasks pass holds around, the next waiter is moments away.
            due = tenures.passing_ends();
        } else {
            // A last try may have been spared for the answer that is now given up.
            let mut leaving = self.places.iter().skip(wanted);
            if leaving.any(|place| place.asking_since.is_some())
                && self.waiters.first().is_some_and(|first| first.last_try)
            {
                self.ask_now(desk);
            }
            self.leave_places(wanted, desk);
        }
        if wanted == 0 && self.places.is_empty() {
            self.verdict = Verdict::Unknown;
        }
        let queue = self.waiters.has_patient();
        for (index, waiter) in self.waiters.iter().take(wanted).enumerate() {
            if index == self.places.len() {
                let mut place = Place::new(waiter.terms.clone(), desk);
                if let Verdict::Recovering { until } = self.verdict
                    && waiter.waits_out_pause
                {
                    place.park(until);
                }
                self.places.push(place);
            }
            let place = &mut self.places[index];
            place.ask_if_due(&self.name, waiter, queue, desk);
            due = due.min(place.due());
        }
        due
    }
}
