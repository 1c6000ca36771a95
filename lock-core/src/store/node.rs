//! What passes only between a quorum and the stores that are its nodes.

use std::time::Duration;

use super::Fence;
use crate::recovery::EpochId;
use crate::time::Moment;

/// How a store is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It decides alone.
    Sole,
    /// It has one vote of a quorum. It reports its [`Status`], and grants nothing after a loss of
    /// data until it is [admitted](super::Store::admit).
    Node,
}

/// One round of a quorum's vote on an acquisition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ballot {
    /// The least fence to grant. Nodes that have seen no higher one all grant this very fence.
    pub fence: Fence,
    /// The position in the queue, lowest first. It is the same on every node, so the queues agree.
    pub rank: u64,
    /// What to do if the token has this node from an earlier round.
    pub stance: Stance,
}

/// What a [`Ballot`] does with a node that an earlier round has won. A ballot that comes late finds
/// a higher fence than its own there, and gives up nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stance {
    /// Keeps it.
    Keep = 0,
    /// Hands it over if a better rank waits.
    GiveWay = 1,
    /// Frees it, and only queues, so that the holder of the majority can spread to it. A free node
    /// answers [`Busy`](super::Outcome::Busy), with the asking token as the holder.
    StandAside = 2,
}

/// What a node says about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    /// When it was asked.
    pub asked: Moment,
    /// The server process, if it may be known.
    pub server: Option<u64>,
    /// It changes whenever the node may have lost data.
    pub epoch: EpochId,
    /// The highest fence that it knows.
    pub counter: Fence,
    /// Its clock, in microseconds.
    pub clock: u64,
    /// What is left of its recovery grace.
    pub grace: Duration,
    /// The longest grace that it knows a holder to have.
    pub longest_grace: Duration,
    /// Whether it may vote once the grace is over.
    pub standing: Standing,
}

/// Whether a node knows enough to vote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It does.
    Voter,
    /// It may have lost data, and has yet to learn the highest fence from the others.
    Recovering,
}

/// A quorum's decision that a node may vote again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Admission {
    /// The epoch that this is meant for. A node that has lost its data again ignores it.
    pub epoch: EpochId,
    /// A counter at least as high as every fence that the quorum has given out.
    pub counter: Fence,
    /// The longest grace that any node knows a holder to have, which the node has to sit out first.
    pub longest_grace: Duration,
}
