//! Counts the witnesses' opinions. No I/O.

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

/// What one witness says.
#[derive(Debug, Clone)]
pub struct Opinion {
    /// Who it is, so that two addresses of one witness are one vote. `None` if it has no vote.
    pub voter: Option<String>,
    /// How many have a vote.
    pub electorate: usize,
    /// Where the other witnesses are.
    pub peers: Vec<Address>,
    /// Sorted by address.
    pub primaries: Vec<Primary>,
}

/// An opinion, with what makes it quick to compare with the others.
struct Vote {
    opinion: Opinion,
    /// Of the primaries' addresses. While slots move, witnesses differ on the ranges and still agree.
    digest: u64,
}

pub struct Tally {
    seeds: Vec<Address>,
    witnesses: BTreeSet<Address>,
    heard: BTreeMap<Address, (Moment, Result<Vote>)>,
    /// The last majority's opinion, and when the earliest of its members was asked.
    verdict: Option<(Moment, Opinion)>,
}

impl Tally {
    pub fn new(seeds: &[Address]) -> Self {
        Self {
            seeds: seeds.to_vec(),
            witnesses: seeds.iter().cloned().collect(),
            heard: BTreeMap::new(),
            verdict: None,
        }
    }

    fn votes(&self) -> impl Iterator<Item = (Moment, &Vote)> {
        let heard = self.heard.values();
        heard.filter_map(|(asked, vote)| Some((*asked, vote.as_ref().ok()?)))
    }

    pub fn witnesses(&self) -> &BTreeSet<Address> {
        &self.witnesses
    }

    pub fn hear(&mut self, witness: &Address, asked: Moment, opinion: Result<Opinion>) {
        let peers = |vote: &Result<Vote>| vote.as_ref().ok().map(|vote| vote.opinion.peers.clone());
        let vote = opinion.map(|opinion| {
            let mut digest = DefaultHasher::new();
            opinion
                .primaries
                .iter()
                .for_each(|primary| primary.address.hash(&mut digest));
            let digest = digest.finish();
            Vote { opinion, digest }
        });
        let new_peers = peers(&vote);
        let earlier = self.heard.insert(witness.clone(), (asked, vote));
        self.count(witness);
        if earlier.and_then(|(_, vote)| peers(&vote)) != new_peers {
            let opinions = self.votes().map(|(_, vote)| &vote.opinion);
            let opinions = opinions.chain(self.verdict.iter().map(|(_, opinion)| opinion));
            let all: BTreeSet<&Address> =
                opinions.flat_map(|o| &o.peers).chain(&self.seeds).collect();
            self.witnesses = all.into_iter().cloned().collect();
        }
    }

    /// Makes the opinion of `witness` the verdict, if a majority shares it.
    fn count(&mut self, witness: &Address) {
        let Some((_, Ok(Vote { opinion, digest }))) = self.heard.get(witness) else {
            return;
        };
        let mut electorate = opinion.electorate;
        let mut votes = BTreeMap::new();
        for (asked, Vote { opinion: other, .. }) in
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
            self.verdict = Some((confirmed, opinion.clone()));
        }
    }

    pub fn forget(&mut self, witness: &Address) {
        self.heard.remove(witness);
    }

    pub fn primaries(&self) -> &[Primary] {
        self.verdict
            .as_ref()
            .map_or(&[], |(_, opinion)| &opinion.primaries)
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
        let failed =
            |witness| matches!(self.heard.get(witness), Some((at, Err(_))) if *at >= since);
        self.witnesses().iter().all(failed)
    }

    /// Why there is no majority.
    pub fn failure(&self, kind: &Kind) -> Error {
        let mut causes = Vec::new();
        for witness in self.witnesses() {
            causes.push(match self.heard.get(witness) {
                Some((_, Err(Error::Unreachable(cause)))) => cause.clone(),
                Some((_, Err(refusal))) if self.verdict.is_none() => return refusal.clone(),
                Some((_, Err(refusal))) => refusal.to_string(),
                Some((_, Ok(_))) => continue,
                None => format!("{witness}: no answer"),
            });
        }
        let witnesses = match kind {
            Kind::Sentinel { .. } => "the Sentinels names a primary",
            Kind::Cluster => "the Cluster's primaries agrees on who they are",
        };
        causes.insert(0, format!("no majority of {witnesses}"));
        Error::Unreachable(causes.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> Address {
        Address::Tcp("host".into(), port)
    }

    fn says(tally: &mut Tally, (witness, voter): (u16, &str), asked: u64, primary: u16) {
        let opinion = Opinion {
            voter: Some(voter.into()),
            electorate: 3,
            peers: Vec::new(),
            primaries: vec![Primary {
                address: address(primary),
                node: String::new(),
                slots: Vec::new(),
            }],
        };
        tally.hear(&address(witness), Moment::from_nanos(asked), Ok(opinion));
    }

    #[test]
    fn a_witness_that_is_cut_off_with_the_old_primary_does_not_keep_it_in_office() {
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
    fn two_addresses_of_one_witness_are_one_vote() {
        let mut tally = Tally::new(&[]);
        says(&mut tally, (1, "a"), 10, 100);
        says(&mut tally, (2, "a"), 10, 100);
        assert_eq!(tally.primaries(), []);
    }
}
