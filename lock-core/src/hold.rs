use std::num::NonZeroU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::sync::Notify;

use crate::store::{Name, Token};
use crate::time::Moment;
use crate::{Access, Error, Result};

const ENDED: u64 = 0;
/// One word counts a hold's guards, and above them those of the guards that write.
const WRITER: u64 = 1 << 32;

/// The identity of an [`Owner`](crate::Owner), or of a thread that uses the blocking API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct OwnerId(NonZeroU64);

impl OwnerId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NonZeroU64::MIN.saturating_add(NEXT.fetch_add(1, SeqCst)))
    }
}

/// What the guards of one hold share with the engine, and read without a lock.
#[derive(Debug)]
pub(crate) struct Hold {
    pub name: Name,
    /// What the server knows it by. Readers of one client may have the same.
    pub token: Token,
    /// What it began as, and when.
    pub access: Access,
    pub began: Moment,
    pub fixed: bool,
    pub owner: Option<OwnerId>,
    pub fence: AtomicU64,
    pub deadline: AtomicU64,
    pub guards: AtomicU64,
    /// Whether the call that it was granted to has been polled since, and so has its guard.
    pub is_collected: AtomicBool,
    pub lost: Notify,
}

/// What remains of a hold after one of its guards has gone, or has stopped writing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remains {
    Nothing,
    /// The last guard that wrote has gone, so the hold is to be shared.
    OnlyReaders,
    AsBefore,
}

/// What a guard adds to [`Hold::guards`].
pub(crate) fn weight(access: Access) -> u64 {
    match access {
        Access::Exclusive => WRITER + 1,
        Access::Shared | Access::Permits { .. } => 1,
    }
}

impl Hold {
    pub fn fence(&self) -> u64 {
        self.fence.load(SeqCst)
    }

    pub fn collect(&self) {
        self.is_collected.store(true, SeqCst);
    }

    pub fn is_collected(&self) -> bool {
        self.is_collected.load(SeqCst)
    }

    pub fn raise_fence(&self, fence: u64) {
        self.fence.fetch_max(fence, SeqCst);
    }

    /// The deadline, if it is still ahead.
    ///
    /// Whoever sees that it has passed ends the hold, so a late renewal cannot revive it.
    pub fn valid_until(&self, now: Moment) -> Option<Moment> {
        let end_if_passed = |deadline| (deadline <= now.nanos()).then_some(ENDED);
        let still_ahead = self.deadline.try_update(SeqCst, SeqCst, end_if_passed);
        still_ahead.err().map(Moment::from_nanos)
    }

    /// Moves the deadline out. Returns `false` if the hold is over.
    pub fn prolong(&self, deadline: Moment, now: Moment) -> bool {
        let later = |old: u64| (old > now.nanos()).then_some(old.max(deadline.nanos()));
        self.deadline.try_update(SeqCst, SeqCst, later).is_ok()
    }

    /// Moves the deadline in.
    pub fn shorten(&self, deadline: Moment) {
        self.deadline.fetch_min(deadline.nanos(), SeqCst);
    }

    /// Ends the hold, and returns its deadline if that was still ahead.
    pub fn end(&self, now: Moment) -> Option<Moment> {
        Some(Moment::from_nanos(self.deadline.swap(ENDED, SeqCst)))
            .filter(|deadline| *deadline > now)
    }

    pub fn guards(&self) -> u32 {
        self.guards.load(SeqCst) as u32
    }

    /// Counts one more guard. [`Error::Lost`] if the hold is over or its last guard is on the way out.
    pub fn enter(&self, access: Access, now: Moment) -> Result<()> {
        let is_live = |guards: u64| (1..u32::MAX).contains(&(guards as u32));
        let one_more = |guards: u64| {
            let is_allowed = access != Access::Exclusive || guards >= WRITER;
            (is_live(guards) && is_allowed).then(|| guards + weight(access))
        };
        let valid = self.valid_until(now);
        match valid.map(|_| self.guards.try_update(SeqCst, SeqCst, one_more)) {
            Some(Ok(_)) => Ok(()),
            Some(Err(guards)) if is_live(guards) => Err(Error::write_inside_read(&self.name)),
            Some(Err(_)) | None => Err(Error::lost(&self.name)),
        }
    }

    pub fn leave(&self, access: Access) -> Remains {
        self.subtract(weight(access))
    }

    pub fn stop_writing(&self) -> Remains {
        self.subtract(WRITER)
    }

    fn subtract(&self, weight: u64) -> Remains {
        match self.guards.fetch_sub(weight, SeqCst) - weight {
            0 => Remains::Nothing,
            left if left < WRITER && weight >= WRITER => Remains::OnlyReaders,
            _ => Remains::AsBefore,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_that_was_seen_expired_cannot_be_prolonged() {
        let at = Moment::from_nanos;
        let hold = Hold {
            name: Name::new("a").unwrap(),
            token: Token {
                client: 1,
                serial: 1,
            },
            access: Access::Shared,
            began: at(0),
            fixed: false,
            owner: None,
            fence: 1.into(),
            deadline: 100.into(),
            guards: 1.into(),
            is_collected: true.into(),
            lost: Notify::new(),
        };
        assert_eq!(hold.valid_until(at(99)), Some(at(100)));
        assert_eq!(hold.valid_until(at(100)), None);
        // The engine read its clock just before the guard did.
        assert!(!hold.prolong(at(200), at(99)));
        assert_eq!(hold.valid_until(at(101)), None);
    }
}
