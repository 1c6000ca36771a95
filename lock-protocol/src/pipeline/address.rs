//! Finds out that a single server's address has come to lead to another.
//!
//! Most managed services move one address between servers, and connections that are open can stay on
//! the old one. Only a new connection shows where the address leads. The new server pauses for a
//! grace, so a holder that looks three times in each can follow in time.

use std::time::Duration;

use lock_core::Error;
use lock_core::store::{Event, Report};
use lock_core::time::Moment;

use super::Pipeline;
use crate::connection::{Command, Connection, ask, ask_all, within};
use crate::keys::RecordKey;
use crate::server_info::{self, Info};

#[derive(Debug, Clone, Copy, Default)]
pub struct AddressCheck {
    /// When the last dial began that led to this connection's server.
    confirmed_at: Moment,
    /// When the last dial began that has ended, in any way.
    tried_at: Moment,
    /// Since when another is wanted.
    wanted_at: Option<Moment>,
}

impl Pipeline {
    fn follows_address(&self) -> bool {
        self.common.discovery.is_none() && !self.sender.grace.is_zero() && !self.is_read_only()
    }

    /// A connection that was dialled `at` that moment has taken over.
    pub(super) fn dialled(&self, at: Moment) {
        self.address_check.send_replace(AddressCheck {
            confirmed_at: at,
            tried_at: at,
            wanted_at: None,
        });
    }

    pub(super) fn address_confirmed_at(&self) -> Moment {
        self.address_check.borrow().confirmed_at
    }

    /// Whether the address has been tried within half a grace, or need not be.
    pub(super) fn is_address_fresh(&self) -> bool {
        !self.follows_address()
            || self.now() - self.address_check.borrow().tried_at <= self.sender.grace / 2
    }

    pub(super) fn check_address(&self, now: Moment) {
        if self.follows_address() {
            let want = |check: &mut AddressCheck| {
                check.wanted_at.is_none() && check.wanted_at.replace(now).is_none()
            };
            self.address_check.send_if_modified(want);
        }
    }

    pub(super) fn check_address_if_due(&self, now: Moment) {
        let tried_at = self.address_check.borrow().tried_at;
        if now - tried_at > self.sender.grace / 3 {
            self.check_address(now);
        }
    }

    /// After an idle time, waits for the dial. One that hangs holds the answers up only briefly.
    pub(super) async fn await_address_check(&self) {
        let wanted_at = self.address_check.borrow().wanted_at;
        if let Some(wanted_at) = wanted_at.filter(|_| !self.is_address_fresh()) {
            let mut check = self.address_check.subscribe();
            let ended = check.wait_for(|check| check.wanted_at != Some(wanted_at));
            let _ = tokio::time::timeout(wanted_at + self.patience() - self.now(), ended).await;
        }
    }

    /// This client's holds are about to go on elsewhere, and would expire here under clients that have
    /// yet to follow. Without its record, the old server grants nothing for a grace.
    async fn pause_old_server(&self, connection: &dyn Connection) {
        let mut delete = Command::new("DEL");
        delete.push(|out| self.common.keys.record(RecordKey::Whole, out));
        // A server that does not answer this grants nothing either.
        let _ = within(self.patience(), ask(connection, delete)).await;
    }

    /// For how long a dial or an old server may hold this client up.
    fn patience(&self) -> Duration {
        (self.common.context.config.timeout / 2).min(self.sender.grace / 4)
    }

    /// Dials whenever that is wanted. Returns once the address leads to another primary.
    pub(super) async fn watch_address(
        &self,
        connection: &dyn Connection,
        report: Report<'_>,
    ) -> Error {
        let mut check = self.address_check.subscribe();
        let limit = self
            .common
            .context
            .config
            .connect_timeout
            .min(self.sender.grace / 2);
        loop {
            let _ = check.wait_for(|check| check.wanted_at.is_some()).await;
            let (started, known) = (self.now(), self.view.lock().process);
            let dial = async {
                let connection = self.common.connector.connect(&self.address).await?;
                Ok(Info::parse(
                    &ask_all(&*connection, server_info::commands().into()).await?,
                ))
            };
            let found = match known {
                Some(_) => within(limit, dial).await.ok().flatten(),
                None => None,
            };
            let found = found
                .filter(|info| !info.is_replica)
                .and_then(|info| info.server);
            let found = found.map(|server| server.identity.process);
            if found.is_some() && found != known {
                self.pause_old_server(connection).await;
                report(vec![Event::Replaced(self.address_confirmed_at())]);
                return Error::Unreachable("its address leads to another server now".into());
            }
            // A dial that fails says nothing about the server that this connection still reaches.
            self.address_check.send_modify(|check| {
                (check.tried_at, check.wanted_at) = (started, None);
                if found.is_some() {
                    check.confirmed_at = started;
                }
            });
        }
    }
}
