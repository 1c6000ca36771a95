//! The whole state of one client. Each method routes one input to what it concerns.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::caller::Caller;
use super::desk::{Desk, Map};
use super::exit::Exit;
use super::line::Line;
use super::tenure::{Reply, Tenure};
use super::timers::Alarm;
use super::waiter::{Admittance, Waiter, WaiterId};
use crate::hold::{Hold, Remains};
use crate::options::{Patience, Terms};
use crate::store::{Event, Name, Notice, Op, Outcome, Token};
use crate::time::Moment;
use crate::{Error, Result};

/// Maps keep room for this many entries when they fall idle.
const IDLE_CAPACITY: usize = 1024;

pub struct State {
    pub desk: Desk,
    lines: Map<Name, Line>,
    /// Callers of `Inspect` and `Break`, by the tag of the request.
    queries: Map<u64, oneshot::Sender<Outcome>>,
    closed: bool,
}

impl State {
    pub fn new(desk: Desk) -> Self {
        Self {
            lines: desk.new_map(),
            queries: desk.new_map(),
            desk,
            closed: false,
        }
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.lines.keys()
    }

    /// Whether there is nothing left to do.
    pub fn is_idle(&self) -> bool {
        self.lines.is_empty() && self.desk.exits.is_empty() && self.queries.is_empty()
    }

    /// Whether every release so far has been confirmed.
    pub fn is_flushed(&self) -> bool {
        self.desk.exits.values().all(Exit::is_flushed)
    }

    /// Applies `change` to the line of `name`, and removes the line if that was the end of it.
    fn with_line<R>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Line, &mut Desk) -> R,
    ) -> Option<R> {
        let line = self.lines.get_mut(name)?;
        let result = change(line, &mut self.desk);
        line.advance(&mut self.desk);
        if line.is_empty() {
            self.lines.remove(name);
        }
        Some(result)
    }

    /// Applies `change` to the tenure of `hold`, unless that is over.
    pub fn with_tenure<R>(
        &mut self,
        hold: &Hold,
        change: impl FnOnce(&mut Tenure, &mut Desk) -> R,
    ) -> Option<R> {
        self.with_line(&hold.name, |line, desk| {
            line.tenures
                .get(hold.token)
                .filter(|tenure| tenure.serves(hold))?;
            line.tenures.with(hold.token, desk, change)
        })?
    }

    fn with_every_line(&mut self, change: impl Fn(&mut Line, &mut Desk)) {
        self.lines.retain(|_, line| {
            change(line, &mut self.desk);
            line.advance(&mut self.desk);
            !line.is_empty()
        });
    }

    pub fn arrive(
        &mut self,
        name: &Name,
        caller: Caller,
        terms: Terms,
        patience: Patience,
        reply: oneshot::Sender<Result<Admittance>>,
    ) -> WaiterId {
        let desk = &mut self.desk;
        let waiter = Waiter::new(caller, terms, patience, reply, desk);
        let id = waiter.id;
        if self.closed {
            waiter.finish(Err(Error::Closed), desk);
        } else {
            let line = self.lines.entry(name.clone()).or_default();
            line.arrive(name, waiter, desk);
            line.advance(desk);
            if line.is_empty() {
                self.lines.remove(name);
            }
        }
        id
    }

    pub fn cancel(&mut self, name: &Name, id: WaiterId) {
        self.with_line(name, |line, desk| line.cancel(id, desk));
    }

    /// Does what the going of a guard calls for, given what remains of each of its holds.
    pub fn left<'a>(
        &mut self,
        parts: impl IntoIterator<Item = (&'a Arc<Hold>, Remains, Option<Reply>)>,
    ) {
        // A task that is passed the first of many names wants the others too.
        let mut is_passed = None;
        for (hold, remains, reply) in parts {
            let is_wanted = is_passed == Some(true);
            let release = |line: &mut Line, desk: &mut Desk| {
                line.release(hold, reply, is_wanted, desk);
                line.tenures
                    .get(hold.token)
                    .is_some_and(|tenure| tenure.terms.set.is_some())
            };
            let passed = match remains {
                Remains::Nothing => self.with_line(&hold.name, release),
                Remains::OnlyReaders => self.with_tenure(hold, Tenure::downgrade).and(None),
                Remains::AsBefore => None,
            };
            is_passed.get_or_insert(passed == Some(true));
        }
    }

    /// Sends an `Inspect`, or a `Break` of `victim`. The answer is dropped if the client is closed.
    pub fn query(&mut self, name: &Name, victim: Option<Token>) -> oneshot::Receiver<Outcome> {
        let (reply, answer) = oneshot::channel();
        if !self.closed {
            let (token, op) = match victim {
                Some(token) => (token, Op::Break),
                None => (self.desk.new_token(), Op::Inspect),
            };
            if let Some(token) = victim {
                self.notified(name, token, Notice::Revoked);
            }
            self.queries.insert(self.desk.send(name, token, op), reply);
        }
        answer
    }

    /// Whether other tasks here hold `name` or wait for it.
    pub fn is_contended(&self, name: &Name) -> bool {
        self.lines
            .get(name)
            .is_some_and(|line| line.is_contended(&self.desk))
    }

    pub fn tenure(&self, name: &Name, token: Token) -> Option<&Tenure> {
        self.lines.get(name)?.tenures.get(token)
    }

    pub fn check_open(&self) -> Result<()> {
        if self.closed {
            Err(Error::Closed)
        } else {
            Ok(())
        }
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.desk.reservations.clear();
        self.with_every_line(Line::close);
        self.hurry_exits();
    }

    pub fn hurry_exits(&mut self) {
        let tokens: Vec<Token> = self.desk.exits.keys().copied().collect();
        for token in tokens {
            self.desk.with_exit(token, Exit::hurry);
        }
    }

    pub fn handle(&mut self, events: Vec<Event>) {
        let rechecks = events.iter().any(|event| matches!(event, Event::Recheck));
        events.into_iter().for_each(|event| self.route(event));
        if rechecks {
            self.hurry_exits();
            self.desk.tend_reservations();
            self.with_every_line(|line, desk| line.recheck(desk));
        }
    }

    fn route(&mut self, event: Event) {
        match event {
            Event::Answer(request, outcome) => match request.op {
                Op::Break | Op::Inspect => match (self.queries.remove(&request.tag), outcome) {
                    (Some(reply), outcome) => _ = reply.send(outcome),
                    (None, Outcome::Seen(seen)) => self.desk.remember_all(&request.name, &seen),
                    (None, _) => {}
                },
                Op::Restore(_) => self.desk.restore_answered(request.token, &outcome),
                Op::Release(_) | Op::Acquire { .. } | Op::Renew { .. } => {
                    let to_line =
                        |line: &mut Line, desk: &mut Desk| line.answered(&request, &outcome, desk);
                    if matches!(request.op, Op::Release(_))
                        || self.with_line(&request.name, to_line) != Some(true)
                    {
                        let to_exit =
                            |exit: &mut Exit, desk: &Desk| exit.answered(&request, &outcome, desk);
                        self.desk.with_exit(request.token, to_exit);
                    }
                }
            },
            Event::Notice(name, token, notice) => self.notified(&name, token, notice),
            Event::Replaced(moment) => self.with_every_line(|line, desk| {
                for token in line.tenures.tokens() {
                    line.tenures.with(token, desk, |tenure, desk| {
                        tenure.distrust_after(moment, desk)
                    });
                }
            }),
            Event::DataLost => self.desk.data_was_lost(),
            Event::Verified(verification) => self.lines.retain(|_, line| {
                line.tenures.verified(&verification, &mut self.desk);
                !line.is_empty()
            }),
            Event::Status(_) | Event::Recheck => {}
        }
    }

    fn notified(&mut self, name: &Name, token: Token, notice: Notice) {
        if notice == Notice::Revoked {
            self.desk.forget(token);
        }
        let known = self.with_line(name, |line, desk| line.notified(token, notice, desk));
        let desk = &mut self.desk;
        if known == Some(true) || notice == Notice::Revoked || token.client != desk.client {
            return;
        }
        if desk.exits.contains_key(&token) {
            return desk.with_exit(token, Exit::granted);
        }
        // A late copy of a request has won a lock that nobody here wants.
        desk.exit_stray(name, token, Moment::START);
    }

    pub fn fire_timers(&mut self) {
        while let Some(alarm) = self.desk.timers.take_due(self.desk.now) {
            match alarm {
                Alarm::Line(name) => _ = self.with_line(&name, |_, _| ()),
                Alarm::Tenure(name, serial) => {
                    let client = self.desk.client;
                    self.with_line(&name, |line, desk| {
                        line.tenures.with(Token { client, serial }, desk, |_, _| ())
                    });
                }
                Alarm::Waiter(name, id) => {
                    _ = self.with_line(&name, |line, desk| line.wake(id, desk))
                }
                Alarm::Exit(token) => self.desk.with_exit(token, |_, _| ()),
            }
        }
        if self.is_idle() {
            self.lines.shrink_to(IDLE_CAPACITY);
            self.queries.shrink_to(IDLE_CAPACITY);
            self.desk.exits.shrink_to(IDLE_CAPACITY);
            self.desk.reservations.shrink_to(IDLE_CAPACITY);
            self.desk.looked_at = self.desk.new_map();
            self.desk.outbox.shrink_to(IDLE_CAPACITY);
        }
    }
}
