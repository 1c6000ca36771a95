//! What is measured.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Rate,
    RoundTrips,
    /// The round trip through the relay.
    Ping,
    LongestWait,
    Fairness,
    Handover,
    Nanoseconds,
    HealthyP99,
    FrozenP99,
    Slowdown,
    /// The time of a cycle beside this many holders.
    Beside(u32),
    /// The time of a hand-over in a queue of this many clients.
    Among(usize),
    Growth,
    Locks,
    Lease,
    Lost,
    BytesPerLock,
    CallsPerRound,
    Connections,
    ClientCore,
    ServerCore,
    /// From `connect` until `lock()` returns.
    FirstLock,
    /// From when a new primary answers until `lock()` returns.
    Recovery,
    /// The part of that before the Sentinels name the new primary, which no client can shorten.
    Unnamed,
    FailedCalls,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "cycles/s",
            Self::RoundTrips => "round trips/cycle",
            Self::Ping => "round trip, µs",
            Self::LongestWait => "longest wait, ms",
            Self::Fairness => "Jain's index",
            Self::Handover => "hand-over, µs",
            Self::Nanoseconds => "ns/cycle",
            Self::HealthyP99 => "p99 healthy, µs",
            Self::FrozenP99 => "p99 frozen, µs",
            Self::Slowdown => "frozen/healthy",
            Self::Beside(..=100) => "beside 100, µs",
            Self::Beside(..=1000) => "beside 1,000, µs",
            Self::Beside(_) => "beside 9,999, µs",
            Self::Among(..=100) => "100 clients, µs",
            Self::Among(_) => "1,000 clients, µs",
            Self::Growth => "1,000/100",
            Self::Locks => "locks",
            Self::Lease => "lease, s",
            Self::Lost => "lost",
            Self::BytesPerLock => "bytes/lock",
            Self::CallsPerRound => "script calls/renewal round",
            Self::Connections => "connections",
            Self::ClientCore => "client, % of a core",
            Self::ServerCore => "server, % of a core",
            Self::FirstLock => "first lock, ms",
            Self::Recovery => "recovery, ms",
            Self::Unnamed => "until Sentinels name it, ms",
            Self::FailedCalls => "failed calls",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::Fairness)
    }
}

pub type Sample = Vec<(Metric, f64)>;

pub fn value(sample: &Sample, metric: Metric) -> Option<f64> {
    let found = sample.iter().find(|(of, _)| *of == metric);
    found.map(|(_, value)| *value)
}

pub fn in_millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn percentile_in_micros(mut times: Vec<Duration>, percent: usize) -> f64 {
    times.sort_unstable();
    times
        .get(times.len() * percent / 100)
        .map_or(f64::NAN, |time| time.as_secs_f64() * 1e6)
}
