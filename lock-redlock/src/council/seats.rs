//! Which numbered permits to ask for.

use lock_core::store::{Outcome, Seats};

use super::tally::Vote;

/// Picks `count` seats out of `of`: those that the fewest `votes` call taken, from a random one on,
/// so that rivals soon pick different ones.
pub fn choose(count: u32, of: u32, votes: &[Vote], random: &mut fastrand::Rng) -> Seats {
    let (of, mut objections) = (of as u16, Vec::new());
    for vote in votes {
        if let Vote::Cast(Outcome::Unseated(taken)) = vote {
            objections.resize(of.into(), 0);
            for seat in taken.iter().filter(|seat| **seat < of) {
                objections[usize::from(*seat)] += 1;
            }
        }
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
