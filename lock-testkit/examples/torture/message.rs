//! What passes between a client process and its supervisor, as lines of JSON.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use lock_testkit::history::Event;
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    Cut,
    CutFromPort(u16),
    CutNotices,
    HoldRequests,
    HoldReplies,
    Delay(Duration),
    Repeat,
    SilenceConnections,
    Heal,
    /// The faults are over: do the last jobs.
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Reached(Milestone),
    Saw(Event),
    Uses { kibibytes: usize, tasks: usize },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Connected,
    Finished,
}

/// A clock that all processes share.
pub fn machine_time() -> Duration {
    let time = clock_gettime(ClockId::Monotonic).try_into();
    time.expect("the clock is past zero")
}

/// One write, so that a process that is killed leaves no half line.
pub fn send(mut to: impl Write, message: &impl Serialize) -> std::io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

pub fn receive<T: DeserializeOwned>(from: impl Read) -> impl Iterator<Item = T> {
    let lines = BufReader::new(from).lines().map_while(Result::ok);
    lines.map(|line| serde_json::from_str(&line).expect("a message"))
}
