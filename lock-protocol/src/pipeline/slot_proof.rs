//! Asks where the slots that have arrived at a Cluster primary come from, and whether they came whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use futures_util::future::join_all;
use lock_core::time::Moment;

use super::look::{Look, record_keys, records_in};
use super::proof::{Peer, STEP_DOWN_POLL, STEP_DOWN_TIME};
use super::{ClusterState, Pipeline};
use crate::connection::Address;
use crate::discovery::Primary;
use crate::server_info::{self, Info};
use crate::slots::{self, Owner, SlotMap};

/// What other primaries of a Cluster have shown.
#[derive(Default)]
pub struct Proofs {
    /// What their records say of any slot.
    pub hearsay: SlotMap,
    /// Former owners of this primary's slots that have lost nothing, and have let go of them.
    pub intact_owners: Vec<Owner>,
}

/// The servers that have been asked, with their answers.
type Peers = BTreeMap<Address, Option<Peer>>;

/// How far the answers so far go.
#[derive(Default)]
struct Progress {
    intact_owners: Vec<Owner>,
    /// Former owners that have not been asked.
    unasked: BTreeSet<Address>,
    /// Former owners that still claim a slot which has arrived.
    slow: BTreeSet<Address>,
    /// Whether some slot has no proof.
    has_doubts: bool,
}

impl Pipeline {
    /// Asks the last known owners of the slots that have arrived, and if that is not enough, all primaries.
    pub(super) async fn ask_former_owners(
        &self,
        cluster: &ClusterState,
        look: &mut Look,
        deadline: Moment,
    ) -> Proofs {
        let mut others = cluster.primaries.lock().clone();
        others.retain(|primary| primary.address != self.address);
        let visit = |address: Address| async {
            let primary = others.iter().find(|primary| primary.address == address);
            let slots = primary.map(|primary| cluster.slots_of(primary));
            let peer = self
                .visit(&address, &record_keys(&slots.unwrap_or_default()), deadline)
                .await;
            (address, peer)
        };
        let (mut hearsay, mut peers) = (SlotMap::new(), Peers::new());
        let give_up = self.now() + STEP_DOWN_TIME;
        loop {
            let progress = self.progress(look, &hearsay, &peers, &others);
            let mut next = progress.unasked;
            if next.is_empty() && progress.has_doubts {
                let others = others.iter().map(|primary| primary.address.clone());
                next.extend(others.filter(|address| !peers.contains_key(address)));
            }
            if next.is_empty() && !progress.slow.is_empty() && self.now() < give_up {
                tokio::time::sleep(STEP_DOWN_POLL).await;
                next = progress.slow;
            }
            if next.is_empty() {
                // A primary that is silent may know of an earlier owner.
                look.observation.is_local &= peers.values().all(Option::is_some);
                let intact_owners = progress.intact_owners;
                return Proofs {
                    hearsay,
                    intact_owners,
                };
            }
            let visits: Vec<_> = next.into_iter().map(visit).collect();
            for (address, peer) in join_all(visits).await {
                for stored in peer.iter().flat_map(|peer| records_in(&peer.records)) {
                    slots::merge(&mut hearsay, &stored.slots);
                }
                peers.insert(address, peer);
            }
        }
    }

    fn progress(
        &self,
        look: &Look,
        hearsay: &SlotMap,
        peers: &Peers,
        others: &[Primary],
    ) -> Progress {
        let ((known, held), mut progress) = (self.known_slots(look, hearsay), Progress::default());
        for (range, last) in slots::arrivals(&look.owned, &held, &known) {
            // A slot that has been away and come back has no owner to ask.
            let Some(owner) = last
                .map(|last| &last.owner)
                .filter(|o| o.node != self.node_id)
            else {
                progress.has_doubts = true;
                continue;
            };
            match peers.get(&owner.address) {
                None => _ = progress.unasked.insert(owner.address.clone()),
                Some(Some(peer)) if peer.claims(owner, &range) => {
                    progress.slow.insert(owner.address.clone());
                }
                Some(_) if self.is_intact(owner, look, peers, others) => {
                    progress.intact_owners.push(owner.clone());
                }
                Some(_) => progress.has_doubts = true,
            }
        }
        progress
            .intact_owners
            .retain(|owner| !progress.slow.contains(&owner.address));
        progress.intact_owners.dedup();
        progress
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
            && look.observation.clock.can_replace(&peer.clock)
    }
}

impl Peer {
    /// Whether it takes itself, as `owner`, to have any of `range`.
    fn claims(&self, owner: &Owner, range: &RangeInclusive<u16>) -> bool {
        let itself = self
            .primaries
            .iter()
            .filter(|p| server_info::hash_of(&p.node) == owner.node);
        let mut slots = itself.flat_map(|primary| &primary.slots);
        slots.any(|own| own.start().0 <= *range.end() && *range.start() <= own.end().0)
    }
}
