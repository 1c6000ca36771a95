//! The names that the tasks of a load take, worked out before the clock starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::room::Room;
use super::{Load, Shape};

const STEPS: usize = 8;
/// Enough draws for the tasks together to come close to the distribution.
const ZIPF_STEPS: usize = 256;

pub struct Script {
    /// The steps that each task repeats.
    pub tasks: Vec<Vec<Step>>,
    pub rooms: Vec<Arc<Room>>,
}

pub struct Step {
    pub names: [String; 3],
    /// That of the first name, if other tasks want it too.
    room: Option<Arc<Room>>,
}

impl Load {
    pub(super) fn script(&self, stem: &str) -> Script {
        let (steps, shared_names) = match self.shape {
            Shape::Spread => (STEPS, 0),
            Shape::Hot | Shape::Tangled => (STEPS, 1),
            Shape::Zipf(names) => (ZIPF_STEPS, names),
        };
        let rooms: Vec<Arc<Room>> = (0..shared_names).map(|_| Arc::default()).collect();
        let mut zipf = Zipf::new(shared_names);
        let mut step = |task: usize, step: usize| {
            let rank = zipf.draw();
            let name = |index| match self.shape {
                Shape::Spread => format!("{stem}-{task}-{step}-{index}"),
                Shape::Tangled if index > 0 => format!("{stem}-{}", (task + step + index) % STEPS),
                _ => format!("{stem}-hot-{rank}-{index}"),
            };
            let pad = |name: String| "x".repeat(self.name_bytes.saturating_sub(name.len())) + &name;
            Step {
                names: std::array::from_fn(name).map(pad),
                room: rooms.get(rank).cloned(),
            }
        };
        let tasks = (0..self.tasks)
            .map(|task| (0..steps).map(|index| step(task, index)).collect())
            .collect();
        Script { tasks, rooms }
    }
}

impl Step {
    /// What a task does while it has the lock. It spins, as no timer is fine enough.
    pub fn visit(&self, share: u32, hold: Duration) {
        let Some(room) = &self.room else { return };
        room.visit(share, || {
            let end = (!hold.is_zero()).then(|| Instant::now() + hold);
            while end.is_some_and(|end| Instant::now() < end) {
                std::hint::spin_loop();
            }
        });
    }
}

/// Draws ranks from zero, and the same ones for every subject.
struct Zipf {
    /// The sum of the weights up to each rank.
    sums: Vec<f64>,
    random: fastrand::Rng,
}

impl Zipf {
    fn new(ranks: usize) -> Self {
        let sums = (1..=ranks).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        Self {
            sums: sums.collect(),
            random: fastrand::Rng::with_seed(0),
        }
    }

    fn draw(&mut self) -> usize {
        let point = self.random.f64() * self.sums.last().unwrap_or(&0.0);
        self.sums.partition_point(|sum| *sum < point)
    }
}
