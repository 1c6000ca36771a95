//! The events of each hold, put together.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Access, Event, Fact, Serial};

/// The index of an event in its history.
pub type Position = usize;

pub struct Hold<'a> {
    pub names: &'a [String],
    pub access: Access,
    pub fence: Option<u64>,
    pub acquired: Position,
    pub since: Duration,
    /// The latest deadline that its guard showed. A lost guard stays lost, so it had no gap before.
    pub until: Duration,
    /// Where it showed that deadline.
    pub confirmed: Position,
    pub downgraded: Option<Position>,
    pub lost: Option<Position>,
    pub left: Option<Position>,
}

impl Hold<'_> {
    /// Whether it is still valid when `later` begins.
    pub fn lasts_into(&self, later: &Self) -> bool {
        self.until > later.since && self.left.is_none_or(|left| left > later.acquired)
    }

    pub fn access_at(&self, position: Position) -> Access {
        match self.downgraded {
            Some(downgraded) if downgraded < position => Access::Shared,
            _ => self.access,
        }
    }

    /// The events that show how long it lasted.
    pub fn outline(&self) -> impl Iterator<Item = Position> + use<> {
        let ends = [self.downgraded, self.lost, self.left]
            .into_iter()
            .flatten();
        ends.chain([self.acquired, self.confirmed])
    }
}

pub struct Holds<'a>(BTreeMap<(u32, Serial), Hold<'a>>);

impl<'a> Holds<'a> {
    pub fn of(events: &'a [Event]) -> Self {
        let mut holds = BTreeMap::new();
        for (position, event) in events.iter().enumerate() {
            let Some(key) = event.fact.hold().map(|serial| (event.client, serial)) else {
                continue;
            };
            if let Fact::Acquired {
                ref names,
                access,
                fence,
                until,
                ..
            } = event.fact
            {
                let hold = Hold {
                    names,
                    access,
                    fence,
                    acquired: position,
                    since: event.at,
                    until,
                    confirmed: position,
                    downgraded: None,
                    lost: None,
                    left: None,
                };
                holds.insert(key, hold);
            }
            let hold = holds.get_mut(&key).expect("a hold starts with `Acquired`");
            match event.fact {
                Fact::Confirmed { until, .. } if until > hold.until => {
                    (hold.until, hold.confirmed) = (until, position);
                }
                Fact::Downgrading(_) => hold.downgraded = hold.downgraded.or(Some(position)),
                Fact::Lost(_) => hold.lost = hold.lost.or(Some(position)),
                Fact::Leaving(_) => hold.left = hold.left.or(Some(position)),
                _ => {}
            }
        }
        Self(holds)
    }

    /// The hold that `event` is about.
    pub fn behind(&self, event: &Event) -> Option<&Hold<'a>> {
        self.0.get(&(event.client, event.fact.hold()?))
    }

    /// For each name, the holds that were ever seen valid, in the order in which they began.
    pub fn by_name(&self) -> impl Iterator<Item = Vec<&Hold<'a>>> {
        let mut valid = Vec::from_iter(self.0.values().filter(|hold| hold.until > hold.since));
        valid.sort_by_key(|hold| hold.acquired);
        let mut by_name = BTreeMap::<&str, Vec<_>>::new();
        for hold in valid {
            for name in hold.names {
                by_name.entry(name).or_default().push(hold);
            }
        }
        by_name.into_values()
    }
}
