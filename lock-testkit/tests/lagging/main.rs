//! Conformance cases on quorums whose nodes lag behind each other, on paused time.
//!
//! The simulation checks that nothing unsafe happens. These check that the answers are right: a free
//! lock is not busy, and `info` shows the holder. Real nodes lag like this only now and then.

#[path = "../support/seeded.rs"]
mod seeded;
mod wire;

use std::sync::Arc;

use distlock::Quorum;
use lock_core::memory::MemoryServer;
use lock_core::store::Source;
use lock_testkit::{Link, Rig, Scene, cases};
use tokio::runtime::Builder;

use self::seeded::Seeded;
use self::wire::Lagging;

struct Nodes(Vec<MemoryServer>);

impl Rig for Nodes {
    const KEEPS_ORDER: bool = false;

    fn start() -> Self {
        // Two nodes are like three of five: a winner needs them all.
        let count = fastrand::usize(2..=5);
        Self((0..count).map(|_| seeded::server()).collect())
    }

    fn source(&self, link: &Link) -> Box<dyn Source> {
        let reach = |node: &MemoryServer| link.in_process(Lagging(node.clone()));
        Box::new(Seeded(Quorum::from_iter(self.0.iter().map(reach))))
    }

    fn traces(&self, text: &str) -> Vec<String> {
        let names = self.0.iter().flat_map(MemoryServer::names_in_use);
        let names = names.map(|name| name.to_string());
        names.filter(|name| name.contains(text)).collect()
    }
}

/// `DISTLOCK_TEST_SEED` sets the first seed.
fn run(seeds: u64, case: impl AsyncFn(Scene<Nodes>)) {
    let first = std::env::var("DISTLOCK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    for seed in first..first + seeds {
        println!("DISTLOCK_TEST_SEED={seed}");
        fastrand::seed(seed);
        let mut runtime = Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async { case(Scene::new(Arc::new(Nodes::start()))).await });
    }
}

macro_rules! with_seeds {
    ($($seeds:literal $group:ident::$case:ident,)*) => {
        $(#[test] fn $case() { run($seeds, cases::$group::$case); })*
    };
}

with_seeds![
    10 classic::of_five_that_try_once_one_wins,
    100 holding::a_stale_guard_leaves_its_successor_alone,
    100 inspection::force_unlock_tells_the_holder_and_lets_the_next_in,
    50 leaders::successors_follow_a_resignation_and_a_crash,
    50 many::one_fence_is_above_every_earlier_and_below_every_later,
    10 model::random_operations_agree_with_the_model,
    100 periods::a_job_runs_once_however_far_apart_its_replicas_start,
    20 periods::each_period_has_one_run_and_runs_never_overlap,
    100 permits::a_large_request_is_not_overtaken,
    100 permits::of_many_tries_as_many_win_as_there_are_permits,
    100 permits::permits_add_up_to_the_capacity,
    100 readers::force_unlock_breaks_one_reader_or_all,
    100 readers::readers_and_writers_enter_in_arrival_order,
    200 reentry::a_scope_reenters_at_any_depth_without_the_server,
    30 tickets::of_rival_redeemers_exactly_one_wins,
];
