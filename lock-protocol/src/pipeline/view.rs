//! What a pipeline has verified of its server. Each call takes it along, and each reply adds to it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lock_core::millis;
use lock_core::recovery::{ClockReading, Epoch, EpochId, Eviction, Trust};
use lock_core::store::{Event, Fence, Role, Standing, Status};
use lock_core::time::Moment;

use super::Pipeline;
use super::batch::Batch;
use super::exchange::Exchange;
use super::look::LookPlan;
use crate::keys::{RecordKey, Slot};
use crate::slots::{SlotMap, SlotSet};
use crate::wire::{CallHeader, Decoded, Expected, Stamp, StoredRecord};

/// A restart ends the connection, and a flush removes the record. But a failback or a change of the
/// eviction policy shows only in `INFO`, so an answer counts only if that is at most this old.
const LOOK_INTERVAL: Duration = millis(100);

#[derive(Default)]
pub struct View {
    /// `None` before the first look, and for a client that only looks and has found no true record.
    pub stored: Option<StoredRecord>,
    /// On Cluster, the slots that the server says it has.
    pub owned: SlotSet,
    /// Those of them that its record has an epoch for.
    pub held: Arc<SlotMap>,
    /// When the last of those was added or changed.
    pub held_since: Moment,
    /// The server's clock at the last look.
    pub clock: ClockReading,
    pub process: Option<u64>,
    pub replicas: usize,
    pub has_predecessor: bool,
    pub is_refusing: bool,
    /// When the last look was sent.
    pub looked_at: Moment,
    /// When the last look was sent that noted this client's trust.
    noted_at: Option<Moment>,
}

/// The records of a Cluster's slots, as the client last saw them. They move with their slots.
#[derive(Default)]
pub struct SlotRecords {
    seen: HashMap<Slot, (Stamp, Fence)>,
    highest_fence: Fence,
}

impl SlotRecords {
    fn expected(&self, slot: Slot, epoch: EpochId) -> Expected {
        match self.seen.get(&slot) {
            Some(&(stamp, counter)) if stamp.epoch == epoch => Expected::Stamp(stamp, counter),
            _ => Expected::Epoch(Stamp::default().next(epoch), self.highest_fence),
        }
    }
}

impl View {
    pub fn new(owned: SlotSet) -> Self {
        Self {
            owned,
            ..Self::default()
        }
    }

    pub fn epoch_of(&self, record: RecordKey) -> Option<Epoch> {
        match record {
            RecordKey::Slot(Slot(slot)) => self.held.get(&slot).map(|custody| custody.epoch),
            RecordKey::Whole | RecordKey::Node(_) => Some(self.stored.as_ref()?.record.epoch),
        }
    }

    /// When, on the client's clock, a pause in `epoch` is sure to be over. `None` if it is `now`.
    fn end_of_pause(&self, epoch: &Epoch, grace: Duration, now: Moment) -> Option<Moment> {
        let pause = epoch.pause_at(self.clock.earliest(now), grace)?;
        Some(now + pause.remaining)
    }
}

impl Pipeline {
    /// When the last pause of the server or of any of its slots ends, if one is running.
    pub(super) fn end_of_pauses(&self) -> Option<Moment> {
        let (view, now) = (self.view.lock(), self.now());
        let whole = view
            .epoch_of(RecordKey::Whole)
            .filter(|_| self.common.cluster.is_none());
        let epochs = view
            .held
            .iter()
            .map(|(_, custody)| custody.epoch)
            .chain(whole);
        epochs
            .filter_map(|epoch| view.end_of_pause(&epoch, self.sender.grace, now))
            .max()
    }

    /// Whether this client would be granted `name` now, if that were free.
    pub(super) fn is_open_for(&self, name: &str) -> bool {
        let record = match self.common.cluster {
            Some(_) => RecordKey::Slot(self.common.keys.slot(name)),
            None => RecordKey::Whole,
        };
        let view = self.view.lock();
        let is_open = |epoch| {
            view.end_of_pause(&epoch, self.sender.grace, self.now())
                .is_none()
        };
        !view.is_refusing && view.epoch_of(record).is_some_and(is_open)
    }

    /// The header of each call in `batch`, and the look that has to follow them.
    pub(super) fn prepare(
        &self,
        batch: &Batch<'_>,
        now: Moment,
    ) -> (Vec<CallHeader>, Option<LookPlan>) {
        let (view, tracker) = (&mut *self.view.lock(), &mut *self.tracker.lock());
        let slot_records = self
            .common
            .cluster
            .as_ref()
            .map(|cluster| cluster.records.lock());
        let record = view.stored.as_ref().map(|stored| stored.record);
        let counter = tracker.memory().map(|memory| memory.record.counter);
        let mut needs_look = batch.is_check || now - view.looked_at > LOOK_INTERVAL;
        let mut headers = Vec::with_capacity(batch.calls.len());
        for call in &batch.calls {
            let epoch = view.epoch_of(call.record);
            let expected = match (call.record, epoch, &slot_records, &view.stored) {
                (RecordKey::Slot(slot), Some(epoch), Some(records), _) => {
                    records.expected(slot, epoch.id)
                }
                (_, Some(_), _, Some(stored)) => {
                    Expected::Stamp(stored.stamp, counter.unwrap_or_default())
                }
                _ if self.is_read_only() => Expected::Nothing,
                // No record has this stamp, so the call comes back, and the slot is looked into.
                _ => Expected::Stamp(Stamp::default(), Fence::MAX),
            };
            // A missing record of a slot may be the work of a flush, which the server's own would show.
            needs_look |= matches!(expected, Expected::Epoch(..));
            let pause = epoch.and_then(|epoch| view.end_of_pause(&epoch, self.sender.grace, now));
            for request in &call.requests {
                tracker.sending(&request.op, pause.is_some(), now);
            }
            let record = record.filter(|_| epoch.is_some());
            headers.push(CallHeader {
                id: fastrand::u64(..),
                expected,
                epoch,
                is_voter: record.is_some_and(|record| record.standing == Standing::Voter),
                is_indexed: record.is_some_and(|record| record.eviction != Eviction::Never),
                is_refusing: view.is_refusing,
                has_predecessor: view.has_predecessor,
                not_after: view
                    .clock
                    .earliest(now + self.common.context.config.timeout),
            });
        }
        let trust = tracker.trust(self.sender.grace, now);
        let is_noted = view
            .noted_at
            .is_some_and(|at| now - at < Trust::INTERVAL / 2);
        needs_look |= !trust.is_zero() && !is_noted;
        if needs_look && !trust.is_zero() {
            view.noted_at = Some(now);
        }
        (
            headers,
            needs_look.then(|| self.plan_look(view, trust, now)),
        )
    }

    /// Takes note of the counters in `exchange`. Returns whether its calls ran as they were meant to.
    pub(super) fn learn(&self, exchange: &Exchange<'_>) -> bool {
        let (clock, mut is_as_expected) = (self.view.lock().clock, true);
        for (call, (_, reply)) in exchange.batch.calls.iter().zip(&exchange.replies) {
            let answers = match reply {
                Ok(Decoded::Answers(answers)) => answers,
                Ok(Decoded::OtherRecord(_)) => {
                    is_as_expected = false;
                    continue;
                }
                Err(message) => {
                    is_as_expected &= !message.starts_with("NOSCRIPT");
                    continue;
                }
            };
            is_as_expected &= !clock.has_jumped(&exchange.clock(answers.now));
            match (call.record, &self.common.cluster, answers.stamp) {
                (RecordKey::Slot(slot), Some(cluster), Some(stamp)) => {
                    let mut records = cluster.records.lock();
                    records.seen.insert(slot, (stamp, answers.counter));
                    records.highest_fence = records.highest_fence.max(answers.counter);
                }
                (RecordKey::Whole, ..) => self.tracker.lock().saw_counter(answers.counter),
                _ => {}
            }
        }
        is_as_expected
    }

    /// What a quorum has to know of this node, at the time of `clock`.
    pub(super) fn status(&self, clock: &ClockReading) -> Option<Event> {
        match self.common.role {
            Role::Sole => None,
            // It admits no node, so it need not know of any that is recovering.
            Role::Node if self.is_read_only() => Some(Event::Status(Status {
                asked: clock.asked,
                server: self.view.lock().process,
                epoch: EpochId::default(),
                counter: Fence::default(),
                clock: Fence::of_time(clock.time).0,
                grace: Duration::ZERO,
                longest_grace: Duration::ZERO,
                standing: Standing::Voter,
            })),
            Role::Node => self.tracker.lock().status(clock, self.sender.grace),
        }
    }
}
