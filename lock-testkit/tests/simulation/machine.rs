//! A computer whose clock drifts, and which can pause or die.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use lock_core::time::{Moment, SimulatedTime};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

const MILLION: u64 = 1_000_000;
/// Two clocks may be this far off in opposite directions, and still be within the 1% margin.
const GREATEST_DRIFT_PPM: u64 = 4_950;

#[derive(Debug)]
pub struct Machine {
    started: Instant,
    /// What its clock counts while true time counts a million.
    rate: u64,
    state: Mutex<State>,
}

#[derive(Debug, Clone, Copy)]
enum State {
    RunsFrom(Instant),
    Dead,
}

impl Machine {
    pub fn new(random: &mut fastrand::Rng) -> Arc<Self> {
        let (slowest, fastest) = (MILLION - GREATEST_DRIFT_PPM, MILLION + GREATEST_DRIFT_PPM);
        let rates = [slowest, fastest, random.u64(slowest..fastest)];
        Arc::new(Self {
            started: Instant::now(),
            rate: rates[random.usize(..rates.len())],
            state: Mutex::new(State::RunsFrom(Instant::now())),
        })
    }

    /// How long `time` on its clock really is, rounded down.
    pub fn true_length(&self, time: Duration) -> Duration {
        Duration::from_micros(time.as_micros() as u64 * MILLION / self.rate)
    }

    pub fn pause_until(&self, until: Instant) {
        if let State::RunsFrom(from) = &mut *self.state.lock() {
            *from = until.max(*from);
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(*self.state.lock(), State::RunsFrom(from) if from <= Instant::now())
    }

    pub fn kill(&self) {
        *self.state.lock() = State::Dead;
    }

    pub fn is_dead(&self) -> bool {
        matches!(*self.state.lock(), State::Dead)
    }

    /// Polls `program` only while the machine runs. A dead machine runs no destructors either.
    pub async fn runs<T>(&self, program: impl Future<Output = T>) -> T {
        let (mut program, mut pause) = (pin!(program), None::<Pin<Box<Sleep>>>);
        poll_fn(|cx| {
            loop {
                let state = *self.state.lock();
                match state {
                    State::Dead => return Poll::Pending,
                    State::RunsFrom(from) if from <= Instant::now() => break,
                    State::RunsFrom(from) => {
                        ready!(pause.insert(Box::pin(sleep_until(from))).as_mut().poll(cx));
                    }
                }
            }
            program.as_mut().poll(cx)
        })
        .await
    }
}

impl SimulatedTime for Machine {
    fn now(&self) -> Moment {
        Moment::from_nanos(self.started.elapsed().as_micros() as u64 * self.rate / 1000)
    }

    fn sleep_until(&self, moment: Moment) -> BoxFuture<'_, ()> {
        let micros = (moment.nanos() * 1000).div_ceil(self.rate);
        Box::pin(self.runs(sleep_until(self.started + Duration::from_micros(micros))))
    }
}
