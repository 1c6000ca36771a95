//! From a call for one name to its guard.

use std::pin::{Pin, pin};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::caller::Caller;
use super::state::State;
use super::waiter::{Admittance, Entry, WaiterId};
use super::{Engine, Shared, place};
use crate::hold::OwnerId;
use crate::options::{Bounds, Patience, Terms};
use crate::scope::{self, Held};
use crate::store::Name;
use crate::time::Moment;
use crate::{Access, Error, Guard, Options, Result, telemetry};

impl Engine {
    pub(crate) fn take(&self, name: &str, options: Options) -> impl Future<Output = Result<Guard>> {
        // Resolved outside, so that the future of the hottest call does not carry both forms.
        let resolved = options.resolve(&self.shared().context.config);
        async move {
            let (terms, patience, bounds) = resolved.as_ref().map_err(Error::clone)?;
            let held = self.in_scope(name, terms);
            // The usual re-entry has nothing to wait for, to report or to ask the server.
            if let Some(held) = held
                .as_ref()
                .filter(|held| !held.hold.fixed && !terms.private)
                && let Some(guard) = self.try_reenter(held, terms.access)?
            {
                return Ok(guard);
            }
            let call = pin!(async {
                match bounds.period {
                    Some(length) => Box::pin(self.take_period(name, length, terms, patience)).await,
                    None => self.take_on(name, held, terms, patience).await,
                }
            });
            self.deliver((name, terms.access), patience, bounds, call)
                .await
        }
    }

    pub(super) fn in_scope(&self, name: &str, terms: &Terms) -> Option<Arc<Held>> {
        scope::find(self.shared().context.client, name).filter(|_| terms.reenters)
    }

    /// What every `call` for a lock ends with.
    pub(super) async fn deliver(
        &self,
        lock: (&str, Access),
        patience: &Patience,
        bounds: &Bounds,
        call: Pin<&mut impl Future<Output = Result<Guard>>>,
    ) -> Result<Guard> {
        let guard = telemetry::waiting(self.shared(), lock, patience.wait.is_zero(), call).await?;
        if *bounds != Bounds::default() {
            Box::pin(guard.bound(*bounds, self.shared().now())).await?;
        }
        Ok(guard)
    }

    pub(super) async fn take_on(
        &self,
        name: &str,
        held: Option<Arc<Held>>,
        terms: &Terms,
        patience: &Patience,
    ) -> Result<Guard> {
        let (guard, entry) = match held {
            Some(held) => (
                Box::pin(self.reenter(&held, terms.access, patience)).await?,
                Entry::Again,
            ),
            None => wait(self.shared(), Name::new(name)?, self.owner, terms, patience).await?,
        };
        with_its_lease(guard, entry, terms).await
    }

    async fn reenter(&self, held: &Held, access: Access, patience: &Patience) -> Result<Guard> {
        if let Some(guard) = self.try_reenter(held, access)? {
            return Ok(guard);
        }
        let waited = patience.longest();
        let turn = held.turns.clone().acquire_many_owned(scope::share(access));
        let turn = tokio::time::timeout(waited, turn)
            .await
            .map_err(|_| Error::Timeout {
                name: held.hold.name.to_string(),
                waited,
                held_by_this_task: true,
            })?;
        self.enter(held, turn.ok(), access)
    }

    /// `None` if the caller has to wait for its turn.
    fn try_reenter(&self, held: &Held, access: Access) -> Result<Option<Guard>> {
        if access == Access::Exclusive && held.access != access {
            return Err(Error::write_inside_read(&held.hold.name));
        }
        // An explicit owner counts its own guards, and they need not take turns.
        if self.owner.is_some() && self.owner == held.hold.owner {
            return self.enter(held, None, access).map(Some);
        }
        let turn = held
            .turns
            .clone()
            .try_acquire_many_owned(scope::share(access));
        let enter = |turn| self.enter(held, Some(turn), access);
        turn.ok().map(enter).transpose()
    }

    /// The `turn` keeps the other re-entries at its level out.
    fn enter(
        &self,
        held: &Held,
        turn: Option<OwnedSemaphorePermit>,
        access: Access,
    ) -> Result<Guard> {
        held.hold.enter(access, self.shared().now())?;
        let mut guard = Guard::new(self.shared().clone(), held.hold.clone(), access);
        guard.turn = turn;
        Ok(guard)
    }
}

pub async fn wait(
    shared: &Arc<Shared>,
    name: Name,
    owner: Option<OwnerId>,
    terms: &Terms,
    patience: &Patience,
) -> Result<(Guard, Entry)> {
    let (mut patience, mut give_up) = (*patience, None);
    loop {
        let caller = Caller::current(owner);
        let (waiting, arrived) = shared.update(|state| {
            (
                Waiting::start(shared, state, &name, caller, terms, patience),
                state.desk.now,
            )
        });
        let (guard, entry, fresh_until) = waiting.guard().await?;
        let now = shared.now();
        if now <= fresh_until {
            return Ok((guard, entry));
        }
        // This task was not polled for a good part of the lease. A hold that no queue would give
        // again is renewed, and any other is given back.
        if terms.bypass.is_some() {
            Box::pin(guard.extend(terms.lease)).await?;
            return Ok((guard, entry));
        }
        let give_up = *give_up.get_or_insert(fresh_until.max(arrived + patience.longest()));
        if now > give_up + shared.context.config.timeout {
            return Err(place::too_slow(terms.lease));
        }
        patience.wait = give_up - now;
    }
}

/// Gives a guard that re-entered a fixed lease the lease that it asked for.
pub async fn with_its_lease(mut guard: Guard, entry: Entry, terms: &Terms) -> Result<Guard> {
    if entry == Entry::First || !guard.hold.fixed {
        return Ok(guard);
    }
    guard.renews_fixed_lease = !terms.fixed;
    let renewal = guard.renew_each(|tenure, desk| {
        if !terms.fixed {
            tenure.start_renewing(terms.lease, desk);
        }
        Ok(tenure.lengthen(terms.lease, desk))
    });
    Box::pin(renewal).await?;
    Ok(guard)
}

/// A caller's place among the waiters. Dropping it leaves nothing behind.
pub struct Waiting<'a> {
    shared: &'a Arc<Shared>,
    name: &'a Name,
    access: Access,
    id: WaiterId,
    answer: Option<oneshot::Receiver<Result<Admittance>>>,
}

impl<'a> Waiting<'a> {
    pub fn start(
        shared: &'a Arc<Shared>,
        state: &mut State,
        name: &'a Name,
        caller: Caller,
        terms: &Terms,
        patience: Patience,
    ) -> Self {
        let (reply, answer) = oneshot::channel();
        Self {
            shared,
            name,
            access: terms.access,
            id: state.arrive(name, caller, terms.clone(), patience, reply),
            answer: Some(answer),
        }
    }

    /// Also says until when the guard has two thirds of its validity left.
    pub async fn guard(mut self) -> Result<(Guard, Entry, Moment)> {
        let answer = self.answer.as_mut().ok_or(Error::Closed)?.await;
        self.answer = None;
        let Admittance {
            hold,
            entry,
            fresh_until,
        } = answer.unwrap_or(Err(Error::Closed))?;
        hold.collect();
        Ok((
            Guard::new(self.shared.clone(), hold, self.access),
            entry,
            fresh_until,
        ))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(answer) = &mut self.answer else {
            return;
        };
        self.shared.clean_up(|state| match answer.try_recv() {
            Ok(Ok(Admittance { hold, .. })) => state.left([(&hold, hold.leave(self.access), None)]),
            _ => state.cancel(self.name, self.id),
        });
    }
}
