//! The server's side of the memory backend: the data, and what it says about itself.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::lock::{Lock, Turn};
use super::store::MemoryStore;
use crate::recovery::{Identity, Record, ServerInfo};
use crate::store::{Context, Event, Name, Role, Source, Store, Token};
use crate::time::{Clock, Moment};
use crate::{Config, Error, Result};

/// A stand-in for one Redis server. Clones are the same server.
///
/// [`MemoryLock`](super::MemoryLock) is the easy way to use it. Use it directly to put a
/// [`Store`] of your own, or a quorum, between it and the engine.
#[derive(Clone)]
pub struct MemoryServer(pub(super) Arc<Mutex<Server>>);

pub(super) struct Server {
    clock: Clock,
    /// The time since the Unix epoch at which `clock` started.
    clock_base: Duration,
    pub info: ServerInfo,
    reachable: bool,
    /// By prefix.
    pub namespaces: HashMap<String, Namespace>,
    clients: BTreeMap<u64, Weak<MemoryStore>>,
    pub random: fastrand::Rng,
    address: u64,
}

#[derive(Clone, Default)]
pub(super) struct Namespace {
    pub record: Option<Record>,
    pub locks: HashMap<Name, Lock>,
}

impl MemoryServer {
    /// An empty server. No lock can be older than it, so it is open at once.
    pub fn new() -> Self {
        Self::simulated(fastrand::u64(..), Clock::tokio())
    }

    /// An empty server that runs on `clock`, and takes all that is random from `seed`.
    pub fn simulated(seed: u64, clock: Clock) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(Server {
            clock,
            clock_base: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            info: new_process(Duration::ZERO, &mut random),
            reachable: true,
            namespaces: HashMap::new(),
            clients: BTreeMap::new(),
            address: random.u64(..),
            random,
        })))
    }

    pub(super) fn store(&self, context: &Context, role: Role) -> Arc<dyn Store> {
        let store = Arc::new(MemoryStore::new(self.clone(), context.clone(), role));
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
        let server = &mut *self.0.lock();
        server.namespaces.clear();
        server.info = new_process(server.now(), &mut server.random);
        server.reconnect_clients();
    }

    /// Loses all data and keeps the connections, as `FLUSHALL` does.
    pub fn flush(&self) {
        let mut server = self.0.lock();
        server.namespaces.clear();
        server.info.is_untouched = false;
    }

    /// Deletes the record of each prefix, and keeps the locks.
    pub fn delete_records(&self) {
        let namespaces = &mut self.0.lock().namespaces;
        namespaces
            .values_mut()
            .for_each(|space| space.record = None);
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
        let (server, mut names) = (self.0.lock(), Vec::new());
        for namespace in server.namespaces.values() {
            let epoch = namespace.record.map(|record| record.epoch.id);
            let locks = namespace.locks.iter();
            let in_use = locks.filter(|(_, lock)| !lock.is_vacant_in(epoch, server.now()));
            names.extend(in_use.map(|(name, _)| name.clone()));
        }
        names
    }

    pub(super) fn expire(&self, config: &Config, name: &str) {
        if let Ok(name) = Name::new(name) {
            self.0.lock().with_lock(config, &name, Lock::revoke_all);
        }
    }
}

fn new_process(started: Duration, random: &mut fastrand::Rng) -> ServerInfo {
    let identity = Identity {
        process: random.u64(..),
        history: random.u64(..),
        ..Identity::default()
    };
    ServerInfo {
        identity,
        started,
        is_untouched: true,
        ..ServerInfo::default()
    }
}

impl Server {
    pub fn now(&self) -> Duration {
        self.clock_base + (self.clock.now() - Moment::START)
    }

    pub fn check_reachable(&self) -> Result<()> {
        let outage = || Error::Unreachable("the in-memory store is in an outage".into());
        self.reachable.then_some(()).ok_or_else(outage)
    }

    fn reconnect_clients(&self) {
        let clients = self.clients.values().filter_map(Weak::upgrade);
        clients.for_each(|client| client.reconnect());
    }

    /// Applies `change` for a client with this `config`. `None` if its prefix has no record.
    pub fn with_lock<R>(
        &mut self,
        config: &Config,
        name: &Name,
        change: impl FnOnce(&mut Lock, &mut Turn<'_>) -> R,
    ) -> Option<R> {
        let (now, grace) = (self.now(), config.recovery_grace);
        let namespace = self.namespaces.get_mut(&config.prefix)?;
        let record = namespace.record.as_mut()?;
        let listener = |token: Token| {
            let client = self.clients.get(&token.client)?.upgrade()?;
            (self.reachable && client.is_listening()).then_some(client)
        };
        let mut turn = Turn {
            is_listening: &|token| listener(token).is_some(),
            now,
            role: record.role,
            epoch: record.epoch.id,
            closed_for: record.closed_for(now, grace),
            pause: record.epoch.pause_at(now, grace),
            counter: &mut record.counter,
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
        write!(f, "memory-{:016x}", self.0.lock().address)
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
