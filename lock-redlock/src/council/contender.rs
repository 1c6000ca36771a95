//! What to do about a verdict.

use std::time::Duration;

use fastrand::Rng;
use lock_core::millis;
use lock_core::store::{Approach, Outcome, Token};
use lock_core::time::backoff;

use super::claim::Claim;
use super::tally::Verdict;

/// The least time that a majority's answers wait for the rest, when those could tip the vote.
pub const PATIENCE: Duration = millis(10);
/// The same where no later round can mend a guess. The slow nodes tell a release from a loss, and
/// the rivals of a redemption may see it there, and leave.
const LONG_PATIENCE: Duration = millis(500);
/// The longest pause between the rounds of one request.
const SHORT_PAUSE: Duration = millis(50);
/// How many rounds a split vote usually takes at most. If it lasts, the rival may be a holder, with
/// a majority that includes nodes which do not answer.
const SPLIT_ROUNDS: u32 = 8;
/// For how long a call that does not queue stays in one.
const SPLIT_TIME: Duration = millis(1400);
/// A redemption cannot stand aside, so it leaves this soon to make room for a lower token.
const REDEEMERS_ROUNDS: u32 = 2;
/// How many rounds it waits for seats that the nodes call taken.
const SEATING_ROUNDS: u32 = 8;

pub enum Step {
    /// Gives the missing votes at least this long.
    Wait(Duration),
    /// Holds another round after this pause.
    Repeat(Duration),
    Answer(Outcome),
    /// Names the nodes that are missing.
    Fail,
}

impl Step {
    /// For any request but an acquisition that is still wanted.
    pub fn after(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Open | Verdict::Leaning => Self::Wait(LONG_PATIENCE),
            Verdict::Decided(outcome) => Self::Answer(outcome),
            Verdict::Held { holder, ask_in } => Self::Answer(Outcome::Busy { ask_in, holder }),
            Verdict::FencesDiffer | Verdict::Unseated | Verdict::Split { .. } => {
                Self::Repeat(Duration::ZERO)
            }
            Verdict::Unadmitted | Verdict::NoMajority => Self::Fail,
        }
    }
}

/// An acquisition that is still wanted.
pub struct Contender {
    pub token: Token,
    pub approach: Approach,
    pub stood_aside: bool,
    pub can_admit: bool,
    /// No node has called the seats taken that it is about to ask for.
    pub has_free_seats: bool,
    /// How long it may go on. Its answer must not come too late, or a busy lock would look like an
    /// outage.
    pub time_left: Duration,
    pub time_taken: Duration,
    pub round_took: Duration,
}

impl Contender {
    pub fn next_step(&self, verdict: Verdict, claim: &mut Claim, random: &mut Rng) -> Step {
        let (ask_in, queues) = (backoff(claim.rounds), self.approach == Approach::Queue);
        let (pause, is_try) = (ask_in.min(SHORT_PAUSE), self.approach == Approach::Try);
        let has_time = |rounds: u32| pause + rounds * self.round_took < self.time_left;
        let may_stay = |rounds| has_time(rounds) && self.time_taken < SPLIT_TIME;
        let mut stands_aside = false;
        let step = match verdict {
            Verdict::Leaning if queues || (is_try && claim.rounds < SPLIT_ROUNDS) => {
                return Step::Wait(PATIENCE.max(ask_in));
            }
            Verdict::Leaning => return Step::Wait(LONG_PATIENCE.min(self.time_left / 2)),
            Verdict::Held { holder, ask_in } if holder != self.token => {
                // A ticket that another has redeemed is not given back.
                (claim.rounds, claim.retain, stands_aside) = (0, None, true);
                Step::Answer(Outcome::Busy { ask_in, holder })
            }
            // Whoever it stood aside for has no majority.
            Verdict::Held { .. } | Verdict::Decided(Outcome::Busy { .. })
                if queues && self.stood_aside =>
            {
                Step::Repeat(Duration::ZERO)
            }
            // A waiter asks again soon, and in asking gives way to the waiter with the best rank.
            Verdict::Split { .. } | Verdict::Decided(Outcome::Busy { .. })
                if queues && claim.rounds < SPLIT_ROUNDS && 6 * ask_in < self.time_left =>
            {
                Step::Answer(Outcome::Contested(ask_in))
            }
            // A try that has no nodes only looks on, until it sees a holder or a free majority. What
            // fills the nodes may be no more than holds whose releases are on their way.
            Verdict::Decided(Outcome::Busy { .. }) if is_try && may_stay(2) => {
                stands_aside = true;
                Step::Repeat(pause)
            }
            // Rivals that stood aside together must not come back together.
            Verdict::Held { .. } if self.stood_aside && has_time(1) => {
                let spare = (self.time_left - self.round_took) / 2;
                let longest = spare.min(2 * pause.max(self.round_took));
                Step::Repeat(longest.mul_f32(random.f32()))
            }
            // It frees its nodes for a lower token, and for a rival that is not leaving.
            Verdict::Split { rival }
                if is_try
                    && may_stay(2)
                    && (rival < self.token || claim.rounds.is_multiple_of(SPLIT_ROUNDS)) =>
            {
                stands_aside = true;
                Step::Repeat(Duration::ZERO)
            }
            // The lowest token stays, since the others leave however late they get to it.
            Verdict::Split { rival }
                if !queues
                    && may_stay(1)
                    && (self.token <= rival || claim.rounds < REDEEMERS_ROUNDS) =>
            {
                Step::Repeat(pause)
            }
            Verdict::Split { rival: holder } => Step::Answer(Outcome::Busy { ask_in, holder }),
            Verdict::Unseated
                if has_time(1) && (self.has_free_seats || claim.rounds < SEATING_ROUNDS) =>
            {
                Step::Repeat(if claim.rounds < 3 {
                    Duration::ZERO
                } else {
                    ask_in / 4
                })
            }
            // Each node has room, yet the holders that they know of add up to too many.
            Verdict::Unseated => Step::Answer(Outcome::Busy {
                ask_in,
                holder: self.token,
            }),
            // This very round has set the admission going.
            Verdict::Unadmitted if self.can_admit => Step::Repeat(pause),
            verdict => Step::after(verdict),
        };
        claim.stands_aside = stands_aside;
        match step {
            Step::Answer(Outcome::Granted(_)) => claim.is_won = true,
            Step::Answer(_) => {
                claim.is_won = false;
                // The engine sends no release for a try that was turned away.
                claim.is_leaving = !queues;
            }
            Step::Wait(_) | Step::Repeat(_) | Step::Fail => {}
        }
        step
    }
}
