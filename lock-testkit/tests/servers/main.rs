//! Real servers that restart, fail over, run out of memory and refuse things.

#[path = "../support/mod.rs"]
mod support;

/// Makes a test of each case for each driver.
macro_rules! on_each_driver {
    ($($case:ident),* $(,)?) => {
        mod redis {
            $(#[test] fn $case() { crate::run(super::$case::<crate::support::RedisRs>()); })*
        }
        mod fred {
            $(#[test] fn $case() { crate::run(super::$case::<crate::support::Fred>()); })*
        }
    };
}

/// Makes one test of each case, for slow cases in which the driver plays no part.
macro_rules! on_one_driver {
    ($($case:ident),* $(,)?) => {
        mod once {
            $(#[test] fn $case() { crate::run(super::$case()); })*
        }
    };
}

mod blocking;
mod cluster;
mod connecting;
mod contest;
mod eviction;
mod formats;
mod forwarder;
mod fresh_clients;
mod kinds;
mod leftovers;
mod managed;
mod moving_address;
mod neighbours;
mod periods;
mod proofs;
mod quorum;
mod restarts;
mod runtime;
mod sentinel;
mod slots;
mod trouble;

use tokio::sync::Semaphore;

/// Each case starts servers of its own, so only a few run at a time.
fn run(case: impl Future<Output = ()>) {
    static ROOM: Semaphore = Semaphore::const_new(20);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let _room = ROOM.acquire().await;
            tokio::time::timeout(distlock::secs(180), case)
                .await
                .expect("the case should end");
        });
}
