//! From a guard to a ticket, and from a ticket to a guard.
//!
//! In between, the hold is on the server under the heir of its old token.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::oneshot;

use super::acquire::wait;
use super::exit::Legacy;
use super::many::LONGEST_STRIDE;
use super::state::State;
use super::{Desk, Engine, Shared, Tenure};
use crate::hold::Remains;
use crate::options::{Patience, Terms};
use crate::store::{Approach, Name, Token};
use crate::{Error, Guard, Options, Result, Ticket};

impl Engine {
    pub(crate) async fn redeem_ticket(
        &self,
        ticket: &Ticket,
        mut options: Options,
    ) -> Result<Guard> {
        let shared = self.shared();
        options.access = ticket.access;
        let (terms, patience, bounds) = options.resolve(&shared.context.config)?;
        let patience = Patience {
            waits_out_pause: patience.waits_out_pause,
            ..Patience::NONE
        };
        let redeem = async |(name, token): &(Name, Token)| {
            let terms = Terms {
                bypass: Some(Approach::Redeem(*token)),
                reenters: false,
                private: true,
                ..terms.clone()
            };
            match wait(shared, name.clone(), self.owner, &terms, &patience).await {
                Err(Error::Timeout { .. }) => Err(Error::lost(name)),
                result => result.map(|(guard, _)| guard),
            }
        };
        let call = async {
            // The first name decides between rivals.
            let (first, rest) = ticket.holds.split_at(1);
            let mut held = try_join_all(first.iter().map(&redeem)).await?;
            let the_rest = async {
                for stride in rest.chunks(LONGEST_STRIDE) {
                    held.extend(try_join_all(stride.iter().map(&redeem)).await?);
                }
                Guard::unite(&held, terms.lease).await
            };
            match the_rest.await {
                Ok(()) => {}
                // Nobody will ever redeem it whole.
                Err(lost @ Error::Lost { .. }) => {
                    drop((
                        held,
                        Orphans {
                            shared,
                            holds: ticket.holds.clone(),
                        },
                    ));
                    return Err(lost);
                }
                Err(error) => return Err(error),
            }
            // Up to here, a hold that is dropped goes back to the ticket.
            let spend = |tenure: &mut Tenure, _: &mut Desk| tenure.claim.legacy = Legacy::Nothing;
            shared.update(|state| {
                held.iter()
                    .for_each(|part| _ = state.with_tenure(&part.hold, spend))
            });
            Guard::of_all(held)
        };
        let first = ticket.holds.first().map_or("", |(name, _)| name);
        self.deliver((first, terms.access), &Patience::NONE, &bounds, pin!(call))
            .await
    }
}

impl Shared {
    /// Gives up `parts`, each the guard of one name, and leaves their holds to a redeemer.
    pub async fn issue_ticket(self: &Arc<Self>, mut parts: Vec<Guard>) -> Result<Ticket> {
        self.update(|state| {
            parts
                .iter()
                .try_for_each(|part| check_transferable(part, state))
        })?;
        if let [only] = &mut parts[..]
            && let Some(own) = self.read_alone(only).await?
        {
            *only = own;
        }
        let mut orphans = Orphans {
            shared: self,
            holds: Vec::with_capacity(parts.len()),
        };
        let (access, mut answers) = (parts.first().map(|part| part.access), Vec::new());
        self.update(|state| {
            for part in &mut parts {
                let (reply, answer) = oneshot::channel();
                answers.push(answer);
                // An owner may have re-entered since the check.
                if part.leave_if_last() {
                    let hold = &part.hold;
                    state.with_tenure(hold, |tenure, _| {
                        tenure.stop_passing();
                        tenure.claim.legacy = Legacy::Ticket(hold.token);
                    });
                    state.left([(hold, Remains::Nothing, Some(reply))]);
                    orphans.holds.push((hold.name.clone(), hold.token));
                }
            }
        });
        for (part, answer) in parts.iter().zip(answers) {
            part.hear(answer).await?;
        }
        Ok(Ticket {
            access: access.unwrap_or_default(),
            holds: std::mem::take(&mut orphans.holds),
        })
    }

    /// A hold of its own for a reader that shares one with other tasks.
    async fn read_alone(self: &Arc<Self>, reader: &Guard) -> Result<Option<Guard>> {
        let hold = &reader.hold;
        let shared_terms = self.update(|state| {
            state.with_tenure(hold, |tenure, desk| {
                tenure.stop_passing();
                (tenure.holds().len() > 1).then(|| tenure.terms_from_now(desk))
            })
        });
        let Some(mut terms) = shared_terms.flatten() else {
            return Ok(None);
        };
        terms.bypass = Some(Approach::Beside(hold.token));
        (terms.reenters, terms.private) = (false, true);
        match wait(
            self,
            hold.name.clone(),
            None,
            &terms,
            &Patience::AFTER_PAUSE,
        )
        .await
        {
            Err(Error::Timeout { .. }) => Err(reader.lost_error()),
            result => result.map(|(guard, _)| Some(guard)),
        }
    }
}

fn check_transferable(part: &Guard, state: &mut State) -> Result<()> {
    let has_heir = |tenure: &mut Tenure, desk: &mut Desk| tenure.claim.retained(desk.now).is_some();
    let obstacle = if part.hold_count() > 1 {
        "other guards have re-entered it"
    } else if state.with_tenure(&part.hold, has_heir) == Some(true) {
        "a redeemer would not keep to its period or its `hold_at_least`"
    } else {
        return Ok(());
    };
    let name = part.name();
    Err(Error::Invalid(format!(
        "lock {name:?} cannot become a ticket: {obstacle}"
    )))
}

/// Holds that wait for a redeemer, and that no ticket leads to. Dropping this frees them.
struct Orphans<'a> {
    shared: &'a Arc<Shared>,
    holds: Vec<(Name, Token)>,
}

impl Drop for Orphans<'_> {
    fn drop(&mut self) {
        if !self.holds.is_empty() {
            self.shared.clean_up(|state| {
                for (name, token) in &self.holds {
                    state.desk.revoke_ticket(name, *token);
                }
            });
        }
    }
}
