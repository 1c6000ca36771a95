//! The history of a Cluster's slots. No I/O.
//!
//! Each slot has an epoch of its own, which stays with it when it moves cleanly. A primary's record
//! has a map of all slots: its own, and what it has heard of the others. So when a slot arrives, the
//! map says where it came from, even if that primary has no slots left to keep a record in.

use std::ops::RangeInclusive;
use std::time::Duration;

use lock_core::recovery::{Epoch, EpochId, Eviction, Identity};
use rangemap::{RangeInclusiveMap, RangeInclusiveSet};

use crate::connection::Address;
use crate::server_info::Info;

pub type SlotSet = RangeInclusiveSet<u16>;
pub type SlotMap = RangeInclusiveMap<u16, Custody>;

/// Which primary has a slot, and in which epoch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Custody {
    pub epoch: Epoch,
    pub owner: Owner,
    /// Of two claims to one slot, the later has the greater number.
    pub since: u64,
    /// Whether the owner is thought to have it still.
    pub is_current: bool,
}

/// A primary, with all that would change if it lost data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    pub node: u64,
    pub address: Address,
    pub server: Option<Identity>,
    pub flushes: u64,
    pub eviction: Eviction,
}

impl Owner {
    pub fn of(node: u64, address: Address, info: Option<&Info>) -> Self {
        let server = info.and_then(|info| info.server);
        Self {
            node,
            address,
            server: server.map(|server| server.identity_to_record()),
            flushes: info.map_or(0, |info| info.flushes),
            eviction: server.map_or(Eviction::Volatile, |server| server.eviction),
        }
    }
}

/// What is proven of a primary itself.
#[derive(Debug, Clone, Copy)]
pub enum History {
    /// It has lost nothing, or nothing since this moment.
    IntactSince(Duration),
    /// It may have lost anything.
    Lost,
}

/// What a primary's slots are judged by.
pub struct Evidence<'a> {
    pub owner: &'a Owner,
    pub owned: &'a SlotSet,
    pub history: History,
    /// The slots that it is known to have had, with their epochs.
    pub held: &'a SlotMap,
    /// All that is known of any slot.
    pub known: &'a SlotMap,
    /// The former owners that are proven to have lost nothing.
    pub proven: &'a [Owner],
    /// Slots whose own record was not there as it should be in this epoch.
    pub damaged: &'a [(u16, EpochId)],
    /// Whether it had no record.
    pub is_first_record: bool,
    /// The epoch of its record.
    pub epoch: Epoch,
    /// A new one, which is later than any that is known.
    pub new_epoch: Epoch,
    pub now: Duration,
}

/// `range`, cut where `map` changes.
pub fn pieces<'a>(
    map: &'a SlotMap,
    range: &RangeInclusive<u16>,
) -> Vec<(RangeInclusive<u16>, Option<&'a Custody>)> {
    let cut = |(other, custody): (&RangeInclusive<u16>, &'a Custody)| {
        (
            *other.start().max(range.start())..=*other.end().min(range.end()),
            Some(custody),
        )
    };
    let gaps = map.gaps(range).map(|gap| (gap, None));
    map.overlapping(range).map(cut).chain(gaps).collect()
}

/// Takes each claim of `other` that is later than what `map` has. Returns whether there was one.
pub fn merge(map: &mut SlotMap, other: &SlotMap) -> bool {
    let mut news = Vec::new();
    for (range, custody) in other.iter() {
        let is_older = |old: &Option<&Custody>| old.is_none_or(|old| old.since < custody.since);
        let older = pieces(map, range)
            .into_iter()
            .filter(|(_, old)| is_older(old));
        news.extend(older.map(|(piece, _)| (piece, custody.clone())));
    }
    let has_news = !news.is_empty();
    map.extend(news);
    has_news
}

/// The slots that `node` has according to `map`.
pub fn held_by(map: &SlotMap, node: u64) -> SlotMap {
    let held = map
        .iter()
        .filter(|(_, c)| c.is_current && c.owner.node == node);
    held.map(|(range, custody)| (range.clone(), custody.clone()))
        .collect()
}

/// The slots that are `owned` and not `held`, with their last known custody.
pub fn arrivals<'a>(
    owned: &SlotSet,
    held: &SlotMap,
    known: &'a SlotMap,
) -> Vec<(RangeInclusive<u16>, Option<&'a Custody>)> {
    let gaps = owned
        .iter()
        .flat_map(|range| held.gaps(range).collect::<Vec<_>>());
    gaps.flat_map(|gap| pieces(known, &gap)).collect()
}

/// The epochs in `map` that `earlier` has not got for the same slots, each with what it had there.
pub fn changes(map: &SlotMap, earlier: &SlotMap) -> Vec<(Epoch, Option<EpochId>)> {
    let mut changes = Vec::new();
    for (range, custody) in map.iter() {
        let before = pieces(earlier, range)
            .into_iter()
            .map(|(_, old)| old.map(|old| old.epoch.id));
        let other = before.filter(|before| *before != Some(custody.epoch.id));
        changes.extend(other.map(|before| (custody.epoch, before)));
    }
    changes.dedup();
    changes
}

impl Evidence<'_> {
    /// The map that the primary's record has to have.
    pub fn map(&self) -> SlotMap {
        let mut epochs = RangeInclusiveMap::new();
        for (range, held) in self.owned.iter().flat_map(|range| pieces(self.held, range)) {
            if let Some(held) = held {
                epochs.insert(range, self.epoch_of_held(held));
            }
        }
        for (range, last) in arrivals(self.owned, self.held, self.known) {
            epochs.insert(range, self.epoch_of_arrival(last));
        }
        for (slot, damaged_epoch) in self.damaged {
            if epochs
                .get(slot)
                .is_some_and(|epoch| epoch.id == *damaged_epoch)
            {
                epochs.insert(*slot..=*slot, self.new_epoch);
            }
        }

        let since = self.unchanged_since(&epochs).unwrap_or_else(|| {
            let latest = self.known.iter().map(|(_, custody)| custody.since).max();
            (self.now.as_millis() as u64).max(latest.map_or(0, |latest| latest.saturating_add(1)))
        });
        let mut map = self.known.clone();
        // A slot that has left keeps its entry, as evidence for wherever it turns up.
        for (range, mut custody) in held_by(self.known, self.owner.node) {
            custody.is_current = false;
            map.insert(range, custody);
        }
        let custody = |epoch| Custody {
            epoch,
            owner: self.owner.clone(),
            since,
            is_current: true,
        };
        map.extend(
            epochs
                .into_iter()
                .map(|(range, epoch)| (range, custody(epoch))),
        );
        map
    }

    fn epoch_of_held(&self, held: &Custody) -> Epoch {
        match self.history {
            // The record's epoch may have got a longer pause.
            History::IntactSince(_) if held.epoch.id != self.epoch.id => held.epoch,
            History::IntactSince(_) | History::Lost => self.epoch,
        }
    }

    fn epoch_of_arrival(&self, last: Option<&Custody>) -> Epoch {
        match (last, self.history) {
            (Some(last), History::IntactSince(start)) if self.proven.contains(&last.owner) => {
                Epoch {
                    lost_at: last.epoch.lost_at.max(start),
                    ..last.epoch
                }
            }
            // Nothing is known of it anywhere, as on first use.
            (None, _) if self.is_first_record => self.epoch,
            _ => self.new_epoch,
        }
    }

    /// The number of the primary's last claim, if that covers these `epochs`.
    fn unchanged_since(&self, epochs: &RangeInclusiveMap<u16, Epoch>) -> Option<u64> {
        let mut since = None;
        for (range, epoch) in epochs.iter() {
            for (_, held) in pieces(self.held, range) {
                since = Some(
                    held.filter(|h| h.epoch == *epoch && h.owner == *self.owner)?
                        .since,
                );
            }
        }
        since
    }
}

#[cfg(test)]
mod tests {
    use lock_core::recovery::Cause;
    use lock_core::secs;

    use super::*;

    const NEW: u64 = 99;

    fn epoch(id: u64) -> Epoch {
        Epoch {
            id: EpochId(id),
            cause: Cause::NoRecord,
            lost_at: secs(id),
            pause: Duration::ZERO,
        }
    }

    fn owner(node: u64) -> Owner {
        Owner::of(node, Address::Tcp("host".into(), node as u16), None)
    }

    /// Primary 1 has slots 0 to 9 in epoch 1, and primary 2 has had 10 to 19 in epoch 2.
    fn known() -> SlotMap {
        let custody = |node| Custody {
            epoch: epoch(node),
            owner: owner(node),
            since: 5,
            is_current: true,
        };
        [(0..=9, custody(1)), (10..=19, custody(2))]
            .into_iter()
            .collect()
    }

    /// The map of primary 1 when it has `owned`.
    fn judge(
        known: &SlotMap,
        owned: RangeInclusive<u16>,
        history: History,
        proven: &[Owner],
    ) -> SlotMap {
        let evidence = Evidence {
            owner: &owner(1),
            owned: &[owned].into_iter().collect(),
            history,
            held: &held_by(known, 1),
            known,
            proven,
            damaged: &[(3, EpochId(1)), (4, EpochId(0))],
            is_first_record: false,
            epoch: epoch(if matches!(history, History::Lost) {
                50
            } else {
                1
            }),
            new_epoch: epoch(NEW),
            now: Duration::ZERO,
        };
        evidence.map()
    }

    fn epochs<const N: usize>(map: &SlotMap, slots: [u16; N]) -> [u64; N] {
        slots.map(|slot| map.get(&slot).unwrap().epoch.id.0)
    }

    const INTACT: History = History::IntactSince(Duration::ZERO);

    #[test]
    fn a_slot_keeps_its_epoch_only_if_both_primaries_are_intact() {
        for (history, proven, expected) in [
            (INTACT, &[owner(2)][..], [1, 2, NEW]),
            (INTACT, &[], [1, NEW, NEW]),
            (History::Lost, &[owner(2)], [50, NEW, NEW]),
        ] {
            assert_eq!(
                epochs(&judge(&known(), 0..=20, history, proven), [0, 10, 20]),
                expected
            );
        }
    }

    #[test]
    fn a_damaged_slot_pauses_by_itself_and_only_once() {
        let map = judge(&known(), 0..=9, INTACT, &[]);
        assert_eq!(epochs(&map, [2, 3, 4]), [1, NEW, 1]);
        assert_eq!(judge(&map, 0..=9, INTACT, &[]), map);
    }

    #[test]
    fn a_slot_that_has_left_is_evidence_and_is_not_trusted_when_it_comes_back() {
        let map = judge(&known(), 5..=9, INTACT, &[]);
        assert_eq!((epochs(&map, [0]), held_by(&map, 1).get(&0)), ([1], None));
        assert_eq!(epochs(&judge(&map, 0..=9, INTACT, &[]), [0, 5]), [NEW, 1]);
    }

    #[test]
    fn only_a_later_claim_replaces_one_that_is_known() {
        let (mut map, claim) = (known(), judge(&known(), 0..=12, INTACT, &[]));
        assert!(merge(&mut map, &claim) && !merge(&mut map, &known()));
        assert_eq!(map.get(&12).unwrap().owner, owner(1));
    }
}
