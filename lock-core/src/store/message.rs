use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Ballot, Name, Origin, Status};
use crate::recovery::Pause;
use crate::time::Moment;
use crate::{Access, Error};

/// The identity of one hold, from the first request for it until its release. Never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    /// The client that asked.
    pub client: u64,
    /// A number that is unique within that client.
    pub serial: u64,
}

impl Token {
    /// The token under which the hold stays taken after its client has let go of it. No client uses
    /// it otherwise, so nothing that comes late can lengthen or free that hold.
    pub fn heir(self) -> Self {
        let serial = self.serial | 1 << 63;
        Self { serial, ..self }
    }
}

/// The store's part of a fence: at most 53 bits, and close to its clock in microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fence(pub u64);

impl Fence {
    /// The greatest value, which Lua still counts exactly. Clocks reach it in the year 2255.
    pub const MAX: Self = Self((1 << 53) - 1);
    pub(crate) const MAX_PASSES: u16 = (1 << 10) - 1;

    /// The fence that stands for `time` since the Unix epoch.
    pub fn of_time(time: Duration) -> Self {
        Self(time.as_micros().try_into().unwrap_or(u64::MAX)).min(Self::MAX)
    }

    /// The fence that a guard shows, after the hold was passed on `passes` times within its client.
    pub(crate) fn with_passes(self, passes: u16) -> u64 {
        self.0 << 10 | u64::from(passes)
    }

    /// The store's part of the fence that a guard shows.
    pub(crate) fn of_guard(fence: u64) -> Self {
        Self(fence >> 10)
    }
}

/// The part of a hold that is stored only for people to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct About {
    /// How many guards share the hold.
    pub count: u32,
    /// The thread that asked.
    pub thread: Arc<str>,
    /// The caller's label.
    pub label: Option<Arc<str>>,
}

/// What a hold takes, and who has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stake {
    /// How much of the lock.
    pub access: Access,
    /// On the node of a quorum, which permits. Counting them would not do there: majorities that
    /// each have room can add up to too many.
    pub seats: Option<Seats>,
    /// Who has it.
    pub about: About,
    /// For how long it stays taken, whatever becomes of its holder.
    pub reservation: Option<Box<Reservation>>,
}

/// The time for which a lock stays taken after a release, a crash or a loss of data: the rest of a
/// period, or of a `hold_at_least`. Only a plain [`Op::Release`] or [`Op::Break`] shortens it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reservation {
    /// How much is left. It is no moment, because the nodes of a quorum need not agree on the time.
    pub left: Duration,
    /// The period that the hold was granted for.
    pub period: Option<Period>,
}

impl Reservation {
    /// `None` if there is neither time `left` nor a `period` to name.
    pub fn of(left: Duration, period: Option<Period>) -> Option<Box<Self>> {
        (!left.is_zero() || period.is_some()).then(|| Box::new(Self { left, period }))
    }
}

/// One period of `once_per`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period {
    /// How many periods lie between the Unix epoch and its start.
    pub number: u64,
    /// Its length, in whole milliseconds and not zero.
    pub length: Duration,
}

impl Period {
    /// The period of this `length` that has `time` in it.
    pub(crate) fn at(time: Duration, length: Duration) -> Self {
        let number = (time.as_millis() / length.as_millis().max(1)) as u64;
        Self { number, length }
    }

    pub(crate) fn start(self) -> Duration {
        Duration::from_millis(self.number.saturating_mul(self.length.as_millis() as u64))
    }

    pub(crate) fn end(self) -> Duration {
        self.start().saturating_add(self.length)
    }
}

/// The numbers of some permits, from zero.
pub type Seats = Arc<[u16]>;

/// How an [`Op::Acquire`] comes by the lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approach {
    /// If there is room and nobody is ahead.
    Try,
    /// The same, or else it takes or refreshes a place in the queue.
    Queue,
    /// In place of this token's [heir](Token::heir), whoever waits. A node of a quorum may not have
    /// got the release yet, so there the token itself will do.
    Redeem(Token),
    /// Beside this reader, whoever waits.
    Beside(Token),
}

/// What stays of a hold after its [`Op::Release`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Retain {
    /// A ticket under this token, for what is left of the lease.
    Ticket(Token),
    /// Its reservation, under its token's [heir](Token::heir). During a pause the store takes that
    /// back, if it has lost the hold.
    Reservation(Box<Finished>),
}

/// A hold whose holder has gone, and whose [reservation](Stake::reservation) has time left.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finished {
    /// The fence that it had.
    pub fence: Fence,
    /// What it had.
    pub stake: Stake,
}

/// One operation on one name.
#[derive(Debug, Clone)]
pub struct Request {
    /// The lock.
    pub name: Name,
    /// The hold that it is about.
    pub token: Token,
    /// When it was made. Validity counts from here.
    pub sent: Moment,
    /// The sender's own mark, to know the answer by.
    pub tag: u64,
    /// What to do.
    pub op: Op,
}

/// What a [`Request`] asks for. Each is harmless when repeated.
#[derive(Debug, Clone)]
pub enum Op {
    /// Takes the lock. If the token has it already, lengthens it.
    ///
    /// Answered by `Granted`, `Unseated`, `Busy`, `Contested` or `Recovering`.
    Acquire {
        /// How long the hold is to last.
        lease: Duration,
        /// By what right.
        approach: Approach,
        /// What to take.
        stake: Stake,
        /// What a quorum adds when it asks one of its nodes.
        ballot: Option<Ballot>,
    },
    /// Makes the hold last for at least `lease`. During a recovery grace, takes it back.
    ///
    /// Answered by `Done` or `Gone`.
    Renew {
        /// How long the hold is to last.
        lease: Duration,
        /// Its fence, which decides between two that take back one lock. Later ones are greater.
        fence: Fence,
        /// What it is now. An exclusive hold may become shared, and never the other way round.
        stake: Stake,
        /// Also takes the lock if there is room. A quorum spreads a hold to its other nodes this way.
        refill: bool,
    },
    /// Puts a reservation back after a loss of data, if there is room. The token is an heir.
    ///
    /// Answered by `Done` or `Gone`.
    Restore(Box<Finished>),
    /// Ends the token's hold and its place. What is not retained goes to the waiters.
    ///
    /// Answered by `Done`, or by `Gone` if the lock had neither the hold nor what is retained.
    Release(Option<Retain>),
    /// The same for somebody else's token. The holder is told.
    Break,
    /// Looks at the lock. Answered by `Seen`.
    Inspect,
}

impl Op {
    /// The lease that it asks for, and whether it leaves a place behind when it is turned down.
    /// `None` if it can make no hold that has to be released.
    pub fn footprint(&self) -> Option<(Duration, bool)> {
        match *self {
            Self::Acquire {
                lease, approach, ..
            } => Some((lease, approach == Approach::Queue)),
            Self::Renew { lease, .. } => Some((lease, false)),
            Self::Restore(_) | Self::Release(_) | Self::Break | Self::Inspect => None,
        }
    }
}

/// The answer to a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The token has the lock, for the lease that it asked for.
    Granted(Fence),
    /// The token has as many permits as it asked for, but not those seats. These are taken.
    Unseated(Seats),
    /// Somebody else has the lock.
    Busy {
        /// When the lock may become free with no message to say so.
        ask_in: Duration,
        /// The lowest token that has it, or to a redeemer the latest. A quorum tells a split vote
        /// from a holder by this.
        holder: Token,
    },
    /// A quorum's vote on a place was split, and the lock may well be free. Ask again after this
    /// pause, even if the wait is over. It comes only a few times in a row.
    Contested(Duration),
    /// No lock is granted for this long.
    Recovering(Duration),
    /// The hold was renewed or released.
    Done,
    /// The token does not have the lock.
    Gone,
    /// The state of the lock.
    Seen(Box<Snapshot>),
    /// The store has no answer.
    Failed(Arc<Failure>),
}

impl Outcome {
    /// The request took no effect.
    pub fn not_done(error: Error) -> Self {
        let in_doubt = false;
        Self::Failed(Arc::new(Failure { error, in_doubt }))
    }

    /// The request may have taken effect, or may still.
    pub fn in_doubt(error: Error) -> Self {
        let in_doubt = true;
        Self::Failed(Arc::new(Failure { error, in_doubt }))
    }
}

/// Why a request has no answer.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    /// The cause. The engine tries again after [`Error::Unreachable`].
    pub error: Error,
    /// Whether the request may have taken effect, or may still.
    pub in_doubt: bool,
}

/// The state of one lock.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The holders in the order of their tokens, which [`Op::Break`] takes.
    pub holders: Vec<(Token, Stored)>,
    /// The time until the last of them expires, if it does.
    pub time_left: Option<Duration>,
    /// The number of live places in the queue.
    pub waiters: usize,
    /// The store's clock, as the time since the Unix epoch.
    pub now: Duration,
    /// The pause that keeps this client from the lock.
    pub pause: Option<Pause>,
}

/// What a store keeps about a holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stored {
    /// A hold of a distlock client.
    Client {
        /// Its process.
        origin: Origin,
        /// What it has, and its thread, label and count.
        stake: Stake,
        /// Its fence.
        fence: Fence,
        /// When it was granted.
        since: SystemTime,
        /// Whether its holder still has it.
        state: HoldState,
    },
    /// The start of any other value.
    Foreign(String),
}

/// What a stored hold stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HoldState {
    /// Its holder has it.
    Live,
    /// It waits for a redeemer.
    Ticket,
    /// Its holder has let go or crashed, and only its reservation is left.
    Finished,
}

impl Stored {
    /// `None` for another program's lock.
    pub fn fence(&self) -> Option<Fence> {
        match self {
            Self::Client { fence, .. } => Some(*fence),
            Self::Foreign(_) => None,
        }
    }

    /// Another program's lock counts as exclusive.
    pub fn access(&self) -> Access {
        match self {
            Self::Client { stake, .. } => stake.access,
            Self::Foreign(_) => Access::Exclusive,
        }
    }
}

/// What a store reports.
#[derive(Debug, Clone)]
pub enum Event {
    /// A request has ended.
    Answer(Request, Outcome),
    /// News about a token, which nobody asked for. It may be lost, late or repeated.
    Notice(Name, Token, Notice),
    /// Messages may have been missed, or the server may have forgotten locks: confirm everything.
    Recheck,
    /// A new epoch has begun, so the server may have forgotten reservations too.
    DataLost,
    /// A [check](super::Store::check) has shown that no data was lost.
    Verified(Verification),
    /// Another server may have been the primary since this moment, so no check counts after it.
    Replaced(Moment),
    /// How a node of a quorum stood when it gave the answers that follow.
    Status(Status),
}

/// Proof that a store still has every hold that it has confirmed in a stretch of time.
#[derive(Clone)]
pub struct Verification {
    /// It says nothing about a hold whose last confirmed request was made before this.
    pub since: Moment,
    /// When the check was sent. Trust counts from here.
    pub asked: Moment,
    /// The holds that it is about, if not all.
    pub only: Option<HoldFilter>,
}

/// Picks holds by their name or their token.
pub type HoldFilter = Arc<dyn Fn(&Name, Token) -> bool + Send + Sync>;

impl fmt::Debug for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {:?} to {:?}", self.since, self.asked)
    }
}

/// News about a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// The lock was handed to this token's place. A sole server says so only when a holder has
    /// passed it on. A lock that it found free may have been lost, so there it says `Wake`.
    Granted {
        /// The fence of the new hold.
        fence: Fence,
        /// How long it lasts. This is less than was asked if the waiter might be dead.
        lease: Duration,
        /// When the last refresh of the place was sent.
        sent: Moment,
    },
    /// Something has changed: ask again.
    Wake,
    /// The hold was broken.
    Revoked,
}
