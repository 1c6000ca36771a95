//! Many names under one guard.
//!
//! A call waits for a name only while it holds none that sorts after it, so no two calls can wait
//! for each other.

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::pin::pin;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::Engine;
use super::acquire::{Waiting, with_its_lease};
use super::caller::Caller;
use crate::options::{Patience, Terms};
use crate::store::Name;
use crate::{Access, Error, Guard, Options, Result, millis};

const MAX_NAMES: usize = 10_000;
/// The most names that are tried at a time, so that renewals are not stuck behind them.
pub const LONGEST_STRIDE: usize = 1000;

impl Engine {
    pub(crate) async fn take_all(&self, names: &[String], options: Options) -> Result<Guard> {
        let shared = self.shared();
        let (mut terms, patience, bounds) = options.resolve(&shared.context.config)?;
        if terms.access != Access::Exclusive {
            return Err(Error::Invalid(
                "many names are only ever taken exclusively".into(),
            ));
        }
        let names = sorted(names)?;
        terms.set = Some(NonZeroU64::MIN | FixedState::default().hash_one(&names));
        let first = names.first().map_or("", |name| name);
        let call = pin!(self.take_sorted(&names, &terms, patience));
        self.deliver((first, terms.access), &patience, &bounds, call)
            .await
    }

    async fn take_sorted(
        &self,
        names: &[Name],
        terms: &Terms,
        patience: Patience,
    ) -> Result<Guard> {
        let shared = self.shared();
        let (started, wait) = (shared.now(), patience.longest());
        let paused = || match patience.waits_out_pause {
            true => shared.update(|state| state.desk.pauses.elapsed(state.desk.now)),
            false => Duration::ZERO,
        };
        let paused_before = paused();
        let rest_of_wait = || Patience {
            wait: started + wait + paused().saturating_sub(paused_before) - shared.now(),
            ..patience
        };
        let mut held = Vec::with_capacity(names.len());
        loop {
            let attempt = async {
                self.gather(names, &mut held, terms, rest_of_wait).await?;
                Guard::unite(&held, terms.lease).await
            };
            match attempt.await {
                Ok(()) => return Guard::of_all(held),
                // A lease can run out while the call waits for a later name.
                Err(Error::Lost { .. } | Error::Unreachable(_))
                    if held.len() == names.len() && !rest_of_wait().wait.is_zero() =>
                {
                    held.truncate(held.iter().take_while(|guard| guard.is_held()).count());
                    tokio::time::sleep(millis(1)).await;
                }
                Err(Error::Lost { name }) => {
                    let cause = format!("{name:?} was lost before all the names were confirmed");
                    return Err(Error::Unreachable(cause));
                }
                Err(Error::Timeout {
                    name,
                    held_by_this_task,
                    ..
                }) => {
                    return Err(Error::Timeout {
                        name,
                        waited: shared.now() - started,
                        held_by_this_task,
                    });
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Takes the names that are not `held` yet: many at a time while they are free.
    async fn gather(
        &self,
        names: &[Name],
        held: &mut Vec<Guard>,
        terms: &Terms,
        patience: impl Fn() -> Patience,
    ) -> Result<()> {
        let mut stride = LONGEST_STRIDE;
        while let rest @ [next, ..] = &names[held.len()..] {
            let tries = self.try_together(&rest[..rest.len().min(stride)], terms);
            stride = LONGEST_STRIDE.min(4 * stride);
            if tries.is_empty() {
                held.push(
                    self.take_on(next, self.in_scope(next, terms), terms, &patience())
                        .await?,
                );
            }
            for tried in tries {
                match tried.guard().await {
                    Ok((guard, entry, _)) => held.push(with_its_lease(guard, entry, terms).await?),
                    Err(error) if is_worth_a_wait(&error, patience()) => {
                        stride = 1;
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// Tries `names` in one batch, up to the first that this client is busy with. There are no tries
    /// if the first name had better be waited for.
    fn try_together<'a>(&'a self, names: &'a [Name], terms: &Terms) -> Vec<Waiting<'a>> {
        let (shared, caller) = (self.shared(), Caller::current(self.owner));
        shared.update(|state| {
            let free = names
                .iter()
                .take_while(|name| !state.is_contended(name))
                .count();
            let start =
                |name| Waiting::start(shared, state, name, caller.clone(), terms, Patience::NONE);
            names[..if free > 1 { free } else { 0 }]
                .iter()
                .map(start)
                .collect()
        })
    }
}

fn is_worth_a_wait(error: &Error, patience: Patience) -> bool {
    match error {
        Error::Recovering { .. } => patience.waits_out_pause || !patience.wait.is_zero(),
        Error::Timeout { .. } | Error::Unreachable(_) => !patience.wait.is_zero(),
        _ => false,
    }
}

fn sorted(names: &[String]) -> Result<Vec<Name>> {
    let count = names.len();
    if !(1..=MAX_NAMES).contains(&count) {
        return Err(Error::Invalid(format!(
            "one call takes 1 to {MAX_NAMES} names, and this one has {count}"
        )));
    }
    let mut names = names
        .iter()
        .map(|name| Name::new(name))
        .collect::<Result<Vec<_>>>()?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}
