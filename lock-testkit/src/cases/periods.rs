//! `once_per`, `hold_at_least` and `hold_at_most`.

use std::assert_matches;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use lock_core::{DistributedLockExt, Error, Guard, millis, secs};
use tokio::time::{Instant, sleep};

use super::{is_busy, wait_in_task};
use crate::{Client, LEASE, Rig, Scene, eventually, soon, stays_held};

/// No test meets the end of one of these, unless it is very unlucky.
const MONTH: Duration = secs(30 * 24 * 3600);

pub async fn a_job_runs_once_however_far_apart_its_replicas_start<R: Rig>(scene: Scene<R>) {
    let (replicas, name) = (scene.clients::<3>().await, &scene.name);
    let run = async |replica: &Client| replica.once_per(name, MONTH, async |_| ()).await.unwrap();
    assert_eq!(
        join_all(replicas.iter().map(run))
            .await
            .iter()
            .flatten()
            .count(),
        1
    );
    for replica in &replicas {
        assert_eq!(run(replica).await, None);
        replica.close().await.unwrap();
    }
    let latecomer = scene.client().await;
    assert_eq!(run(&latecomer).await, None);
    latecomer.force_unlock(name).await.unwrap();

    let (owner, turn) = (latecomer.owner(), latecomer.try_lock(name).once_per(MONTH));
    let running = turn.await.unwrap().unwrap();
    owner.force_unlock(name).await.unwrap();
    let again = owner.try_lock(name).once_per(MONTH).await.unwrap().unwrap();
    assert!(
        !running.is_held()
            && owner
                .try_lock(name)
                .once_per(MONTH)
                .await
                .unwrap()
                .is_none()
    );
    assert_matches!(again.into_ticket().await, Err(Error::Invalid(_)));
    assert_eq!(run(&latecomer).await, None);
}

pub async fn each_period_has_one_run_and_runs_never_overlap<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let period = millis(700);
    let period_of = |time: SystemTime| {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        since_epoch.as_millis() / period.as_millis()
    };
    let granted = async |_: &Guard| {
        let info = a.info(name).await.unwrap().unwrap();
        info.holder().unwrap().held_since
    };
    // The nodes of a quorum grant at different moments of a call, which may span two periods.
    let mut runs = Vec::new();
    eventually("three periods have had their run", async || {
        for replica in [&a, &b] {
            let asked = Instant::now();
            if let Some(at) = replica.once_per(name, period, &granted).await.unwrap() {
                let call = asked.elapsed();
                runs.push(period_of(at - call)..=period_of(at + call));
            }
        }
        runs.len() >= 3
    })
    .await;
    let mut used = 0;
    for run in &runs {
        used = *run.start().max(&(used + 1));
        assert!(run.contains(&used), "two runs in one period: {runs:?}");
    }

    let long_job = async |guard: &Guard| {
        stays_held(guard, 2 * period).await;
        for replica in [&a, &b] {
            assert_eq!(replica.once_per(name, period, async |_| ()).await, Ok(None));
        }
    };
    eventually("the long job runs", async || {
        a.once_per(name, period, &long_job).await.unwrap().is_some()
    })
    .await;
    scene.is_left_clean().await;
}

pub async fn hold_at_least_outlasts_a_release_and_a_crash<R: Rig>(scene: Scene<R>) {
    let ([a, crashed, b], at_least) = (scene.clients().await, 2 * LEASE);
    let names = ["dropped", "read", "crashed"].map(|how| scene.named(how));
    let _other_reader = b.read(&names[1]).lease(LEASE).renew(false).await.unwrap();
    let start = Instant::now();
    let dropped = a.lock(&names[0]).hold_at_least(at_least).await.unwrap();
    let read = a.read(&names[1]).hold_at_least(at_least).await.unwrap();
    let _abandoned = crashed
        .lock(&names[2])
        .lease(LEASE)
        .hold_at_least(at_least)
        .await
        .unwrap();
    let next_task = wait_in_task(&a, &names[0]);
    drop(dropped);
    read.unlock().await.unwrap();
    crashed.link.cut();

    for waiter in [
        next_task,
        wait_in_task(&b, &names[1]),
        wait_in_task(&b, &names[2]),
    ] {
        sleep((start + LEASE + LEASE / 2).saturating_duration_since(Instant::now())).await;
        assert!(!waiter.is_finished() || start.elapsed() >= at_least);
        drop(soon("the lock is free", waiter).await.unwrap().unwrap());
    }
    scene.is_left_clean().await;
}

pub async fn hold_at_most_ends_a_hold_that_is_renewed<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let guard = a
        .lock(name)
        .lease(LEASE)
        .hold_at_most(3 * LEASE)
        .await
        .unwrap();
    let start = Instant::now();
    assert_matches!(guard.extend(secs(30)).await, Err(Error::Invalid(_)));
    stays_held(&guard, LEASE + LEASE / 2).await;
    assert!(is_busy(&*b, name).await);
    let next = soon("the next one enters", b.lock(name)).await.unwrap();
    assert!(!guard.is_held() && next.fence() > guard.fence() && start.elapsed() > 2 * LEASE);

    let contradiction = a.lock(name).hold_at_least(secs(2)).hold_at_most(secs(1));
    assert_matches!(contradiction.await, Err(Error::Invalid(_)));
}
