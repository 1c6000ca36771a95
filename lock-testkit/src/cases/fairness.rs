//! The queue.

use std::sync::Arc;

use futures_util::future::join_all;
use lock_core::store::PLACE_LEASE;
use lock_core::{DistributedLockExt, millis, secs};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{is_timeout, time_left, wait_in_task};
use crate::{LEASE, Rig, Scene, eventually, soon, stays_held};

pub async fn clients_enter_in_arrival_order<R: Rig>(scene: Scene<R>) {
    let (holder, waiters) = (scene.client().await, scene.clients::<5>().await);
    let guard = holder.lock(&scene.name).await.unwrap();
    let (order, mut tasks) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for (index, client) in waiters.into_iter().enumerate() {
        let (order, name) = (order.clone(), scene.name.clone());
        tasks.spawn(async move {
            let entry = client
                .lock(&name)
                .wait(secs(60))
                .run(async |_| order.lock().push(index));
            entry.await.unwrap();
        });
        scene.queue_reaches(&*holder, index + 1).await;
    }
    drop(guard);
    soon("all have entered", tasks.join_all()).await;
    let mut order = order.lock().clone();
    if !R::KEEPS_ORDER {
        order.sort_unstable();
    }
    assert_eq!(order, [0, 1, 2, 3, 4]);
}

pub async fn tasks_enter_in_arrival_order<R: Rig>(scene: Scene<R>) {
    let (a, order) = (scene.client().await, Mutex::new(Vec::new()));
    let enter = async |index: u32| {
        let guard = a.lock(&scene.name).await.unwrap();
        order.lock().push((index, guard.fence()));
        tokio::time::sleep(millis((index % 2).into())).await;
    };
    join_all((0..20).map(enter)).await;
    let order = order.into_inner();
    assert!(
        order.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1),
        "{order:?}"
    );
}

pub async fn a_busy_client_does_not_starve_another<R: Rig>(scene: Scene<R>) {
    let ([busy, other], mut tasks) = (scene.clients().await, JoinSet::new());
    for _ in 0..4 {
        let (busy, name) = (busy.clone(), scene.name.clone());
        tasks.spawn(async move {
            while let Ok(_guard) = busy.lock(&name).await {
                tokio::time::sleep(millis(1)).await;
            }
        });
    }
    eventually("the client is busy", async || busy.link.requests() > 10).await;
    for _ in 0..10 {
        drop(other.lock(&scene.name).wait(secs(5)).await.unwrap());
    }
}

pub async fn dead_waiters_delay_the_queue_by_one_place_in_all<R: Rig>(scene: Scene<R>) {
    let ([holder, alive], doomed) = (scene.clients().await, scene.clients::<8>().await);
    let guard = holder.lock(&scene.name).await.unwrap();
    let _tasks = doomed
        .each_ref()
        .map(|client| wait_in_task(client, &scene.name));
    scene.queue_reaches(&*holder, 8).await;
    let waiter = wait_in_task(&alive, &scene.name);
    scene.queue_reaches(&*holder, 9).await;

    doomed.iter().for_each(|client| client.link.cut());
    eventually("they are gone", async || {
        doomed.iter().all(|c| c.link.connections() == 0)
    })
    .await;
    // The server has to notice as well. Their places are still there after this.
    stays_held(&guard, PLACE_LEASE / 2).await;
    drop(guard);
    assert!(soon("the dead are passed", waiter).await.unwrap().is_ok());
}

pub async fn a_waiter_that_cannot_leave_delays_the_queue_by_one_place<R: Rig>(scene: Scene<R>) {
    let [a, b, c] = scene.clients().await;
    let guard = a.lock(&scene.name).await.unwrap();
    let leaver = wait_in_task(&b, &scene.name);
    scene.queue_reaches(&*a, 1).await;
    let waiter = wait_in_task(&c, &scene.name);
    scene.queue_reaches(&*a, 2).await;

    b.link.hold_requests();
    leaver.abort();
    // The place has to lapse on every node of a quorum, which `info` does not show.
    stays_held(&guard, PLACE_LEASE + LEASE).await;
    scene.queue_reaches(&*a, 1).await;
    guard.unlock().await.unwrap();
    assert!(
        soon("the next waiter enters", waiter)
            .await
            .unwrap()
            .is_ok()
    );
}

pub async fn a_waiter_that_misses_its_notice_still_enters<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).lease(secs(60)).await.unwrap();
    let waiter = wait_in_task(&b, &scene.name);
    scene.queue_reaches(&*a, 1).await;
    b.link.cut_notices();
    guard.unlock().await.unwrap();
    let entry = tokio::time::timeout(PLACE_LEASE, waiter).await;
    let guard = entry
        .expect("a refresh should find the grant")
        .unwrap()
        .unwrap();
    assert!(guard.remaining() > secs(6));
    assert!(time_left(&*a, &scene.name).await > secs(19));
}

pub async fn a_release_while_the_waiter_subscribes_lets_it_in<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).lease(secs(60)).await.unwrap();
    b.link.cut_notices();
    let waiter = wait_in_task(&b, &scene.name);
    scene.queue_reaches(&*a, 1).await;
    b.link.heal();
    guard.unlock().await.unwrap();
    assert!(soon("the waiter enters", waiter).await.unwrap().is_ok());
}

pub async fn a_waiter_is_nearly_silent<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let _guard = a.lock(&scene.name).await.unwrap();
    let before = b.link.requests();
    let wait = async |_| b.lock(&scene.name).wait(secs(4)).await;
    assert!(join_all((0..10).map(wait)).await.iter().all(is_timeout));
    // A refresh and a check each second, and the leaving.
    let requests = b.link.requests() - before;
    assert!(requests <= 20, "{requests} requests");
}
