//! The faults that strike machines and wires.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lock_core::{millis, secs};
use lock_testkit::history::Fact;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::losses::{self, Loss};
use crate::wire::Direction;
use crate::world::{Victim, World};

const FOR_EVER: Duration = secs(86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A client loses some of the nodes, in one direction or in both.
    Partition,
    ClientPause,
    /// Another client takes its place.
    ClientCrash,
    NodePause,
    Loss(Loss),
}

impl Fault {
    /// All that lose no data.
    pub const ALL: &[Self] = &[
        Self::Partition,
        Self::ClientPause,
        Self::ClientCrash,
        Self::NodePause,
    ];
}

/// Causes faults until the storm is over. None of them lasts beyond that.
pub async fn rage(world: &Rc<World>, mut random: Rng) {
    let (faults, calm_from) = (&world.scenario.faults, world.network.calm_from);
    let mut quiet = world.scenario.prelude;
    loop {
        let rest = std::mem::take(&mut quiet) + millis(random.u64(..1200));
        sleep_until(calm_from.min(Instant::now() + rest)).await;
        if Instant::now() >= calm_from {
            break;
        }
        let longest = random.choice([100, 1000, 4000]).unwrap();
        let length = millis(random.u64(1..longest)).min(calm_from - Instant::now());
        let client = world.any_client(&mut random);
        match faults[random.usize(..faults.len())] {
            Fault::Partition => partition(world, &mut random, client, length),
            Fault::ClientPause => pause_client(world, client, length),
            Fault::ClientCrash => crash_client(world, &mut random, client),
            Fault::NodePause => pause_node(world, &mut random, length),
            Fault::Loss(loss) => quiet = lose_data(world, &mut random, loss, length).await,
        }
    }
    if world.scenario.ends_with_restart {
        losses::restart_all(world);
    }
}

/// Returns for how long no other fault is to come.
async fn lose_data(world: &Rc<World>, random: &mut Rng, loss: Loss, length: Duration) -> Duration {
    // A loss is at its worst while a holder cannot come forward, and a fresh client is there first.
    let calm_from = world.network.calm_from;
    let give_up = calm_from.min(Instant::now() + millis(random.u64(..1500)));
    let mut holder = timeout_at(give_up, world.next_holder()).await.ok();
    let storm = calm_from - Instant::now();
    for _ in 0..random.usize(..3) {
        let client = holder.take().unwrap_or_else(|| world.any_client(random));
        let length = storm.min(world.scenario.grace * random.u32(1..=6) / 4);
        match random.bool() {
            true => pause_client(world, client, length),
            false => partition(world, random, client, length),
        }
    }
    // One loss may hide another that no client has seen yet.
    if let Some(&Fault::Loss(first)) = random.choice(&world.scenario.faults)
        && first != Loss::MovedAddress
    {
        losses::cause(world, random, first, Duration::ZERO).await;
    }
    losses::cause(world, random, loss, length.min(storm)).await;
    if random.u8(..3) > 0 {
        world.start_newcomer(random.fork());
    }
    // Pause upon pause would leave no time for grants.
    world.scenario.grace * u32::from(loss == Loss::MovedAddress || random.bool())
}

fn partition(world: &World, random: &mut Rng, (client, machine): Victim, length: Duration) {
    use Direction::{ToClient, ToNode};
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
    world.note_out_of_touch(client, length);
    world.note(Fact::Fault(format!(
        "client {client} and nodes {nodes:?} are cut {directions:?} for {length:?}"
    )));
}

fn pause_client(world: &World, (client, machine): Victim, length: Duration) {
    machine.pause_until(Instant::now() + length);
    world.note_out_of_touch(client, length);
    world.note(Fact::Fault(format!(
        "client {client} pauses for {length:?}"
    )));
}

fn crash_client(world: &Rc<World>, random: &mut Rng, (client, machine): Victim) {
    machine.kill();
    // Otherwise its whole machine has vanished, and the nodes take it to be listening.
    if random.bool() {
        let wires = world.wires(|wire| Arc::ptr_eq(&wire.machine, &machine));
        wires.iter().for_each(|wire| wire.hang_up());
    }
    world.start_client(random.fork());
    world.note_out_of_touch(client, FOR_EVER);
    world.note(Fact::Fault(format!("client {client} crashes")));
}

fn pause_node(world: &World, random: &mut Rng, length: Duration) {
    let node = random.usize(..world.scenario.nodes);
    let state = &mut world.network.nodes[node].state.lock();
    state.frozen_until = state.frozen_until.max(Instant::now() + length);
    for (client, _) in world.live_clients() {
        world.note_out_of_touch(client, length);
    }
    world.note(Fact::Fault(format!("node {node} pauses for {length:?}")));
}
