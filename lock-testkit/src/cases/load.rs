//! Many of everything.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::{Config, DistributedLockExt, secs};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::{Client, LEASE, Rig, Scene, eventually};

/// Thousands of requests at once take an unoptimised build a while.
async fn patient_client<R: Rig>(scene: &Scene<R>) -> Client {
    scene
        .client_with(Config::default().timeout(secs(10)).wait(secs(60)))
        .await
}

pub async fn contending_tasks_and_clients_exclude_each_other<R: Rig>(scene: Scene<R>) {
    let (state, mut tasks) = (
        Arc::new((AtomicBool::new(false), AtomicU64::new(0))),
        JoinSet::new(),
    );
    for client in scene.clients::<4>().await {
        for _ in 0..4 {
            let (client, name, state) = (client.clone(), scene.name.clone(), state.clone());
            tasks.spawn(async move {
                let (occupied, last_fence) = &*state;
                for _ in 0..100 {
                    let guard = client.lock(&name).await.unwrap();
                    assert!(!occupied.swap(true, SeqCst), "two holders");
                    assert!(
                        last_fence.swap(guard.fence(), SeqCst) < guard.fence(),
                        "a fence went back"
                    );
                    tokio::task::yield_now().await;
                    occupied.store(false, SeqCst);
                    guard.unlock().await.unwrap();
                }
            });
        }
    }
    tasks.join_all().await;
    scene.is_left_clean().await;
}

pub async fn ten_thousand_cycles_leave_nothing_behind<R: Rig>(scene: Scene<R>) {
    let a = scene.client().await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let tasks_at_start = tasks();
    let worker = async |worker: usize| {
        for cycle in 0..200 {
            let name = scene.named((worker + cycle) % 70);
            let request = a.lock(&name).lease(2 * LEASE);
            match cycle % 3 {
                0 => request.await.unwrap().unlock().await.unwrap(),
                1 => drop(request.await.unwrap()),
                _ => drop(request.into_future().now_or_never()),
            }
        }
    };
    join_all((0..50).map(worker)).await;
    scene.is_left_clean().await;

    eventually("the client falls silent", async || {
        let before = a.link.requests();
        tokio::time::sleep(LEASE).await;
        a.link.requests() == before
    })
    .await;
    // Tries to reach a node that is down come and go.
    eventually("no task is left over", async || tasks() <= tasks_at_start).await;
    drop(a);
    eventually("the client's tasks end", async || tasks() < tasks_at_start).await;
}

pub async fn one_client_waits_on_thousands_of_names<R: Rig>(scene: Scene<R>) {
    let (holder, waiter) = (patient_client(&scene).await, patient_client(&scene).await);
    let connections = waiter.link.connections();
    let names: Vec<String> = (0..5000).map(|index| scene.named(index)).collect();
    let guards = join_all(
        names
            .iter()
            .map(async |name| holder.lock(name).await.unwrap()),
    )
    .await;

    let wait = join_all(
        names
            .iter()
            .map(async |name| waiter.lock(name).await.unwrap().fence()),
    );
    let release = async {
        let waits = async || holder.info(&names[4999]).await.unwrap().unwrap().waiters == 1;
        eventually("the last one waits", waits).await;
        // Now and then a client dials once more, to see where its address leads, and hangs up.
        let has_no_more = async || waiter.link.connections() <= connections;
        eventually("it waits on the connections that it had", has_no_more).await;
        guards
            .into_iter()
            .map(|guard| guard.fence())
            .collect::<Vec<_>>()
    };
    let (later, earlier) = tokio::join!(wait, release);
    assert!(
        later
            .iter()
            .zip(&earlier)
            .all(|(later, earlier)| later > earlier)
    );
    scene.is_left_clean().await;
}
