use std::sync::Arc;

use super::bus::{Bus, Isolated};
use super::{Server, start_many, wait_until};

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
        let buses: Vec<Bus> = (0..count).map(|_| Bus::open(&isolated)).collect();
        let nodes = start_many(count, |index| {
            Server::start_with(&format!(
                "cluster-enabled yes\ncluster-port {}\ncluster-announce-bus-port {}\n\
                 cluster-announce-ip 127.0.0.1\ncluster-node-timeout {node_timeout_ms}\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no",
                buses[index].own.number, buses[index].announced.number
            ))
        });
        for (index, node) in nodes.iter().enumerate() {
            node.call::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (node, (first, last)) in nodes.iter().zip(RANGES) {
            node.call::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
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

    /// Cuts `node` off from its peers for good. Clients still reach it.
    pub fn isolate(&self, node: &Server) {
        let mut buses = self.nodes.iter().zip(&self.buses);
        let (_, bus) = buses
            .find(|(other, _)| other.port() == node.port())
            .expect("one of its nodes");
        *self.isolated.lock() = Some((id(node), bus.own.number));
    }

    /// Moves `slot` key by key, and calls `pause` after each step.
    pub fn migrate(&self, slot: u16, from: &Server, to: &Server, pause: impl FnMut()) {
        self.start_migration(slot, from, to, pause);
        for node in [to, from] {
            node.call::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
        }
    }

    /// The same, but the slot stays with `from` after its keys have gone.
    pub fn start_migration(&self, slot: u16, from: &Server, to: &Server, mut pause: impl FnMut()) {
        to.call::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        from.call::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        pause();
        while let [key] = &from.call::<Vec<Vec<u8>>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))[..]
        {
            let migrate = ("MIGRATE", "127.0.0.1", to.port(), key, 0, 5000);
            from.send::<()>(migrate).expect("the key should move");
            pause();
        }
    }
}

fn id(node: &Server) -> String {
    node.call("CLUSTER MYID")
}
