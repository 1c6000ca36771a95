//! Every plan, in the order in which it is run.

use std::time::Duration;

use distlock::{millis, secs};

use crate::metric::{Metric, in_millis};
use crate::plan::Against::{BestPeer, Nothing, One};
use crate::plan::{Layout, Plan, Section};
use crate::servers::Topology;
use crate::subject::Subject::{self, *};
use crate::workload::{Fault, Kind, Load, Shape, Workload};

const OURS: &[Subject] = &[OnRedisRs, OnFred];
const UNCONTENDED: &[Subject] = &[OnRedisRs, OnFred, Rslock, AsyncRedisLock, Distkit, Recipe];
const CONTENDED: &[Subject] = &[OnRedisRs, OnFred, Rslock, AsyncRedisLock, Distkit, Wake];
const WITH_RSLOCK: &[Subject] = &[OnRedisRs, OnFred, Rslock];
const ON_A_QUORUM: &[Subject] = &[OnRedisRs, OnFred, Rslock, DistributedLockRedis];
const READ_WRITE: &[Subject] = &[OnRedisRs, OnFred, Distkit, DistributedLockRedis];
const PERMITS: &[Subject] = &[OnRedisRs, OnFred, DistributedLockRedis];
const MANY_NAMES: &[Subject] = &[OnRedisRs, OnFred, AsyncRedisLock];
const BLOCKING: &[Subject] = &[OnRedisRs, OnFred, Redlock];

const LONE: Load = Load::spread(1);
const SPREAD: Load = Load::spread(256);
const HOT: Load = Load::contended(Shape::Hot, 64);
const BLOCKING_SPREAD: Workload = Workload::Blocking(Load::spread(32));
const BLOCKING_HOT: Workload = Workload::Blocking(Load::contended(Shape::Hot, 16));

/// The workloads of the chart, with their captions. Those that distlock loses belong here too.
pub const HEADLINES: &[(&str, &str)] = &[
    ("spread", "256 tasks on their own names"),
    ("lone", "one task"),
    ("lone-1ms", "one task, 1 ms from the server"),
    ("hot-local", "64 tasks on one name"),
    ("hot-remote", "8 clients on one name"),
    ("handover", "hand-over to a waiting client"),
    ("zipf", "Zipf names, held for 100 µs"),
    ("redlock-spread", "Redlock, 256 tasks"),
    ("redlock-hot", "Redlock, 8 clients on one name"),
    ("cluster-spread", "Cluster, 256 tasks"),
    ("read-spread", "readers, 256 tasks"),
    ("names-spread", "three names at once"),
    ("names-tangled", "three names that overlap"),
    ("blocking-spread", "blocking API, 32 threads"),
];

pub fn sections() -> Vec<Section> {
    let in_full = [one_server(), many_servers(), scale()]
        .into_iter()
        .flatten();
    let tables = [
        kinds(),
        shapes(),
        matrix("matrix-spread", SPREAD, BLOCKING_SPREAD),
        matrix("matrix-hot", HOT, BLOCKING_HOT),
        // Last, since it flushes and restarts the server that the others share.
        recovery(),
    ];
    in_full.map(Section::from).chain(tables).collect()
}

fn exclusive(load: Load) -> Workload {
    Workload::Load(Kind::Exclusive, load)
}

fn hot(clients: usize, tasks: usize) -> Workload {
    Workload::Hot { clients, tasks }
}

fn one_server() -> Vec<Plan> {
    let handover = |name, shortest, longest| {
        Plan::new(name, Workload::Handover { shortest, longest }, CONTENDED)
            .target(Metric::Handover, BestPeer, 1.0 / 100.0)
            .target(Metric::Handover, One(Wake), 0.8)
    };
    // rslock on tokio does not release a guard that is dropped.
    let release_on_drop = &[OnRedisRs, OnFred, AsyncRedisLock, Distkit];
    vec![
        Plan::new("spread", exclusive(SPREAD), UNCONTENDED).target(Metric::Rate, BestPeer, 2.5),
        Plan::new("lone", exclusive(LONE), UNCONTENDED).target(Metric::Rate, One(Rslock), 0.85),
        Plan::new("spread-evicting", exclusive(SPREAD), OURS).on(Topology::Evicting),
        Plan::new("first-use", Workload::FirstUse, OURS).target(Metric::FirstLock, Nothing, 100.0),
        Plan::new("spread-1ms", exclusive(SPREAD), UNCONTENDED)
            .on(Topology::Distant)
            .pace(millis(400), 5),
        Plan::new("lone-1ms", exclusive(LONE), UNCONTENDED)
            .on(Topology::Distant)
            .target(Metric::Rate, One(Rslock), 0.95),
        Plan::new("lone-drop", Workload::Dropping, release_on_drop)
            .target(Metric::Rate, BestPeer, 1.2)
            .target(Metric::RoundTrips, Nothing, 1.05),
        Plan::new("hot-local", hot(4, 16), CONTENDED)
            .target(Metric::Rate, BestPeer, 20.0)
            .target(Metric::LongestWait, BestPeer, 1.0 / 50.0)
            .target(Metric::Fairness, Nothing, 0.99),
        Plan::new("hot-remote", hot(8, 1), CONTENDED)
            .target(Metric::Rate, BestPeer, 0.9)
            .target(Metric::LongestWait, BestPeer, 1.0 / 20.0)
            .target(Metric::Fairness, Nothing, 0.99),
        // A release falls anywhere between two polls of the peer that polls most often.
        handover("handover", 5, 55),
        // A short critical section, which ends just after a waiter that polls has begun to sleep.
        handover("handover-short", 5, 5),
        Plan::new("reenter", Workload::Reenter, OURS)
            .target(Metric::Nanoseconds, Nothing, 300.0)
            .target(Metric::RoundTrips, Nothing, 0.001),
    ]
}

fn many_servers() -> Vec<Plan> {
    vec![
        Plan::new("redlock-spread", exclusive(SPREAD), ON_A_QUORUM)
            .on(Topology::Quorum)
            .target(Metric::Rate, BestPeer, 2.5),
        Plan::new("redlock-hot", hot(8, 1), WITH_RSLOCK)
            .on(Topology::Quorum)
            .target(Metric::Fairness, Nothing, 0.9),
        Plan::new("redlock-frozen", Workload::Frozen { nodes: 2 }, ON_A_QUORUM)
            .on(Topology::Quorum)
            .target(Metric::Slowdown, Nothing, 2.0),
        Plan::new("cluster-spread", exclusive(SPREAD), WITH_RSLOCK)
            .on(Topology::Cluster)
            .target(Metric::Rate, One(Rslock), 1.0),
    ]
}

fn scale() -> Vec<Plan> {
    let growth = |name, kind, subjects| {
        Plan::new(name, Workload::Beside(kind), subjects)
            .pace(secs(1), 3)
            .target(Metric::Growth, Nothing, 2.0)
    };
    let waiting = Workload::Waiting {
        tasks: 10_000,
        names: 5000,
    };
    vec![
        // Three of the default leases would take a minute and a half.
        Plan::new("held", Workload::Held { locks: 100_000 }, OURS)
            .pace(secs(5), 1)
            .target(Metric::Lost, Nothing, 0.0)
            .target(Metric::BytesPerLock, Nothing, 1024.0)
            .target(Metric::CallsPerRound, Nothing, 1000.0),
        Plan::new("waiting", waiting, OURS)
            .pace(secs(3), 3)
            .target(Metric::Connections, Nothing, 2.0)
            .target(Metric::ClientCore, Nothing, 5.0)
            .target(Metric::ServerCore, Nothing, 5.0),
        // The warm-up, a quarter of the window, has to be long enough for all to join the queue.
        Plan::new("crowd", Workload::Crowd, OURS)
            .pace(secs(2), 5)
            .target(Metric::Growth, Nothing, 2.0),
        growth("readers-growth", Kind::Read, OURS),
        growth("permits-growth", Kind::Permits, OURS),
        growth("redlock-permits-growth", Kind::Permits, &[OnRedisRs]).on(Topology::Quorum),
    ]
}

/// A fault that provably loses nothing costs no pause. Any other costs one grace of 10 s.
fn recovery() -> Section {
    let plan = |(name, fault): (_, Fault), limit| {
        Plan::new(name, Workload::Recovery(fault), OURS)
            .on(fault.topology())
            .pace(Duration::ZERO, 1)
            .target(Metric::Recovery, Nothing, in_millis(limit))
            .target(Metric::FailedCalls, Nothing, 0.0)
    };
    let lossless = [
        ("failover", Fault::Failover),
        ("cluster-failover", Fault::ClusterFailover),
        ("cluster-drain", Fault::Drain),
    ];
    let lossy = [
        ("sentinel-failover", Fault::SentinelFailover),
        ("sentinel-crash", Fault::Crash),
        ("restart", Fault::Restart),
        ("flush", Fault::Flush),
    ];
    let lossless = lossless.map(|of| plan(of, secs(1)));
    let lossy = lossy.map(|of| plan(of, secs(11)));
    Section {
        name: "recovery",
        layout: Layout::List,
        plans: lossless.into_iter().chain(lossy).collect(),
    }
}

/// The other kinds of lock that some peer has too.
fn kinds() -> Section {
    let of = |name, kind, load, subjects| Plan::new(name, Workload::Load(kind, load), subjects);
    let tangled = Load::contended(Shape::Tangled, 64);
    let plans = [
        of("read-spread", Kind::Read, SPREAD, READ_WRITE),
        of("read-hot", Kind::Read, HOT, READ_WRITE),
        // distributed-lock-redis fails the check for exclusion here.
        of(
            "read-write-hot",
            Kind::MostlyRead,
            HOT,
            &[OnRedisRs, OnFred, Distkit],
        ),
        of("permits-spread", Kind::Permits, SPREAD, PERMITS),
        of("permits-hot", Kind::Permits, HOT, PERMITS),
        of("names-spread", Kind::Names, SPREAD, MANY_NAMES),
        of("names-hot", Kind::Names, HOT, MANY_NAMES),
        of("names-tangled", Kind::Names, tangled, MANY_NAMES),
        Plan::new("blocking-spread", BLOCKING_SPREAD, BLOCKING),
        Plan::new("blocking-hot", BLOCKING_HOT, BLOCKING),
    ];
    Section::rows(
        "kinds",
        plans.map(|plan| plan.target(Metric::Rate, BestPeer, 2.0)),
    )
}

/// Loads that have no target, so that nothing was tuned to them.
fn shapes() -> Section {
    let all = &[OnRedisRs, OnFred, Rslock, AsyncRedisLock, Distkit];
    // distkit refuses a name of more than 255 bytes.
    let take_long_names = &[OnRedisRs, OnFred, Rslock, AsyncRedisLock];
    let long = |load| {
        exclusive(Load {
            name_bytes: 1024,
            ..load
        })
    };
    let zipf = Load {
        hold: Duration::from_micros(100),
        ..Load::contended(Shape::Zipf(1000), 64)
    };
    let plans = [
        Plan::new("spread-1kib", long(SPREAD), take_long_names),
        Plan::new("lone-1kib", long(LONE), take_long_names),
        Plan::new("spread-16", exclusive(Load::spread(16)), all),
        Plan::new("spread-4096", exclusive(Load::spread(4096)), all),
        Plan::new("zipf", exclusive(zipf), all),
    ];
    Section::rows("shapes", plans)
}

/// Every kind of lock on every topology.
fn matrix(name: &'static str, load: Load, blocking: Workload) -> Section {
    let of = |kind| Workload::Load(kind, load);
    let kinds = [
        ("exclusive", of(Kind::Exclusive)),
        ("read", of(Kind::Read)),
        ("permits", of(Kind::Permits)),
        ("names", of(Kind::Names)),
        ("leader", of(Kind::Leader)),
        ("period", of(Kind::Period)),
        ("ticket", of(Kind::Ticket)),
        ("blocking", blocking),
    ];
    let row = |(kind, workload)| {
        [Topology::Single, Topology::Cluster, Topology::Quorum].map(|topology| Plan {
            kind: Some(kind),
            ..Plan::new(name, workload, OURS)
                .on(topology)
                .pace(millis(300), 3)
        })
    };
    Section {
        name,
        layout: Layout::Matrix,
        plans: kinds.into_iter().flat_map(row).collect(),
    }
}
