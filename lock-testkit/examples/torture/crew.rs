//! Client processes, as their supervisor sees them.

use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use lock_testkit::history::Event;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::client::Part;
use crate::gauge::Gauge;
use crate::message::{self, Milestone, Order, Report};

/// What one process has used, second by second.
#[derive(Default)]
pub struct Usage {
    pub kibibytes: Gauge,
    pub tasks: Gauge,
}

/// A client process. Dropping it kills it, and waits for all that it has said.
pub struct Member {
    pub part: Part,
    pub usage: Arc<Mutex<Usage>>,
    process: Child,
    milestones: Receiver<Milestone>,
    listener: Option<JoinHandle<()>>,
}

impl Member {
    pub fn start(part: Part, events: Arc<Mutex<Vec<Event>>>) -> Self {
        let mut command = part.command();
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.expect("a client should start");
        let output = process.stdout.take().expect("it is piped");
        let ((reached, milestones), usage) = (channel(), Arc::<Mutex<Usage>>::default());
        let gauges = usage.clone();
        let listen = move || {
            message::receive(output).for_each(|report| match report {
                Report::Reached(milestone) => drop(reached.send(milestone)),
                Report::Saw(event) => events.lock().push(event),
                Report::Uses { kibibytes, tasks } => {
                    let gauges = &mut *gauges.lock();
                    gauges.kibibytes.add(kibibytes);
                    gauges.tasks.add(tasks);
                }
            });
        };
        Self {
            part,
            usage,
            process,
            milestones,
            listener: Some(std::thread::spawn(listen)),
        }
    }

    /// Waits for `milestone`, and for each one before it, for up to `within`.
    pub fn reaches(&self, milestone: Milestone, within: Duration) -> bool {
        std::iter::from_fn(|| self.milestones.recv_timeout(within).ok()).any(|one| one == milestone)
    }

    pub fn tell(&mut self, order: Order) {
        let input = self.process.stdin.as_ref().expect("it is piped");
        if message::send(input, &order).is_err() {
            let (number, status) = (self.part.number, self.process.wait());
            panic!("client {number} has ended unasked: {status:?}");
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("it has not been waited for");
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        let _ = self.listener.take().map(JoinHandle::join);
    }
}
