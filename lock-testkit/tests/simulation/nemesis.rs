//! The faults that strike machines and wires.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lock_core::millis;
use lock_testkit::history::Fact;
use tokio::time::{Instant, sleep_until};

use crate::wire::{Direction, Wire};
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A client loses some of the nodes, in one direction or in both.
    Partition,
    ClientPause,
    /// Another client takes its place.
    ClientCrash,
    NodePause,
    /// It comes back empty.
    NodeCrash,
}

impl Fault {
    pub const ALL: &[Self] = &[
        Self::Partition,
        Self::ClientPause,
        Self::ClientCrash,
        Self::NodePause,
        Self::NodeCrash,
    ];
}

/// Causes faults until the storm is over. None of them lasts beyond that.
pub async fn rage(world: &Rc<World>, mut random: Rng) {
    let (faults, calm_from) = (&world.scenario.faults, world.network.calm_from);
    loop {
        sleep_until(calm_from.min(Instant::now() + millis(random.u64(..1200)))).await;
        if Instant::now() >= calm_from {
            return;
        }
        let longest = random.choice([100, 1000, 4000]).unwrap();
        let length = millis(random.u64(1..longest)).min(calm_from - Instant::now());
        let fault = faults[random.usize(..faults.len())];
        let what = match fault {
            Fault::Partition => partition(world, &mut random, length),
            Fault::ClientPause => pause_client(world, &mut random, length),
            Fault::ClientCrash => crash_client(world, &mut random),
            Fault::NodePause => pause_node(world, &mut random, length),
            Fault::NodeCrash => crash_node(world, &mut random, length),
        };
        world.note(Fact::Fault(what));
        // A loss of data is at its worst while a holder cannot come forward.
        if fault == Fault::NodeCrash && random.bool() {
            let length = calm_from - Instant::now();
            world.note(Fact::Fault(pause_client(world, &mut random, length)));
        }
    }
}

fn partition(world: &World, random: &mut Rng, length: Duration) -> String {
    use Direction::{ToClient, ToNode};
    let (client, machine) = world.any_client(random);
    let choices: [&[_]; 4] = [
        &[ToNode],
        &[ToClient],
        &[ToNode, ToClient],
        &[ToNode, ToClient],
    ];
    let (directions, until) = (random.choice(choices).unwrap(), Instant::now() + length);
    let mut wires = world.wires(|wire| Arc::ptr_eq(&wire.machine, &machine));
    random.shuffle(&mut wires);
    wires.truncate(random.usize(1..=world.scenario.nodes));
    let nodes: Vec<usize> = wires.iter().map(|wire| wire.node).collect();
    for wire in wires {
        directions.iter().for_each(|way| wire.cut(*way, until));
        if random.bool() {
            wire.hang_up();
            world.network.agenda.add(until, move || wire.redial());
        }
    }
    format!("client {client} and nodes {nodes:?} are cut {directions:?} for {length:?}")
}

fn pause_client(world: &World, random: &mut Rng, length: Duration) -> String {
    let (client, machine) = world.any_client(random);
    machine.pause_until(Instant::now() + length);
    format!("client {client} pauses for {length:?}")
}

fn crash_client(world: &Rc<World>, random: &mut Rng) -> String {
    let (client, machine) = world.any_client(random);
    machine.kill();
    // Otherwise its whole machine has vanished, and the nodes take it to be listening.
    if random.bool() {
        let wires = world.wires(|wire| Arc::ptr_eq(&wire.machine, &machine));
        wires.iter().for_each(|wire| wire.hang_up());
    }
    world.start_client(random.fork());
    format!("client {client} crashes")
}

fn pause_node(world: &World, random: &mut Rng, length: Duration) -> String {
    let node = random.usize(..world.scenario.nodes);
    let state = &mut world.network.nodes[node].state.lock();
    state.frozen_until = state.frozen_until.max(Instant::now() + length);
    format!("node {node} pauses for {length:?}")
}

fn crash_node(world: &World, random: &mut Rng, length: Duration) -> String {
    let node = match world.scenario.nodes {
        nodes @ 3.. if world.scenario.is_skewed => random.usize(..(nodes - 1) / 2),
        nodes => random.usize(..nodes),
    };
    let network = world.network.clone();
    if !std::mem::replace(&mut network.nodes[node].state.lock().is_up, false) {
        return format!("node {node} stays down");
    }
    let wires = world.wires(|wire| wire.node == node);
    wires.iter().for_each(|wire| wire.hang_up());
    world.network.agenda.add(Instant::now() + length, move || {
        network.nodes[node].start_empty();
        wires.iter().for_each(Wire::redial);
    });
    format!("node {node} crashes, and starts empty after {length:?}")
}
