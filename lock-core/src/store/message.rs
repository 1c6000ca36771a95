use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Ballot, Name, Origin, Status};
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

/// Who has a hold after its [`Op::Release`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heir {
    /// Its token.
    pub token: Token,
    /// When it ends. `None` for what is left of the lease.
    pub end: Option<End>,
}

/// The later of two moments. If both have passed there is no heir.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct End {
    /// This long after the release.
    pub after: Duration,
    /// This time on the store's clock, which is a whole millisecond.
    pub at: SystemTime,
    /// How much later than `after` that may be. The time may have been read on another node of a
    /// quorum, whose clock is far ahead.
    pub leeway: Duration,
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
    /// Ends the token's hold and its place. The hold goes to the heir, or else to the waiters.
    ///
    /// Answered by `Done`, or by `Gone` if neither the token nor the heir had the lock.
    Release(Option<Heir>),
    /// The same for somebody else's token. The holder is told.
    Break,
    /// Looks at the lock. Answered by `Seen`.
    Inspect,
}

impl Op {
    /// The lease that it asks for, and whether it leaves a place behind when it is turned down.
    /// `None` if it can make no hold.
    pub fn footprint(&self) -> Option<(Duration, bool)> {
        match *self {
            Self::Acquire {
                lease, approach, ..
            } => Some((lease, approach == Approach::Queue)),
            Self::Renew { lease, .. } => Some((lease, false)),
            Self::Release(_) | Self::Break | Self::Inspect => None,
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
    },
    /// The start of any other value.
    Foreign(String),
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
    /// How a node of a quorum stood when it gave the answers that follow.
    Status(Status),
}

/// News about a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// The lock was handed to this token's place.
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
