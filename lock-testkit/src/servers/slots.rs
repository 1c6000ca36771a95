//! Moves a Cluster's slots between its primaries, as an operator would.

use super::cluster::id;
use super::{Cluster, Server, wait_until};

/// How many slots go in one pipeline. Valkey 9 stops answering one of `SETSLOT` that is over 16 KiB.
const BATCH: usize = 128;

impl Cluster {
    /// Moves `slot` key by key, and calls `pause` after each step.
    pub fn migrate(&self, slot: u16, from: &Server, to: &Server, pause: impl FnMut()) {
        move_keys(&[slot], from, to, pause);
        hand_over(&[slot], from, to);
    }

    /// The same, but the slot stays with `from` after its keys have gone.
    pub fn start_migration(&self, slot: u16, from: &Server, to: &Server, pause: impl FnMut()) {
        move_keys(&[slot], from, to, pause);
    }

    /// Moves `slots` with their keys, and blocks until every node that is up knows.
    pub fn migrate_all(&self, slots: &[u16], from: &Server, to: &Server) {
        // A few at a time, so that no slot is on the move for long.
        for slots in slots.chunks(BATCH) {
            move_keys(slots, from, to, || ());
            hand_over(slots, from, to);
        }
        self.all_know(slots, to);
    }

    /// Moves every slot of `from`, which stays a primary with none. Returns the slots.
    pub fn drain(&self, from: &Server, to: &Server) -> Vec<u16> {
        let slots = slots_of(from, from);
        self.migrate_all(&slots, from, to);
        slots
    }

    /// Gives the slots of a primary that has crashed to `to`, without their keys, as
    /// `redis-cli --cluster fix` does. Blocks until every node that is up knows. Returns the slots.
    pub fn reassign(&self, dead: &Server, to: &Server) -> Vec<u16> {
        let slots = slots_of(dead, to);
        // The claim with the highest epoch wins, also against `dead` when it comes back.
        to.call::<()>("CLUSTER BUMPEPOCH");
        set_slots(to, &slots, &format!("NODE {}", id(to)));
        self.all_know(&slots, to);
        slots
    }

    /// The node that every node that is up takes for the owner of `slot`, if they agree.
    pub fn owner(&self, slot: u16) -> Option<&Server> {
        self.nodes.iter().find(|node| self.is_owner(&[slot], node))
    }

    fn is_owner(&self, slots: &[u16], owner: &Server) -> bool {
        let mut observers = self.nodes.iter().filter(|node| node.is_up());
        observers.all(|observer| {
            let owned = slots_of(owner, observer);
            slots.iter().all(|slot| owned.binary_search(slot).is_ok())
        })
    }

    fn all_know(&self, slots: &[u16], owner: &Server) {
        wait_until("all know the slots' owner", || self.is_owner(slots, owner));
    }
}

/// The slots of `owner`, in order, as `observer` sees them.
fn slots_of(owner: &Server, observer: &Server) -> Vec<u16> {
    let nodes: String = observer.call("CLUSTER NODES");
    let address = format!(" {}@", owner.address());
    let line = nodes.lines().filter(|line| line.contains(&address));
    // A slot that is on the move is listed once more, in brackets, which is no number.
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    let ranges = line.flat_map(|line| line.split(' ').skip(8));
    ranges.filter_map(range).flatten().collect()
}

fn set_slots(node: &Server, slots: &[u16], state: &str) {
    let command = |slot| format!("CLUSTER SETSLOT {slot} {state}");
    for slots in slots.chunks(BATCH) {
        node.call_all::<()>(slots.iter().map(command));
    }
}

fn move_keys(slots: &[u16], from: &Server, to: &Server, mut pause: impl FnMut()) {
    set_slots(to, slots, &format!("IMPORTING {}", id(from)));
    set_slots(from, slots, &format!("MIGRATING {}", id(to)));
    pause();
    loop {
        let next_key = |slot| format!("CLUSTER GETKEYSINSLOT {slot} 1");
        let keys = from.call_all::<Vec<Vec<u8>>>(slots.iter().map(next_key));
        if keys.iter().all(Vec::is_empty) {
            return;
        }
        for key in keys.iter().flatten() {
            let migrate = ("MIGRATE", "127.0.0.1", to.port(), key, 0, 5000);
            from.send::<()>(migrate).expect("the key should move");
            pause();
        }
    }
}

fn hand_over(slots: &[u16], from: &Server, to: &Server) {
    for node in [to, from] {
        set_slots(node, slots, &format!("NODE {}", id(to)));
    }
}
