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

mod blocking;
mod cluster;
mod connecting;
mod contest;
mod kinds;
mod managed;
mod neighbours;
mod quorum;
mod restarts;
mod sentinel;
mod trouble;

use tokio::sync::Semaphore;

/// Each case starts servers of its own, so only a few run at a time.
fn run(case: impl Future<Output = ()>) {
    static ROOM: Semaphore = Semaphore::const_new(10);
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
