//! What a store said, in words that leave out what may differ: exact times, and exact fences.

use std::collections::BTreeSet;
use std::time::Duration;

use lock_core::millis;
use lock_core::store::{
    Fence, Name, Notice, Op, Outcome, PLACE_LEASE, Request, Retain, Stored, Token,
};

use crate::script::{LEASES, SHORT_LEASE};

#[derive(Default)]
pub struct Transcript {
    pub answers: Vec<(Request, Outcome)>,
    pub notices: Vec<(Name, Token, Notice)>,
}

impl Transcript {
    pub fn lines(mut self) -> Vec<String> {
        // Only the order within a name is promised.
        self.notices.sort_by(|a, b| a.0.cmp(&b.0));
        let (mut lines, mut fences) = (Vec::new(), Fences::default());
        for (request, outcome) in &self.answers {
            let (name, asked) = (&request.name, asked(request));
            let answer = match outcome {
                Outcome::Granted(fence) => format!("Granted, {}", fences.place(name, *fence)),
                Outcome::Busy { ask_in, holder } => {
                    format!("Busy, {} for {:?}", who(*holder), about(*ask_in))
                }
                Outcome::Recovering(_) => "Recovering".into(),
                Outcome::Seen(seen) => {
                    let holder = |(token, stored): &(Token, Stored)| match stored {
                        Stored::Client {
                            stake,
                            fence,
                            state,
                            ..
                        } => {
                            let (place, count) = (fences.place(name, *fence), stake.about.count);
                            format!(
                                "{} {:?} {:?} {state:?} count {count}, {place}",
                                who(*token),
                                stake.access,
                                stake.seats
                            )
                        }
                        Stored::Foreign(value) => value.clone(),
                    };
                    let holders: Vec<String> = seen.holders.iter().map(holder).collect();
                    format!(
                        "{holders:?} for {:?}, {} wait",
                        seen.time_left.map(about),
                        seen.waiters
                    )
                }
                Outcome::Failed(failure) => format!("Failed, {}", failure.error),
                Outcome::Done | Outcome::Gone | Outcome::Unseated(_) | Outcome::Contested(_) => {
                    format!("{outcome:?}")
                }
            };
            lines.push(format!("{}: {asked} -> {answer}", &**name));
        }
        for (name, token, notice) in &self.notices {
            let notice = match notice {
                Notice::Granted { fence, lease, sent } => {
                    format!(
                        "Granted for {:?}, {sent:?}, {}",
                        about(*lease),
                        fences.place(name, *fence)
                    )
                }
                Notice::Wake | Notice::Revoked => format!("{notice:?}"),
            };
            lines.push(format!("{}: {} is told {notice}", &**name, who(*token)));
        }
        lines
    }
}

/// The fences that each name has shown so far.
#[derive(Default)]
struct Fences(BTreeSet<(Name, Fence)>);

impl Fences {
    /// Where `fence` stands among them.
    fn place(&mut self, name: &Name, fence: Fence) -> String {
        let key = |fence| (name.clone(), fence);
        let lower = self.0.range(key(Fence(0))..key(fence)).count();
        let age = if self.0.insert(key(fence)) {
            "new"
        } else {
            "known"
        };
        format!("a {age} fence above {lower}")
    }
}

fn who(token: Token) -> String {
    let heir = if token == token.heir() { "'s heir" } else { "" };
    format!("token {}{heir}", token.serial as u8)
}

fn asked(request: &Request) -> String {
    let what = match &request.op {
        Op::Inspect => return "Inspect".into(),
        // Its fence is the store's own.
        Op::Renew {
            lease,
            stake,
            refill,
            ..
        } => format!("Renew {lease:?} {stake:?}, refill: {refill}"),
        Op::Restore(hold) => format!("Restore {:?}", hold.stake),
        Op::Release(Some(Retain::Reservation(hold))) => format!("Release to {:?}", hold.stake),
        op => format!("{op:?}"),
    };
    format!("{} {what}", who(request.token))
}

/// The lease that `time` is the rest of.
fn about(time: Duration) -> Option<Duration> {
    let leases = [SHORT_LEASE, PLACE_LEASE].into_iter().chain(LEASES);
    leases.filter(|lease| time <= *lease + millis(2)).min()
}
