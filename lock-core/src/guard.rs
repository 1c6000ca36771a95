use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::Span;

use crate::engine::{Answer, Desk, Reply, Shared, Tenure, too_slow};
use crate::hold::{Hold, Remains, weight};
use crate::options::{Bounds, ReservedUntil, check_lease};
use crate::time::Moment;
use crate::{Access, Error, Result, Ticket};

/// Proof of holding a lock. Dropping it releases the lock in the background.
///
/// A lease can run out under a paused process, so pass [`fence`](Self::fence) to whatever the lock
/// protects, and stop when [`lost`](Self::lost) fires.
///
/// The guard of [`lock_all`](crate::DistributedLockExt::lock_all) stands for all its names: it is
/// lost as soon as one of them is.
#[must_use = "the lock is released when its guard is dropped"]
pub struct Guard {
    pub(crate) shared: Arc<Shared>,
    pub(crate) hold: Arc<Hold>,
    pub(crate) access: Access,
    /// Keeps other re-entries at the same level of a scope waiting.
    pub(crate) turn: Option<OwnedSemaphorePermit>,
    /// This guard re-entered a fixed lease, and has it renewed for as long as it lives.
    pub(crate) renews_fixed_lease: bool,
    /// Boxed, since it is large and seldom enabled.
    span: Option<Box<Span>>,
    counted: bool,
    /// The guards of the names after the first, in order.
    rest: Box<[Guard]>,
}

impl Guard {
    /// The name of the lock, or the first of many in their sorted order.
    pub fn name(&self) -> &str {
        &self.hold.name
    }

    /// A number greater than that of every earlier hold that this one excludes. Re-entry keeps it.
    ///
    /// A resource that refuses writes with a lower fence than it has seen is safe from a holder
    /// that stalled past its lease. The number fits a SQL `BIGINT`, but not a JSON number.
    ///
    /// Many names have one fence. If `lock_all` re-enters a name, that name's guards all show the
    /// new fence from then on.
    pub fn fence(&self) -> u64 {
        self.hold.fence()
    }

    /// Whether the lock is still held. It does no I/O, and once `false` it stays so.
    pub fn is_held(&self) -> bool {
        !self.remaining().is_zero()
    }

    /// How many guards share this hold through re-entry.
    pub fn hold_count(&self) -> u32 {
        self.hold.guards()
    }

    /// How long the lock stays held if the server never answers again. Zero once it is lost.
    pub fn remaining(&self) -> Duration {
        let now = self.shared.now();
        let deadline = self.parts().map(|part| part.hold.valid_until(now)).min();
        deadline.flatten().map_or(Duration::ZERO, |at| at - now)
    }

    /// Completes when the lock is lost: at its deadline, or when the server says that it is gone.
    ///
    /// Cancelling it changes nothing.
    pub async fn lost(&self) {
        let told = self.parts().map(|part| part.hold.lost.notified());
        let mut told: FuturesUnordered<_> = told.collect();
        while self.is_held() {
            let next = tokio::time::timeout(self.remaining(), told.next());
            if next.await.is_ok() {
                return;
            }
        }
    }

    /// Makes the lock last for at least `lease` from now. It never shortens it.
    ///
    /// After [`Error::Unreachable`] the old deadline stands. If the call is cancelled, the lock may
    /// or may not be extended.
    pub async fn extend(&self, lease: Duration) -> Result<()> {
        let lease = check_lease(lease)?;
        let renewal = self.renew_each(|tenure, desk| {
            tenure.check_extension(lease, desk)?;
            Ok(Some(tenure.extend(lease, desk)))
        });
        renewal.await
    }

    /// Turns a writer into a reader, with the same fence and no moment in which another can write.
    ///
    /// Other readers enter once no guard of this hold writes any more. The guard is a reader from the
    /// first poll on, also after [`Error::Unreachable`] or if the call is cancelled.
    pub async fn downgrade(&mut self) -> Result<()> {
        match self.access {
            Access::Exclusive => {}
            Access::Shared => return Ok(()),
            Access::Permits { .. } => {
                return Err(Error::Invalid("permits cannot be downgraded".into()));
            }
        }
        self.stop_writing();
        self.rest.iter_mut().for_each(Self::stop_writing);
        let confirm =
            |tenure: &mut Tenure, desk: &mut Desk| Ok(Some(tenure.extend(Duration::ZERO, desk)));
        self.renew_each(confirm).await
    }

    /// Gives the lock up to whichever process [redeems](crate::DistributedLockExt::redeem) the ticket.
    ///
    /// Nobody renews it in between, so the ticket is good for what is left of the lease. This must be
    /// the only guard of its hold. If the call fails or is cancelled, the guard is dropped as usual.
    pub async fn into_ticket(mut self) -> Result<Ticket> {
        let (shared, mut parts) = (
            self.shared.clone(),
            std::mem::take(&mut self.rest).into_vec(),
        );
        parts.insert(0, self);
        shared.issue_ticket(parts).await
    }

    /// Gives up this guard, and if it is the last one of its hold, waits for the release.
    ///
    /// [`Error::Lost`] means that the hold had ended before. After [`Error::Unreachable`], or if
    /// the call is cancelled, the release goes on in the background.
    #[doc(alias = "resign")]
    pub async fn unlock(mut self) -> Result<()> {
        let (first, answer) = self.leave_with_reply();
        if self.rest.is_empty() {
            if first.0 != Remains::AsBefore {
                self.shared
                    .update(|state| state.left([(&self.hold, first.0, first.1)]));
            }
            return self.finish_release(answer).await;
        }
        let (rest, answers): (Vec<_>, Vec<_>) =
            self.rest.iter_mut().map(Self::leave_with_reply).unzip();
        let parts = self.parts().zip([first].into_iter().chain(rest));
        let parts = parts.map(|(part, (remains, reply))| (&part.hold, remains, reply));
        self.shared.update(|state| state.left(parts));
        let mut result = Ok(());
        for (part, answer) in self.parts().zip([answer].into_iter().chain(answers)) {
            let outcome = part.finish_release(answer).await;
            // A loss matters most.
            if result.is_ok() || matches!(outcome, Err(Error::Lost { .. })) {
                result = outcome;
            }
        }
        result
    }
}

impl Guard {
    /// Wraps a hold whose count includes this guard already.
    pub(crate) fn new(shared: Arc<Shared>, hold: Arc<Hold>, access: Access) -> Self {
        Self {
            shared,
            hold,
            access,
            turn: None,
            renews_fixed_lease: false,
            span: None,
            counted: true,
            rest: Box::default(),
        }
    }

    /// One guard for `parts`, which are sorted by name.
    pub(crate) fn of_all(parts: Vec<Self>) -> Result<Self> {
        let mut parts = parts.into_iter();
        let mut first = parts.next().ok_or(Error::Closed)?;
        first.rest = parts.collect();
        Ok(first)
    }

    pub(crate) fn span(&self) -> Span {
        self.span.as_deref().map_or_else(Span::none, Span::clone)
    }

    pub(crate) fn set_span(&mut self, span: Span) {
        self.span = (!span.is_disabled()).then(|| Box::new(span));
    }

    /// The guard of each name.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(&self.rest)
    }

    /// Gives `parts` one fence, and renews those that have been held for a while.
    pub(crate) async fn unite(parts: &[Self], lease: Duration) -> Result<()> {
        let fence = parts.iter().map(Self::fence).max().unwrap_or_default();
        // A renewal that was slow leaves too little of the lease for a new guard.
        for _ in 0..4 {
            if !renew(parts.iter(), |tenure, desk| {
                Ok(tenure.unite(fence, lease, desk))
            })
            .await?
            {
                parts.iter().for_each(|part| part.hold.raise_fence(fence));
                return Ok(());
            }
        }
        Err(too_slow(lease))
    }

    /// Applies `bounds` from the moment `start`. The server hears first, so that they outlast a crash.
    pub(crate) async fn bound(&self, bounds: Bounds, start: Moment) -> Result<()> {
        if !bounds.at_least.is_zero() {
            let (until, period) = (start + bounds.at_least, None);
            let reserve = |tenure: &mut Tenure, desk: &mut Desk| {
                tenure.reserve_until(ReservedUntil { until, period });
                Ok(Some(tenure.extend(until - desk.now, desk)))
            };
            self.renew_each(reserve).await?;
        }
        let apply = |tenure: &mut Tenure, desk: &mut Desk| {
            tenure.bound(bounds, start, desk);
            Ok(None)
        };
        self.renew_each(apply).await
    }

    pub(crate) async fn renew_each(&self, change: impl Change) -> Result<()> {
        renew(self.parts(), change).await.map(drop)
    }

    pub(crate) async fn hear(&self, answer: Answer) -> Result<()> {
        answer
            .await
            .unwrap_or_else(|_| Err(Error::lost(self.name())))
    }

    /// It names a lock that is lost, if one is.
    pub(crate) fn lost_error(&self) -> Error {
        let now = self.shared.now();
        let mut parts = self.parts();
        let lost = parts.find(|part| part.hold.valid_until(now).is_none());
        Error::lost(lost.unwrap_or(self).name())
    }

    fn stop_writing(&mut self) {
        self.access = Access::Shared;
        self.turn = self.turn.take().and_then(|mut turn| turn.split(1));
        let remains = self.hold.stop_writing();
        self.shared
            .update(|state| state.left([(&self.hold, remains, None)]));
    }

    /// There is an answer to wait for if this was the last guard of its hold.
    fn leave_with_reply(&mut self) -> ((Remains, Option<Reply>), Option<Answer>) {
        let remains = self.leave();
        let (reply, answer) = (remains == Remains::Nothing).then(oneshot::channel).unzip();
        ((remains, reply), answer)
    }

    async fn finish_release(&self, answer: Option<Answer>) -> Result<()> {
        match answer {
            Some(answer) => self.hear(answer).await,
            None if self.hold.valid_until(self.shared.now()).is_some() => Ok(()),
            None => Err(Error::lost(self.name())),
        }
    }

    /// Takes this guard out of the count, once.
    fn leave(&mut self) -> Remains {
        if std::mem::take(&mut self.renews_fixed_lease) {
            let stop = |tenure: &mut Tenure, _: &mut Desk| tenure.stop_renewing();
            self.shared
                .update(|state| state.with_tenure(&self.hold, stop));
        }
        match std::mem::take(&mut self.counted) {
            true => self.hold.leave(self.access),
            false => Remains::AsBefore,
        }
    }

    /// The same, but only if no other guard is left. Returns whether it did.
    pub(crate) fn leave_if_last(&mut self) -> bool {
        let alone = weight(self.access);
        self.counted = self
            .hold
            .guards
            .compare_exchange(alone, 0, SeqCst, SeqCst)
            .is_err();
        !self.counted
    }
}

/// A change to a tenure, with the renewal to wait for if it needs one.
pub(crate) trait Change: Fn(&mut Tenure, &mut Desk) -> Result<Option<Answer>> {}

impl<F: Fn(&mut Tenure, &mut Desk) -> Result<Option<Answer>>> Change for F {}

/// Returns whether the server had to be asked.
async fn renew<'a>(
    parts: impl Iterator<Item = &'a Guard> + Clone,
    change: impl Change,
) -> Result<bool> {
    let Some(first) = parts.clone().next() else {
        return Ok(false);
    };
    let answers: Vec<_> = first.shared.update(|state| {
        let change = |part: &Guard| state.with_tenure(&part.hold, &change);
        parts.clone().map(change).collect()
    });
    let mut has_asked = false;
    for (part, answer) in parts.zip(answers) {
        if let Some(answer) = answer.ok_or_else(|| Error::lost(part.name()))?? {
            part.hear(answer).await?;
            has_asked = true;
        }
    }
    Ok(has_asked)
}

impl Drop for Guard {
    fn drop(&mut self) {
        let remains = self.leave();
        if remains == Remains::AsBefore && self.rest.is_empty() {
            return;
        }
        let rest: Vec<Remains> = self.rest.iter_mut().map(Self::leave).collect();
        let parts = self.parts().zip([remains].into_iter().chain(rest));
        let parts = parts.map(|(part, remains)| (&part.hold, remains, None));
        self.shared.clean_up(|state| state.left(parts));
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &self.name())
            .field("access", &self.access)
            .field("fence", &self.fence())
            .field("remaining", &self.remaining())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use crate::{DistributedLock, DistributedLockExt, MemoryLock};

    /// A guard is counted out before its thread has the engine's mutex, and another may get it first.
    #[tokio::test(start_paused = true)]
    async fn a_downgrade_that_comes_late_leaves_the_next_writer_alone() {
        let locks = MemoryLock::new();
        let owner = locks.owner();
        let mut write = owner.lock("a").await.unwrap();
        let read = owner.read("a").await.unwrap();
        let mut next = locks.lock("a").into_future();
        assert!((&mut next).now_or_never().is_none());

        let remains = write.leave();
        drop(read);
        write
            .shared
            .update(|state| state.left([(&write.hold, remains, None)]));
        let next = next.await.unwrap();
        assert_eq!(next.hold.token, write.hold.token);
        let info = locks.client().info("a").await.unwrap().unwrap();
        assert_eq!(info.holder().unwrap().access, crate::Access::Exclusive);
    }
}
