//! How many Sentinels there are, and so how many make a majority. No I/O.
//!
//! No one Sentinel can be believed about that. One that restarts from its first configuration
//! knows no others and names the first primary, so by its own account it is a majority. The count
//! is therefore the largest of:
//!
//! - what any Sentinel has reported;
//! - the distinct Sentinels that have answered;
//! - the addresses in the URL, less those that are known to lead to the same Sentinel.
//!
//! The first two go down only when a majority of the old count reports the same lower number.

use std::collections::{BTreeMap, BTreeSet};

use crate::connection::Address;

/// The latest answer from one address.
pub struct Census<'a> {
    pub address: &'a Address,
    /// The Sentinel's id.
    pub id: &'a str,
    /// How many Sentinels it knows, with itself.
    pub count: usize,
}

pub struct Electorate {
    /// Each address in the URL, with the id that it last answered with.
    seeds: BTreeMap<Address, Option<String>>,
    /// The same for each address that has answered. A new id replaces the old one, since a
    /// Sentinel that restarts without its configuration picks a new one.
    seen: BTreeMap<Address, String>,
    reported: usize,
}

impl Electorate {
    pub fn new(seeds: &[Address]) -> Self {
        Self {
            seeds: seeds.iter().map(|seed| (seed.clone(), None)).collect(),
            seen: BTreeMap::new(),
            reported: 0,
        }
    }

    pub fn size(&self) -> usize {
        let unidentified = self.seeds.values().filter(|id| id.is_none()).count();
        let seeds = unidentified + distinct(self.seeds.values().flatten());
        self.reported.max(distinct(self.seen.values())).max(seeds)
    }

    /// Where those that count have answered from.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.seen.keys()
    }

    /// Takes in the latest answers of all the Sentinels that still answer.
    pub fn update(&mut self, answers: &[Census<'_>]) {
        for Census { address, id, .. } in answers {
            if self.seen.get(address).is_none_or(|known| known != id) {
                self.seen.insert((*address).clone(), (*id).into());
                if let Some(seed) = self.seeds.get_mut(address) {
                    *seed = Some((*id).into());
                }
            }
        }
        let largest = answers.iter().map(|answer| answer.count).max().unwrap_or(0);
        self.reported = self.reported.max(largest);

        let agreeing = answers.iter().filter(|answer| answer.count == largest);
        let agreeing = distinct(agreeing.map(|answer| answer.id));
        let size = self.size();
        // Those that count fewer than their own number have forgotten each other, and agree on
        // nothing.
        if largest < size && size / 2 < agreeing && agreeing <= largest {
            self.reported = largest;
            self.seen
                .retain(|address, _| answers.iter().any(|answer| answer.address == address));
        }
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> usize {
    items.collect::<BTreeSet<_>>().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> Address {
        Address::Tcp("host".into(), port)
    }

    fn with_seeds(ports: &[u16]) -> Electorate {
        Electorate::new(&Vec::from_iter(ports.iter().copied().map(address)))
    }

    /// The size after these answers, each with its port, id and count.
    fn after(electorate: &mut Electorate, answers: &[(u16, &str, usize)]) -> usize {
        let addresses = Vec::from_iter(answers.iter().map(|(port, ..)| address(*port)));
        let census = |(address, &(_, id, count))| Census { address, id, count };
        electorate.update(&Vec::from_iter(addresses.iter().zip(answers).map(census)));
        electorate.size()
    }

    #[test]
    fn seeds_count_before_they_answer() {
        assert_eq!(after(&mut with_seeds(&[1, 2, 3]), &[(1, "a", 1)]), 3);
    }

    #[test]
    fn seeds_that_lead_to_one_sentinel_count_once_even_while_it_is_down() {
        let mut electorate = with_seeds(&[1, 1, 2]);
        assert_eq!(after(&mut electorate, &[(1, "a", 1)]), 2);
        assert_eq!(after(&mut electorate, &[(1, "a", 1), (2, "a", 1)]), 1);
        assert_eq!(after(&mut electorate, &[]), 1);
    }

    #[test]
    fn the_largest_report_outlasts_the_sentinel_that_made_it() {
        let mut electorate = with_seeds(&[1]);
        assert_eq!(after(&mut electorate, &[(1, "a", 3), (2, "b", 5)]), 5);
        assert_eq!(after(&mut electorate, &[(1, "a", 3)]), 5);
        assert_eq!(after(&mut electorate, &[(1, "restarted", 1)]), 5);
    }

    #[test]
    fn sentinels_that_have_answered_count_though_none_lists_them() {
        let mut electorate = with_seeds(&[1]);
        let strangers = [(1, "a", 1), (2, "b", 1), (3, "c", 1)];
        assert_eq!(after(&mut electorate, &strangers), 3);
        assert_eq!(after(&mut electorate, &strangers[..2]), 3);
        assert_eq!(after(&mut electorate, &strangers[..1]), 3);
    }

    #[test]
    fn a_new_id_or_a_new_address_is_no_new_sentinel() {
        let mut electorate = with_seeds(&[1]);
        after(&mut electorate, &[(1, "a", 3), (2, "b", 3), (3, "c", 3)]);
        assert_eq!(after(&mut electorate, &[(3, "restarted", 1)]), 3);
        assert_eq!(after(&mut electorate, &[(4, "b", 3)]), 3);
    }

    #[test]
    fn it_shrinks_only_when_a_majority_agrees_and_none_reports_more() {
        let mut electorate = with_seeds(&[1]);
        let five = [(1, "a"), (2, "b"), (3, "c"), (4, "d"), (5, "e")];
        after(&mut electorate, &five.map(|(port, id)| (port, id, 5)));
        let [a, b, c, ..] = five.map(|(port, id)| (port, id, 3));
        assert_eq!(after(&mut electorate, &[a, b]), 5);
        assert_eq!(after(&mut electorate, &[a, b, (6, "b", 3)]), 5);
        assert_eq!(after(&mut electorate, &[a, b, (3, "c", 1)]), 5);
        assert_eq!(after(&mut electorate, &[a, b, c, (4, "d", 5)]), 5);
        assert_eq!(after(&mut electorate, &[a, b, c]), 3);
        assert_eq!(electorate.addresses().count(), 3);
    }

    #[test]
    fn it_never_shrinks_below_the_seeds() {
        let mut electorate = with_seeds(&[1, 2, 3]);
        after(&mut electorate, &[(1, "a", 3), (2, "b", 3), (3, "c", 3)]);
        assert_eq!(after(&mut electorate, &[(1, "a", 2), (2, "b", 2)]), 3);
    }
}
