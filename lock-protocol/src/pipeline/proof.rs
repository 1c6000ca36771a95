//! Looks for proof that shortens a pause. It only reads, and whatever fails here is simply no proof.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::recovery::{ClockReading, FormerPrimary, Found};
use lock_core::time::Moment;
use lock_core::{Result, millis};

use super::Pipeline;
use super::look::Look;
use super::slot_proof::Proofs;
use crate::connection::{Address, Connection, Reply, ask, ask_all, within};
use crate::discovery::{Primary, cluster};
use crate::keys::RecordKey;
use crate::server_info::{self, Info};
use crate::wire::{Marker, ReadOptions, RecordReading};

/// How long a former primary or owner may take to step down. A pause counts from before this wait,
/// but holders cannot take their locks back during it.
pub const STEP_DOWN_TIME: Duration = millis(700);
pub const STEP_DOWN_POLL: Duration = millis(20);

/// What another server says.
pub struct Peer {
    pub info: Info,
    pub clock: ClockReading,
    pub records: Vec<RecordReading>,
    /// On Cluster, the primaries as it sees them.
    pub primaries: Vec<Primary>,
}

impl Pipeline {
    /// Adds to `look` what takes more than one look at the server itself.
    pub(super) async fn gather_proofs(
        &self,
        connection: &dyn Connection,
        look: &mut Look,
    ) -> Result<Proofs> {
        // A server that is silent must not keep this one from being used, or even connected to.
        let config = &self.common.context.config;
        let deadline = self.now() + config.timeout.min(config.connect_timeout / 2);
        look.observation.former_primary =
            self.find_former_primary(connection, look, deadline).await?;
        let seen = &mut look.observation;
        if seen.is_local && seen.record == Found::Nothing && seen.predecessor.is_none() {
            let key = look
                .copies
                .first()
                .map_or(RecordKey::Whole, |copy| copy.key);
            let question = self.marker().ask(&self.common.keys, key);
            let reply = within(
                self.common.context.config.timeout,
                ask(connection, question),
            )
            .await?;
            if !matches!(reply, Reply::Error(message) if message.starts_with("NOSCRIPT")) {
                seen.record = Found::Damage;
            }
        }
        Ok(match &self.common.cluster {
            Some(cluster) => self.ask_former_owners(cluster, look, deadline).await,
            None => Proofs::default(),
        })
    }

    pub(super) fn marker(&self) -> Marker {
        Marker::of(&self.common.keys, self.common.connector.database())
    }

    /// The server that the record was written on, if this one has taken over and that one follows it.
    async fn find_former_primary(
        &self,
        connection: &dyn Connection,
        look: &Look,
        deadline: Moment,
    ) -> Result<Option<FormerPrimary>> {
        let before = look.stored.as_ref().and_then(|stored| stored.record.server);
        let (Some(before), Some(server), Some(info)) =
            (before, look.observation.server, &look.info)
        else {
            return Ok(None);
        };
        // A server that has restarted from a snapshot continues its own history.
        let has_taken_over = server.identity.process != before.process
            && server
                .promotion
                .is_some_and(|promotion| promotion.previous == before.history);
        let (mut replicas, give_up) = (info.replicas.clone(), self.now() + STEP_DOWN_TIME);
        while has_taken_over && self.now() < give_up {
            for peer in join_all(
                replicas
                    .iter()
                    .map(|replica| self.visit(replica, &[], deadline)),
            )
            .await
            {
                if let Some(Peer { info, clock, .. }) = peer
                    && let Some(former) =
                        info.server.filter(|s| s.identity.process == before.process)
                    && info.is_replica
                    && former.identity.history == server.identity.history
                {
                    return Ok(Some(FormerPrimary {
                        server: former,
                        clock,
                    }));
                }
            }
            tokio::time::sleep(STEP_DOWN_POLL).await;
            let replies = ask_all(connection, server_info::commands().into());
            let replies = within(self.common.context.config.timeout, replies).await?;
            replicas = Info::parse(&replies)
                .map(|info| info.replicas)
                .unwrap_or_default();
        }
        Ok(None)
    }

    /// Reads `INFO` and the records with these `keys` at `address`, over a connection of its own.
    pub(super) async fn visit(
        &self,
        address: &Address,
        keys: &[RecordKey],
        deadline: Moment,
    ) -> Option<Peer> {
        let visit = async {
            let connection = self.common.connector.connect(address).await?;
            let read = |key: &RecordKey| {
                RecordReading::command(&self.common.keys, *key, None, ReadOptions::default())
            };
            let slots = self.common.cluster.as_ref().map(|_| cluster::command());
            let commands = keys
                .iter()
                .map(read)
                .chain(server_info::commands())
                .chain(slots);
            let (asked, replies) = (self.now(), ask_all(&*connection, commands.collect()));
            Ok((asked, replies.await?))
        };
        let (asked, replies) = within(deadline - self.now(), visit).await.ok()?;
        let (records, rest) = replies.split_at(keys.len());
        let (info, slots) = rest.split_at(server_info::COMMANDS);
        let info = Info::parse(info)?;
        let decode = |(key, reply): (&RecordKey, _)| RecordReading::decode(*key, reply, None);
        Some(Peer {
            clock: ClockReading {
                time: info.time,
                asked,
                arrived: self.now(),
            },
            info,
            records: keys.iter().zip(records).filter_map(decode).collect(),
            primaries: match slots.first() {
                Some(slots) => cluster::primaries(slots, address)?,
                None => Vec::new(),
            },
        })
    }
}
