//! The rules.

use std::collections::BTreeMap;

use super::hold::{Hold, Holds, Position};
use super::violation::Finding;
use super::{Access, Event, Fact, Promise};

pub fn all(events: &[Event]) -> Vec<Finding> {
    let (holds, mut found) = (Holds::of(events), Vec::new());
    for holds in holds.by_name() {
        overlaps(&holds, &mut found);
        fences(&holds, &mut found);
    }
    guards(events, &holds, &mut found);
    registers(events, &holds, &mut found);
    periods(events, &holds, &mut found);
    aftermath(events, &mut found);
    found.sort_by_key(|finding| finding.at);
    found
}

fn overlaps(holds: &[&Hold<'_>], found: &mut Vec<Finding>) {
    let mut valid: Vec<&Hold<'_>> = Vec::new();
    for &hold in holds {
        valid.retain(|earlier| earlier.lasts_into(hold));
        let conflicts = |other: &&&Hold<'_>| {
            let access = other.access_at(hold.acquired);
            access.conflicts_with(hold.access)
        };
        let permits = |other: &&Hold<'_>| match other.access {
            Access::Permits { taken, .. } => taken,
            Access::Exclusive | Access::Shared => 0,
        };
        if let Some(rival) = valid.iter().find(conflicts) {
            let evidence = rival.outline();
            found.push(Finding::new(Promise::Exclusion, hold.acquired, evidence));
        } else if let Access::Permits { taken, of } = hold.access
            && taken + valid.iter().map(permits).sum::<u32>() > of
        {
            let all = valid.iter().flat_map(|other| other.outline());
            found.push(Finding::new(Promise::PermitCeiling, hold.acquired, all));
        }
        valid.push(hold);
    }
}

fn fences(holds: &[&Hold<'_>], found: &mut Vec<Finding>) {
    // Of the earlier holds with one access, only the one with the highest fence matters.
    let mut highest: Vec<&Hold<'_>> = Vec::new();
    for &hold in holds.iter().filter(|hold| hold.fence.is_some()) {
        let is_above = |earlier: &&&Hold<'_>| {
            earlier.access.conflicts_with(hold.access) && earlier.fence >= hold.fence
        };
        if let Some(earlier) = highest.iter().find(is_above) {
            let evidence = earlier.outline();
            found.push(Finding::new(Promise::RisingFences, hold.acquired, evidence));
        }
        match highest.iter_mut().find(|other| other.access == hold.access) {
            Some(other) if other.fence < hold.fence => *other = hold,
            Some(_) => {}
            None => highest.push(hold),
        }
    }
}

/// What each guard says must fit what it has said before.
fn guards(events: &[Event], holds: &Holds<'_>, found: &mut Vec<Finding>) {
    for (position, event) in events.iter().enumerate() {
        let Some(hold) = holds.behind(event) else {
            continue;
        };
        let was_lost = hold.lost.is_some_and(|lost| lost < position);
        let broken = match event.fact {
            Fact::Reentered { .. } | Fact::Confirmed { .. } if was_lost => Promise::LossIsFinal,
            Fact::Reentered { fence, .. } if Some(fence) != hold.fence => {
                Promise::SameFenceOnReentry
            }
            Fact::Lost(_) if !was_lost && event.at < hold.until => Promise::OwnerOnly,
            Fact::Unlocked(_) if was_lost => Promise::OwnerOnly,
            _ => continue,
        };
        found.push(Finding::new(broken, position, hold.outline()));
    }
}

/// A resource that refuses a lower fence than it has seen.
#[derive(Default)]
struct Register {
    highest_fence: Option<u64>,
    last_write: Option<Position>,
    /// By the start of the hold that read.
    reads: BTreeMap<Position, Position>,
}

/// Plays the reads and writes on a register for each name.
fn registers(events: &[Event], holds: &Holds<'_>, found: &mut Vec<Finding>) {
    let mut registers = BTreeMap::<&str, Register>::new();
    for (position, event) in events.iter().enumerate() {
        let (Fact::Read(_) | Fact::Wrote(_), Some(hold)) = (&event.fact, holds.behind(event))
        else {
            continue;
        };
        for name in hold.names {
            let register = registers.entry(name).or_default();
            if hold.fence < register.highest_fence {
                continue;
            }
            register.highest_fence = hold.fence;
            if let Fact::Read(_) = event.fact {
                register.reads.insert(hold.acquired, position);
            } else if let Some(read) = register.reads.remove(&hold.acquired)
                && let Some(unseen) = register.last_write.replace(position)
                && unseen > read
            {
                let other = holds.behind(&events[unseen]).map(|other| other.acquired);
                let evidence = [hold.acquired, read, unseen].into_iter().chain(other);
                found.push(Finding::new(Promise::NoLostUpdate, position, evidence));
            }
        }
    }
}

fn periods(events: &[Event], holds: &Holds<'_>, found: &mut Vec<Finding>) {
    let mut runs = BTreeMap::new();
    for (position, event) in events.iter().enumerate() {
        if let (Fact::Ran { period, .. }, Some(hold)) = (&event.fact, holds.behind(event))
            && let Some(earlier) = runs.insert((hold.names, period), position)
            && !may_be_forgotten(&events[earlier], &events[..position])
        {
            found.push(Finding::new(Promise::OncePerPeriod, position, [earlier]));
        }
    }
}

/// Whether `events` have a loss that may have taken in `run`, and that its client may have missed.
fn may_be_forgotten(run: &Event, events: &[Event]) -> bool {
    let is_loss =
        |event: &&Event| matches!(event.fact, Fact::DataLost { until } if until >= run.at);
    events.iter().find(is_loss).is_some_and(|loss| {
        let mut own = events.iter().filter(|event| event.client == run.client);
        own.any(|event| matches!(event.fact, Fact::OutOfTouch { until } if until >= loss.at))
    })
}

fn aftermath(events: &[Event], found: &mut Vec<Finding>) {
    let mut yet_to_acquire = BTreeMap::new();
    for (position, event) in events.iter().enumerate() {
        match event.fact {
            Fact::Calm => drop(yet_to_acquire.insert(event.client, position)),
            Fact::Acquired { .. } => drop(yet_to_acquire.remove(&event.client)),
            Fact::Failed { was_patient, .. } if was_patient => {
                let calm = yet_to_acquire.remove(&event.client);
                found.push(Finding::new(Promise::Progress, position, calm));
            }
            Fact::LeftBehind(_) => found.push(Finding::new(Promise::NothingLeft, position, [])),
            _ => {}
        }
    }
    let stuck = yet_to_acquire.into_values();
    found.extend(stuck.map(|calm| Finding::new(Promise::Progress, calm, [])));
}
