//! The servers of one topology, and what can be done to them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::servers::{Cluster, SentinelSet, Server, start_many};

use crate::client::NAMES;
use crate::options::Topology;
use crate::support::quorum_url;

/// After this much silence, Sentinels and Cluster nodes take a server for dead.
const DOWN_AFTER_MS: u32 = 2500;
/// How long a fault waits for the servers to get somewhere, before the run goes on anyway.
const SETTLING: Duration = secs(8);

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
    Reshard,
}

impl Fault {
    pub fn loses_the_record(self) -> bool {
        matches!(self, Self::Flush | Self::Restart)
    }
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
        let primaries = self.servers().iter().filter(|server| is_primary(server));
        let keys = primaries.flat_map(|server| NAMES.map(|name| server.traces(name)));
        keys.flatten().collect()
    }

    /// The most telling come first, for a run that is too brief for all.
    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let mut faults = match self {
            Self::Single(_) => vec![Flush, Restart, StaleRestart],
            Self::Sentinel(_) => vec![Failover, Restart, Flush, StaleRestart, RestartSentinel],
            Self::Cluster(_) => vec![Reshard, Failover, Restart, Flush, Reshard],
            Self::Redlock(_) => vec![Restart, Flush, StaleRestart],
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
            (Fault::Restart | Fault::StaleRestart | Fault::RestartSentinel, _) => {
                if fault == Fault::StaleRestart {
                    victims
                        .iter()
                        .for_each(|server| drop(server.try_call::<()>("SAVE")));
                    sleep(secs(1));
                }
                lasting();
                victims.iter().for_each(|server| server.crash());
                sleep(length);
                for server in victims {
                    if fault == Fault::Restart {
                        let _ = std::fs::remove_file(server.folder().join("dump.rdb"));
                    }
                    server.revive();
                }
            }
            (Fault::Failover, Self::Sentinel(_)) => command("SENTINEL FAILOVER main"),
            (Fault::Failover, _) => {
                command(
                    random
                        .choice(["CLUSTER FAILOVER", "CLUSTER FAILOVER FORCE"])
                        .unwrap(),
                );
                settles(|| victims.iter().all(|server| is_primary(server)));
            }
            (Fault::Reshard, Self::Cluster(cluster)) => reshard(cluster, random, announce),
            (Fault::Reshard, _) => unreachable!("only a Cluster has slots"),
        }
    }

    fn victims(&self, fault: Fault, random: &mut Rng) -> Vec<&Server> {
        let servers = self.servers().iter();
        let mut victims: Vec<&Server> = match (self, fault) {
            (Self::Sentinel(set), Fault::Failover | Fault::RestartSentinel) => {
                set.sentinels.iter().collect()
            }
            (_, Fault::Failover) => servers.filter(|server| !is_primary(server)).collect(),
            _ => servers.filter(|server| is_primary(server)).collect(),
        };
        random.shuffle(&mut victims);
        victims.truncate(match self {
            Self::Redlock(_) => random.choice([1, 1, 2, 2, 3, 5]).unwrap(),
            _ => 1,
        });
        victims
    }
}

fn is_primary(server: &Server) -> bool {
    server.info("role").as_deref() == Some("master")
}

fn settles(mut condition: impl FnMut() -> bool) -> bool {
    let give_up = Instant::now() + SETTLING;
    while !condition() {
        if Instant::now() > give_up {
            return false;
        }
        sleep(millis(100));
    }
    true
}

/// Moves the slot of a contended lock. As an operator would, it waits for a healthy Cluster.
fn reshard(cluster: &Cluster, random: &mut Rng, announce: &dyn Fn(String)) {
    let key = format!("lock:{}", random.choice(NAMES).unwrap());
    let slot = cluster.slot(&key);
    let is_healthy = |node: &Server| {
        let (state, peers): (String, String) =
            (node.call("CLUSTER INFO"), node.call("CLUSTER NODES"));
        state.contains("cluster_state:ok")
            && !peers.contains("fail")
            && peers.matches("master").count() == 3
    };
    if !settles(|| cluster.nodes.iter().all(is_healthy)) {
        return;
    }
    let primaries = cluster.nodes.iter().filter(|node| is_primary(node));
    let has_slot = |node: &&Server| node.send::<()>(("EXISTS", &key)).is_ok();
    let (owners, others): (Vec<_>, Vec<_>) = primaries.partition(has_slot);
    if let ([from], Some(to)) = (&owners[..], random.choice(others)) {
        announce(format!(
            "slot {slot} moves from {} to {}",
            from.port(),
            to.port()
        ));
        cluster.migrate(slot, from, to, || sleep(millis(random.u64(..200))));
    }
}
