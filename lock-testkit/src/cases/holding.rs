//! Exclusion, fences and leases.

use lock_core::{Config, DistributedLockExt, millis, secs};
use tokio::time::Instant;

use super::{is_busy, is_lost, is_timeout, time_left};
use crate::{LEASE, Rig, Scene, soon, stays_held};

pub async fn a_held_lock_is_busy_until_it_is_released<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let guard = a.lock(name).await.unwrap();
    assert!(guard.is_held() && guard.hold_count() == 1);
    assert!(guard.remaining() > secs(6) && guard.remaining() < secs(10));
    assert!(is_busy(&*a, name).await && is_busy(&*b, name).await);
    assert!(is_timeout(&b.lock(name).wait(millis(50)).await));
    assert!(!is_busy(&*b, &scene.named("other")).await);
    scene.queue_reaches(&*b, 0).await;

    guard.unlock().await.unwrap();
    drop(b.try_lock(name).await.unwrap().expect("it was released"));
    drop(
        b.try_lock(name)
            .await
            .unwrap()
            .expect("a drop comes before the next call"),
    );
    scene.is_left_clean().await;
}

pub async fn fences_rise<R: Rig>(scene: Scene<R>) {
    let clients = scene.clients::<2>().await;
    let mut last = 0;
    for turn in 0..40 {
        let guard = clients[turn / 2 % 2].lock(&scene.name).await.unwrap();
        assert!(guard.fence() > last && i64::try_from(guard.fence()).is_ok());
        last = guard.fence();
    }
}

pub async fn a_lease_is_renewed_while_held<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).lease(LEASE).await.unwrap();
    let contender = async { b.lock(&scene.name).wait(3 * LEASE).await };
    let ((), contender) = tokio::join!(stays_held(&guard, 3 * LEASE), contender);
    assert!(is_timeout(&contender), "{contender:?}");
    assert!(time_left(&*b, &scene.name).await <= LEASE);
    guard.unlock().await.unwrap();
}

pub async fn a_fixed_lease_runs_out<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let asked = Instant::now();
    let guard = a.lock(&scene.name).lease(LEASE).renew(false).await.unwrap();
    let next = b.lock(&scene.name).await.unwrap();
    assert!(!guard.is_held() && guard.remaining().is_zero());
    assert!(asked.elapsed() >= LEASE, "the lease was cut short");
    assert!(next.fence() > guard.fence());
    soon("the loss is told", guard.lost()).await;
}

pub async fn a_stale_guard_leaves_its_successor_alone<R: Rig>(scene: Scene<R>) {
    let ([a, b, observer], name) = (scene.clients().await, &scene.name);
    for successor in [&a, &b] {
        let stale = a.lock(name).lease(LEASE / 2).renew(false).await.unwrap();
        let next = successor.lock(name).await.unwrap();
        assert!(is_lost(&stale.extend(secs(60)).await));
        assert!(is_lost(&stale.unlock().await));
        assert!(next.is_held() && is_busy(&*observer, name).await);
        next.unlock().await.unwrap();
    }

    // This time only the server knows.
    a.link.cut_notices();
    let stale = a.lock(name).await.unwrap();
    b.force_unlock(name).await.unwrap();
    let next = b.lock(name).await.unwrap();
    assert!(is_lost(&stale.unlock().await));
    assert!(is_busy(&*observer, name).await);
    next.unlock().await.unwrap();
}

pub async fn extend_lengthens_and_never_shortens<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).lease(LEASE).renew(false).await.unwrap();
    guard.extend(secs(20)).await.unwrap();
    guard.extend(millis(10)).await.unwrap();
    assert!(guard.remaining() > secs(6));
    stays_held(&guard, LEASE + millis(200)).await;
    let time_left = time_left(&*b, &scene.name).await;
    assert!(
        time_left > secs(10) && time_left < secs(20),
        "{time_left:?}"
    );
}

pub async fn a_fixed_lease_beyond_the_grace_is_rechecked_and_not_extended<R: Rig>(scene: Scene<R>) {
    let a = scene
        .client_with(Config::default().recovery_grace(secs(2)))
        .await;
    let guard = a
        .lock(&scene.name)
        .lease(secs(5))
        .renew(false)
        .await
        .unwrap();
    assert!(guard.remaining() <= secs(2));
    stays_held(&guard, secs(3)).await;
    let time_left = time_left(&*a, &scene.name).await;
    assert!(time_left < secs(3), "{time_left:?}");
    soon("the lease ends", guard.lost()).await;
}

pub async fn the_next_task_gets_its_own_lease<R: Rig>(scene: Scene<R>) {
    let (a, name) = (scene.client().await, &scene.name);
    let take = async |lease, label: &str| {
        let guard = a
            .lock(name)
            .lease(lease)
            .renew(false)
            .label(label)
            .await
            .unwrap();
        let trusted = lease.min(Config::default().recovery_grace);
        assert!(guard.remaining() > trusted / 2 && guard.remaining() < trusted);
        let info = a.info(name).await.unwrap().unwrap();
        assert!((lease / 2..=lease).contains(&info.time_left.unwrap()));
        assert_eq!(info.holder().unwrap().label.as_deref(), Some(label));
    };
    tokio::join!(
        take(secs(20), "a"),
        take(secs(4), "b"),
        take(secs(10), "c"),
        take(secs(10), "d")
    );
}
