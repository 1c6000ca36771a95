//! What the votes of one round come to.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use lock_core::store::{Op, Outcome, Retain, Snapshot, Stored, Token};
use lock_core::{Access, Error};

#[derive(Debug, Clone, PartialEq)]
pub enum Vote {
    Pending,
    /// The node was not asked, is not waited for any more, or does not count.
    Absent,
    Cast(Outcome),
}

impl Vote {
    fn answer(&self) -> Option<&Outcome> {
        match self {
            Self::Cast(Outcome::Failed(_)) | Self::Pending | Self::Absent => None,
            Self::Cast(outcome) => Some(outcome),
        }
    }

    /// Why this is no answer.
    pub fn error(&self, timeout: Duration) -> Option<Error> {
        match self {
            Self::Cast(Outcome::Failed(failure)) => Some(failure.error.clone()),
            Self::Absent => Some(Error::no_answer(timeout)),
            Self::Cast(_) | Self::Pending => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// The votes that are still to come are needed.
    Open,
    /// A majority has answered, and the rest could change the result.
    Leaning,
    Decided(Outcome),
    /// Another token has a majority.
    Held {
        holder: Token,
        ask_in: Duration,
    },
    /// A majority has granted the lock, but not with one fence.
    FencesDiffer,
    /// A majority has room for the permits, but not on the seats that were asked for.
    Unseated,
    /// The token has some nodes, and nobody is seen to have a majority.
    Split {
        /// The lowest of the other tokens.
        rival: Token,
    },
    /// A majority needs nodes whose grace is over, and that have yet to be admitted.
    Unadmitted,
    NoMajority,
}

struct Votes<'a> {
    all: &'a [Vote],
    quorum: usize,
    pending: usize,
}

impl Votes<'_> {
    fn answers(&self) -> impl Iterator<Item = &Outcome> + Clone {
        self.all.iter().filter_map(Vote::answer)
    }

    fn count(&self, is_match: impl Fn(&Outcome) -> bool) -> usize {
        self.answers().filter(|outcome| is_match(outcome)).count()
    }

    /// More nodes than a majority can do without.
    fn veto(&self) -> usize {
        self.all.len() - self.quorum + 1
    }
}

/// The value that comes up most, and how often. In a tie, the last.
fn commonest<T: PartialEq>(values: impl Iterator<Item = T> + Clone) -> Option<(T, usize)> {
    let with_count = |value| {
        let count = values.clone().filter(|other| *other == value).count();
        (value, count)
    };
    values
        .clone()
        .map(with_count)
        .max_by_key(|(_, count)| *count)
}

pub fn count(op: &Op, all: &[Vote]) -> Verdict {
    let votes = Votes {
        all,
        quorum: all.len() / 2 + 1,
        pending: all
            .iter()
            .filter(|vote| matches!(vote, Vote::Pending))
            .count(),
    };
    let answered = votes.answers().count();
    if answered < votes.quorum {
        return match answered + votes.pending >= votes.quorum {
            true => Verdict::Open,
            false => objection(&votes).map_or(Verdict::NoMajority, Verdict::Decided),
        };
    }
    let (done, gone) = (
        votes.count(|o| *o == Outcome::Done),
        votes.count(|o| *o == Outcome::Gone),
    );
    match op {
        Op::Acquire { .. } => acquisition(&votes),
        Op::Inspect => inspection(&votes),
        _ if done >= votes.quorum => Verdict::Decided(Outcome::Done),
        _ if gone >= votes.veto() => Verdict::Decided(Outcome::Gone),
        // However slow the deciding node is, no other round would do better.
        Op::Renew { .. } if votes.pending > 0 => Verdict::Open,
        _ if votes.pending > 0 => Verdict::Leaning,
        Op::Renew { .. } | Op::Restore(_) | Op::Release(Some(Retain::Ticket(_))) => {
            Verdict::NoMajority
        }
        // A majority is free of it, which is what a release is for.
        Op::Release(_) | Op::Break => Verdict::Decided(Outcome::Done),
    }
}

/// The answer of a node that the request does not fit the lock.
fn objection(votes: &Votes<'_>) -> Option<Outcome> {
    votes.all.iter().find_map(|vote| match vote {
        Vote::Cast(outcome @ Outcome::Failed(failure)) => {
            matches!(failure.error, Error::Invalid(_)).then(|| outcome.clone())
        }
        _ => None,
    })
}

fn acquisition(votes: &Votes<'_>) -> Verdict {
    let fences = votes.answers().filter_map(|outcome| match outcome {
        Outcome::Granted(fence) => Some(*fence),
        _ => None,
    });
    let seated = fences.clone().count();
    let granted = seated + votes.count(|outcome| matches!(outcome, Outcome::Unseated(_)));
    match commonest(fences) {
        Some((fence, count)) if count >= votes.quorum => {
            return Verdict::Decided(Outcome::Granted(fence));
        }
        _ if seated >= votes.quorum => return Verdict::FencesDiffer,
        _ if granted >= votes.quorum && seated + votes.pending >= votes.quorum => {
            return Verdict::Leaning;
        }
        _ if granted >= votes.quorum => return Verdict::Unseated,
        _ => {}
    }

    let refusals = votes.answers().filter_map(|outcome| match outcome {
        Outcome::Busy { ask_in, holder } => Some((*holder, *ask_in)),
        _ => None,
    });
    let leader = commonest(refusals.clone().map(|(holder, _)| holder));
    let has_holder = leader.is_some_and(|(_, count)| count >= votes.quorum);
    if votes.pending > 0 && !has_holder {
        return Verdict::Leaning;
    }
    let voters = granted + refusals.clone().count();
    match (leader, refusals.clone().min()) {
        (_, Some((rival, _))) if voters >= votes.quorum && granted > 0 && !has_holder => {
            Verdict::Split { rival }
        }
        (Some((holder, _)), _) if voters >= votes.quorum => {
            let ask_in = refusals.map(|(_, ask_in)| ask_in).min().unwrap_or_default();
            match has_holder {
                true => Verdict::Held { holder, ask_in },
                false => Verdict::Decided(Outcome::Busy { ask_in, holder }),
            }
        }
        _ => {
            let graces = votes.answers().filter_map(|outcome| match outcome {
                Outcome::Recovering(left) => Some(*left),
                _ => None,
            });
            let mut graces: Vec<Duration> = graces.collect();
            graces.sort_unstable();
            match graces.get(votes.quorum - voters - 1) {
                Some(&Duration::ZERO) => Verdict::Unadmitted,
                Some(left) => Verdict::Decided(Outcome::Recovering(*left)),
                None => Verdict::NoMajority,
            }
        }
    }
}

/// A lock counts as held by whoever has a majority, or may have one with the nodes that are away.
fn inspection(votes: &Votes<'_>) -> Verdict {
    let seen = votes.answers().filter_map(|outcome| match outcome {
        Outcome::Seen(snapshot) => Some(&**snapshot),
        _ => None,
    });
    let holds = |snapshot: &Snapshot| -> Vec<_> {
        let holders = snapshot.holders.iter();
        holders
            .map(|(token, stored)| (*token, stored.fence()))
            .collect()
    };
    let views: Vec<_> = seen.clone().map(holds).collect();
    let agreed = commonest(views.iter()).map_or(0, |(_, count)| count);
    // A guess here would show a hold that has ended, or break the wrong one.
    if agreed < votes.quorum && votes.pending > 0 {
        return Verdict::Open;
    }
    let mut sightings = BTreeMap::<Token, Vec<Sighting<'_>>>::new();
    for snapshot in seen.clone() {
        for (token, stored) in &snapshot.holders {
            sightings
                .entry(*token)
                .or_default()
                .push((stored, snapshot));
        }
    }
    let unheard = votes.all.len() - views.len();
    sightings.retain(|_, nodes| nodes.len() + unheard >= votes.quorum);
    let likeliest = sightings.iter().max_by_key(|(_, nodes)| nodes.len());
    let likeliest = likeliest.and_then(|(token, nodes)| Some((*token, truest(nodes)?.0.access())));

    // The quorum is paused until too few nodes are to keep a majority from voting.
    let mut pauses: Vec<_> = seen.clone().filter_map(|snapshot| snapshot.pause).collect();
    pauses.sort_unstable_by_key(|pause| Reverse(pause.remaining));

    // As many wait as a majority knows of.
    let mut waiters: Vec<usize> = seen.map(|snapshot| snapshot.waiters).collect();
    waiters.sort_unstable_by_key(|count| Reverse(*count));
    let mut result = Snapshot {
        waiters: waiters.get(votes.quorum - 1).copied().unwrap_or(0),
        pause: pauses.get(votes.veto() - 1).copied(),
        ..Snapshot::default()
    };
    for (token, nodes) in sightings {
        if let Some((stored, snapshot)) = truest(&nodes)
            && likeliest
                .is_some_and(|(first, access)| first == token || !access.excludes(stored.access()))
        {
            result.holders.push((token, stored.clone()));
            result.time_left = result.time_left.max(snapshot.time_left);
        }
    }
    Verdict::Decided(Outcome::Seen(Box::new(result)))
}

/// A hold as one node has it, and all that the node has.
type Sighting<'a> = (&'a Stored, &'a Snapshot);

/// The sighting of one hold that is to be believed.
fn truest<'a>(nodes: &[Sighting<'a>]) -> Option<Sighting<'a>> {
    // A node that heard of the hold late has a higher fence, so the lowest wins a tie.
    let mut fences: Vec<_> = nodes.iter().map(|(stored, _)| stored.fence()).collect();
    fences.sort_unstable_by_key(|fence| Reverse(*fence));
    let (fence, _) = commonest(fences.iter().copied())?;
    let with_fence = nodes.iter().filter(|(stored, _)| stored.fence() == fence);
    with_fence.copied().max_by_key(|(stored, _)| match stored {
        // A downgrade is never undone.
        Stored::Client { stake, since, .. } => Some((stake.access == Access::Shared, *since)),
        Stored::Foreign(_) => None,
    })
}
