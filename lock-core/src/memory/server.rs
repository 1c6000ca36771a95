use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::lock::{Lock, Turn};
use super::record::{Memory, Record, Visit, clock_fence};
use crate::store::{
    Admission, Context, Event, Fence, Name, Outcome, Report, Request, Role, Source, Status, Store,
    Token,
};
use crate::time::{Clock, Moment};
use crate::{Error, Result};

/// A stand-in for one Redis server. Clones are the same server.
///
/// [`MemoryLock`](super::MemoryLock) is the easy way to use it. Use it directly to put a
/// [`Store`] of your own, or a quorum, between it and the engine.
#[derive(Clone)]
pub struct MemoryServer(Arc<Mutex<Server>>);

struct Server {
    clock: Clock,
    /// The time since the Unix epoch at which `clock` started.
    clock_base: Duration,
    restarted: Option<Duration>,
    reachable: bool,
    namespaces: HashMap<String, Namespace>,
    clients: BTreeMap<u64, Weak<MemoryStore>>,
    random: fastrand::Rng,
    identity: u64,
}

struct Namespace {
    role: Role,
    record: Record,
    locks: HashMap<Name, Lock>,
}

/// One client's [`Store`] on a [`MemoryServer`].
struct MemoryStore {
    server: MemoryServer,
    context: Context,
    role: Role,
    memory: Mutex<Option<Memory>>,
    inbox: Mutex<Inbox>,
    has_news: Notify,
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

impl MemoryServer {
    /// An empty server.
    pub fn new() -> Self {
        Self::simulated(fastrand::u64(..), Clock::tokio())
    }

    /// An empty server that runs on `clock`, and takes all that is random from `seed`.
    pub fn simulated(seed: u64, clock: Clock) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(Server {
            clock,
            clock_base: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            restarted: None,
            reachable: true,
            namespaces: HashMap::new(),
            clients: BTreeMap::new(),
            identity: random.u64(..),
            random,
        })))
    }

    pub(super) fn store(&self, context: &Context, role: Role) -> Arc<dyn Store> {
        let store = Arc::new(MemoryStore {
            server: self.clone(),
            context: context.clone(),
            role,
            memory: Mutex::default(),
            inbox: Mutex::default(),
            has_news: Notify::new(),
        });
        let clients = &mut self.0.lock().clients;
        clients.retain(|_, client| client.strong_count() > 0);
        clients.insert(context.client, Arc::downgrade(&store));
        store
    }

    /// Starts or ends an outage.
    pub fn set_reachable(&self, reachable: bool) {
        let mut server = self.0.lock();
        server.reachable = reachable;
        server.reconnect_clients();
    }

    /// Loses all data, as a restart without persistence does.
    pub fn restart(&self) {
        let mut server = self.0.lock();
        server.namespaces.clear();
        server.restarted = Some(server.now());
        server.reconnect_clients();
    }

    /// Sets the server's clock to `time`, from where it runs on.
    pub fn set_clock(&self, time: SystemTime) {
        let mut server = self.0.lock();
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        let elapsed = server.clock.now() - Moment::START;
        server.clock_base = since_epoch.unwrap_or_default().saturating_sub(elapsed);
    }

    /// The names that have a holder or a waiter, under any prefix.
    pub fn names_in_use(&self) -> Vec<Name> {
        let server = self.0.lock();
        let locks = server.namespaces.values().flat_map(|space| &space.locks);
        let in_use = locks.filter(|(_, lock)| !lock.is_vacant(server.now()));
        in_use.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn expire(&self, prefix: &str, name: &str) {
        if let Ok(name) = Name::new(name) {
            self.0.lock().with_lock(prefix, &name, Lock::revoke_all);
        }
    }
}

impl Server {
    fn now(&self) -> Duration {
        self.clock_base + (self.clock.now() - Moment::START)
    }

    fn check_reachable(&self) -> Result<()> {
        let outage = || Error::Unreachable("the in-memory store is in an outage".into());
        self.reachable.then_some(()).ok_or_else(outage)
    }

    fn reconnect_clients(&self) {
        for client in self.clients.values().filter_map(Weak::upgrade) {
            client.inbox.lock().reconnected = true;
            client.has_news.notify_one();
        }
    }

    fn with_lock<R>(
        &mut self,
        prefix: &str,
        name: &Name,
        change: impl FnOnce(&mut Lock, &mut Turn<'_>) -> R,
    ) -> Option<R> {
        let now = self.now();
        let namespace = self.namespaces.get_mut(prefix)?;
        let listener = |token: Token| {
            let client = self.clients.get(&token.client)?.upgrade()?;
            (self.reachable && client.inbox.lock().is_listening).then_some(client)
        };
        let mut turn = Turn {
            is_listening: &|token| listener(token).is_some(),
            now,
            least_fence: match namespace.role {
                Role::Sole => clock_fence(now),
                Role::Node => Fence::default(),
            },
            record: &mut namespace.record,
            notices: Vec::new(),
        };
        let lock = namespace.locks.entry(name.clone()).or_default();
        let result = change(lock, &mut turn);
        if lock.is_vacant(now) {
            namespace.locks.remove(name);
        }
        for (token, notice) in turn.notices {
            if let Some(client) = listener(token) {
                client.post(Event::Notice(name.clone(), token, notice));
            }
        }
        Some(result)
    }
}

impl MemoryStore {
    fn post(&self, event: Event) {
        self.inbox.lock().events.push(event);
        self.has_news.notify_one();
    }

    /// Settles the record against what this client remembers, as every call does first.
    fn visit(&self, server: &mut Server, admission: Option<Admission>) -> Result<()> {
        server.check_reachable()?;
        let config = &self.context.config;
        let visit = Visit {
            now: server.now(),
            restarted: server.restarted,
            role: self.role,
            grace: config.recovery_grace,
        };
        let namespace = server.namespaces.entry(config.prefix.clone());
        let namespace = namespace.or_insert_with(|| Namespace {
            role: self.role,
            record: Record::new(server.random.u64(..), visit),
            locks: HashMap::new(),
        });
        let record = &mut namespace.record;
        let mut memory = self.memory.lock();
        record.compare(*memory, visit);
        if let Some(admission) = admission {
            record.admit(admission, visit);
        }
        if self.role == Role::Node {
            self.post(Event::Status(Status {
                asked: self.context.clock.now(),
                server: Some(server.identity),
                epoch: record.epoch,
                counter: record.counter,
                clock: clock_fence(visit.now).0,
                grace: record.grace_until.saturating_sub(visit.now),
                longest_grace: record.longest_grace,
                standing: record.standing,
            }));
        }
        let earlier = memory.replace(record.memory());
        if earlier.is_some_and(|earlier| earlier.epoch != record.epoch) {
            self.post(Event::Recheck);
        }
        Ok(())
    }

    fn probe(&self, admission: Option<Admission>) -> Result<()> {
        self.visit(&mut self.server.0.lock(), admission)
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn send(&self, requests: &mut Vec<Request>) {
        let mut server = self.server.0.lock();
        let visit = self.visit(&mut server, None);
        for request in requests.drain(..) {
            let outcome = visit.clone().map(|()| {
                let prefix = &self.context.config.prefix;
                server.with_lock(prefix, &request.name, |lock, turn| {
                    lock.apply(&request, turn)
                })
            });
            let outcome = outcome.map_or_else(Outcome::not_done, |o| o.unwrap_or(Outcome::Gone));
            self.post(Event::Answer(request, outcome));
        }
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        let _ = self.probe(None);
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
        self.probe(None)
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        let server = self.server.0.lock();
        server.check_reachable()?;
        let namespace = server.namespaces.get(&self.context.config.prefix);
        let locks = namespace.into_iter().flat_map(|namespace| &namespace.locks);
        let held = locks.filter(|(_, lock)| lock.is_held(server.now()));
        let names = held.map(|(name, _)| name).filter(|n| n.starts_with(prefix));
        Ok(names.cloned().collect())
    }

    fn admit(&self, admission: Admission) {
        let _ = self.probe(Some(admission));
    }
}

impl Default for MemoryServer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryServer").finish_non_exhaustive()
    }
}

impl fmt::Display for MemoryServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "memory-{:016x}", self.0.lock().identity)
    }
}

impl Source for MemoryServer {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        Ok(self.store(context, role))
    }

    fn clock(&self) -> Clock {
        Clock::tokio()
    }
}
