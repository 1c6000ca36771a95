//! The releases that nodes are owed, after a claim has left.

use std::time::Duration;

use lock_core::millis;
use lock_core::store::{Name, Op, Request, Retain, Token};
use lock_core::time::Moment;

use super::{Council, NO_ROUND};

/// How often to look at the releases that nodes are still owed.
const SWEEP_INTERVAL: Duration = millis(100);

fn release(name: &Name, token: Token, retain: Option<Retain>, sent: Moment) -> Request {
    Request {
        name: name.clone(),
        token,
        sent,
        tag: NO_ROUND,
        op: Op::Release(retain),
    }
}

impl Council {
    /// Releases a claim that is leaving on each node that may still have it, and then forgets it.
    pub(super) fn clean_up(&mut self, token: Token) {
        let Some(claim) = self.claims.get_mut(&token) else {
            return;
        };
        let mut is_in_debt = false;
        for (node, mail) in self.mail.iter_mut().enumerate() {
            match claim.release_due(node, self.now) {
                Some(at) if at <= self.now && self.members.is_up(node) => {
                    let release = release(&claim.name, token, claim.retained(self.now), self.now);
                    claim.sent(node, &release.op);
                    self.members.sent(node);
                    mail.requests.push(release);
                }
                Some(_) => {
                    mail.check |= self.members.is_due_for_check(node, self.now);
                    is_in_debt = true;
                }
                None => {}
            }
        }
        if is_in_debt {
            self.debtors.insert(token);
            self.sweep_at = self.sweep_at.min(self.now + SWEEP_INTERVAL);
        } else if !claim.is_releasing(self.now, |_| true) {
            self.claims.remove(&token);
        }
    }

    /// A node that hears of a hold only after its redeemer has come and gone would keep the ticket
    /// for a whole lease. The majority that has it is enough.
    pub(super) fn keep_ticket_from_laggards(&mut self, token: Token) {
        let Some(claim) = self.claims.get_mut(&token) else {
            return;
        };
        claim.retain = None;
        for node in claim.laggards() {
            self.members.sent(node);
            let release = release(&claim.name, token.heir(), None, self.now);
            self.mail[node].requests.push(release);
        }
    }

    pub(super) fn sweep(&mut self) {
        self.sweep_at = Moment::NEVER;
        for token in std::mem::take(&mut self.debtors) {
            if self
                .claims
                .get(&token)
                .is_some_and(|claim| claim.is_leaving)
            {
                self.clean_up(token);
            }
        }
    }
}
