//! What can befall a [`MemoryServer`], for tests of recovery.
//!
//! Replication is not run as it happens. A replica that lags has the [`Dataset`] that its primary had
//! a while ago, so a test takes one early, and later has a [standby](MemoryServer::standby) take over
//! with it.

use std::collections::HashMap;
use std::time::SystemTime;

use super::server::{MemoryServer, Namespace, Replica, Server, new_process};
use crate::recovery::{Eviction, Promotion};
use crate::time::Moment;

/// A server's data at one offset of its replication history, as a replica or a dump file has it.
#[derive(Clone)]
pub struct Dataset {
    namespaces: HashMap<String, Namespace>,
    position: Promotion,
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the data at offset {}", self.position.offset)
    }
}

impl MemoryServer {
    /// Starts or ends an outage.
    pub fn set_reachable(&self, reachable: bool) {
        let mut server = self.0.lock();
        server.reachable = reachable;
        server.reconnect_clients();
    }

    /// Says whether clients reach it directly on their own machine, as they do at first. Only then
    /// does a pause count from its start.
    pub fn set_local(&self, is_local: bool) {
        self.0.lock().is_local = is_local;
    }

    /// What its clock shows.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.0.lock().now()
    }

    /// Sets its clock to `time`, from where it runs on.
    pub fn set_clock(&self, time: SystemTime) {
        let mut server = self.0.lock();
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        let elapsed = server.clock.now() - Moment::START;
        server.clock_base = since_epoch.unwrap_or_default().saturating_sub(elapsed);
    }

    /// A copy of its data as it is now.
    pub fn dataset(&self) -> Dataset {
        let server = self.0.lock();
        Dataset {
            namespaces: server.namespaces.clone(),
            position: server.position(),
        }
    }

    /// Loses all data, as a restart without persistence does.
    pub fn restart(&self) {
        self.0.lock().restart();
    }

    /// Restarts with `data`, as from a dump file.
    pub fn restart_from(&self, data: &Dataset) {
        let server = &mut *self.0.lock();
        server.restart();
        server.namespaces.clone_from(&data.namespaces);
        // Redis continues the history of a dump file only if that was written with a backlog.
        if server.random.bool() {
            (server.info.promotion, server.offset) = (Some(data.position), data.position.offset);
        }
    }

    /// Loses all data and keeps the connections, as `FLUSHALL` does.
    pub fn flush(&self) {
        let mut server = self.0.lock();
        server.namespaces.clear();
        server.offset += 1;
        server.info.is_untouched = false;
    }

    /// Deletes the record of each prefix, and keeps the locks.
    pub fn delete_records(&self) {
        let server = &mut *self.0.lock();
        let namespaces = server.namespaces.values_mut();
        namespaces.for_each(|space| space.record = None);
        server.offset += 1;
    }

    /// Another, empty server on another machine, which has been up for long. Its clock starts out the
    /// same as this one's.
    pub fn standby(&self) -> Self {
        let server = &mut *self.0.lock();
        let standby = Self::simulated(server.random.u64(..), server.clock.clone());
        let mut new = standby.0.lock();
        (new.clock_base, new.is_local) = (server.clock_base, false);
        drop(new);
        standby
    }

    /// Takes over as a replica that has got as far as `data`.
    pub fn promote(&self, data: &Dataset) {
        let server = &mut *self.0.lock();
        server.namespaces.clone_from(&data.namespaces);
        (server.info.promotion, server.offset) = (Some(data.position), data.position.offset);
        server.info.identity.history = server.random.u64(..);
        server.replica = None;
    }

    /// Becomes a replica of `primary`, a [standby](Self::standby) that has taken over from it. Clients
    /// of that can then compare the offsets at which the two have switched over.
    pub fn demote(&self, primary: &Self) {
        let history = primary.0.lock().info.identity.history;
        let mut server = self.0.lock();
        server.info.promotion = Some(server.position());
        server.info.identity.history = history;
        let replica = Replica {
            info: server.info,
            clock_base: server.clock_base,
        };
        drop(server);
        primary.0.lock().replica = Some(replica);
    }

    /// Switches a `volatile-*` policy on or off.
    pub fn set_evicting(&self, is_evicting: bool) {
        self.0.lock().info.eviction = match is_evicting {
            true => Eviction::Volatile,
            false => Eviction::Never,
        };
    }

    /// Runs out of memory, and evicts every key that its policy lets it. Returns how many that were.
    pub fn evict(&self) -> usize {
        let server = &mut *self.0.lock();
        let (may_evict, mut evicted) = (server.info.eviction != Eviction::Never, 0);
        for namespace in server.namespaces.values_mut() {
            let victims = namespace.keys.extract_if(|_, key| may_evict && key.has_ttl);
            evicted += victims.count();
        }
        server.info.identity.evictions += evicted as u64;
        server.offset += evicted as u64;
        evicted
    }
}

impl Server {
    fn position(&self) -> Promotion {
        Promotion {
            previous: self.info.identity.history,
            offset: self.offset,
        }
    }

    fn restart(&mut self) {
        let started = self.now();
        self.namespaces.clear();
        self.info = new_process(started, &mut self.random);
        (self.offset, self.replica) = (0, None);
        self.reconnect_clients();
    }
}
