//! A load on the blocking API, with a thread for each task.

use std::time::Instant;

use anyhow::{Result, anyhow};
use distlock::blocking;

use super::room::Room;
use super::{Load, Turn};
use crate::metric::Sample;
use crate::subject::LEASE;

impl Turn<'_> {
    pub(super) fn blocking(&self, load: Load) -> Result<Sample> {
        let connect = |_| match self.subject.is_distlock() {
            true => blocking::connect(&self.subject.distlock_url(self.site)).map(Blocking::Ours),
            false => Ok(Blocking::Redlock(redlock::RedLock::new(self.site.urls()))),
        };
        let lockers = (0..load.clients)
            .map(connect)
            .collect::<Result<Vec<_>, _>>()?;
        let script = load.script(&self.stem);
        let window = self.open_window();
        let work = |thread: usize| {
            let mut cycles = 0;
            for step in script.tasks[thread].iter().cycle() {
                let body = || step.visit(Room::SIZE, load.hold);
                lockers[thread % load.clients].cycle(&step.names[0], body)?;
                if !window.count(Instant::now(), &mut cycles) {
                    break;
                }
            }
            anyhow::Ok(cycles)
        };
        let cycles: Result<u64> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..load.tasks)
                .map(|n| scope.spawn(move || work(n)))
                .collect();
            let ended = threads.into_iter().map(|thread| thread.join());
            ended
                .map(|result| result.map_err(|_| anyhow!("a thread panicked"))?)
                .sum()
        });
        script.rooms.iter().try_for_each(|room| room.check())?;
        Ok(vec![self.rate(cycles? as f64)])
    }
}

enum Blocking {
    Ours(blocking::Locks),
    Redlock(redlock::RedLock),
}

impl Blocking {
    fn cycle(&self, name: &str, body: impl FnOnce()) -> Result<()> {
        match self {
            Self::Ours(locks) => locks.with_lock(name, |_| body())?,
            Self::Redlock(locks) => {
                let _guard = locks.acquire(name.as_bytes(), LEASE.as_millis() as usize)?;
                body();
            }
        }
        Ok(())
    }
}
