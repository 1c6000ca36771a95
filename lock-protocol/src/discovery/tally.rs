//! Counts the peers' views. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use lock_core::time::Moment;
use lock_core::{Error, Result};

use super::Kind;
use crate::connection::Address;
use crate::keys::Slot;

/// A server that takes writes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Primary {
    pub address: Address,
    /// Its Cluster node id. Empty elsewhere.
    pub node: String,
    /// Its Cluster slots, in order. Empty elsewhere.
    pub slots: Vec<RangeInclusive<Slot>>,
}

/// What one peer says.
#[derive(Debug, Clone)]
pub struct TopologyView {
    /// Who it is, so that two addresses of one peer are one vote. `None` if it has no vote.
    pub voter: Option<String>,
    /// How many have a vote.
    pub electorate: usize,
    /// Where the other peers are.
    pub peers: Vec<Address>,
    /// Sorted by address.
    pub primaries: Vec<Primary>,
}

/// A view, with what makes it quick to compare with the others.
struct Vote {
    view: TopologyView,
    /// Of the primaries' addresses. While slots move, peers differ on the ranges and still agree.
    digest: u64,
}

pub struct Tally {
    seeds: Vec<Address>,
    peers: BTreeSet<Address>,
    heard: BTreeMap<Address, (Moment, Result<Vote>)>,
    /// The last majority's view, and when the earliest of its members was asked.
    verdict: Option<(Moment, TopologyView)>,
}

impl Tally {
    pub fn new(seeds: &[Address]) -> Self {
        Self {
            seeds: seeds.to_vec(),
            peers: seeds.iter().cloned().collect(),
            heard: BTreeMap::new(),
            verdict: None,
        }
    }

    fn votes(&self) -> impl Iterator<Item = (Moment, &Vote)> {
        let heard = self.heard.values();
        heard.filter_map(|(asked, vote)| Some((*asked, vote.as_ref().ok()?)))
    }

    pub fn peers(&self) -> &BTreeSet<Address> {
        &self.peers
    }

    pub fn hear(&mut self, peer: &Address, asked: Moment, view: Result<TopologyView>) {
        let peers = |vote: &Result<Vote>| vote.as_ref().ok().map(|vote| vote.view.peers.clone());
        let vote = view.map(|view| {
            let mut digest = DefaultHasher::new();
            view.primaries
                .iter()
                .for_each(|primary| primary.address.hash(&mut digest));
            let digest = digest.finish();
            Vote { view, digest }
        });
        let new_peers = peers(&vote);
        let earlier = self.heard.insert(peer.clone(), (asked, vote));
        self.count(peer);
        if earlier.and_then(|(_, vote)| peers(&vote)) != new_peers {
            let views = self.votes().map(|(_, vote)| &vote.view);
            let views = views.chain(self.verdict.iter().map(|(_, view)| view));
            let all: BTreeSet<&Address> = views.flat_map(|o| &o.peers).chain(&self.seeds).collect();
            self.peers = all.into_iter().cloned().collect();
        }
    }

    /// Makes the view of `peer` the verdict, if a majority shares it.
    fn count(&mut self, peer: &Address) {
        let Some((_, Ok(Vote { view, digest }))) = self.heard.get(peer) else {
            return;
        };
        let mut electorate = view.electorate;
        let mut votes = BTreeMap::new();
        for (asked, Vote { view: other, .. }) in
            self.votes().filter(|(_, vote)| vote.digest == *digest)
        {
            electorate = electorate.max(other.electorate);
            if let Some(voter) = &other.voter {
                let latest = votes.entry(voter).or_insert(asked);
                *latest = asked.max(*latest);
            }
        }
        let mut times: Vec<Moment> = votes.into_values().collect();
        times.sort_unstable_by(|a, b| b.cmp(a));
        if let Some(&confirmed) = times.get(electorate / 2)
            && self
                .verdict
                .as_ref()
                .is_none_or(|(earlier, _)| *earlier <= confirmed)
        {
            self.verdict = Some((confirmed, view.clone()));
        }
    }

    pub fn forget(&mut self, peer: &Address) {
        self.heard.remove(peer);
    }

    pub fn primaries(&self) -> &[Primary] {
        self.verdict
            .as_ref()
            .map_or(&[], |(_, view)| &view.primaries)
    }

    pub fn names(&self, address: &Address) -> bool {
        self.primaries()
            .iter()
            .any(|primary| primary.address == *address)
    }

    pub fn is_confirmed_since(&self, since: Moment) -> bool {
        self.verdict
            .as_ref()
            .is_some_and(|(confirmed, _)| *confirmed >= since)
    }

    pub fn all_failed_since(&self, since: Moment) -> bool {
        let failed = |peer| matches!(self.heard.get(peer), Some((at, Err(_))) if *at >= since);
        self.peers().iter().all(failed)
    }

    /// Why there is no majority.
    pub fn failure(&self, kind: &Kind) -> Error {
        let mut causes = Vec::new();
        for peer in self.peers() {
            causes.push(match self.heard.get(peer) {
                Some((_, Err(Error::Unreachable(cause)))) => cause.clone(),
                Some((_, Err(refusal))) if self.verdict.is_none() => return refusal.clone(),
                Some((_, Err(refusal))) => refusal.to_string(),
                Some((_, Ok(_))) => continue,
                None => format!("{peer}: no answer"),
            });
        }
        let peers = match kind {
            Kind::Sentinel { .. } => "the Sentinels names a primary",
            Kind::Cluster => "the Cluster's primaries agrees on who they are",
        };
        causes.insert(0, format!("no majority of {peers}"));
        Error::Unreachable(causes.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> Address {
        Address::Tcp("host".into(), port)
    }

    fn says(tally: &mut Tally, (peer, voter): (u16, &str), asked: u64, primary: u16) {
        let view = TopologyView {
            voter: Some(voter.into()),
            electorate: 3,
            peers: Vec::new(),
            primaries: vec![Primary {
                address: address(primary),
                node: String::new(),
                slots: Vec::new(),
            }],
        };
        tally.hear(&address(peer), Moment::from_nanos(asked), Ok(view));
    }

    #[test]
    fn a_peer_that_is_cut_off_with_the_old_primary_does_not_keep_it_in_office() {
        let mut tally = Tally::new(&[]);
        says(&mut tally, (1, "a"), 10, 100);
        says(&mut tally, (2, "b"), 20, 100);
        says(&mut tally, (1, "a"), 90, 100);
        assert!(tally.is_confirmed_since(Moment::from_nanos(20)));
        assert!(!tally.is_confirmed_since(Moment::from_nanos(21)));

        says(&mut tally, (2, "b"), 91, 200);
        assert!(tally.names(&address(100)));
        says(&mut tally, (3, "c"), 92, 200);
        assert!(tally.names(&address(200)) && !tally.names(&address(100)));
    }

    #[test]
    fn two_addresses_of_one_peer_are_one_vote() {
        let mut tally = Tally::new(&[]);
        says(&mut tally, (1, "a"), 10, 100);
        says(&mut tally, (2, "a"), 10, 100);
        assert_eq!(tally.primaries(), []);
    }
}
