//! The servers that the benchmark starts.

use anyhow::Result;
use distlock::millis;
use lock_testkit::servers::{Cluster, Server, start_many};
use serde::Serialize;

use crate::relay::Relay;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Topology {
    Single,
    /// One server, a round trip of 1 ms away.
    Distant,
    Quorum,
    Cluster,
}

impl Topology {
    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "one server",
            Self::Distant => "a distant server",
            Self::Quorum => "Redlock",
            Self::Cluster => "Cluster",
        }
    }
}

/// The servers of one topology.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub topology: Topology,
    pub servers: &'a [Server],
    /// What clients connect to instead, if the server is distant.
    pub relay: Option<&'a Relay>,
}

/// Each topology is started when it is first needed.
#[derive(Default)]
pub struct Servers {
    single: Option<Vec<Server>>,
    relay: Option<Relay>,
    quorum: Option<Vec<Server>>,
    cluster: Option<Cluster>,
}

impl Servers {
    pub fn site(&mut self, topology: Topology) -> Result<Site<'_>> {
        let start = |count| start_many(count, |_| Server::start());
        let servers = match topology {
            Topology::Single | Topology::Distant => self.single.get_or_insert_with(|| start(1)),
            Topology::Quorum => self.quorum.get_or_insert_with(|| start(5)),
            Topology::Cluster => {
                &self
                    .cluster
                    .get_or_insert_with(|| Cluster::start(false, 15_000))
                    .nodes
            }
        };
        let is_distant = topology == Topology::Distant;
        if is_distant && self.relay.is_none() {
            self.relay = Some(Relay::start(servers[0].port(), millis(1))?);
        }
        let relay = self.relay.as_ref().filter(|_| is_distant);
        Ok(Site {
            topology,
            servers,
            relay,
        })
    }
}

impl Site<'_> {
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
        let scheme = match self.topology {
            Topology::Single | Topology::Distant => "redis",
            Topology::Quorum => "redlock",
            Topology::Cluster => "redis-cluster",
        };
        format!("{scheme}://{}?driver={driver}", self.addresses().join(","))
    }
}
