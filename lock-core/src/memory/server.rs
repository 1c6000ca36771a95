//! The server's side of the memory backend: the data, and what it says about itself.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::lock::{Lock, Turn};
use super::store::MemoryStore;
use crate::recovery::{Eviction, Identity, Record, ServerInfo};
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
    pub clock: Clock,
    /// The time since the Unix epoch at which `clock` started.
    pub clock_base: Duration,
    pub info: ServerInfo,
    pub reachable: bool,
    pub is_local: bool,
    /// Its replication offset, which rises with whatever may have changed the data.
    pub offset: u64,
    /// The primary that it has taken over from, if that is now its replica.
    pub replica: Option<Replica>,
    /// By prefix.
    pub namespaces: HashMap<String, Namespace>,
    clients: BTreeMap<u64, Weak<MemoryStore>>,
    pub random: fastrand::Rng,
    address: u64,
}

#[derive(Clone, Default)]
pub(super) struct Namespace {
    pub record: Option<Record>,
    pub keys: HashMap<Name, Key>,
}

#[derive(Clone)]
pub(super) struct Key {
    pub lock: Lock,
    /// Whether Redis would have it with a TTL, so that a `volatile-*` policy could evict it.
    pub has_ttl: bool,
}

/// What a replica says about itself. Its clock ticks like its primary's.
#[derive(Clone, Copy)]
pub(super) struct Replica {
    pub info: ServerInfo,
    pub clock_base: Duration,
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
            is_local: true,
            offset: 0,
            replica: None,
            namespaces: HashMap::new(),
            clients: BTreeMap::new(),
            address: random.u64(..),
            random,
        })))
    }

    /// The store of the client of `context`, which [`Source::open`] gives too.
    pub fn store(&self, context: &Context, role: Role) -> Arc<MemoryStore> {
        let store = Arc::new(MemoryStore::new(self.clone(), context.clone(), role));
        self.0.lock().add_client(context.client, &store);
        store
    }

    /// The names that have a holder or a waiter, under any prefix.
    pub fn names_in_use(&self) -> Vec<Name> {
        let (server, mut names) = (self.0.lock(), Vec::new());
        for namespace in server.namespaces.values() {
            let epoch = namespace.record.map(|record| record.epoch.id);
            let keys = namespace.keys.iter();
            let in_use = keys.filter(|(_, key)| !key.lock.is_vacant_in(epoch, server.now()));
            names.extend(in_use.map(|(name, _)| name.clone()));
        }
        names
    }

    pub(super) fn expire(&self, config: &Config, name: &str) {
        if let Ok(name) = Name::new(name) {
            let server = &mut self.0.lock();
            server.with_lock(config, &name, Lock::revoke_all, |()| true);
        }
    }
}

pub(super) fn new_process(started: Duration, random: &mut fastrand::Rng) -> ServerInfo {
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

    pub fn add_client(&mut self, client: u64, store: &Arc<MemoryStore>) {
        self.clients.retain(|_, client| client.strong_count() > 0);
        self.clients.insert(client, Arc::downgrade(store));
    }

    pub fn remove_client(&mut self, client: u64) {
        self.clients.remove(&client);
    }

    pub fn reconnect_clients(&self) {
        let clients = self.clients.values().filter_map(Weak::upgrade);
        clients.for_each(|client| client.reconnect());
    }

    /// Applies `change` for a client with this `config`. `None` if its prefix has no record.
    /// `has_written` tells from its result whether Redis would have written the key anew.
    pub fn with_lock<R>(
        &mut self,
        config: &Config,
        name: &Name,
        change: impl FnOnce(&mut Lock, &mut Turn<'_>) -> R,
        has_written: impl FnOnce(&R) -> bool,
    ) -> Option<R> {
        let (now, grace) = (self.now(), config.recovery_grace);
        let namespace = self.namespaces.get_mut(&config.prefix)?;
        let record = namespace.record.as_mut()?;
        let listener = |token: Token| {
            let client = self.clients.get(&token.client)?.upgrade()?;
            (self.reachable && client.is_listening()).then_some(client)
        };
        let has_ttl = record.eviction == Eviction::Never;
        let mut turn = Turn {
            is_listening: &|token| listener(token).is_some(),
            now,
            role: record.role,
            epoch: record.epoch.id,
            closed_for: record.closed_for(now, grace),
            pause: record.epoch.pause_at(now, grace),
            opens_at: record.epoch.opens_at(grace),
            counter: &mut record.counter,
            notices: Vec::new(),
        };
        let key = namespace.keys.entry(name.clone()).or_insert_with(|| Key {
            lock: Lock::default(),
            has_ttl,
        });
        let result = change(&mut key.lock, &mut turn);
        if key.lock.is_vacant(now) {
            namespace.keys.remove(name);
        } else if has_written(&result) {
            key.has_ttl = has_ttl;
        }
        self.offset += 1;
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
