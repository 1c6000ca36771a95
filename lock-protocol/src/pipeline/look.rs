//! One look at a server: its record, then `INFO`, and on Cluster its slots.

use std::time::Duration;

use lock_core::recovery::{ClockReading, Found, Observation};
use lock_core::time::Moment;
use lock_core::{Error, Result};

use super::Pipeline;
use super::view::View;
use crate::connection::{Command, Connection, Reply, ask_all, unexpected, within};
use crate::discovery::cluster;
use crate::keys::{RecordKey, Slot};
use crate::server_info::{self, Info, Mode, unverified_refusal};
use crate::slots::{Owner, SlotSet};
use crate::wire::{Contents, ReadOptions, RecordReading, StoredRecord};

/// What a look asks for.
pub struct LookPlan {
    keys: Vec<RecordKey>,
    known: Option<StoredRecord>,
    options: ReadOptions,
}

/// What it has found.
pub struct Look {
    pub observation: Observation,
    pub info: Option<Info>,
    /// The copies of the record that could be read.
    pub copies: Vec<RecordReading>,
    /// The latest of them that was written for this server.
    pub stored: Option<StoredRecord>,
    /// On Cluster, the slots that the server says it has.
    pub owned: SlotSet,
    /// Whether its slots have changed so that the record belongs in other keys than were read.
    pub is_misplaced: bool,
}

/// Where a Cluster primary with these slots keeps its record. There are two copies, so that one can
/// be read while the slot of the other moves.
pub fn record_keys(slots: &SlotSet) -> Vec<RecordKey> {
    let ends = [
        slots.last().map(|r| *r.end()),
        slots.first().map(|r| *r.start()),
    ];
    let mut keys: Vec<_> = ends
        .into_iter()
        .flatten()
        .map(|slot| RecordKey::Node(Slot(slot)))
        .collect();
    keys.dedup();
    keys
}

impl Pipeline {
    pub(super) fn plan_look(&self, view: &mut View, trust: Duration, now: Moment) -> LookPlan {
        view.looked_at = now;
        LookPlan {
            keys: match self.common.cluster {
                Some(_) => record_keys(&view.owned),
                None => vec![RecordKey::Whole],
            },
            known: view.stored.clone(),
            options: ReadOptions {
                writes: !self.is_read_only(),
                trust,
                offers_sweep: self.needs_sweeping(view),
            },
        }
    }

    pub(super) fn look_commands(&self, plan: &LookPlan) -> Vec<Command> {
        let (known, mut options) = (plan.known.as_ref().map(|known| known.stamp), plan.options);
        let read = |key: &RecordKey| {
            let command = RecordReading::command(&self.common.keys, *key, known, options);
            options.offers_sweep = false;
            command
        };
        let records: Vec<Command> = plan.keys.iter().map(read).collect();
        let slots = self.common.cluster.as_ref().map(|_| cluster::command());
        records
            .into_iter()
            .chain(server_info::commands())
            .chain(slots)
            .collect()
    }

    /// Looks at the server with no batch.
    pub(super) async fn look(&self, connection: &dyn Connection) -> Result<Look> {
        let asked = self.now();
        let trust = self.tracker.lock().trust(self.sender.grace, asked);
        let plan = self.plan_look(&mut self.view.lock(), trust, asked);
        let replies = ask_all(connection, self.look_commands(&plan));
        let replies = within(self.common.context.config.timeout, replies).await?;
        self.read_look(&plan, &replies, asked, self.now())
    }

    /// An error if the server cannot keep locks as it is.
    pub(super) fn read_look(
        &self,
        plan: &LookPlan,
        replies: &[Reply],
        asked: Moment,
        arrived: Moment,
    ) -> Result<Look> {
        let (records, rest) = replies.split_at(plan.keys.len());
        let (info, slots) = rest.split_at(server_info::COMMANDS);
        let info = Info::parse(info);
        info.iter().try_for_each(|info| self.check_server(info))?;
        let owned = match slots.first() {
            Some(reply) => self.own_slots(reply)?,
            None => SlotSet::new(),
        };
        let is_misplaced = self.common.cluster.is_some() && record_keys(&owned) != plan.keys;
        let decode =
            |(key, reply): (&RecordKey, _)| RecordReading::decode(*key, reply, plan.known.as_ref());
        let copies: Vec<_> = plan.keys.iter().zip(records).filter_map(decode).collect();
        if copies.is_empty() && !is_misplaced {
            return Err(unexpected(records.first().unwrap_or(&Reply::Nil)));
        }
        let server = info.as_ref().and_then(|info| info.server);
        if server.is_none() && !self.common.context.config.allow_unverified && !self.is_read_only()
        {
            return Err(unverified_refusal());
        }

        // On Cluster, another primary's record may have come here with its slot.
        let is_own = |stored: &&StoredRecord| {
            let history = stored.record.server.map(|server| server.history);
            let continues = server
                .and_then(|s| s.promotion)
                .is_some_and(|p| Some(p.previous) == history);
            self.common.cluster.is_none() || stored.record.node == self.node_id || continues
        };
        let stored = records_in(&copies)
            .filter(is_own)
            .max_by_key(|stored| stored.stamp)
            .cloned();
        let is_damaged = copies
            .iter()
            .any(|copy| matches!(copy.contents, Contents::Damage));
        let process = server.map(|server| server.identity.process);
        let predecessors = copies.iter().filter_map(|copy| copy.predecessor);
        let observation = Observation {
            clock: ClockReading {
                time: copies.first().map(|copy| copy.time).unwrap_or_default(),
                asked,
                arrived,
            },
            record: match &stored {
                Some(stored) => Found::Record(stored.record),
                None if is_damaged => Found::Damage,
                None => Found::Nothing,
            },
            server,
            node: self.node_id,
            database: self.common.connector.database(),
            is_local: info
                .as_ref()
                .is_some_and(|info| info.is_local(&self.address)),
            former_primary: None,
            predecessor: predecessors.max_by_key(|p| (Some(p.process) == process, p.paused_until)),
        };
        Ok(Look {
            observation,
            info,
            copies,
            stored,
            owned,
            is_misplaced,
        })
    }

    fn check_server(&self, info: &Info) -> Result<()> {
        info.check_kind(
            self.common
                .cluster
                .as_ref()
                .map_or(Mode::Standalone, |_| Mode::Cluster),
        )?;
        let problem = "it is a replica, and locks need a primary".into();
        // A server that is named as a primary, or was one, may be in the middle of a failover.
        match (
            info.is_replica,
            self.common.discovery.is_none() && self.is_first_contact(),
        ) {
            (false, _) => Ok(()),
            (true, true) => Err(Error::Refused(problem)),
            (true, false) => Err(Error::Unreachable(problem)),
        }
    }

    /// A node hears first of its own slots, so its word on them is later than that of its peers.
    fn own_slots(&self, reply: &Reply) -> Result<SlotSet> {
        let primaries =
            cluster::primaries(reply, &self.address).ok_or_else(|| unexpected(reply))?;
        let itself = primaries.iter().find(|primary| primary.node == self.node);
        let owned = itself
            .zip(self.common.cluster.as_ref())
            .map(|(p, cluster)| cluster.slots_of(p));
        let none = || Error::Unreachable("it has no slots any more".into());
        owned.filter(|owned| !owned.is_empty()).ok_or_else(none)
    }

    /// The server as the owner of slots.
    pub(super) fn owner(&self, look: &Look) -> Owner {
        Owner::of(self.node_id, self.address.clone(), look.info.as_ref())
    }
}

pub fn records_in(copies: &[RecordReading]) -> impl Iterator<Item = &StoredRecord> {
    copies.iter().filter_map(|copy| match &copy.contents {
        Contents::Record(stored) => Some(stored),
        Contents::Nothing | Contents::Damage => None,
    })
}
