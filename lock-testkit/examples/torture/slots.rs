//! The faults that give the slot of a contended lock to another primary.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use lock_core::millis;
use lock_testkit::servers::{Cluster, Server};

use crate::client::NAMES;
use crate::site::{restart_empty, settles};

pub struct Move<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: &'a Server,
    to: &'a Server,
    announce: &'a dyn Fn(String),
}

impl<'a> Move<'a> {
    /// As an operator would, it waits for a healthy Cluster, and gives up if there is none.
    pub fn plan(
        cluster: &'a Cluster,
        random: &mut Rng,
        announce: &'a dyn Fn(String),
    ) -> Option<Self> {
        let slot = cluster.slot(&format!("lock:{}", random.choice(NAMES)?));
        becomes_healthy(cluster).then_some(())?;
        let from = cluster.owner(slot)?;
        let is_other_primary = |node: &&Server| node.port() != from.port() && node.is_primary();
        let others = Vec::from_iter(cluster.nodes.iter().filter(is_other_primary));
        Some(Self {
            cluster,
            slot,
            from,
            to: random.choice(others)?,
            announce,
        })
    }

    /// Moves the slot key by key.
    pub fn migrate(&self, random: &mut Rng) {
        let (slot, from, to) = (self.slot, self.from.port(), self.to.port());
        (self.announce)(format!("slot {slot} moves from {from} to {to}"));
        let dawdle = || sleep(millis(random.u64(..200)));
        self.cluster.migrate(slot, self.from, self.to, dawdle);
    }

    /// Has one of the two primaries lose its data, and moves the slot during the pause.
    pub fn migrate_in_pause(&self, random: &mut Rng) {
        let loser = random.choice([self.from, self.from, self.to]).unwrap();
        if random.bool() {
            (self.announce)(format!("FLUSHALL on {}", loser.port()));
            loser.call::<()>("FLUSHALL");
            sleep(millis(random.u64(..500)));
        } else {
            (self.announce)(format!("Restart of {}", loser.port()));
            restart_empty(&[loser], Duration::ZERO);
        }
        if self.becomes_possible() {
            self.migrate(random);
        }
    }

    /// Kills the slot's primary and its replica, and gives all their slots to the other primary.
    /// They come back after `length`, still believing that the slots are theirs.
    pub fn reassign(&self, length: Duration, random: &mut Rng) {
        let (from, to) = (self.from.port(), self.to.port());
        let is_of_shard = |node: &&Server| {
            node.port() == from || node.info("master_port") == Some(from.to_string())
        };
        let shard = Vec::from_iter(self.cluster.nodes.iter().filter(is_of_shard));
        (self.announce)(format!(
            "{from} and its replica die for {length:?}, and its slots go to {to}"
        ));
        shard.iter().for_each(|node| node.crash());
        self.cluster.reassign(self.from, self.to);
        sleep(length);
        shard.iter().for_each(|node| node.revive());

        // A primary needs a slot to have a vote. The next move of that slot drains it.
        let (from, to) = (self.to, self.from);
        let back = Self { from, to, ..*self };
        if back.becomes_possible() {
            back.migrate(random);
        }
    }

    /// After a fault, a replica may have taken the place of either primary.
    fn becomes_possible(&self) -> bool {
        becomes_healthy(self.cluster)
            && self.cluster.owner(self.slot).map(Server::port) == Some(self.from.port())
            && self.to.is_primary()
    }
}

fn becomes_healthy(cluster: &Cluster) -> bool {
    let is_healthy = |node: &Server| {
        let (state, peers): (String, String) =
            (node.call("CLUSTER INFO"), node.call("CLUSTER NODES"));
        state.contains("cluster_state:ok")
            && !peers.contains("fail")
            && peers.matches("master").count() == 3
    };
    settles(|| cluster.nodes.iter().all(is_healthy))
}
