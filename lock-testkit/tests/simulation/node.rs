//! One address, and the memory server that it leads to.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use lock_core::memory::{Dataset, MemoryServer};
use lock_core::time::Clock;
use lock_core::{millis, secs};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::machine::Machine;
use crate::scenario::Scenario;

/// Where the nodes' clocks start, since the Unix epoch.
const DAWN: Duration = secs(1_800_000_000);

pub struct Node {
    pub state: Mutex<State>,
    /// Whether a quorum has ever admitted it. Until then it is like a node that has lost its data.
    pub was_admitted: AtomicBool,
}

/// A server from one of its starts or promotions to the next.
#[derive(Clone)]
pub struct Process {
    pub server: MemoryServer,
    pub number: u32,
}

pub struct State {
    /// Where a dial leads.
    pub primary: Process,
    /// The primary before it, if that is now its replica.
    pub replica: Option<MemoryServer>,
    /// The server that the address has moved away from. It is still writable.
    pub left_behind: Option<Process>,
    pub is_up: bool,
    pub frozen_until: Instant,
    /// How often all its connections have broken, with whatever was on its way.
    pub life: u32,
    /// What the primary's data has been, oldest first.
    past: Vec<Dataset>,
    /// How far the primary's clock is ahead of the slowest that the node's servers may have.
    lead: Duration,
    /// Until when a jump of the clock may end a valid hold, unless a client notices it.
    pub unnoticed_jump: Option<Instant>,
}

impl Node {
    pub fn new(random: &mut Rng, scenario: &Scenario) -> Self {
        let clock = Clock::simulated(Machine::new(random));
        let server = MemoryServer::simulated(random.u64(..), clock);
        let skew = secs(random.u64(..7200)) * u32::from(scenario.is_skewed);
        server.set_clock(SystemTime::UNIX_EPOCH + DAWN + skew);
        server.set_local(scenario.is_local);
        let state = State {
            past: vec![server.dataset()],
            primary: Process { server, number: 0 },
            replica: None,
            left_behind: None,
            is_up: true,
            frozen_until: Instant::now(),
            life: 0,
            lead: scenario.clock_spread / 2,
            unnoticed_jump: None,
        };
        Self {
            state: Mutex::new(state),
            was_admitted: AtomicBool::new(false),
        }
    }

    pub fn server(&self) -> MemoryServer {
        self.state.lock().primary.server.clone()
    }
}

impl State {
    /// Keeps the data as it is before a call, for a replica or a dump file to be left with.
    pub fn replicate(&mut self, random: &mut Rng) {
        // The latest is always kept, and a few of the others.
        if self.past.len() > 1 && random.u8(..4) > 0 {
            self.past.pop();
        }
        self.past.push(self.primary.server.dataset());
    }

    /// The data as it was a while ago. Mostly only one call is missing, which is the hardest to notice.
    pub fn stale_data(&self, random: &mut Rng) -> Dataset {
        let reach = random.choice([1, 1, 1, 2, 8, usize::MAX]).unwrap();
        let lag = random.usize(..reach.min(self.past.len()));
        self.past[self.past.len() - 1 - lag].clone()
    }

    /// Has dials lead to `server`, which has just started or been promoted.
    pub fn lead_to(&mut self, server: MemoryServer) {
        let number = self.primary.number + 1;
        (self.primary, self.replica) = (Process { server, number }, None);
    }

    /// Sets the clock of `server` off from the primary's by up to `most`, and returns by how many ms.
    /// All of the node's clocks stay within `spread`.
    pub fn skew(
        &mut self,
        server: &MemoryServer,
        most: Duration,
        spread: Duration,
        random: &mut Rng,
    ) -> i128 {
        let wanted =
            (self.lead + millis(random.u64(..=2 * most.as_millis() as u64))).saturating_sub(most);
        let (former, lead) = (self.lead, wanted.min(spread));
        server.set_clock(self.primary.server.time() - former + lead);
        self.lead = lead;
        lead.as_millis() as i128 - former.as_millis() as i128
    }

    /// Sets the primary's clock back, within the same bounds, and returns by how much.
    pub fn step_back(&mut self, random: &mut Rng) -> Duration {
        let step = millis(random.u64(..=self.lead.as_millis() as u64));
        let server = &self.primary.server;
        server.set_clock(server.time() - step);
        self.lead -= step;
        step
    }

    /// Whether a client that has `last_reached` that process gets through.
    ///
    /// Clocks are assumed to tick at about the same rate. One that jumps ahead ends leases early, and
    /// only a client that has read it before can tell. So the others wait for such a client.
    pub fn lets_in(&mut self, last_reached: Option<u32>) -> bool {
        if last_reached == Some(self.primary.number) {
            self.unnoticed_jump = None;
        }
        self.unnoticed_jump <= Some(Instant::now())
    }
}
