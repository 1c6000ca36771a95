//! The holds that one client has on one name.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::caller::Task;
use super::desk::Desk;
use super::tenure::{Loss, Releaser, Reply, Tenure};
use super::waiter::{Admittance, Entry, Waiter};
use super::waiters::Waiters;
use crate::hold::{Hold, OwnerId};
use crate::store::{Token, Verification};
use crate::time::Moment;
use crate::{Access, Error, Result};

/// No two of them exclude each other.
#[derive(Default)]
pub struct Tenures {
    /// Sorted by token.
    all: SmallVec<Box<Tenure>, 1>,
    owners: Owners,
}

/// The holds that can be re-entered, by their explicit owners.
#[derive(Default)]
struct Owners(Option<Box<HashMap<OwnerId, Arc<Hold>>>>);

impl Owners {
    /// Lets `waiter` in, and after it the other calls of its owner.
    fn admit(
        &mut self,
        tenure: &mut Tenure,
        waiter: Waiter,
        waiters: &mut Waiters,
        desk: &mut Desk,
    ) {
        let is_reentrant = waiter.terms.access.reenters();
        let hold = tenure.admit(waiter, desk);
        let Some(owner) = hold.owner.filter(|_| is_reentrant) else {
            return;
        };
        self.0.get_or_insert_default().insert(owner, hold.clone());
        for id in waiters.of(owner) {
            if let Some(result) = waiters.get(id).and_then(|next| self.reenter(next, desk))
                && let Some(next) = waiters.remove(id)
            {
                next.finish(result, desk);
            }
        }
    }

    /// Lets in the first waiters for as long as `tenure` needs no server for that.
    fn admit_more(&mut self, tenure: &mut Tenure, waiters: &mut Waiters, desk: &mut Desk) {
        while waiters
            .first()
            .is_some_and(|next| tenure.can_admit(next, desk))
            && let Some(next) = waiters.pop()
        {
            self.admit(tenure, next, waiters, desk);
        }
    }

    fn reenter(&self, waiter: &Waiter, desk: &Desk) -> Option<Result<Admittance>> {
        let owner = waiter.caller.owner.filter(|_| waiter.terms.reenters)?;
        let hold = self.0.as_ref()?.get(&owner)?;
        match hold.enter(waiter.terms.access, desk.now) {
            Err(Error::Lost { .. }) => None,
            result => Some(result.map(|()| Admittance {
                hold: hold.clone(),
                entry: Entry::Again,
                fresh_until: Moment::NEVER,
            })),
        }
    }

    fn forget(&mut self, hold: &Arc<Hold>) {
        if let (Some(owner), Some(owners)) = (hold.owner, &mut self.0)
            && owners.get(&owner).is_some_and(|own| Arc::ptr_eq(own, hold))
        {
            owners.remove(&owner);
        }
    }
}

impl Tenures {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Where the tenure of `token` is, or else where it belongs.
    fn position(&self, token: Token) -> Result<usize, usize> {
        self.all.binary_search_by_key(&token, |t| t.claim.token)
    }

    pub fn get(&self, token: Token) -> Option<&Tenure> {
        Some(&self.all[self.position(token).ok()?])
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.all.iter().map(|tenure| tenure.claim.token).collect()
    }

    /// What one of them has, if it is valid.
    pub fn access(&self, desk: &Desk) -> Option<Access> {
        let tenure = self.all.first()?;
        tenure.valid_until(desk.now).map(|_| tenure.terms.access)
    }

    /// Whether the server is sure to turn `waiter` down.
    pub fn exclude(&self, waiter: &Waiter, desk: &Desk) -> bool {
        let held = self.access(desk).filter(|_| waiter.terms.bypass.is_none());
        held.is_some_and(|held| held.excludes(waiter.terms.access))
    }

    /// Until when the latest of them may be passed between tasks.
    pub fn passing_ends(&self) -> Moment {
        self.all.last().map_or(Moment::START, |t| t.passing_ends)
    }

    pub fn are_held_by(&self, task: Task) -> bool {
        self.all.iter().any(|tenure| tenure.is_held_by(task))
    }

    /// The result for a `waiter` whose owner has the lock already.
    pub fn reenter(&self, waiter: &Waiter, desk: &Desk) -> Option<Result<Admittance>> {
        self.owners.reenter(waiter, desk)
    }

    /// Gives `tenure` to the `first` waiter, and to any that can share it.
    pub fn begin(&mut self, tenure: Tenure, first: Waiter, waiters: &mut Waiters, desk: &mut Desk) {
        let mut tenure = Box::new(tenure);
        self.owners.admit(&mut tenure, first, waiters, desk);
        self.owners.admit_more(&mut tenure, waiters, desk);
        let token = tenure.claim.token;
        let (Ok(index) | Err(index)) = self.position(token);
        self.all.insert(index, tenure);
        self.with(token, desk, |_, _| ());
    }

    /// Lets the first waiters join the latest grant while that is new, or have it if it is reserved.
    pub fn share(&mut self, waiters: &mut Waiters, desk: &mut Desk) {
        if let Some(latest) = self.all.last_mut() {
            let was_reserved = latest.holds().len() == 0;
            self.owners.admit_more(latest, waiters, desk);
            if was_reserved {
                let token = latest.claim.token;
                self.with(token, desk, |_, _| ());
            }
        }
    }

    /// Applies `change` to the tenure of `token`, and does whatever that or the time calls for.
    pub fn with<R>(
        &mut self,
        token: Token,
        desk: &mut Desk,
        change: impl FnOnce(&mut Tenure, &mut Desk) -> R,
    ) -> Option<R> {
        let index = self.position(token).ok()?;
        let tenure = &mut self.all[index];
        let result = change(tenure, desk);
        if !tenure.advance(desk) {
            self.lose(token, Loss::Expired, desk);
        }
        Some(result)
    }

    /// The last guard of `hold` is gone. Returns its tenure, and whom to tell, if nobody else here
    /// has a use for it. If it `is_wanted`, a task is about to ask for it.
    pub fn vacate(
        &mut self,
        hold: &Arc<Hold>,
        reply: Option<Reply>,
        is_wanted: bool,
        waiters: &mut Waiters,
        desk: &mut Desk,
    ) -> Option<(Box<Tenure>, Option<Releaser>)> {
        let index = self.position(hold.token).ok()?;
        let tenure = &mut self.all[index];
        let deadline = tenure.dismiss(hold, desk);
        self.owners.forget(hold);
        if deadline.is_some() {
            self.owners.admit_more(tenure, waiters, desk);
        }
        let caller = reply.zip(deadline);
        if tenure.holds().len() == 0 {
            let may_reserve = is_wanted && deadline.is_some() && waiters.first().is_none();
            if !may_reserve || !tenure.reserve(desk) {
                return Some((self.all.remove(index), caller));
            }
            tenure.advance(desk);
        }
        if let Some((reply, _)) = caller {
            let _ = reply.send(Ok(()));
        }
        None
    }

    pub fn verified(&mut self, verification: &Verification, desk: &mut Desk) {
        let unconfirmed = |tenure: &mut Box<Tenure>| {
            (!tenure.verified(verification, desk)).then_some(tenure.claim.token)
        };
        for token in self
            .all
            .iter_mut()
            .filter_map(unconfirmed)
            .collect::<Vec<_>>()
        {
            self.with(token, desk, |tenure, desk| tenure.confirm_now(desk));
        }
    }

    pub fn lose(&mut self, token: Token, cause: Loss, desk: &mut Desk) {
        if let Ok(index) = self.position(token) {
            let tenure = self.all.remove(index);
            tenure.holds().for_each(|hold| self.owners.forget(hold));
            tenure.lose(cause, desk);
        }
    }

    /// The server has granted `access`, which it would not while a hold that excludes it stood.
    pub fn make_way_for(&mut self, access: Access, desk: &mut Desk) {
        while let Some(tenure) = self.all.first()
            && tenure.terms.access.excludes(access)
        {
            self.lose(tenure.claim.token, Loss::Taken, desk);
        }
    }
}
