//! Tasks that cycle as fast as they can.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::{Kind, Turn, spawn};
use crate::metric::Sample;

#[derive(Clone, Copy)]
pub struct Load {
    pub shape: Shape,
    pub clients: usize,
    /// Of all clients together.
    pub tasks: usize,
    /// How long a task computes while it holds a contended name.
    pub hold: Duration,
    /// Shorter names are padded to this length.
    pub name_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Each task has names of its own.
    Spread,
    /// All tasks want the same names.
    Hot,
    /// All want the same first name, and two of eight others.
    Tangled,
    /// All draw from this many names, of which the nth is wanted 1/n as often as the first.
    Zipf(usize),
}

impl Load {
    pub const fn spread(tasks: usize) -> Self {
        Self {
            shape: Shape::Spread,
            clients: 1,
            tasks,
            hold: Duration::ZERO,
            name_bytes: 0,
        }
    }

    pub const fn contended(shape: Shape, tasks: usize) -> Self {
        Self {
            shape,
            clients: 4,
            ..Self::spread(tasks)
        }
    }
}

impl Turn<'_> {
    pub(super) async fn load(&self, kind: Kind, load: Load) -> Result<Sample> {
        let lockers = try_join_all((0..load.clients).map(|_| self.connect())).await?;
        let script = load.script(&self.stem);
        let window = self.open_window();
        // A job that has had its turn would only be skipped.
        let needs_new_names = kind == Kind::Period && load.shape == Shape::Spread;
        let tasks = script.tasks.into_iter().enumerate().map(|(task, steps)| {
            let locker = lockers[task % load.clients].clone();
            spawn(async move {
                let (mut cycles, mut asked) = (0.0, Instant::now());
                let work = async {
                    for (cycle, step) in (task..).zip(steps.iter().cycle()) {
                        let new = needs_new_names.then(|| [format!("{}-{cycle}", step.names[0])]);
                        let names = new.as_ref().map_or(&step.names[..], |new| new);
                        let body = async { step.visit(kind.share(cycle), load.hold) };
                        kind.cycle(&*locker, names, cycle, pin!(body)).await?;
                        let now = Instant::now();
                        cycles += match load.shape {
                            Shape::Spread => window.share_of(asked, now),
                            // The last cycle is cut off, so the first counts in full.
                            _ => window.contains(now).into(),
                        };
                        if now >= window.end {
                            break;
                        }
                        asked = now;
                    }
                    Ok(())
                };
                match load.shape {
                    Shape::Spread => work.await?,
                    _ => window.cut_off(work).await?,
                }
                Ok(cycles)
            })
        });
        let cycles = try_join_all(tasks).await?;
        script.rooms.iter().try_for_each(|room| room.check())?;
        Ok(vec![self.rate(cycles.iter().sum())])
    }
}
