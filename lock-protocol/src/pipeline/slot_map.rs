//! What a Cluster primary's record has to say of each slot.

use std::time::Duration;

use lock_core::recovery::Record;

use super::Pipeline;
use super::look::{Look, record_keys, records_in};
use super::slot_proof::Proofs;
use super::verify::Doubts;
use crate::slots::{self, Evidence, History, SlotMap, SlotSet};

impl Pipeline {
    /// All that is known of any slot, and the part of it that the server is known to have had.
    pub(super) fn known_slots(&self, look: &Look, hearsay: &SlotMap) -> (SlotMap, SlotMap) {
        let mut known = look
            .stored
            .as_ref()
            .map(|stored| (*stored.slots).clone())
            .unwrap_or_default();
        let held = look
            .stored
            .as_ref()
            .map(|stored| slots::held_by(&known, stored.record.node));
        for stored in records_in(&look.copies) {
            slots::merge(&mut known, &stored.slots);
        }
        if let Some(cluster) = &self.common.cluster {
            slots::merge(&mut known, &cluster.slots.borrow());
        }
        slots::merge(&mut known, hearsay);
        let mut held = held.unwrap_or_else(|| slots::held_by(&known, self.node_id));
        // A slot that another primary has claimed since has been away.
        let is_away = |(range, custody): (&_, &slots::Custody)| {
            let later = slots::pieces(&known, range).into_iter();
            let later = later.filter(|(_, k)| {
                k.is_some_and(|k| k.since > custody.since && k.owner.node != self.node_id)
            });
            later.map(|(range, _)| range).collect::<Vec<_>>()
        };
        for range in held.iter().flat_map(is_away).collect::<Vec<_>>() {
            held.remove(range);
        }
        (known, held)
    }

    /// The map of slots that the record has to have after `look`.
    pub(super) fn judge_slots(
        &self,
        look: &Look,
        record: &Record,
        proofs: &Proofs,
        doubts: &Doubts,
    ) -> SlotMap {
        let (known, held) = self.known_slots(look, &proofs.hearsay);
        let now = look.observation.clock.time;
        let epochs = known.iter().map(|(_, custody)| custody.epoch.id);
        let latest = epochs
            .chain(doubts.slots.iter().map(|(.., found)| *found))
            .max();
        let damaged: Vec<_> = doubts
            .slots
            .iter()
            .map(|(slot, epoch, _)| (slot.0, *epoch))
            .collect();
        let evidence = Evidence {
            owner: &self.owner(look),
            owned: &look.owned,
            history: self.history(look, record, &held),
            held: &held,
            known: &known,
            proven: &proofs.intact_owners,
            damaged: &damaged,
            is_first_record: look.stored.is_none(),
            epoch: record.epoch,
            new_epoch: record.epoch_of_unknown_slots(
                latest.unwrap_or_default(),
                now,
                fastrand::u64(..),
            ),
            now,
        };
        evidence.map()
    }

    /// Whether a Cluster primary has lost anything. It lacks a record also when it has got its first
    /// slots, or when both ends of its range have moved.
    fn history(&self, look: &Look, record: &Record, held: &SlotMap) -> History {
        let owner = self.owner(look);
        let intact_since = match (&look.stored, look.observation.server) {
            (Some(stored), _) => {
                (stored.record.epoch.id == record.epoch.id).then_some(Duration::ZERO)
            }
            (None, Some(server)) if held.is_empty() => {
                (owner.flushes == 0 && server.promotion.is_none()).then_some(server.started)
            }
            (None, Some(_)) => {
                let old_keys = record_keys(
                    &held
                        .iter()
                        .map(|(range, _)| range.clone())
                        .collect::<SlotSet>(),
                );
                let has_moved = look.copies.iter().all(|copy| !old_keys.contains(&copy.key));
                (has_moved && held.iter().all(|(_, c)| c.owner == owner)).then_some(Duration::ZERO)
            }
            (None, None) => None,
        };
        intact_since.map_or(History::Lost, History::IntactSince)
    }

    /// Has each primary's record take note of changes in the others.
    pub(super) async fn spread_slot_maps(&self) -> ! {
        if let Some(cluster) = self
            .common
            .cluster
            .as_ref()
            .filter(|_| !self.is_read_only())
        {
            let mut slots = cluster.slots.subscribe();
            slots.mark_changed();
            while slots.changed().await.is_ok() {
                self.verify_soon();
            }
        }
        std::future::pending().await
    }
}
