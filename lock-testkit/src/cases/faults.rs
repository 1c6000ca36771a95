//! Messages that are late, lost or repeated.

use std::assert_matches;

use futures_util::FutureExt;
use lock_core::{Config, DistributedLockExt, Error, millis, secs};
use tokio::time::sleep;

use super::{becomes_free, is_busy, is_lost, wait_in_task};
use crate::{LEASE, Link, Rig, Scene, eventually, soon, stays_held};

pub async fn a_cut_off_holder_is_told_before_anyone_enters<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).lease(LEASE).await.unwrap();
    a.link.black_hole();
    let next = b.lock(&scene.name).await.unwrap();
    assert!(guard.lost().now_or_never().is_some() && !guard.is_held());

    // The renewals that were kept back arrive now.
    a.link.heal();
    eventually("the client works again", async || {
        a.info(&scene.name).await.is_ok()
    })
    .await;
    assert!(!guard.is_held() && is_lost(&guard.unlock().await));
    next.unlock().await.unwrap();
}

pub async fn a_short_outage_costs_no_lock<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).lease(3 * LEASE).await.unwrap();
    a.link.cut();
    let error = guard.extend(secs(60)).await.unwrap_err();
    assert!(error.is_unreachable() && guard.is_held(), "{error}");
    a.link.heal();
    stays_held(&guard, 2 * LEASE).await;
    assert!(is_busy(&*b, &scene.name).await);
}

pub async fn a_lock_taken_after_an_outage_is_renewed<R: Rig>(scene: Scene<R>) {
    let a = scene.client().await;
    let first = a.lock(&scene.name).lease(LEASE).await.unwrap();
    a.link.cut();
    soon("it is lost", first.lost()).await;
    a.link.heal();
    let second = a.lock(&scene.name).lease(LEASE).await.unwrap();
    drop(first);
    stays_held(&second, 3 * LEASE).await;
}

pub async fn a_renewal_that_arrives_after_the_release_is_no_loss<R: Rig>(scene: Scene<R>) {
    let a = scene.client().await;
    let guard = a.lock(&scene.name).await.unwrap();
    a.link.hold_renewals();
    assert!(guard.extend(secs(60)).now_or_never().is_none());
    assert_eq!(guard.unlock().await, Ok(()));
    let next = a.lock(&scene.name).await.unwrap();

    a.link.heal();
    next.extend(secs(30)).await.unwrap();
    let info = a.info(&scene.name).await.unwrap().unwrap();
    assert!(info.time_left <= Some(secs(30)), "{info:?}");
    assert_eq!(next.unlock().await, Ok(()));

    // This time it finds the lock free.
    let guard = a.lock(&scene.name).await.unwrap();
    a.link.hold_renewals();
    assert!(guard.extend(secs(60)).now_or_never().is_none());
    assert_eq!(guard.unlock().await, Ok(()));
    a.link.heal();
    assert!(!is_busy(&*a, &scene.name).await);
    scene.is_left_clean().await;
}

pub async fn repeated_requests_count_once<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    a.link.repeat_requests();
    let owner = a.owner();
    let outer = owner.lock(name).await.unwrap();
    owner.lock(name).await.unwrap().unlock().await.unwrap();
    outer.extend(secs(40)).await.unwrap();
    assert!(outer.hold_count() == 1 && is_busy(&*b, name).await);

    let waiter = wait_in_task(&b, name);
    scene.queue_reaches(&*b, 1).await;
    outer.unlock().await.unwrap();
    let next = soon("the waiter enters", waiter).await.unwrap().unwrap();
    assert!(is_busy(&*a, name).await);
    next.unlock().await.unwrap();
    scene.is_left_clean().await;
}

pub async fn a_release_that_is_lost_is_sent_again<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let guard = a.lock(name).await.unwrap();
    a.link.cut();
    assert!(guard.unlock().await.unwrap_err().is_unreachable());
    a.link.heal();
    a.with_lock(name, async |guard| assert_eq!(guard.hold_count(), 1))
        .await
        .unwrap();
    assert!(!is_busy(&*b, name).await);
}

/// Loses whatever `link` has kept back.
async fn reset(link: &Link) {
    link.cut();
    eventually("the connections are closed", async || {
        link.connections() == 0
    })
    .await;
    // A link in this process has no connections to watch.
    sleep(millis(20)).await;
    link.heal();
}

pub async fn a_release_whose_reply_is_lost_is_no_loss<R: Rig>(scene: Scene<R>) {
    let (a, b) = (
        scene.client_with(Config::default().timeout(secs(8))).await,
        scene.client().await,
    );
    let guard = a.lock(&scene.name).await.unwrap();
    a.link.hold_replies();
    let take_over = async {
        let next = b.lock(&scene.name).await.unwrap();
        reset(&a.link).await;
        next
    };
    let (released, next) = tokio::join!(guard.unlock(), take_over);
    assert_eq!(released, Ok(()));
    next.unlock().await.unwrap();
}

pub async fn an_acquisition_in_doubt_is_cleaned_up<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    // First it takes effect unseen. Then it is kept back until after the caller has given up.
    for fault in [Link::hold_replies, Link::hold_requests] {
        eventually("the client works", async || a.info(name).await.is_ok()).await;
        fault(&a.link);
        assert!(a.try_lock(name).await.unwrap_err().is_unreachable());
        a.link.heal();
        eventually("the client works again", async || {
            a.info(name).await.is_ok()
        })
        .await;
        becomes_free(&*b, name).await;
        scene.is_left_clean().await;
    }
}

pub async fn a_grant_that_is_older_than_its_lease_gives_no_stale_guard<R: Rig>(scene: Scene<R>) {
    let ([a, c], name) = (scene.clients().await, &scene.name);
    let slow = scene
        .client_with(Config::default().lease(LEASE).timeout(secs(20)))
        .await;
    let guard = a.lock(name).await.unwrap();
    let late = wait_in_task(&slow, name);
    scene.queue_reaches(&*a, 1).await;
    slow.link.black_hole();
    guard.unlock().await.unwrap();

    let meanwhile = c.lock(name).await.unwrap();
    slow.link.heal();
    scene.queue_reaches(&*a, 1).await;
    assert!(!late.is_finished(), "it entered beside the holder");
    let fence = meanwhile.fence();
    drop(meanwhile);
    let guard = soon("it enters", late).await.unwrap().unwrap();
    assert!(guard.is_held() && guard.fence() > fence);
}

pub async fn an_outage_is_never_contention<R: Rig>(scene: Scene<R>) {
    let _holder = scene.client().await.lock(&scene.name).await.unwrap();
    for fault in [Link::cut, Link::black_hole] {
        let (a, name) = (
            scene.client_with(Config::default().timeout(secs(1))).await,
            &scene.name,
        );
        fault(&a.link);
        let calls = async {
            tokio::join!(
                a.try_lock(name),
                a.lock(name).wait(millis(100)),
                a.info(name),
                a.force_unlock(name)
            )
        };
        let (tried, waited, info, forced) = soon("the calls give up", calls).await;
        for error in [tried.err(), waited.err(), info.err(), forced.err()] {
            assert_matches!(error, Some(Error::Unreachable(_)));
        }
    }
}

pub async fn a_wait_goes_on_through_an_outage<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let guard = a.lock(&scene.name).await.unwrap();
    let waiter = wait_in_task(&b, &scene.name);
    scene.queue_reaches(&*a, 1).await;
    b.link.cut();
    scene.queue_reaches(&*a, 0).await;
    guard.unlock().await.unwrap();
    b.link.heal();
    assert!(soon("the waiter enters", waiter).await.unwrap().is_ok());
}
