//! Which numbered permits to ask for.

use foldhash::HashSet;
use lock_core::store::{Outcome, Seats};

use super::tally::Vote;

/// Picks `count` seats out of `of`: those that the fewest `votes` call taken, from a random one on,
/// so that rivals soon pick different ones.
pub fn choose(count: u32, of: u32, votes: &[Vote], random: &mut fastrand::Rng) -> Seats {
    let (of, mut objections) = (of as u16, Vec::new());
    for seat in taken(votes).filter(|seat| **seat < of) {
        objections.resize(of.into(), 0);
        objections[usize::from(*seat)] += 1;
    }
    let start = random.u16(..of.max(1));
    let with = |wanted: usize| {
        let objections = |seat: &u16| objections.get(usize::from(*seat)).copied().unwrap_or(0);
        (start..of)
            .chain(0..start)
            .filter(move |seat| objections(seat) == wanted)
    };
    (0..=votes.len())
        .flat_map(with)
        .take(count as usize)
        .collect()
}

/// Whether none of the `votes` calls one of `seats` taken.
pub fn are_free(seats: &[u16], votes: &[Vote]) -> bool {
    let wanted: HashSet<_> = seats.iter().collect();
    !taken(votes).any(|seat| wanted.contains(seat))
}

/// Each seat, as often as the `votes` call it taken.
fn taken(votes: &[Vote]) -> impl Iterator<Item = &u16> {
    votes.iter().flat_map(|vote| match vote {
        Vote::Cast(Outcome::Unseated(taken)) => &**taken,
        _ => &[],
    })
}
