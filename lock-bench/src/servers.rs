//! The servers that the benchmark starts.

use std::time::Duration;

use anyhow::Result;
use distlock::millis;
use lock_testkit::servers::{Cluster, SentinelSet, Server, start_many, wait_until};
use serde::Serialize;

use crate::relay::Relay;

/// So that a busy machine starts no failover by itself.
pub const NEVER_DOWN_MS: u32 = 60_000;
/// distlock pauses a server that is new to it for the first 10 or 11 s after its start.
const SETTLED_SECONDS: u64 = 12;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topology {
    Single,
    /// One server, a round trip of 1 ms away.
    Distant,
    Quorum,
    Cluster,
    /// One server with the policy `volatile-lru`, and memory to spare.
    Evicting,
    /// A primary and its replica, behind one address.
    Pair,
    Sentinel,
    ReplicatedCluster,
}

impl Topology {
    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "one server",
            Self::Distant => "a distant server",
            Self::Quorum => "Redlock",
            Self::Cluster => "Cluster",
            Self::Evicting => "a server that evicts",
            Self::Pair => "a primary and its replica",
            Self::Sentinel => "Sentinel",
            Self::ReplicatedCluster => "Cluster with replicas",
        }
    }
}

/// The servers of one topology.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub topology: Topology,
    pub servers: &'a [Server],
    /// What clients connect to instead, if there is something in between.
    pub relay: Option<&'a Relay>,
    pub cluster: Option<&'a Cluster>,
    pub sentinels: Option<&'a SentinelSet>,
}

enum Running {
    Plain(Vec<Server>),
    Relayed(Vec<Server>, Relay),
    Cluster(Cluster),
    Sentinel(SentinelSet),
}

impl Running {
    fn start(topology: Topology) -> Result<Self> {
        let start = |count, config| start_many(count, |_| Server::start_with(config));
        let relayed = |servers: Vec<Server>, round_trip| {
            let relay = Relay::start(servers[0].port(), round_trip)?;
            anyhow::Ok(Self::Relayed(servers, relay))
        };
        Ok(match topology {
            Topology::Single => Self::Plain(start(1, "")),
            Topology::Distant => relayed(start(1, ""), millis(1))?,
            Topology::Quorum => Self::Plain(start(5, "")),
            Topology::Cluster => Self::Cluster(Cluster::start(false, NEVER_DOWN_MS)),
            Topology::Evicting => {
                Self::Plain(start(1, "maxmemory 1gb\nmaxmemory-policy volatile-lru"))
            }
            Topology::Pair => {
                let servers = start(2, "");
                servers[1].replicate(&servers[0]);
                relayed(servers, Duration::ZERO)?
            }
            Topology::Sentinel => {
                let set = SentinelSet::start(NEVER_DOWN_MS);
                set.agree_on_a_leader();
                Self::Sentinel(set)
            }
            Topology::ReplicatedCluster => Self::Cluster(Cluster::start(true, NEVER_DOWN_MS)),
        })
    }

    fn site(&self, topology: Topology) -> Site<'_> {
        let (servers, relay, cluster, sentinels) = match self {
            Self::Plain(servers) => (servers, None, None, None),
            Self::Relayed(servers, relay) => (servers, Some(relay), None, None),
            Self::Cluster(cluster) => (&cluster.nodes, None, Some(cluster), None),
            Self::Sentinel(set) => (&set.servers, None, None, Some(set)),
        };
        Site {
            topology,
            servers,
            relay,
            cluster,
            sentinels,
        }
    }
}

#[derive(Default)]
pub struct Servers(Vec<(Topology, Running)>);

impl Servers {
    /// Starts the servers of `topology` unless they run. Starting all of them before the first
    /// is used lets them settle at the same time.
    pub fn start(&mut self, topology: Topology) -> Result<Site<'_>> {
        let known = self.0.iter().position(|(of, _)| *of == topology);
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            self.0.push((topology, Running::start(topology)?));
        }
        Ok(self.0[index].1.site(topology))
    }
}

impl Site<'_> {
    /// Blocks until the servers have been up for long enough to grant locks at once.
    pub fn settle(&self) {
        let uptime = |server: &Server| server.info("uptime_in_seconds")?.parse::<u64>().ok();
        wait_until("the servers have settled", || {
            let mut primaries = self.servers.iter().filter(|server| server.is_primary());
            primaries.all(|server| uptime(server) >= Some(SETTLED_SECONDS))
        });
    }

    fn addresses(&self) -> Vec<String> {
        match self.relay {
            Some(relay) => vec![relay.address.to_string()],
            None => self
                .servers
                .iter()
                .map(|server| server.address().to_string())
                .collect(),
        }
    }

    pub fn urls(&self) -> Vec<String> {
        let url = |address| format!("redis://{address}");
        self.addresses().into_iter().map(url).collect()
    }

    pub fn distlock_url(&self, driver: &str) -> String {
        if let Some(set) = self.sentinels {
            return format!("{}?driver={driver}", set.url());
        }
        let scheme = match self.topology {
            Topology::Quorum => "redlock",
            Topology::Cluster | Topology::ReplicatedCluster => "redis-cluster",
            _ => "redis",
        };
        format!("{scheme}://{}?driver={driver}", self.addresses().join(","))
    }
}
