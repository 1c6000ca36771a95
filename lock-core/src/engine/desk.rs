use std::time::Duration;

use foldhash::fast::FixedState;

use super::exit::Exit;
use super::reservations::Remembered;
use super::timers::{Alarm, Timer, Timers};
use super::waiter::PauseMeter;
use crate::store::{Context, Name, Op, Request, Token};
use crate::time::{Moment, validity};

/// Seeded with the client's random identity, so that a simulation can repeat its order.
pub type Map<K, V> = std::collections::HashMap<K, V, FixedState>;

/// What every decision needs at hand: the time, the settings, the timers and the outbox.
pub struct Desk {
    pub now: Moment,
    pub timeout: Duration,
    /// The longest that a guard is valid after the server was last verified. A recovery grace outlasts it.
    pub trust: Duration,
    pub outbox: Vec<Request>,
    pub exits: Map<Token, Exit>,
    /// By the heir of their hold's token.
    pub reservations: Map<Token, Remembered>,
    /// The holders that have been looked at to see whether they are reservations.
    pub looked_at: Map<Token, ()>,
    /// The pauses that any call has met.
    pub pauses: PauseMeter,
    pub random: fastrand::Rng,
    pub client: u64,
    pub timers: Timers,
    serial: u64,
}

impl Desk {
    pub fn new(context: &Context, failover_lag: Duration) -> Self {
        let trust = match context.config.recovery_grace {
            Duration::ZERO => Duration::MAX,
            grace => grace.saturating_sub(failover_lag),
        };
        Self {
            now: Moment::START,
            timeout: context.config.timeout,
            trust,
            outbox: Vec::new(),
            exits: Map::with_hasher(FixedState::with_seed(context.client)),
            reservations: Map::with_hasher(FixedState::with_seed(context.client)),
            looked_at: Map::with_hasher(FixedState::with_seed(context.client)),
            pauses: PauseMeter::default(),
            random: fastrand::Rng::with_seed(context.client),
            client: context.client,
            serial: 0,
            timers: Timers::new(),
        }
    }

    pub fn new_map<K, V>(&self) -> Map<K, V> {
        Map::with_hasher(self.exits.hasher().clone())
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn new_token(&mut self) -> Token {
        Token {
            client: self.client,
            serial: self.next_serial(),
        }
    }

    /// Sends a request, and returns its tag.
    pub fn send(&mut self, name: &Name, token: Token, op: Op) -> u64 {
        let tag = self.next_serial();
        self.outbox.push(Request {
            name: name.clone(),
            token,
            sent: self.now,
            tag,
            op,
        });
        tag
    }

    /// For how long one confirmation of `lease` makes a guard valid.
    pub fn validity(&self, lease: Duration) -> Duration {
        validity(lease.min(self.trust))
    }

    pub fn set(&mut self, timer: &mut Timer, at: Moment, alarm: impl FnOnce() -> Alarm) {
        self.timers.set(timer, at, self.now, alarm);
    }
}
