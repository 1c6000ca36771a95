//! The check for exclusion.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use anyhow::{Result, ensure};

/// How much of one name is in use, in parts of [`Room::SIZE`].
#[derive(Default)]
pub struct Room {
    used: AtomicU32,
    was_overfull: AtomicBool,
}

impl Room {
    pub const SIZE: u32 = 8192;

    pub fn visit<T>(&self, share: u32, work: impl FnOnce() -> T) -> T {
        if self.used.fetch_add(share, SeqCst) + share > Self::SIZE {
            self.was_overfull.store(true, SeqCst);
        }
        let result = work();
        self.used.fetch_sub(share, SeqCst);
        result
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.was_overfull.load(SeqCst),
            "too many held the lock at once"
        );
        Ok(())
    }
}
