//! A memory server on a machine that crashes and freezes.

use std::time::{Duration, SystemTime};

use lock_core::memory::MemoryServer;
use lock_core::secs;
use lock_core::time::Clock;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::machine::Machine;

/// Where the nodes' clocks start, since the Unix epoch.
const DAWN: Duration = secs(1_800_000_000);

pub struct Node {
    pub server: MemoryServer,
    pub state: Mutex<State>,
}

pub struct State {
    pub is_up: bool,
    pub frozen_until: Instant,
    /// How often it has lost its data.
    pub life: u32,
    /// When this life began, unless a client that knew an earlier one has come by since.
    pub unnoticed_restart: Option<Instant>,
}

impl Node {
    pub fn new(random: &mut fastrand::Rng, is_skewed: bool) -> Self {
        let clock = Clock::simulated(Machine::new(random));
        let server = MemoryServer::simulated(random.u64(..), clock);
        let skew = secs(if is_skewed { random.u64(..7200) } else { 0 });
        server.set_clock(SystemTime::UNIX_EPOCH + DAWN + skew);
        let state = State {
            is_up: true,
            frozen_until: Instant::now(),
            life: 0,
            unnoticed_restart: None,
        };
        Self {
            server,
            state: Mutex::new(state),
        }
    }

    pub fn start_empty(&self) {
        self.server.restart();
        let state = &mut *self.state.lock();
        (state.is_up, state.life) = (true, state.life + 1);
        state.unnoticed_restart = Some(Instant::now());
    }
}
