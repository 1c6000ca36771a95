//! The kinds of lock, and what a cycle of each takes.

use anyhow::Result;

use super::room::Room;
use crate::subject::{Ask, Body, Locker, Release};

const PERMITS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Exclusive,
    Read,
    /// One cycle in ten writes.
    MostlyRead,
    Permits,
    Names,
    Leader,
    Period,
    Ticket,
}

impl Kind {
    fn writes(self, cycle: usize) -> bool {
        self == Self::MostlyRead && cycle.is_multiple_of(10)
    }

    /// How much of its first name a cycle has.
    pub(super) fn share(self, cycle: usize) -> u32 {
        match self {
            Self::Read | Self::MostlyRead if !self.writes(cycle) => 1,
            Self::Permits => Room::SIZE / PERMITS,
            _ => Room::SIZE,
        }
    }

    /// Only [`Kind::Names`] takes more than the first of `names`.
    pub(super) async fn cycle(
        self,
        locker: &dyn Locker,
        names: &[String],
        cycle: usize,
        body: Body<'_>,
    ) -> Result<()> {
        let name = &names[0];
        let ask = match self {
            Self::Exclusive => return locker.cycle(name, body, Release::Confirmed).await,
            Self::MostlyRead if self.writes(cycle) => Ask::Write(name),
            Self::Read | Self::MostlyRead => Ask::Read(name),
            Self::Permits => Ask::Permit(name, PERMITS),
            Self::Names => Ask::All(names),
            Self::Leader => Ask::Campaign(name),
            Self::Period => Ask::Period(name),
            Self::Ticket => Ask::Ticket(name),
        };
        locker.cycle_of(ask, body).await
    }
}
