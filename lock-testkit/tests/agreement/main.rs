//! The Lua and the memory store give the same answers, so that the simulation speaks for both.
//!
//! `DISTLOCK_TEST_SEED` changes the seed.

#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "it serves other test programs too")]
mod support;

mod expiry;
mod player;
mod script;
mod transcript;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use lock_core::memory::MemoryServer;
use lock_core::store::Role;
use lock_core::time::{Clock, Moment, SimulatedTime};
use lock_testkit::Link;
use lock_testkit::servers::{Server, wait_until};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::player::Player;
use self::script::{GRACE, Script, Step};
use self::support::{Driver, RedisRs};
use self::transcript::Transcript;

/// Most of the time goes into waiting for leases, so many runners share a core.
const RUNNERS: u64 = 4;
const CASES_PER_RUNNER: u32 = 25;
/// How often a script is played again because the machine was too slow for it.
const ATTEMPTS: usize = 30;

/// A clock that moves only when it is told to.
#[derive(Debug, Default)]
struct Stopwatch(Mutex<Moment>);

impl SimulatedTime for Stopwatch {
    fn now(&self) -> Moment {
        *self.0.lock()
    }

    fn sleep_until(&self, _: Moment) -> BoxFuture<'_, ()> {
        unreachable!("a memory server sets no timers")
    }
}

async fn play_in_memory(script: &Script) -> Transcript {
    let time = Arc::new(Stopwatch::default());
    let clock = Clock::simulated(time.clone());
    let server = MemoryServer::simulated(1, clock.clone());
    let mut player = Player::start(&server, clock, "", script).await;
    for step in &script.steps {
        match step {
            Step::Send(calls) => player.send(calls).await,
            Step::Wait(wait) => *time.0.lock() = time.now() + wait.length(),
            Step::LoseData { keeps_locks: true } => server.delete_records(),
            Step::LoseData { keeps_locks: false } => server.flush(),
        }
        player.inspect().await;
    }
    player.finish().await
}

/// `None` if it took so long that a lease may have ended before its time.
async fn play_in_lua(script: &Script, server: &Server) -> Option<Transcript> {
    let prefix = format!("{:016x}:", fastrand::u64(..));
    let source = RedisRs::source(&server.url(), &Link::new());
    let mut player = Player::start(&source, source.clock(), &prefix, script).await;
    let (started, mut waited) = (Instant::now(), Duration::ZERO);
    for step in &script.steps {
        match step {
            Step::Send(calls) => player.send(calls).await,
            Step::Wait(wait) => {
                tokio::time::sleep(wait.length()).await;
                waited += wait.length();
            }
            Step::LoseData { keeps_locks } => {
                let record = if *keeps_locks { "~distlock:record" } else { "" };
                let keys = server.keys(&format!("{prefix}{record}"));
                server.send(("DEL", keys)).unwrap()
            }
        }
        player.inspect().await;
    }
    let is_in_time = started.elapsed() < waited + script.slack();
    let transcript = player.finish().await;
    is_in_time.then_some(transcript)
}

fn agree(role: Role, config: &str) {
    let seed: u64 = std::env::var("DISTLOCK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("DISTLOCK_TEST_SEED={seed}");
    let server = Server::start_with(config);
    // Only then is a new prefix open at once, as a new memory server is.
    wait_until("the server is older than a grace", || {
        let uptime = server.info("uptime_in_seconds").unwrap();
        uptime.parse::<u64>().unwrap() > GRACE.as_secs()
    });
    let run = |runner: u64| {
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(seed.wrapping_mul(RUNNERS).wrapping_add(runner)),
            cases: CASES_PER_RUNNER,
            failure_persistence: None,
            max_shrink_time: 20_000,
            max_shrink_iters: 2_000,
            ..Config::default()
        });
        let result = runner.run(&Script::strategy(role), |script| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let lua = (0..ATTEMPTS).find_map(|_| runtime.block_on(play_in_lua(&script, &server)));
            let lua = lua.expect("this machine is too busy").lines();
            let memory = runtime.block_on(play_in_memory(&script)).lines();
            if let Some(at) =
                (0..lua.len().max(memory.len())).find(|at| lua.get(*at) != memory.get(*at))
            {
                let before = lua[..at].join("\n");
                let [lua, memory] =
                    [&lua, &memory].map(|lines| lines.get(at).map_or("nothing", |line| line));
                prop_assert!(false, "after\n{before}\nLua:    {lua}\nmemory: {memory}\n");
            }
            Ok(())
        });
        result.unwrap_or_else(|error| panic!("{error}"));
    };
    std::thread::scope(|scope| {
        for runner in 0..RUNNERS {
            scope.spawn(move || run(runner));
        }
    });
}

#[test]
fn as_the_only_server() {
    agree(Role::Sole, "");
}

#[test]
fn as_a_server_that_evicts() {
    agree(Role::Sole, "maxmemory-policy volatile-lru");
}

#[test]
fn as_the_node_of_a_quorum() {
    agree(Role::Node, "");
}
