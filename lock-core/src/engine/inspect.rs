//! `info`, `scan` and `force_unlock`.

use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};

use super::Engine;
use crate::recovery::Pause;
use crate::store::{Fence, HoldState, Name, Outcome, Snapshot, Stored, Token};
use crate::time::backoff;
use crate::{ClientHold, Error, Holder, LockInfo, Result};

/// A listing asks about this many names at a time, so that renewals are not stuck behind it.
const PAGE: usize = 500;

impl Engine {
    pub(crate) async fn describe(&self, name: &str) -> Result<Option<LockInfo>> {
        let name = Name::new(name)?;
        let snapshot = self.snapshot(&name).await?;
        Ok(self.present(&name, snapshot))
    }

    /// The pause that keeps this client from the lock `name`, if there is one. It writes nothing.
    #[doc(hidden)]
    pub async fn pause(&self, name: &str) -> Result<Option<Pause>> {
        Ok(self.snapshot(&Name::new(name)?).await?.pause)
    }

    pub(crate) fn describe_all<'a>(&'a self, prefix: &'a str) -> BoxStream<'a, Result<LockInfo>> {
        let describe_page = move |page: Vec<Name>| async move {
            let found = try_join_all(page.iter().map(|name| self.describe(name))).await?;
            Ok::<_, Error>(stream::iter(found.into_iter().flatten().map(Ok)))
        };
        let pages = move |names| stream::iter(names).chunks(PAGE).then(describe_page);
        let pages = self.names(prefix).map_ok(pages).try_flatten_stream();
        pages.try_flatten().boxed()
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        if !prefix.is_empty() {
            Name::new(prefix)?;
        }
        self.shared().update(|state| state.check_open())?;
        let mut names = self.shared().store.names(prefix).await?;
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// Looks first and then breaks the very holds that it saw, so a repeat cannot hit the next one.
    pub(crate) async fn break_lock(
        &self,
        name: &str,
        fence: Option<u64>,
    ) -> Result<Option<LockInfo>> {
        let name = Name::new(name)?;
        let mut snapshot = self.snapshot(&name).await?;
        if let Some(fence) = fence.map(Fence::of_guard) {
            snapshot
                .holders
                .retain(|(_, stored)| stored.fence() == Some(fence));
        }
        // Under a short prefix, the name may be that of an application's data.
        let is_foreign = |(_, stored): &(Token, Stored)| stored.fence().is_none();
        if snapshot.time_left.is_none() && snapshot.holders.iter().any(is_foreign) {
            return Err(Error::Refused(format!(
                "the key of {:?} is no lock: another program wrote it, and it never expires. If it \
                 has to go, delete it with that program or with `DEL`",
                &*name
            )));
        }
        let victims: Vec<Token> = snapshot.holders.iter().map(|(token, _)| *token).collect();
        let info = self.present(&name, snapshot);
        // A holder that lets go at this moment, or on hearing of the break, may leave an heir.
        for token_of in [|token| token, Token::heir] {
            let breaks = victims
                .iter()
                .map(|victim| self.query(&name, Some(token_of(*victim))));
            try_join_all(breaks).await?;
        }
        Ok(info.filter(|_| !victims.is_empty()))
    }

    pub(super) async fn snapshot(&self, name: &Name) -> Result<Snapshot> {
        match self.query(name, None).await? {
            Outcome::Seen(snapshot) => Ok(*snapshot),
            _ => Err(Error::senseless_reply()),
        }
    }

    async fn query(&self, name: &Name, victim: Option<Token>) -> Result<Outcome> {
        let shared = self.shared();
        let timeout = shared.context.config.timeout;
        let mut last_error = None;
        let keep_asking = async {
            for failures in 1.. {
                let answer = shared.update(|state| state.query(name, victim));
                match answer.await {
                    Ok(Outcome::Failed(failure)) if failure.error.is_unreachable() => {
                        last_error = Some(failure.error.clone());
                    }
                    Ok(Outcome::Failed(failure)) => return Err(failure.error.clone()),
                    Ok(outcome) => return Ok(outcome),
                    Err(_) => break,
                }
                tokio::time::sleep(backoff(failures)).await;
            }
            Err(Error::Closed)
        };
        let result = tokio::time::timeout(timeout, keep_asking).await;
        result.unwrap_or_else(|_| Err(last_error.unwrap_or(Error::no_answer(timeout))))
    }

    fn present(&self, name: &Name, snapshot: Snapshot) -> Option<LockInfo> {
        let mut holders = Vec::with_capacity(snapshot.holders.len());
        for (token, stored) in snapshot.holders {
            let (origin, stake, fence, since, state) = match stored {
                Stored::Foreign(value) => {
                    holders.push(Holder::Foreign { value });
                    continue;
                }
                Stored::Client {
                    origin,
                    stake,
                    fence,
                    since,
                    state,
                } => (origin, stake, fence, since, state),
            };
            let has_period = stake
                .reservation
                .as_ref()
                .is_some_and(|r| r.period.is_some());
            let holder = match state {
                HoldState::Live => Holder::Client,
                HoldState::Ticket => Holder::Ticket,
                HoldState::Finished if has_period => Holder::FinishedPeriod,
                HoldState::Finished => Holder::Reserved,
            };
            let own = self.shared().update(|state| {
                let tenure = state.tenure(name, token);
                tenure.map(|tenure| tenure.stakes(state.desk.now))
            });
            let stakes = own.unwrap_or_else(|| vec![(stake, fence.with_passes(0))]);
            holders.extend(stakes.into_iter().map(|(stake, fence)| {
                holder(ClientHold {
                    host: origin.host.clone(),
                    address: origin.address.clone(),
                    pid: origin.pid,
                    thread: stake.about.thread.to_string(),
                    label: stake.about.label.as_deref().map(String::from),
                    access: stake.access,
                    count: stake.about.count,
                    fence,
                    held_since: since,
                })
            }));
        }
        holders.sort_by_key(|holder| holder.hold().map(|hold| hold.fence));
        (!holders.is_empty() || snapshot.waiters > 0).then(|| LockInfo {
            name: name.to_string(),
            holders,
            time_left: snapshot.time_left,
            waiters: snapshot.waiters,
        })
    }
}
