use std::collections::VecDeque;

use foldhash::HashMap;

use super::waiter::{Waiter, WaiterId};
use crate::hold::OwnerId;
use crate::time::Moment;

/// The tasks that wait for one name, in order of arrival.
#[derive(Default)]
pub struct Waiters {
    /// One that leaves from the middle leaves a gap, so that the others need not move. The first
    /// entry is never a gap.
    entries: VecDeque<(WaiterId, Option<Waiter>)>,
    count: usize,
    last_tries: usize,
    /// How many wait for each explicit owner.
    owners: Option<Box<HashMap<OwnerId, usize>>>,
}

impl Waiters {
    pub fn first(&self) -> Option<&Waiter> {
        self.entries.front()?.1.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.entries
            .iter()
            .filter_map(|(_, waiter)| waiter.as_ref())
    }

    pub fn wait_out(&mut self, until: Moment, now: Moment) {
        let waiters = self.entries.iter_mut().filter_map(|(_, w)| w.as_mut());
        waiters.for_each(|waiter| waiter.wait_out(until, now));
    }

    /// Whether anybody will go on waiting after a refusal.
    pub fn has_patient(&self) -> bool {
        self.count > self.last_tries
    }

    pub fn push(&mut self, waiter: Waiter) {
        self.count += 1;
        self.last_tries += usize::from(waiter.last_try);
        if let Some(owner) = waiter.caller.owner {
            *self
                .owners
                .get_or_insert_default()
                .entry(owner)
                .or_default() += 1;
        }
        if self.entries.capacity() == 0 {
            // Most names never see a second waiter.
            self.entries.reserve_exact(1);
        }
        self.entries.push_back((waiter.id, Some(waiter)));
    }

    fn entry(&mut self, id: WaiterId) -> Option<&mut Option<Waiter>> {
        let index = self.entries.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        self.entries.get_mut(index).map(|(_, waiter)| waiter)
    }

    /// Use [`start_last_try`](Self::start_last_try) to change that field.
    pub fn get(&mut self, id: WaiterId) -> Option<&mut Waiter> {
        self.entry(id)?.as_mut()
    }

    pub fn start_last_try(&mut self, id: WaiterId) {
        let started = self
            .get(id)
            .is_some_and(|waiter| !std::mem::replace(&mut waiter.last_try, true));
        self.last_tries += usize::from(started);
    }

    pub fn pop(&mut self) -> Option<Waiter> {
        let (_, waiter) = self.entries.pop_front()?;
        Some(self.removed(waiter?))
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.entry(id)?.take()?;
        Some(self.removed(waiter))
    }

    fn removed(&mut self, waiter: Waiter) -> Waiter {
        self.count -= 1;
        self.last_tries -= usize::from(waiter.last_try);
        if let (Some(owner), Some(owners)) = (waiter.caller.owner, &mut self.owners)
            && let Some(others @ 1..) = owners.remove(&owner).map(|count| count - 1)
        {
            owners.insert(owner, others);
        }
        while self
            .entries
            .front()
            .is_some_and(|(_, waiter)| waiter.is_none())
        {
            self.entries.pop_front();
        }
        if self.entries.len() > 2 * self.count {
            self.entries.retain(|(_, waiter)| waiter.is_some());
        }
        waiter
    }

    /// Those that are on their last try and `fail`, which is also given their position.
    pub fn last_tries(&self, fail: impl Fn(usize, &Waiter) -> bool) -> Vec<WaiterId> {
        let tries = self.iter().enumerate().filter(|(_, w)| w.last_try);
        let failing = tries.take(self.last_tries).filter(|(at, w)| fail(*at, w));
        failing.map(|(_, waiter)| waiter.id).collect()
    }

    /// Those of `owner`.
    pub fn of(&self, owner: OwnerId) -> Vec<WaiterId> {
        let count = self.owners.as_ref().and_then(|owners| owners.get(&owner));
        let own = self.iter().filter(|w| w.caller.owner == Some(owner));
        own.take(*count.unwrap_or(&0)).map(|w| w.id).collect()
    }
}
