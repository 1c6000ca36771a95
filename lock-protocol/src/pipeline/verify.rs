//! Makes the record true of the server, and then goes by it. The decision itself is lock-core's.

use std::sync::Arc;

use lock_core::recovery::{Client, Decision, EpochId, Eviction, Found, Record, decide, log_pause};
use lock_core::store::{Admission, Event, HoldFilter, Name, Report, Verification};
use lock_core::time::Moment;
use lock_core::{Error, Result};

use super::Pipeline;
use super::look::Look;
use super::slot_proof::Proofs;
use crate::connection::{Connection, Reply, ask_all, unexpected, within};
use crate::discovery::FAILOVER_LAG;
use crate::keys::Slot;
use crate::server_info::all_keys_refusal;
use crate::slots::{self, SlotMap};
use crate::wire::StoredRecord;

/// How many looks it may take to find a record that is true. Each other client may cost one.
const MOST_LOOKS: usize = 16;

/// What a verification is for, beyond the record itself.
#[derive(Default)]
pub struct Doubts {
    /// The engine wants to hear that nothing was lost.
    pub is_check: bool,
    pub admission: Option<Admission>,
    /// Slots whose record was not as expected, with the epoch that was expected and the one found.
    pub slots: Vec<(Slot, EpochId, EpochId)>,
}

impl Pipeline {
    /// Looks at the server, and replaces its record until a look finds that true.
    pub(super) async fn verify(
        &self,
        connection: &dyn Connection,
        doubts: &Doubts,
        report: Report<'_>,
    ) -> Result<()> {
        for _ in 0..MOST_LOOKS {
            let mut look = self.look(connection).await?;
            if look.is_misplaced {
                self.view.lock().owned = look.owned;
                continue;
            }
            if self.is_first_contact() && self.evicts_any_key(&look) && !self.is_read_only() {
                return Err(all_keys_refusal(
                    &look.info.map(|info| info.policy).unwrap_or_default(),
                ));
            }
            self.confirm_primary().await?;
            let mut events = Vec::new();
            if self.adopt_if_true(&look, doubts, &mut events) {
                report(events);
                return Ok(());
            }
            let proofs = self.gather_proofs(connection, &mut look).await?;
            let (record, slots) = self.judge(&look, &proofs, doubts)?;
            let stamp = look
                .stored
                .as_ref()
                .map(|stored| stored.stamp)
                .unwrap_or_default();
            let new = StoredRecord {
                stamp: stamp.next(record.epoch.id),
                record,
                slots: Arc::new(slots),
            };
            self.install(connection, &look, &new).await?;
        }
        Err(Error::Unreachable("its record keeps changing".into()))
    }

    /// Replaces each copy in `look` with `new`, unless another client has replaced it first.
    async fn install(
        &self,
        connection: &dyn Connection,
        look: &Look,
        new: &StoredRecord,
    ) -> Result<()> {
        let keys = &self.common.keys;
        let installs = look.copies.iter().map(|copy| copy.replace_with(keys, new));
        let marker = look
            .copies
            .first()
            .map(|copy| self.marker().leave(keys, copy.key));
        let replies = ask_all(connection, installs.chain(marker).collect());
        let mut replies = within(self.common.context.config.timeout, replies).await?;
        replies.truncate(look.copies.len());
        match replies
            .iter()
            .any(|reply| matches!(reply, Reply::Integer(_)))
        {
            true => Ok(()),
            false => Err(unexpected(replies.first().unwrap_or(&Reply::Nil))),
        }
    }

    fn evicts_any_key(&self, look: &Look) -> bool {
        let server = look.observation.server;
        !self.common.context.config.allow_eviction
            && server.is_some_and(|s| s.eviction == Eviction::AllKeys)
    }

    /// What the record has to say after `look`.
    fn judge(&self, look: &Look, proofs: &Proofs, doubts: &Doubts) -> Result<(Record, SlotMap)> {
        let memory = self.tracker.lock().memory().copied();
        let client = Client {
            config: &self.common.context.config,
            role: self.common.role,
            memory: memory.as_ref(),
            admission: doubts.admission,
            random: fastrand::u64(..),
        };
        let record = match decide(&look.observation, &client) {
            Decision::Keep(record) | Decision::Install(record) => record,
            Decision::Refuse(error) => return Err(error),
        };
        let slots = self
            .common
            .cluster
            .as_ref()
            .map(|_| self.judge_slots(look, &record, proofs, doubts));
        Ok((record, slots.unwrap_or_default()))
    }

    /// Goes by the record in `look`, and returns `true`, if nothing in it has to change.
    pub(super) fn adopt_if_true(
        &self,
        look: &Look,
        doubts: &Doubts,
        events: &mut Vec<Event>,
    ) -> bool {
        if look.is_misplaced {
            return false;
        }
        let judged = self.judge(look, &Proofs::default(), doubts).ok();
        if self.is_read_only() {
            self.adopt_read_only(look, judged, events);
            return true;
        }
        let is_true = |stored: &&StoredRecord| {
            look.copies.iter().all(|copy| copy.stamp == stored.stamp)
                && judged.as_ref().is_some_and(|(record, slots)| {
                    *record == stored.record && *slots == *stored.slots
                })
        };
        let stored = look.stored.as_ref().filter(is_true);
        stored
            .inspect(|stored| self.adopt(look, stored, doubts.is_check, events))
            .is_some()
    }

    /// Goes by what is true of the record, and otherwise by nothing.
    fn adopt_read_only(
        &self,
        look: &Look,
        judged: Option<(Record, SlotMap)>,
        events: &mut Vec<Event>,
    ) {
        let is_true = |(record, _): &(Record, SlotMap)| matches!(look.observation.record, Found::Record(found) if found.epoch == record.epoch);
        let (stored, mut held) = match (&look.stored, judged.filter(is_true)) {
            (Some(stored), Some((_, slots))) => {
                (Some(stored.clone()), slots::held_by(&slots, self.node_id))
            }
            _ => (None, SlotMap::new()),
        };
        let written = stored.as_ref().map(|stored| &*stored.slots);
        let is_written = |id| written.is_some_and(|map| map.iter().any(|(_, c)| c.epoch.id == id));
        held = held
            .into_iter()
            .filter(|(_, custody)| is_written(custody.epoch.id))
            .collect();
        self.update_view(look, stored, held);
        events.extend(self.status(&look.observation.clock));
    }

    fn adopt(&self, look: &Look, stored: &StoredRecord, is_check: bool, events: &mut Vec<Event>) {
        let (clock, grace) = (look.observation.clock, self.sender.grace);
        let confirmed = match &self.common.discovery {
            Some(_) => Moment::START + (clock.asked - Moment::START).saturating_sub(FAILOVER_LAG),
            None => clock.asked.min(self.address_confirmed_at()),
        };
        let mut tracker = self.tracker.lock();
        let earlier = tracker.memory().map(|memory| memory.record.epoch.id);
        let is_new = tracker.accept(stored.record, &look.observation, confirmed);
        let mut since = tracker.since();
        drop(tracker);

        let held = slots::held_by(&stored.slots, self.node_id);
        let mut changes = Vec::from_iter(is_new.then_some((stored.record.epoch, earlier)));
        if let Some(cluster) = &self.common.cluster {
            changes = slots::changes(&held, &cluster.slots.borrow());
            cluster
                .slots
                .send_if_modified(|all| slots::merge(all, &held));
        }
        self.update_view(look, Some(stored.clone()), held);
        events.extend(self.status(&clock));
        for (epoch, _) in &changes {
            log_pause(&self.address, epoch, clock.time, grace);
        }
        if changes.iter().any(|(_, earlier)| earlier.is_some()) {
            events.extend([Event::DataLost, Event::Recheck]);
        }

        let view = self.view.lock();
        let only = self.common.cluster.as_ref().map(|_| {
            since = view.held_since;
            let (held, keys) = (view.held.clone(), self.common.keys.clone());
            Arc::new(move |name: &Name, _| held.contains_key(&keys.slot(name).0)) as HoldFilter
        });
        if is_check && !view.is_refusing {
            let asked = clock.asked;
            events.push(Event::Verified(Verification { since, asked, only }));
        }
    }

    fn update_view(&self, look: &Look, stored: Option<StoredRecord>, held: SlotMap) {
        let (view, seen) = (&mut *self.view.lock(), &look.observation);
        if !slots::changes(&held, &view.held).is_empty() {
            view.held_since = seen.clock.arrived;
        }
        let replicas = look.info.as_ref().map_or(0, |info| info.replicas.len());
        // A replica that leaves may have been promoted, and given this server's address.
        if std::mem::replace(&mut view.replicas, replicas) > replicas {
            self.check_address(seen.clock.arrived);
        }
        (view.stored, view.held, view.clock) = (stored, Arc::new(held), seen.clock);
        view.owned.clone_from(&look.owned);
        view.process = seen.server.map(|server| server.identity.process);
        view.has_predecessor = seen.predecessor.is_some();
        view.is_refusing = self.evicts_any_key(look);
        if let Some(turn) = look.copies.iter().find_map(|copy| copy.sweep) {
            self.sweep_turn.send_replace(turn);
        }
    }
}
