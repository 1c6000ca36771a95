use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::caller::Caller;
use super::desk::Desk;
use super::timers::{Alarm, Timer};
use crate::hold::Hold;
use crate::options::{Patience, Terms};
use crate::store::Name;
use crate::time::Moment;
use crate::{Result, Retry, millis};

/// Rises with the order of arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(u64);

/// What a waiter is let in with. The hold counts its guard already.
pub struct Admittance {
    pub hold: Arc<Hold>,
    pub entry: Entry,
    /// Until when the hold has two thirds of its validity left.
    pub fresh_until: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    First,
    Again,
}

/// Adds up the pauses of a server, however often each is heard of.
#[derive(Default)]
pub struct PauseMeter {
    until: Moment,
    total: Duration,
}

impl PauseMeter {
    /// Takes note of a pause that lasts `until` then.
    pub fn add(&mut self, until: Moment, now: Moment) {
        self.total += until - self.until.max(now);
        self.until = self.until.max(until);
    }

    /// How much time before `now` was paused.
    pub fn elapsed(&self, now: Moment) -> Duration {
        self.total.saturating_sub(self.until - now)
    }
}

/// One call that waits for a lock.
pub struct Waiter {
    pub id: WaiterId,
    pub caller: Caller,
    pub terms: Terms,
    pub arrived: Moment,
    /// The wait is over, and the server's next answer settles the call.
    pub last_try: bool,
    pub give_up: Moment,
    pub waits_out_pause: bool,
    paused_until: Moment,
    retry: Option<Retry>,
    next_attempt: Moment,
    timer: Timer,
    reply: oneshot::Sender<Result<Admittance>>,
}

impl Waiter {
    pub fn new(
        caller: Caller,
        terms: Terms,
        patience: Patience,
        reply: oneshot::Sender<Result<Admittance>>,
        desk: &mut Desk,
    ) -> Self {
        let last_try = patience.wait.is_zero();
        let wait = if last_try {
            desk.timeout
        } else {
            patience.wait
        };
        let mut waiter = Self {
            id: WaiterId(desk.next_serial()),
            caller,
            terms,
            arrived: desk.now,
            last_try,
            give_up: desk.now + wait,
            waits_out_pause: patience.waits_out_pause,
            paused_until: Moment::START,
            retry: patience.retry.filter(|_| !last_try),
            next_attempt: Moment::START,
            timer: Timer::default(),
            reply,
        };
        waiter.attempt(desk);
        waiter
    }

    /// Whether its [`Retry`] wants the server asked now. The last attempt ends the wait.
    pub fn attempt(&mut self, desk: &mut Desk) -> bool {
        if self.next_attempt > desk.now {
            return false;
        }
        self.next_attempt = Moment::NEVER;
        if let Some(retry) = &mut self.retry {
            match retry.next_pause(&mut desk.random) {
                Some(pause) => self.next_attempt = desk.now + pause,
                None => self.give_up = self.give_up.min(desk.now),
            }
        }
        true
    }

    /// Stops the clock of its wait and of its attempts for a pause that lasts `until` then.
    pub fn wait_out(&mut self, until: Moment, now: Moment) {
        if self.waits_out_pause {
            let added = until - self.paused_until.max(now);
            self.paused_until = self.paused_until.max(until);
            // However little of its wait is left, it asks once more after the pause.
            self.give_up = (self.give_up + added).max(until + millis(1));
            self.next_attempt = self.next_attempt + added;
        }
    }

    pub fn set_timer(&mut self, name: &Name, desk: &mut Desk) {
        let (id, due) = (self.id, self.give_up.min(self.next_attempt));
        desk.set(&mut self.timer, due, || Alarm::Waiter(name.clone(), id));
    }

    /// Ends the call. A caller that is being cancelled finds the result, and undoes it.
    pub fn finish(mut self, result: Result<Admittance>, desk: &mut Desk) {
        desk.timers.clear(&mut self.timer);
        let _ = self.reply.send(result);
    }
}
