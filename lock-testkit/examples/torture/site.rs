//! The servers of one topology, and what can be done to them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::servers::{Cluster, SentinelSet, Server, start_many};

use crate::client::NAMES;
use crate::flood::{CACHE_PREFIX, flood};
use crate::options::Topology;
use crate::slots::Move;
use crate::support::quorum_url;

/// After this much silence, Sentinels and Cluster nodes take a server for dead.
const DOWN_AFTER_MS: u32 = 2500;
/// How long a fault waits for the servers to get somewhere, before the run goes on anyway.
pub const SETTLING: Duration = secs(8);

pub enum Site {
    Single([Server; 1]),
    Sentinel(SentinelSet),
    Cluster(Cluster),
    Redlock(Vec<Server>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Flush,
    /// A crash, and a start with no data.
    Restart,
    /// A crash, and a start from a snapshot that is a second old.
    StaleRestart,
    Freeze,
    DropConnections,
    FlushScripts,
    Failover,
    RestartSentinel,
    /// A Sentinel starts from its first configuration, which names the first primary and no peers.
    ResetSentinel,
    /// Some servers and Sentinels are cut off from the others, but not from the clients.
    Partition,
    /// Other keys fill the memory of a server that evicts.
    Flood,
    Reshard,
    /// A slot moves just after a loss of data.
    ReshardInPause,
    /// A primary dies with its replica, and another is given its slots.
    Reassign,
}

impl Site {
    pub fn start(topology: Topology) -> Self {
        match topology {
            Topology::Single | Topology::Control => Self::Single([Server::start()]),
            Topology::Sentinel => Self::Sentinel(SentinelSet::start(DOWN_AFTER_MS)),
            Topology::Cluster => Self::Cluster(Cluster::start(true, DOWN_AFTER_MS)),
            Topology::Redlock => Self::Redlock(start_many(5, |_| Server::start())),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Single([server]) => server.url(),
            Self::Sentinel(set) => set.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Redlock(nodes) => quorum_url(nodes),
        }
    }

    /// Those that keep data.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Single(servers) => servers,
            Self::Sentinel(set) => &set.servers,
            Self::Cluster(cluster) => &cluster.nodes,
            Self::Redlock(nodes) => nodes,
        }
    }

    /// The keys of locks and queues, on the primaries.
    pub fn keys(&self) -> Vec<String> {
        let primaries = self.servers().iter().filter(|server| server.is_primary());
        let keys = primaries.flat_map(|server| NAMES.map(|name| server.traces(name)));
        keys.flatten()
            .filter(|key| !key.starts_with(CACHE_PREFIX))
            .collect()
    }

    /// The most telling come first, for a run that is too brief for all.
    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let mut faults = match self {
            Self::Single(_) => vec![Flush, Flood, Restart, StaleRestart],
            Self::Sentinel(_) => vec![
                Partition,
                Failover,
                Restart,
                Flush,
                ResetSentinel,
                StaleRestart,
                Partition,
                Flood,
                RestartSentinel,
            ],
            Self::Cluster(_) => vec![
                ReshardInPause,
                Reassign,
                Partition,
                Failover,
                Reshard,
                Restart,
                Flush,
                Flood,
                Reshard,
            ],
            Self::Redlock(_) => vec![Restart, Flush, Flood, StaleRestart],
        };
        faults.extend([Freeze, DropConnections, FlushScripts, Restart, Freeze]);
        faults
    }

    /// Causes `fault`, which it `announce`s first, and undoes it after `length` where that applies.
    pub fn suffer(
        &self,
        fault: Fault,
        length: Duration,
        random: &mut Rng,
        announce: &dyn Fn(String),
    ) {
        let victims = self.victims(fault, random);
        let ports: Vec<u16> = victims.iter().map(|server| server.port()).collect();
        let lasting = || announce(format!("{fault:?} of {ports:?} for {length:?}"));
        let command = |command: &str| {
            announce(format!("{command} on {ports:?}"));
            // A server whose role has just changed may refuse.
            victims
                .iter()
                .for_each(|server| drop(server.try_call::<()>(command)));
        };
        match (fault, self) {
            (Fault::Flush, _) => command("FLUSHALL"),
            (Fault::FlushScripts, _) => command("SCRIPT FLUSH"),
            (Fault::DropConnections, _) => command("CLIENT KILL USER default"),
            (Fault::Freeze, _) => {
                lasting();
                victims.iter().for_each(|server| server.freeze());
                sleep(length);
                victims.iter().for_each(|server| server.thaw());
            }
            (Fault::Restart, _) => {
                lasting();
                restart_empty(&victims, length);
            }
            (Fault::StaleRestart, _) => {
                command("SAVE");
                sleep(secs(1));
                lasting();
                restart(&victims, length, Server::revive);
            }
            (Fault::RestartSentinel, _) => {
                lasting();
                restart(&victims, length, Server::revive);
            }
            (Fault::ResetSentinel, _) => {
                lasting();
                restart(&victims, length, Server::restart_from_first_config);
            }
            (Fault::Partition, _) => {
                // Mostly long enough for a failover.
                let length = length + millis(DOWN_AFTER_MS.into());
                announce(format!("Partition of {ports:?} for {length:?}"));
                self.partition(&victims, length);
            }
            (Fault::Flood, _) => {
                lasting();
                let evicted = flood(&victims, length, random);
                announce(format!("the flood ends, with {evicted} keys evicted"));
            }
            (Fault::Failover, Self::Sentinel(_)) => command("SENTINEL FAILOVER main"),
            (Fault::Failover, _) => {
                command(
                    random
                        .choice(["CLUSTER FAILOVER", "CLUSTER FAILOVER FORCE"])
                        .unwrap(),
                );
                settles(|| victims.iter().all(|server| server.is_primary()));
            }
            (Fault::Reshard | Fault::ReshardInPause | Fault::Reassign, _) => {
                let Self::Cluster(cluster) = self else {
                    unreachable!("only a Cluster has slots")
                };
                match (Move::plan(cluster, random, announce), fault) {
                    (None, _) => {}
                    (Some(plan), Fault::Reshard) => plan.migrate(random),
                    (Some(plan), Fault::ReshardInPause) => plan.migrate_in_pause(random),
                    (Some(plan), _) => plan.reassign(length, random),
                }
            }
        }
    }

    fn partition(&self, group: &[&Server], length: Duration) {
        match self {
            Self::Sentinel(set) => {
                set.isolate(group);
                sleep(length);
                set.heal();
            }
            Self::Cluster(cluster) => {
                group.iter().for_each(|node| cluster.isolate(node));
                sleep(length);
                cluster.heal();
            }
            Self::Single(_) | Self::Redlock(_) => unreachable!("these servers have no peers"),
        }
    }

    fn victims(&self, fault: Fault, random: &mut Rng) -> Vec<&Server> {
        let servers = self.servers().iter();
        let mut victims: Vec<&Server> = match (self, fault) {
            (
                Self::Sentinel(set),
                Fault::Failover | Fault::RestartSentinel | Fault::ResetSentinel,
            ) => set.sentinels.iter().collect(),
            (_, Fault::Failover) => servers.filter(|server| !server.is_primary()).collect(),
            _ => servers.filter(|server| server.is_primary()).collect(),
        };
        random.shuffle(&mut victims);
        victims.truncate(match self {
            Self::Redlock(_) => random.choice([1, 1, 2, 2, 3, 5]).unwrap(),
            Self::Cluster(_) if fault == Fault::Flood => victims.len(),
            _ => 1,
        });
        if let (Self::Sentinel(set), Fault::Partition) = (self, fault) {
            // The primary is alone, or with a minority of the Sentinels, or with a majority.
            let count = random.choice([0, 1, 1, 2]).unwrap();
            victims.extend(random.choose_multiple(&set.sentinels, count));
        }
        victims
    }
}

/// Crashes `servers`, and starts them with no data after `length`.
pub fn restart_empty(servers: &[&Server], length: Duration) {
    restart(servers, length, |server| {
        let _ = std::fs::remove_file(server.folder().join("dump.rdb"));
        server.revive();
    });
}

fn restart(servers: &[&Server], length: Duration, start: impl Fn(&Server)) {
    servers.iter().for_each(|server| server.crash());
    sleep(length);
    servers.iter().for_each(|server| start(server));
}

/// Waits for `condition`, but not for long. Returns whether it came true.
pub fn settles(mut condition: impl FnMut() -> bool) -> bool {
    let give_up = Instant::now() + SETTLING;
    while !condition() {
        if Instant::now() > give_up {
            return false;
        }
        sleep(millis(100));
    }
    true
}
