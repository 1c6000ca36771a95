//! Counts the peers' views. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use lock_core::time::Moment;
use lock_core::{Error, Result};

use super::Kind;
use super::electorate::{Census, Electorate};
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
    /// How many have a vote, by its account.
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
    /// All that are to be asked.
    peers: BTreeSet<Address>,
    /// `None` on a Cluster, where the voters are the primaries that a view names.
    sentinels: Option<Electorate>,
    /// Each peer's latest answer, and when it was asked.
    answers: BTreeMap<Address, (Moment, Result<Vote>)>,
    /// The last majority's view, and when the earliest of its members was asked.
    verdict: Option<(Moment, TopologyView)>,
}

impl Tally {
    pub fn new(kind: &Kind, seeds: &[Address]) -> Self {
        Self {
            seeds: seeds.to_vec(),
            peers: seeds.iter().cloned().collect(),
            sentinels: matches!(kind, Kind::Sentinel { .. }).then(|| Electorate::new(seeds)),
            answers: BTreeMap::new(),
            verdict: None,
        }
    }

    fn votes(&self) -> impl Iterator<Item = (Moment, &Vote)> {
        let answers = self.answers.values();
        answers.filter_map(|(asked, vote)| Some((*asked, vote.as_ref().ok()?)))
    }

    pub fn peers(&self) -> &BTreeSet<Address> {
        &self.peers
    }

    /// Takes in the answer of a peer that was `asked` at that moment.
    pub fn record(&mut self, peer: &Address, asked: Moment, view: Result<TopologyView>) {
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
        let earlier = self.answers.insert(peer.clone(), (asked, vote));
        self.update_electorate();
        self.count(peer);
        // The lists of a large Cluster are long and seldom change.
        if self.sentinels.is_some() || earlier.and_then(|(_, vote)| peers(&vote)) != new_peers {
            self.update_peers();
        }
    }

    fn update_electorate(&mut self) {
        let Some(sentinels) = &mut self.sentinels else {
            return;
        };
        let answers = self.answers.iter().filter_map(|(address, (_, vote))| {
            let view = &vote.as_ref().ok()?.view;
            Some(Census {
                address,
                id: view.voter.as_ref()?,
                count: view.electorate,
            })
        });
        sentinels.update(&answers.collect::<Vec<_>>());
    }

    fn update_peers(&mut self) {
        let views = self.votes().map(|(_, vote)| &vote.view);
        let views = views.chain(self.verdict.iter().map(|(_, view)| view));
        let listed = views.flat_map(|view| &view.peers);
        let counted = self.sentinels.iter().flat_map(Electorate::addresses);
        let all: BTreeSet<&Address> = listed.chain(counted).chain(&self.seeds).collect();
        self.peers = all.into_iter().cloned().collect();
    }

    /// Makes the view of `peer` the verdict, if a majority shares it.
    fn count(&mut self, peer: &Address) {
        let Some((_, Ok(Vote { view, digest }))) = self.answers.get(peer) else {
            return;
        };
        let electorate = self.sentinels.as_ref();
        let electorate = electorate.map_or(view.electorate, Electorate::size);
        let mut votes = BTreeMap::new();
        for (asked, vote) in self.votes().filter(|(_, vote)| vote.digest == *digest) {
            if let Some(voter) = &vote.view.voter {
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
        self.answers.remove(peer);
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
        let failed = |peer| matches!(self.answers.get(peer), Some((at, Err(_))) if *at >= since);
        self.peers().iter().all(failed)
    }

    /// Why there is no majority.
    pub fn failure(&self) -> Error {
        let mut causes = Vec::new();
        for peer in self.peers() {
            causes.push(match self.answers.get(peer) {
                Some((_, Err(Error::Unreachable(cause)))) => cause.clone(),
                Some((_, Err(refusal))) if self.verdict.is_none() => return refusal.clone(),
                Some((_, Err(refusal))) => refusal.to_string(),
                Some((_, Ok(_))) => continue,
                None => format!("{peer}: no answer"),
            });
        }
        let peers = match self.sentinels {
            Some(_) => "the Sentinels names a primary",
            None => "the Cluster's primaries agrees on who they are",
        };
        causes.insert(0, format!("no majority of {peers}"));
        causes.extend(self.missing_sentinels());
        Error::Unreachable(causes.join("; "))
    }

    /// Advice for when some Sentinels answer, but too few: they never forget one that is gone.
    fn missing_sentinels(&self) -> Option<String> {
        let size = self.sentinels.as_ref()?.size();
        let voters: BTreeSet<_> = self.votes().map(|(_, vote)| &vote.view.voter).collect();
        (1..=size / 2).contains(&voters.len()).then(|| {
            format!(
                "only {} of {size} can vote: if the others are gone for good, run `SENTINEL RESET` \
                 on the rest, and connect again with only those in the URL",
                voters.len()
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> Address {
        Address::Tcp("host".into(), port)
    }

    fn of_sentinels(seeds: &[u16]) -> Tally {
        let seeds = Vec::from_iter(seeds.iter().copied().map(address));
        let name = "main".into();
        Tally::new(&Kind::Sentinel { name }, &seeds)
    }

    fn says(tally: &mut Tally, peer: (u16, &str), asked: u64, primary: u16) {
        says_as_one_of(3, tally, peer, asked, primary);
    }

    fn says_as_one_of(
        electorate: usize,
        tally: &mut Tally,
        (peer, voter): (u16, &str),
        asked: u64,
        primary: u16,
    ) {
        let view = TopologyView {
            voter: Some(voter.into()),
            electorate,
            peers: Vec::new(),
            primaries: vec![Primary {
                address: address(primary),
                node: String::new(),
                slots: Vec::new(),
            }],
        };
        tally.record(&address(peer), Moment::from_nanos(asked), Ok(view));
    }

    #[test]
    fn a_peer_that_is_cut_off_with_the_old_primary_does_not_confirm_it() {
        let mut tally = of_sentinels(&[]);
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
    fn a_sentinel_that_knows_no_others_is_one_of_the_seeds() {
        let mut tally = of_sentinels(&[1, 2, 3]);
        says_as_one_of(1, &mut tally, (1, "a"), 10, 100);
        assert_eq!(tally.primaries(), []);
        let advice = tally.failure().to_string();
        assert!(advice.contains("1 of 3") && advice.contains("SENTINEL RESET"));
    }

    #[test]
    fn a_sentinel_that_forgets_the_others_does_not_overrule_them() {
        let mut tally = of_sentinels(&[1]);
        says(&mut tally, (1, "a"), 10, 200);
        says(&mut tally, (2, "b"), 10, 200);
        says_as_one_of(1, &mut tally, (1, "restarted"), 20, 100);
        assert!(tally.names(&address(200)));
        assert!(!tally.is_confirmed_since(Moment::from_nanos(20)));
        assert!(tally.peers().contains(&address(2)));
    }

    #[test]
    fn two_addresses_of_one_peer_are_one_vote() {
        let mut tally = of_sentinels(&[]);
        says(&mut tally, (1, "a"), 10, 100);
        says(&mut tally, (2, "a"), 10, 100);
        assert_eq!(tally.primaries(), []);
    }
}
