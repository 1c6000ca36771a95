//! Keeps a tenure alive: renewals, and the callers that wait for one.

use std::time::Duration;

use tokio::sync::oneshot;

use super::{Answer, Reply, Tenure};
use crate::engine::Desk;
use crate::store::{Op, Outcome, Request, Verification};
use crate::time::{Moment, backoff, validity};
use crate::{Error, Result, millis};

/// A renewal is in whole milliseconds, so it ends up to this much before the moment that it aims at.
const ROUNDING: Duration = millis(2);

/// A caller that waits for a renewal.
pub struct Extension {
    lease: Duration,
    /// Requests with a lower tag were sent before it asked.
    first_tag: u64,
    give_up: Moment,
    error: Error,
    reply: Reply,
}

impl Tenure {
    /// Fails if the hold may not last for `lease` from now.
    pub fn check_extension(&self, lease: Duration, desk: &Desk) -> Result<()> {
        let left = self.ends_by - desk.now;
        (lease <= left).then_some(()).ok_or_else(|| {
            Error::Invalid(format!(
                "`hold_at_most` leaves this hold {left:.1?}, so it cannot last for {lease:?}"
            ))
        })
    }

    /// Has the server confirm the hold as it is now, for `lease` or for as long as it may last.
    pub fn extend(&mut self, lease: Duration, desk: &mut Desk) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.stop_passing();
        self.confirm_now(desk);
        self.extensions.push(Extension {
            lease,
            first_tag: desk.next_serial(),
            give_up: desk.now + desk.timeout,
            error: Error::no_answer(desk.timeout),
            reply,
        });
        answer
    }

    /// The same, unless the hold lasts for `lease` already.
    pub fn lengthen(&mut self, lease: Duration, desk: &mut Desk) -> Option<Answer> {
        (self.lease_end < desk.now + lease).then(|| self.extend(lease, desk))
    }

    /// A guard that wants its `lease` renewed has re-entered a fixed one.
    pub fn start_renewing(&mut self, lease: Duration, desk: &Desk) {
        if self.renewers == 0 || lease > self.renewed_lease {
            self.renewed_lease = lease;
        }
        self.renewers += 1;
        self.renew_at = self.renew_at.min(desk.now + desk.validity(lease) / 3);
    }

    pub fn stop_renewing(&mut self) {
        self.renewers = self.renewers.saturating_sub(1);
    }

    pub fn confirm_now(&mut self, desk: &Desk) {
        self.renew_at = desk.now;
    }

    /// Returns when to come back, unless the hold has expired.
    pub(super) fn renew_if_due(&mut self, desk: &mut Desk) -> Option<Moment> {
        let now = desk.now;
        let (deadline, (_, caller)) = (self.valid_until(now)?, self.holders.first()?);
        for overdue in self.extensions.extract_if(.., |e| e.give_up <= now) {
            let _ = overdue.reply.send(Err(overdue.error));
        }
        let is_due = self.renew_at.min(self.verify_at) <= now && !self.is_renewing;
        if is_due {
            (self.renew_at, self.verify_at) = (Moment::NEVER, Moment::NEVER);
        }
        if is_due && !self.is_collected() {
            self.renew_at = now + desk.validity(self.grant.lease) / 8;
        } else if is_due {
            self.is_renewing = true;
            let guards = self.holds().map(|hold| hold.guards());
            let op = Op::Renew {
                lease: self.wanted_lease(now),
                fence: self.grant.fence,
                stake: caller.stake(&self.terms, guards.fold(0, u32::saturating_add), now),
                refill: false,
            };
            self.claim.send(&self.name, op, desk);
        }
        let give_up = self.extensions.first().map(|extension| extension.give_up);
        let renew_at = (!self.is_renewing).then_some(self.renew_at.min(self.verify_at));
        Some(renew_at.into_iter().chain(give_up).fold(deadline, Ord::min))
    }

    /// A call that is not being polled may never take its guard, and then nothing would end the hold.
    fn is_collected(&self) -> bool {
        self.holds().any(|hold| hold.is_collected())
    }

    /// Renews the trust in the hold. Returns `false` if the server has to confirm it first.
    pub fn verified(&mut self, verification: &Verification, desk: &Desk) -> bool {
        let only = verification.only.as_ref();
        if !self.is_collected() || only.is_some_and(|has| !has(&self.name, self.claim.token)) {
            return true;
        } else if self.confirmed_at < verification.since {
            return self.is_renewing || self.failures > 0;
        }
        let deadline = verification.asked + validity(desk.trust);
        if self.prolong(deadline.min(self.lease_deadline), desk) {
            self.trusted_from(verification.asked, desk);
        }
        true
    }

    /// Takes back the trust that a server has given since `moment`, when it may have been replaced.
    pub fn distrust_after(&mut self, moment: Moment, desk: &Desk) {
        self.holds()
            .for_each(|hold| hold.shorten(moment + validity(desk.trust)));
        self.trust_end = self.trust_end.min(moment + desk.trust);
        self.stop_passing();
    }

    /// Returns `false` if every guard has seen its deadline pass.
    fn prolong(&self, deadline: Moment, desk: &Desk) -> bool {
        let prolonged = self.holds().filter(|hold| hold.prolong(deadline, desk.now));
        prolonged.count() > 0 || self.holders.is_empty()
    }

    fn trusted_from(&mut self, moment: Moment, desk: &Desk) {
        let trust_end = (moment + desk.trust).min(self.lease_end);
        if trust_end >= self.trust_end {
            self.trust_end = trust_end;
            self.verify_at = match trust_end < self.lease_end {
                true => moment.in_about(validity(desk.trust) / 3),
                false => Moment::NEVER,
            };
        }
    }

    /// A fixed lease asks for what is left of it, which re-checks it without making it longer.
    pub(super) fn wanted_lease(&self, now: Moment) -> Duration {
        let until = |end: Moment| millis((end - now).as_millis() as u64);
        let renewed = (self.renewers > 0).then_some(self.renewed_lease);
        let extended = self.extensions.iter().map(|extension| extension.lease);
        let wanted = extended
            .chain(renewed)
            .fold(until(self.lease_end), Ord::max);
        wanted.min(until(self.ends_by)).max(millis(1))
    }

    /// Returns whether the server says that the hold is gone.
    pub fn answered(&mut self, request: &Request, outcome: &Outcome, desk: &Desk) -> bool {
        self.claim.answered(request, outcome, desk);
        let Op::Renew { lease, fence, .. } = request.op else {
            return false;
        };
        self.is_renewing = false;
        match outcome {
            Outcome::Done => {
                self.confirmed_fence = self.confirmed_fence.max(fence);
                self.renewed(request, lease, desk);
            }
            Outcome::Failed(failure) => {
                self.failures += 1;
                self.renew_at = self.renew_at.min(desk.now + backoff(self.failures));
                for extension in &mut self.extensions {
                    extension.error = failure.error.clone();
                }
            }
            _ => return true,
        }
        false
    }

    fn renewed(&mut self, request: &Request, lease: Duration, desk: &Desk) {
        if !self.prolong(request.sent + desk.validity(lease), desk) {
            return;
        }
        self.failures = 0;
        self.confirmed(request.sent, lease, desk);
        let is_longest = self.is_longest();
        let covered =
            |e: &mut Extension| e.first_tag < request.tag && (e.lease <= lease || is_longest);
        for extension in self.extensions.extract_if(.., covered) {
            let _ = extension.reply.send(Ok(()));
        }
    }

    pub(super) fn is_longest(&self) -> bool {
        self.lease_end + ROUNDING >= self.ends_by
    }

    pub(super) fn confirmed(&mut self, sent: Moment, lease: Duration, desk: &Desk) {
        self.lease_end = self.lease_end.max(sent + lease);
        self.lease_deadline = self.lease_deadline.max(sent + validity(lease));
        self.confirmed_at = self.confirmed_at.max(sent);
        self.trusted_from(sent, desk);
        // A check does not look at the key, so even a long lease is confirmed once in each grace.
        let interval = match self.renewers > 0 && !self.is_longest() {
            true => (validity(lease) / 3).min(desk.trust),
            false if lease > desk.trust => desk.trust,
            false => return,
        };
        self.renew_at = self.renew_at.min(sent.in_about(interval));
    }
}
