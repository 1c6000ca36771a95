//! What the caller's runtime does, or fails to do, around a lock.

use std::assert_matches;
use std::pin::pin;

use distlock::prelude::*;
use distlock::{Error, blocking};
use futures_util::FutureExt;
use lock_testkit::servers::Server;
use lock_testkit::{LEASE, eventually, soon};
use tokio::runtime::Builder;
use tokio::task::{LocalSet, spawn_local};

use crate::contest::*;

on_one_driver![
    a_task_on_a_local_set_inherits_nothing_from_the_scope_that_drives_it,
    a_grant_that_nobody_collects_is_not_renewed,
];

/// A spawned task blocks its thread inside `run`, for as long as a rival waits for the lock.
fn blocking_costs_no_lock(runtime: &mut Builder) {
    let server = Server::start();
    let (url, runtime) = (server.url(), runtime.enable_all().build().unwrap());
    let task = runtime.spawn(async move {
        let locks = distlock::connect(&url).await.unwrap();
        let rival = move || {
            let locks = blocking::connect(&url).unwrap().wait(5 * LEASE);
            locks.lock(NAME).map(|guard| guard.fence())
        };
        let blocks = async |_: &_| {
            // The worker that wakes this task is the one that watches the runtime's timers and
            // sockets. The idle ones do not take that over.
            tokio::time::sleep(millis(100)).await;
            std::thread::spawn(rival).join().unwrap()
        };
        locks.lock(NAME).lease(2 * LEASE).run(blocks).await
    });
    let rival = runtime.block_on(task).unwrap();
    assert_matches!(rival, Ok(Err(Error::Timeout { .. })));
}

#[test]
fn a_task_that_blocks_one_of_four_workers_keeps_its_lock() {
    blocking_costs_no_lock(Builder::new_multi_thread().worker_threads(4));
}

#[test]
fn a_task_that_blocks_the_whole_runtime_keeps_its_lock() {
    blocking_costs_no_lock(&mut Builder::new_current_thread());
}

async fn a_task_on_a_local_set_inherits_nothing_from_the_scope_that_drives_it() {
    let server = Server::start();
    let locks = client(&server.url()).await;
    let in_task = locks.clone();
    let enters = async move { in_task.try_lock(NAME).await.unwrap().is_some() };
    let drives_the_task = async |_: &_| {
        let spawns = async { spawn_local(enters).await.unwrap() };
        LocalSet::new().run_until(spawns).await
    };
    assert_eq!(locks.with_lock(NAME, drives_the_task).await, Ok(false));
}

async fn a_grant_that_nobody_collects_is_not_renewed() {
    let server = Server::start();
    let [a, b] = clients(&server.url()).await;
    a.link.delay(millis(50));
    let mut parked = pin!(a.lock(NAME).lease(2 * LEASE).wait(secs(60)).into_future());
    assert!((&mut parked).now_or_never().is_none());
    eventually("it is granted", async || !server.keys(KEY).is_empty()).await;
    let guard = b.lock(NAME).await.unwrap();

    // The call has no guard to give now, so it waits for its turn.
    assert!((&mut parked).now_or_never().is_none());
    let fence = guard.fence();
    guard.unlock().await.unwrap();
    let late = soon("the parked call has its turn", parked).await.unwrap();
    assert!(late.is_held() && late.fence() > fence);
}
