//! A hold on the server, from its grant until its release, and the tasks that it lets in.

mod renewal;

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot};

use self::renewal::Extension;
use super::caller::{Caller, Task};
use super::desk::Desk;
use super::exit::{Claim, Legacy};
use super::reservations::Reserved;
use super::timers::{Alarm, Timer};
use super::waiter::{Admittance, Entry, Waiter};
use crate::hold::{Hold, weight};
use crate::options::{Bounds, ReservedUntil, Terms};
use crate::store::{Fence, Finished, Name, Stake};
use crate::time::Moment;
use crate::{Access, Result, millis, telemetry};

/// For how long after a grant other tasks of the client may take it over, or read beside it.
const PASSING_TIME: Duration = millis(2);

/// Where a caller hears from the server. If it is dropped, the lock was lost.
pub type Reply = oneshot::Sender<Result<()>>;
/// The caller of a release, and the deadline that its hold had.
pub type Releaser = (Reply, Moment);
pub type Answer = oneshot::Receiver<Result<()>>;

/// A grant, from an answer or from a notice.
#[derive(Clone, Copy)]
pub struct Grant {
    pub fence: Fence,
    pub lease: Duration,
    pub sent: Moment,
}

impl Grant {
    /// Whether a guard may start on it. This asks for three quarters of the validity, so that two
    /// thirds are still left when the caller's task runs.
    pub fn is_fresh(&self, desk: &Desk) -> bool {
        desk.now <= self.sent + desk.validity(self.lease) / 4
    }
}

pub struct Tenure {
    name: Name,
    pub claim: Claim,
    /// More than one only if they are readers. While it is reserved there is none.
    holders: SmallVec<(Arc<Hold>, Caller), 1>,
    pub terms: Terms,
    grant: Grant,
    /// Below that of the grant while the server has yet to confirm a higher one.
    confirmed_fence: Fence,
    /// How many tasks it has let in.
    entries: u16,
    pub passing_ends: Moment,
    /// The end of the lease that the server has confirmed, with no margin.
    lease_end: Moment,
    /// The same, less the margin. No guard is valid beyond this.
    lease_deadline: Moment,
    /// When the last confirmed request was sent.
    confirmed_at: Moment,
    /// Until when the hold is trusted to be on the server, with no margin.
    trust_end: Moment,
    /// When to renew the trust with a renewal, unless a check has done it by then.
    verify_at: Moment,
    /// No lease reaches beyond this.
    ends_by: Moment,
    /// How many guards want the lease renewed, and to what length.
    renewers: u32,
    renewed_lease: Duration,
    renew_at: Moment,
    /// A renewal is on its way. There is never more than one.
    is_renewing: bool,
    failures: u32,
    extensions: Vec<Extension>,
    timer: Timer,
}

#[derive(Clone, Copy)]
pub enum Loss {
    Expired,
    Taken,
    Closed,
}

impl Loss {
    /// `None` if the client itself let go.
    fn cause(self) -> Option<&'static str> {
        match self {
            Self::Expired => Some("its lease ran out"),
            Self::Taken => Some("the server has it no more"),
            Self::Closed => None,
        }
    }
}

impl Tenure {
    /// It has yet to [`admit`](Self::admit) anybody.
    pub fn begin(name: &Name, claim: Claim, grant: Grant, terms: Terms, desk: &Desk) -> Self {
        let mut tenure = Self {
            name: name.clone(),
            claim,
            holders: SmallVec::new(),
            grant,
            confirmed_fence: grant.fence,
            entries: 0,
            passing_ends: match terms.private {
                true => Moment::START,
                false => desk.now + PASSING_TIME,
            },
            lease_end: Moment::START,
            lease_deadline: Moment::START,
            confirmed_at: Moment::START,
            trust_end: Moment::START,
            verify_at: Moment::NEVER,
            ends_by: Moment::NEVER,
            renewers: (!terms.fixed).into(),
            renewed_lease: terms.lease,
            renew_at: Moment::NEVER,
            is_renewing: false,
            failures: 0,
            extensions: Vec::new(),
            timer: Timer::default(),
            terms,
        };
        tenure.confirmed(grant.sent, grant.lease, desk);
        tenure
    }

    pub fn holds(&self) -> impl ExactSizeIterator<Item = &Arc<Hold>> {
        self.holders.iter().map(|(hold, _)| hold)
    }

    /// A tenure outlasts a hold that has been passed on.
    pub fn serves(&self, hold: &Hold) -> bool {
        self.holds().any(|own| std::ptr::eq(&**own, hold))
    }

    /// The terms of a hold that lasts as long as this one.
    pub fn terms_from_now(&self, desk: &Desk) -> Terms {
        let lease = self.terms.lease.max(self.wanted_lease(desk.now));
        Terms {
            lease,
            ..self.terms.clone()
        }
    }

    pub fn is_held_by(&self, task: Task) -> bool {
        self.holders.iter().any(|(_, caller)| caller.task == task)
    }

    pub fn valid_until(&self, now: Moment) -> Option<Moment> {
        self.holds().next()?.valid_until(now)
    }

    /// What each of its holders has, with its fence.
    pub fn stakes(&self, now: Moment) -> Vec<(Stake, u64)> {
        let holders = self.holders.iter();
        let describe = |(hold, caller): &(Arc<Hold>, Caller)| {
            (caller.stake(&self.terms, hold.guards(), now), hold.fence())
        };
        holders.map(describe).collect()
    }

    /// Whether `next` may take over, or read beside the holders, without the server.
    pub fn can_admit(&self, next: &Waiter, desk: &Desk) -> bool {
        desk.now < self.passing_ends
            && (self.holders.is_empty() || self.terms.serves_many())
            && self.terms == next.terms
            && self.can_start_a_guard(desk)
    }

    pub fn admit(&mut self, waiter: Waiter, desk: &mut Desk) -> &Arc<Hold> {
        let (validity, caller) = (desk.validity(self.grant.lease), waiter.caller.clone());
        let hold = Arc::new(Hold {
            name: self.name.clone(),
            token: self.claim.token,
            access: self.terms.access,
            began: desk.now,
            fixed: self.terms.fixed,
            owner: caller.owner,
            fence: self.grant.fence.with_passes(self.entries).into(),
            deadline: (self.grant.sent + validity).nanos().into(),
            guards: weight(self.terms.access).into(),
            is_collected: false.into(),
            lost: Notify::new(),
        });
        self.entries += 1;
        telemetry::began(&hold);
        let admittance = Admittance {
            hold: hold.clone(),
            entry: Entry::First,
            fresh_until: self.grant.sent + validity / 3,
        };
        waiter.finish(Ok(admittance), desk);
        let index = self.holders.len();
        self.holders.push((hold, caller));
        &self.holders[index].0
    }

    /// Ends `hold`, and returns its deadline if that was still ahead.
    pub fn dismiss(&mut self, hold: &Arc<Hold>, desk: &Desk) -> Option<Moment> {
        self.holders.retain(|(other, _)| !Arc::ptr_eq(other, hold));
        let deadline = hold.end(desk.now);
        let loss = Loss::Expired.cause().filter(|_| deadline.is_none());
        telemetry::ended(hold, desk.now - hold.began, loss);
        deadline
    }

    /// The next task would inherit something that it did not ask for.
    pub fn stop_passing(&mut self) {
        self.passing_ends = Moment::START;
    }

    /// Keeps it for a moment, if it may be passed on, for the task that has just got the first name
    /// of its set.
    pub fn reserve(&mut self, desk: &Desk) -> bool {
        let may_pass = self.passing_ends > Moment::START && self.can_start_a_guard(desk);
        if may_pass {
            self.passing_ends = desk.now + PASSING_TIME;
        }
        may_pass
    }

    fn can_start_a_guard(&self, desk: &Desk) -> bool {
        self.entries <= Fence::MAX_PASSES
            && self.confirmed_fence == self.grant.fence
            && self.grant.is_fresh(desk)
    }

    pub fn downgrade(&mut self, desk: &mut Desk) {
        self.terms.access = Access::Shared;
        self.stop_passing();
        self.confirm_now(desk);
    }

    /// Makes it one of several names with the same `fence`, and as good as new for `lease`.
    ///
    /// A higher fence needs the server, which may have given the name to a later holder unseen, and
    /// whose next fence for it has to be greater.
    pub fn unite(&mut self, fence: u64, lease: Duration, desk: &mut Desk) -> Option<Answer> {
        let (servers, passes) = (Fence::of_guard(fence), fence as u16 & Fence::MAX_PASSES);
        (self.grant.fence, self.entries) =
            (self.grant.fence, self.entries).max((servers, passes + 1));
        let is_fresh = self.trust_end > desk.now + lease.min(desk.trust) * 3 / 4;
        if (is_fresh || self.is_longest()) && self.confirmed_fence >= servers {
            return None;
        }
        let passing_ends = self.passing_ends;
        let answer = self.extend(lease, desk);
        if lease == self.terms.lease {
            self.passing_ends = passing_ends;
        }
        Some(answer)
    }

    /// Has the next renewals keep the lock taken for that long, even if this client crashes.
    pub fn reserve_until(&mut self, reserved: ReservedUntil) {
        let earlier = self.terms.reserved.get_or_insert_default();
        earlier.until = earlier.until.max(reserved.until);
        earlier.period = reserved.period.or(earlier.period);
    }

    /// Applies `bounds` from the moment `start`. Until now, a release gave the reservation back.
    pub fn bound(&mut self, bounds: Bounds, start: Moment, desk: &mut Desk) {
        self.stop_passing();
        if let (Some(reserved), Some((_, caller))) = (&self.terms.reserved, self.holders.first()) {
            let hold = Finished {
                fence: self.grant.fence,
                stake: caller.stake(&self.terms, 1, desk.now),
            };
            let until = reserved.until;
            let reserved = Reserved { until, hold };
            desk.remember(&self.name, self.claim.token, reserved.clone());
            self.claim.legacy = Legacy::Reserved(Box::new(reserved));
        }
        // Re-entry never shortens a hold.
        if let Some(at_most) = bounds
            .at_most
            .filter(|_| self.holds().all(|h| h.guards() == 1))
        {
            self.ends_by = start + at_most;
        }
    }

    /// Does what is due, and sets the timer. Returns `false` if the hold or its reservation is over.
    pub fn advance(&mut self, desk: &mut Desk) -> bool {
        let due = match self.holders.first() {
            Some(_) => self.renew_if_due(desk),
            None => Some(self.passing_ends).filter(|end| *end > desk.now),
        };
        let alarm = || Alarm::Tenure(self.name.clone(), self.claim.token.serial);
        due.map(|due| desk.set(&mut self.timer, due, alarm))
            .is_some()
    }

    pub fn release(mut self, caller: Option<Releaser>, desk: &mut Desk) {
        desk.timers.clear(&mut self.timer);
        desk.exit(&self.name, self.claim, desk.now, caller);
    }

    /// Tells the guards that the hold is over, and has whatever is left of it released.
    pub fn lose(mut self, cause: Loss, desk: &mut Desk) {
        for hold in self.holds() {
            hold.end(desk.now);
            hold.lost.notify_waiters();
            telemetry::ended(hold, desk.now - hold.began, cause.cause());
        }
        let release_at = match cause {
            // The margin gives the holder time to stop before the next one starts.
            Loss::Expired if !self.holders.is_empty() => self.trust_end,
            _ => desk.now,
        };
        desk.timers.clear(&mut self.timer);
        desk.exit(&self.name, self.claim, release_at, None);
    }
}
