//! Looks for proof that shortens a pause. It only reads, and whatever fails here is simply no proof.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::recovery::{ClockReading, FormerPrimary, Found};
use lock_core::time::Moment;
use lock_core::{Result, millis};

use super::Pipeline;
use super::look::{Look, record_keys, records_in};
use crate::connection::{Address, Connection, Reply, ask, ask_all, within};
use crate::discovery::{Primary, cluster};
use crate::keys::RecordKey;
use crate::server_info::{self, Info};
use crate::slots::{self, Owner, SlotMap};
use crate::wire::{Marker, ReadOptions, RecordReading};

/// How long a former primary or owner may take to step down. A pause counts from before this wait,
/// but holders cannot take their locks back during it.
const STEP_DOWN_TIME: Duration = millis(700);
const STEP_DOWN_POLL: Duration = millis(20);

/// What other primaries of a Cluster have shown.
#[derive(Default)]
pub struct Proofs {
    /// What their records say of any slot.
    pub hearsay: SlotMap,
    /// Former owners of this primary's slots that have lost nothing, and have let go of them.
    pub intact_owners: Vec<Owner>,
}

/// What another server says.
struct Peer {
    info: Info,
    clock: ClockReading,
    records: Vec<RecordReading>,
    /// On Cluster, the primaries as it sees them.
    primaries: Vec<Primary>,
}

type Peers = BTreeMap<Address, Option<Peer>>;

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
        Ok(match self.common.cluster {
            Some(_) => self.ask_former_owners(look, deadline).await,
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

    /// Asks the last known owners of the slots that have arrived, and if that is not enough, all primaries.
    async fn ask_former_owners(&self, look: &mut Look, deadline: Moment) -> Proofs {
        let primaries = self
            .common
            .cluster
            .as_ref()
            .map(|cluster| cluster.primaries.lock().clone());
        let mut others = primaries.unwrap_or_default();
        others.retain(|primary| primary.address != self.address);
        let (mut proofs, mut peers) = (Proofs::default(), Peers::new());
        let give_up = self.now() + STEP_DOWN_TIME;
        loop {
            let (known, held) = self.known_slots(look, &proofs.hearsay);
            let arrivals = slots::arrivals(&look.owned, &held, &known);
            let owners = || {
                arrivals
                    .iter()
                    .filter_map(|(range, last)| Some((range, &(*last)?.owner)))
            };
            // The slot that has been away and come back has no owner to ask.
            let owners = || owners().filter(|(_, owner)| owner.node != self.node_id);
            let has_let_go = |range, owner: &Owner| match peers.get(&owner.address) {
                Some(Some(peer)) => !peer.claims(owner, range),
                _ => true,
            };
            let slow: Vec<&Owner> = owners()
                .filter(|(r, o)| !has_let_go(*r, o))
                .map(|(_, o)| o)
                .collect();
            let is_intact = |owner: &&Owner| {
                !slow.contains(owner) && self.is_intact(owner, look, &peers, &others)
            };
            proofs.intact_owners = owners()
                .map(|(_, owner)| owner)
                .filter(is_intact)
                .cloned()
                .collect();

            let is_proven = |last: &Option<&slots::Custody>| {
                last.is_some_and(|c| proofs.intact_owners.contains(&c.owner))
            };
            let mut unasked: Vec<&Address> = owners().map(|(_, owner)| &owner.address).collect();
            unasked.retain(|address| !peers.contains_key(address));
            if unasked.is_empty() && !arrivals.iter().all(|(_, last)| is_proven(last)) {
                unasked.extend(
                    others
                        .iter()
                        .map(|p| &p.address)
                        .filter(|a| !peers.contains_key(a)),
                );
            }
            if unasked.is_empty() && self.now() < give_up && !slow.is_empty() {
                tokio::time::sleep(STEP_DOWN_POLL).await;
                unasked.extend(slow.iter().map(|owner| &owner.address));
            }
            if unasked.is_empty() {
                // A primary that is silent may know of an earlier owner.
                look.observation.is_local &= peers.values().all(Option::is_some);
                return proofs;
            }
            unasked.sort_unstable();
            unasked.dedup();
            let visit = async |address: &Address| {
                let primary = others.iter().find(|primary| primary.address == *address);
                let slots = primary
                    .zip(self.common.cluster.as_ref())
                    .map(|(p, c)| c.slots_of(p));
                (
                    address.clone(),
                    self.visit(address, &record_keys(&slots.unwrap_or_default()), deadline)
                        .await,
                )
            };
            let mut visits = Vec::new();
            for address in unasked {
                visits.push(visit(address));
            }
            for (address, peer) in join_all(visits).await {
                for stored in peer.iter().flat_map(|peer| records_in(&peer.records)) {
                    slots::merge(&mut proofs.hearsay, &stored.slots);
                }
                peers.insert(address, peer);
            }
        }
    }

    /// Whether `owner` has lost nothing since it was described, and its keys are as safe here.
    fn is_intact(&self, owner: &Owner, look: &Look, peers: &Peers, others: &[Primary]) -> bool {
        let (Some(Some(peer)), Some(before)) = (peers.get(&owner.address), owner.server) else {
            return false;
        };
        let mut now = Owner::of(owner.node, owner.address.clone(), Some(&peer.info));
        let succeeds_it = |info: Option<&Info>| {
            let server = info.and_then(|info| info.server);
            server.is_none_or(|server| {
                server
                    .promotion
                    .is_some_and(|p| p.previous == before.history)
            })
        };
        let has_kept_its_history = match peer.info.is_replica {
            // A primary that has lost its last slot becomes a replica, but so does one that was replaced.
            true => {
                let others = others.iter().filter(|other| other.address != owner.address);
                let mut infos =
                    others.map(|other| Some(&peers.get(&other.address)?.as_ref()?.info));
                !succeeds_it(look.info.as_ref()) && !infos.any(succeeds_it)
            }
            false => peer.info.server.is_some_and(|s| s.promotion.is_none()),
        };
        if let Some(server) = now.server.as_mut().filter(|_| has_kept_its_history) {
            server.history = before.history;
        }
        now == *owner
            && peer.info.has_migrated
            && owner.eviction >= self.owner(look).eviction
            // Expiries are absolute, so a clock that is ahead would end leases early.
            && !look.observation.clock.has_jumped(&peer.clock)
    }

    /// Reads `INFO` and the records with these `keys` at `address`, over a connection of its own.
    async fn visit(&self, address: &Address, keys: &[RecordKey], deadline: Moment) -> Option<Peer> {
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

impl Peer {
    /// Whether it takes itself, as `owner`, to have any of `range`.
    fn claims(&self, owner: &Owner, range: &std::ops::RangeInclusive<u16>) -> bool {
        let itself = self
            .primaries
            .iter()
            .filter(|p| server_info::hash_of(&p.node) == owner.node);
        let mut slots = itself.flat_map(|primary| &primary.slots);
        slots.any(|own| own.start().0 <= *range.end() && *range.start() <= own.end().0)
    }
}
