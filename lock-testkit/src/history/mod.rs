//! A record of what clients saw, and a checker of the promises against it.
//!
//! ```
//! use lock_core::secs;
//! use lock_testkit::history::{Access, Event, Fact, History, Promise};
//!
//! let takes = |client, at, fence| Event {
//!     at: secs(at),
//!     client,
//!     fact: Fact::Acquired {
//!         hold: 1,
//!         names: vec!["order".into()],
//!         access: Access::Exclusive,
//!         fence: Some(fence),
//!         until: secs(at + 30),
//!     },
//! };
//! let history = History::from_iter([takes(1, 0, 7), takes(2, 10, 8)]);
//! assert_eq!(history.check()[0].promise, Promise::Exclusion);
//! ```

mod check;
mod event;
mod hold;
mod violation;

pub use self::event::{Access, Event, Fact, Serial};
pub use self::violation::{Promise, Violation};

/// Events in the order of their times. Those with one time keep the order in which they were given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct History(Vec<Event>);

impl History {
    /// All of it.
    pub fn events(&self) -> &[Event] {
        &self.0
    }

    /// How many facts `is_match` accepts.
    pub fn count(&self, is_match: impl Fn(&Fact) -> bool) -> usize {
        self.0.iter().filter(|event| is_match(&event.fact)).count()
    }

    /// Every broken promise, earliest first.
    pub fn check(&self) -> Vec<Violation> {
        let findings = check::all(&self.0).into_iter();
        findings.map(|found| found.explain(&self.0)).collect()
    }
}

impl FromIterator<Event> for History {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut events = Vec::from_iter(events);
        events.sort_by_key(|event| event.at);
        Self(events)
    }
}

#[cfg(test)]
mod tests;
