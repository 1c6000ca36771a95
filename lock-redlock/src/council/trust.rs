//! Which holds a check has verified. Each node vouches only for what it has confirmed itself.

use std::sync::Arc;

use foldhash::HashSet;
use lock_core::store::{Event, Token, Verification};

use super::Council;

impl Council {
    /// Asks every node for its status, and so starts a new check.
    pub fn check_all(&mut self) {
        self.checked_at = self.now;
        self.verified_since.fill(None);
        self.mail.iter_mut().for_each(|mail| mail.check = true);
    }

    /// Reports the holds for which `node` completes a majority in the current check.
    pub(super) fn verified(&mut self, node: usize, verification: &Verification) {
        if verification.asked < self.checked_at || self.members.is_duplicate(node) {
            return;
        }
        self.verified_since[node] = Some(verification.since);
        let (asked, quorum) = (self.checked_at, self.members.quorum());
        if self.verified_since.iter().flatten().count() < quorum {
            return;
        }
        let mut tokens = HashSet::<Token>::default();
        for (token, claim) in &mut self.claims {
            let nodes = self.verified_since.iter().enumerate();
            let vouching = nodes.filter(|(node, since)| {
                since.is_some_and(|since| claim.is_confirmed_on(*node, since))
            });
            if claim.is_won && claim.verified_at < asked && vouching.count() >= quorum {
                claim.verified_at = asked;
                tokens.insert(*token);
            }
        }
        if !tokens.is_empty() {
            self.events.push(Event::Verified(Verification {
                since: Default::default(),
                asked,
                only: Some(Arc::new(move |_, token| tokens.contains(&token))),
            }));
        }
    }
}
