use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::bus::{Bus, Isolated};
use super::{Port, Server, partition, start_many, wait_until};

const RANGES: [(u16, u16); 3] = [(0, 5460), (5461, 10922), (10923, 16383)];

/// A Cluster of three primaries.
#[derive(Debug)]
pub struct Cluster {
    /// The first three primaries, and then any replicas in the same order.
    pub nodes: Vec<Server>,
    isolated: Arc<Isolated>,
    buses: Vec<Bus>,
}

impl Cluster {
    /// Starts it. Nodes take each other for dead after `node_timeout_ms` of silence.
    pub fn start(with_replicas: bool, node_timeout_ms: u32) -> Self {
        let count = if with_replicas { 6 } else { 3 };
        let isolated = Arc::default();
        let (ports, buses): (Vec<_>, Vec<_>) = (0..count)
            .map(|_| Port::reserve_with_bus())
            .map(|(port, bus)| (Mutex::new(Some(port)), Bus::open(bus, &isolated)))
            .unzip();
        let nodes = start_many(count, |index| {
            let config = format!(
                "cluster-enabled yes\ncluster-announce-bus-port {}\n\
                 cluster-announce-ip 127.0.0.1\ncluster-node-timeout {node_timeout_ms}\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n{}{}",
                buses[index].announced.number,
                partition::users(count),
                partition::replica_login(index),
            );
            let port = ports[index].lock().take().expect("one node to a port");
            Server::start_on(port, TempDir::new().expect("a folder"), &config)
        });
        for (index, node) in nodes.iter().enumerate() {
            node.call::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (node, (first, last)) in nodes.iter().zip(RANGES) {
            node.send::<()>(("CLUSTER", "ADDSLOTS", Vec::from_iter(first..=last)))
                .expect("the slots should be free");
        }
        for (index, node) in nodes.iter().enumerate() {
            for (other, bus) in nodes.iter().zip(&buses).take(index) {
                node.call::<()>(&format!(
                    "CLUSTER MEET 127.0.0.1 {} {}",
                    other.port(),
                    bus.announced.number
                ));
            }
        }
        for (primary, replica) in nodes.iter().zip(&nodes[3..]) {
            let replicate = format!("CLUSTER REPLICATE {}", id(primary));
            wait_until("a replica knows its primary", || {
                replica.try_call::<()>(&replicate).is_ok()
            });
        }
        // A replica that asks for votes before all agree is refused, and may not ask again for long.
        let epoch = format!("cluster_current_epoch:{count}");
        wait_until("the Cluster is up", || {
            nodes.iter().all(|node| {
                let (peers, info): (String, String) =
                    (node.call("CLUSTER NODES"), node.call("CLUSTER INFO"));
                let is_unsettled = ["slave -", "handshake", "disconnected"]
                    .iter()
                    .any(|word| peers.contains(word));
                let knows_all =
                    peers.lines().count() == count && peers.matches("slave").count() == count - 3;
                knows_all
                    && !is_unsettled
                    && info.contains("cluster_state:ok")
                    && info.contains(&epoch)
            })
        });
        for (primary, replica) in nodes.iter().zip(&nodes[3..]) {
            replica.catch_up_with(primary);
        }
        Self {
            nodes,
            isolated,
            buses,
        }
    }

    /// The `redis-cluster://` URL.
    pub fn url(&self) -> String {
        format!(
            "redis-cluster://{},{}",
            self.nodes[0].address(),
            self.nodes[1].address()
        )
    }

    /// The slot of `key`.
    pub fn slot(&self, key: &str) -> u16 {
        let node = self
            .nodes
            .iter()
            .find(|node| node.is_up())
            .expect("a live node");
        node.send(("CLUSTER", "KEYSLOT", key)).expect("a slot")
    }

    /// The index of the node that was given `slot` at the start.
    pub fn first_owner(slot: u16) -> usize {
        RANGES.partition_point(|(_, last)| *last < slot)
    }

    /// Blocks until every node knows `node` as a replica, and so would vote for it.
    pub fn knows_as_replica(&self, node: &Server) {
        let id = id(node);
        let says_so = |other: &Server| {
            let nodes: String = other.call("CLUSTER NODES");
            nodes
                .lines()
                .any(|line| line.starts_with(&id) && line.contains("slave"))
        };
        wait_until("all know the replica", || self.nodes.iter().all(says_so));
    }

    /// Cuts `node` off from its peers until [`heal`](Self::heal). Clients still reach it.
    pub fn isolate(&self, node: &Server) {
        let mut buses = self.nodes.iter().zip(&self.buses);
        let (_, bus) = buses
            .find(|(other, _)| other.port() == node.port())
            .expect("one of its nodes");
        *self.isolated.lock() = Some((id(node), bus.own.number));
        partition::cut(&Vec::from_iter(&self.nodes), &[node]);
    }

    /// Lets all nodes reach each other again.
    pub fn heal(&self) {
        *self.isolated.lock() = None;
        partition::heal(&Vec::from_iter(&self.nodes));
    }
}

pub(super) fn id(node: &Server) -> String {
    node.call("CLUSTER MYID")
}
