//! The faults by which a node loses data, or might have.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::history::Fact;
use tokio::time::{Instant, sleep};

use crate::node::State;
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// The server crashes, and comes back empty.
    EmptyRestart,
    /// It comes back from an old dump file.
    StaleRestart,
    Flush,
    /// It crashes, and a replica that lags takes over.
    Failover,
    /// A replica that lags takes over, and the primary becomes its replica.
    LossySwitchover,
    /// The same with a replica that has every write.
    CleanSwitchover,
    /// The address leads to another server, while open connections stay on the old one.
    MovedAddress,
    /// A `volatile-*` policy is switched on, and memory runs out.
    Eviction,
    /// Its clock steps back a little, or far ahead.
    ClockJump,
}

impl Loss {
    pub const ALL: &[Self] = &[
        Self::EmptyRestart,
        Self::StaleRestart,
        Self::Flush,
        Self::Failover,
        Self::LossySwitchover,
        Self::CleanSwitchover,
        Self::MovedAddress,
        Self::Eviction,
        Self::ClockJump,
    ];

    pub fn needs_standby(self) -> bool {
        self.is_switchover() || matches!(self, Self::Failover | Self::MovedAddress)
    }

    fn is_switchover(self) -> bool {
        matches!(self, Self::LossySwitchover | Self::CleanSwitchover)
    }
}

/// Strikes one node, or now and then several. One that crashes is down for `downtime`.
pub async fn cause(world: &World, random: &mut Rng, loss: Loss, downtime: Duration) {
    let scenario = &world.scenario;
    // Where clocks are far apart, fences rest on no majority being without its data at one time.
    let exposed = match scenario.nodes {
        nodes @ 3.. if scenario.is_skewed => (nodes - 1) / 2,
        nodes => nodes,
    };
    let spared = &world.network.nodes[exposed..];
    let blank = spared.iter().filter(|n| !n.was_admitted.load(Relaxed));
    if !spared.is_empty() && exposed + blank.count() > scenario.nodes / 2 {
        return;
    }
    let mut nodes = Vec::from_iter(0..exposed);
    random.shuffle(&mut nodes);
    let most = if random.bool() { 1 } else { exposed };
    nodes.truncate(random.usize(1..=most));

    if let Loss::EmptyRestart | Loss::StaleRestart | Loss::Failover = loss {
        world.note(Fact::Fault(format!("nodes {nodes:?} crash")));
        nodes.iter().for_each(|node| disconnect(world, *node));
        // Another node may be in its pause meanwhile, and then no majority can be reached.
        for (client, _) in world.live_clients().iter().filter(|_| scenario.nodes > 1) {
            world.note_out_of_touch(*client, downtime);
        }
        sleep(downtime).await;
    }
    for node in nodes {
        match loss {
            _ if loss.is_switchover() => disconnect(world, node),
            Loss::MovedAddress => leave_connections_behind(world, node),
            _ => {}
        }
        let state = &mut world.network.nodes[node].state.lock();
        let what = strike(world, state, random, loss);
        world.note(Fact::Fault(format!("node {node} {what}")));
        reconnect(world, node, state);
    }
}

/// Restarts every node with all its data.
pub fn restart_all(world: &World) {
    world.note(Fact::Fault("every node restarts with its data".into()));
    for (index, node) in world.network.nodes.iter().enumerate() {
        disconnect(world, index);
        let (server, state) = (node.server(), &mut node.state.lock());
        server.restart_from(&server.dataset());
        state.lead_to(server);
        reconnect(world, index, state);
    }
}

fn disconnect(world: &World, node: usize) {
    let wires = world.wires(|wire| wire.node == node);
    wires.iter().for_each(|wire| wire.hang_up());
    world.network.nodes[node].state.lock().is_up = false;
}

fn reconnect(world: &World, node: usize, state: &mut State) {
    if !std::mem::replace(&mut state.is_up, true) {
        state.life += 1;
        // Clients back off, so a fresh one may well be first.
        for wire in world.wires(|wire| wire.node == node) {
            let at = Instant::now() + millis(world.network.random.lock().u64(..100));
            world.network.agenda.add(at, move || wire.redial());
        }
    }
}

/// The old server goes on renewing the trust of its clients, so they are assumed to reach the address
/// in time. Those for which that holds keep their connections, and no fault comes for one grace.
fn leave_connections_behind(world: &World, node: usize) {
    for wire in world.wires(|wire| wire.node == node) {
        let others = world.wires(|other| other.is_of_same_client(&wire));
        if others.iter().all(|other| other.is_clear()) {
            let grace = world.scenario.grace;
            others.iter().for_each(|other| other.spare(grace));
        } else {
            wire.hang_up();
        }
    }
}

/// Returns what has happened, in words.
fn strike(world: &World, node: &mut State, random: &mut Rng, loss: Loss) -> String {
    let (server, grace) = (node.primary.server.clone(), world.scenario.grace);
    let is_lossless = loss == Loss::CleanSwitchover;
    let data = match is_lossless {
        true => server.dataset(),
        false => node.stale_data(random),
    };
    if !is_lossless {
        // A grant that is on its way, or that the old server has yet to make, is lost too.
        let until = world.network.began.elapsed() + grace;
        world.note(Fact::DataLost { until });
    }
    let latest = server.dataset();
    match loss {
        Loss::EmptyRestart => {
            server.restart();
            node.lead_to(server);
            "starts empty".into()
        }
        Loss::StaleRestart => {
            server.restart_from(&data);
            node.lead_to(server);
            format!("starts from {data:?}, and had {latest:?}")
        }
        Loss::Flush => {
            server.flush();
            "is flushed".into()
        }
        Loss::Failover | Loss::LossySwitchover | Loss::CleanSwitchover | Loss::MovedAddress => {
            let former = node.replica.take().filter(|_| random.bool());
            let standby = former.unwrap_or_else(|| server.standby());
            let most = random.choice([Duration::ZERO, Duration::ZERO, millis(100), grace]);
            let skew = node.skew(&standby, most.unwrap(), world.scenario.clock_spread, random);
            match (loss, random.u8(..3)) {
                (Loss::MovedAddress, 0) => standby.restart_from(&data),
                _ => standby.promote(&data),
            }
            node.left_behind = (loss == Loss::MovedAddress).then(|| node.primary.clone());
            node.lead_to(standby.clone());
            if loss.is_switchover() {
                server.demote(&standby);
                node.replica = Some(server);
            }
            format!("has a {loss:?} from {latest:?} to {data:?}, and a clock {skew} ms ahead")
        }
        Loss::Eviction => {
            server.set_evicting(true);
            let evicted = if random.u8(..4) > 0 {
                server.evict()
            } else {
                0
            };
            let stays_on = random.bool();
            server.set_evicting(stays_on);
            format!("evicts {evicted} keys; the policy stays on: {stays_on}")
        }
        // One clock far ahead of the others would skew a quorum that is meant not to be.
        Loss::ClockJump
            if random.bool() && (world.scenario.nodes == 1 || world.scenario.is_skewed) =>
        {
            server.set_clock(server.time() + secs(3600));
            node.unnoticed_jump = Some(Instant::now() + grace);
            "has its clock jump an hour ahead".into()
        }
        Loss::ClockJump => format!("has its clock step back by {:?}", node.step_back(random)),
    }
}
