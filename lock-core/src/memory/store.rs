//! The client's side of the memory backend. It verifies the server before every call.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::lock::{Lock, Turn};
use super::server::{MemoryServer, Server};
use crate::recovery::{
    Client, ClockReading, Decision, EpochTracker, FormerPrimary, Found, Observation, Record, Trust,
    decide, log_pause,
};
use crate::store::{
    Admission, Context, Event, Name, Outcome, Report, Request, Role, Store, Verification,
};
use crate::time::Moment;
use crate::{Result, Startup};

/// One client's [`Store`] on a [`MemoryServer`].
pub struct MemoryStore {
    route: Mutex<Route>,
    context: Context,
    role: Role,
    tracker: Mutex<EpochTracker>,
    inbox: Mutex<Inbox>,
    has_news: Notify,
}

/// When a call that comes over a simulated network set out. Both are on the client's clock.
#[derive(Debug, Clone, Copy)]
pub struct Transit {
    /// When the client sent it.
    pub sent: Moment,
    /// When the last dial began that led to the server.
    pub dialled: Moment,
}

struct Route {
    server: MemoryServer,
    /// `None` if calls reach the server at once.
    transit: Option<Transit>,
}

#[derive(Default)]
struct Inbox {
    events: Vec<Event>,
    reconnected: bool,
    is_listening: bool,
}

/// A client listens for as long as its store runs.
struct Listening<'a>(&'a Mutex<Inbox>);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        self.0.lock().is_listening = false;
    }
}

impl MemoryStore {
    pub(super) fn new(server: MemoryServer, context: Context, role: Role) -> Self {
        Self {
            route: Mutex::new(Route {
                server,
                transit: None,
            }),
            context,
            role,
            tracker: Mutex::default(),
            inbox: Mutex::default(),
            has_news: Notify::new(),
        }
    }

    /// Has the next calls arrive at `server` after this `transit`. If that is another server than
    /// before, the client takes along what it remembers, as it does when an address moves.
    pub fn route(self: &Arc<Self>, server: &MemoryServer, transit: Transit) {
        let route = Route {
            server: server.clone(),
            transit: Some(transit),
        };
        let former = std::mem::replace(&mut *self.route.lock(), route).server;
        if !Arc::ptr_eq(&former.0, &server.0) {
            former.0.lock().remove_client(self.context.client);
            server.0.lock().add_client(self.context.client, self);
            self.reconnect();
        }
    }

    fn server(&self) -> MemoryServer {
        self.route.lock().server.clone()
    }

    pub(super) fn post(&self, event: Event) {
        self.inbox.lock().events.push(event);
        self.has_news.notify_one();
    }

    pub(super) fn reconnect(&self) {
        self.inbox.lock().reconnected = true;
        self.has_news.notify_one();
    }

    pub(super) fn is_listening(&self) -> bool {
        self.inbox.lock().is_listening
    }

    fn observe(&self, server: &Server, asked: Moment) -> Observation {
        let (time, arrived) = (server.now(), self.context.clock.now());
        let namespace = server.namespaces.get(&self.context.config.prefix);
        let record = namespace.and_then(|namespace| namespace.record);
        let former_primary = server.replica.map(|replica| FormerPrimary {
            server: replica.info,
            clock: ClockReading {
                time: time - server.clock_base + replica.clock_base,
                asked: arrived,
                arrived,
            },
        });
        Observation {
            clock: ClockReading {
                time,
                asked,
                arrived,
            },
            record: record.map_or(Found::Nothing, Found::Record),
            server: Some(server.info),
            node: 0,
            database: 0,
            is_local: server.is_local,
            former_primary,
            predecessor: None,
        }
    }

    /// Makes the record true of the server, and notes this client's trust in it before `requests`.
    fn verify(
        &self,
        server: &mut Server,
        admission: Option<Admission>,
        requests: &[Request],
    ) -> Result<(Record, ClockReading)> {
        server.check_reachable()?;
        let (config, tracker) = (&*self.context.config, &mut *self.tracker.lock());
        let transit = self.route.lock().transit;
        let asked = transit.map_or_else(|| self.context.clock.now(), |transit| transit.sent);
        let seen = self.observe(server, asked);
        let (clock, grace) = (seen.clock, config.recovery_grace);
        let client = Client {
            config,
            role: self.role,
            memory: tracker.memory(),
            admission,
            random: server.random.u64(..),
        };
        let is_first = client.memory.is_none();
        // Nothing comes between the observation and the write, so there is no need to look again.
        let mut record = match decide(&seen, &client) {
            Decision::Keep(record) | Decision::Install(record) => record,
            Decision::Refuse(error) => return Err(error),
        };
        let is_paused = record.closed_for(clock.time, grace).is_some();
        for request in requests {
            tracker.sending(&request.op, is_paused, clock.asked);
        }
        let length = tracker.trust(grace, clock.asked);
        let until = clock.time + length + Trust::INTERVAL;
        if !length.is_zero() && until > record.trust.until {
            record.trust = Trust { length, until };
        }
        match server.namespaces.get_mut(&config.prefix) {
            Some(namespace) => namespace,
            None => server.namespaces.entry(config.prefix.clone()).or_default(),
        }
        .record = Some(record);
        server.offset += u64::from(seen.record != Found::Record(record));

        let confirmed = transit.map_or(asked, |transit| asked.min(transit.dialled));
        let is_new = tracker.accept(record, &seen, confirmed);
        if self.role == Role::Node {
            tracker
                .status(&clock, grace)
                .into_iter()
                .for_each(|status| self.post(status));
        }
        if is_new {
            log_pause(&"memory", &record.epoch, clock.time, grace);
        }
        if is_new && !is_first {
            self.post(Event::DataLost);
            self.post(Event::Recheck);
        }
        Ok((record, clock))
    }

    fn probe(&self, admission: Option<Admission>) -> Result<(Record, ClockReading)> {
        self.verify(&mut self.server().0.lock(), admission, &[])
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn send(&self, requests: &mut Vec<Request>) {
        let (server, config) = (self.server(), &self.context.config);
        let mut server = server.0.lock();
        let verified = self.verify(&mut server, None, requests).map(drop);
        for request in requests.drain(..) {
            let change = |lock: &mut Lock, turn: &mut Turn<'_>| lock.apply(&request, turn);
            let has_written = |o: &Outcome| matches!(o, Outcome::Granted(_) | Outcome::Done);
            let apply = |()| server.with_lock(config, &request.name, change, has_written);
            let outcome = verified.clone().map(apply);
            let outcome = outcome.map_or_else(Outcome::not_done, |o| o.unwrap_or(Outcome::Gone));
            self.post(Event::Answer(request, outcome));
        }
        let namespace = server
            .namespaces
            .get(&config.prefix)
            .filter(|_| verified.is_ok());
        if let Some(record) = namespace.and_then(|namespace| namespace.record) {
            self.tracker.lock().saw_counter(record.counter);
        }
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        // The server stays locked, so that no later epoch can come before this report.
        let server = self.server();
        let mut server = server.0.lock();
        if let Ok((_, clock)) = self.verify(&mut server, None, &[]) {
            self.post(Event::Verified(Verification {
                since: self.tracker.lock().since(),
                asked: clock.asked,
                only: None,
            }));
        }
    }

    async fn run(&self, report: Report<'_>) {
        let listening = Listening(&self.inbox);
        loop {
            let empty = Inbox {
                is_listening: true,
                ..Inbox::default()
            };
            let Inbox {
                events,
                reconnected,
                ..
            } = std::mem::replace(&mut *listening.0.lock(), empty);
            if reconnected && self.probe(None).is_ok() {
                self.post(Event::Recheck);
            }
            if !events.is_empty() {
                report(events);
            }
            self.has_news.notified().await;
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn ready(&self) -> Result<()> {
        let config = &self.context.config;
        let waits = self.role == Role::Sole && config.startup == Startup::AwaitPause;
        loop {
            let (record, clock) = self.probe(None)?;
            let left = record.closed_for(clock.time, config.recovery_grace);
            match left.filter(|_| waits) {
                None | Some(Duration::ZERO) => return Ok(()),
                Some(left) => self.context.clock.sleep_until(clock.arrived + left).await,
            }
        }
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        let server = self.server();
        let server = server.0.lock();
        server.check_reachable()?;
        let namespace = server.namespaces.get(&self.context.config.prefix);
        let keys = namespace.into_iter().flat_map(|namespace| &namespace.keys);
        let held = keys.filter(|(_, key)| key.lock.is_held(server.now()));
        let names = held.map(|(name, _)| name).filter(|n| n.starts_with(prefix));
        Ok(names.cloned().collect())
    }

    fn admit(&self, admission: Admission) {
        let _ = self.probe(Some(admission));
    }
}
