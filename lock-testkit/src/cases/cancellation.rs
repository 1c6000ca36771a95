//! Nothing leaks, however a call or a holder ends.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::FutureExt;
use lock_core::{DistributedLockExt, Error, millis};
use tokio::sync::oneshot;

use super::{becomes_free, is_busy, is_lost, ticket_for, wait_in_task};
use crate::{Rig, Scene, eventually, soon};

/// Drops `future` after `steps`, and returns whether it had ended. Being woken is a step and being
/// polled is another, so it is dropped both while it waits and with its answer ready.
async fn cancel_after(steps: usize, future: impl Future) -> bool {
    let (mut future, mut left) = (pin!(future), steps);
    poll_fn(|cx| {
        if left > 0 && future.as_mut().poll(cx).is_ready() {
            return Poll::Ready(true);
        }
        match left.checked_sub(2) {
            Some(fewer) => left = fewer,
            None => return Poll::Ready(false),
        }
        Poll::Pending
    })
    .await
}

pub async fn cancelling_at_any_await_leaves_the_lock_free<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    for steps in 0.. {
        let everything = a
            .lock(name)
            .lease(millis(20_000))
            .renew(false)
            .run(async |guard| {
                guard.extend(millis(25_000)).await.unwrap();
                a.with_lock(name, async |_| tokio::task::yield_now().await)
                    .await
            });
        let ended = cancel_after(steps, everything).await;
        becomes_free(&*b, name).await;
        if ended {
            assert!(steps > 2, "no await point was tried");
            break;
        }
    }
    scene.is_left_clean().await;
}

pub async fn a_grant_that_comes_after_the_cancellation_is_released<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    // The first use of a Cluster slot takes a second round trip.
    assert!(!is_busy(&*a, name).await);
    scene.is_left_clean().await;
    a.link.hold_replies();
    let mut call = Box::pin(a.try_lock(name).into_future());
    assert!(call.as_mut().now_or_never().is_none());
    eventually("the server has granted it", async || {
        b.info(name).await.unwrap().is_some()
    })
    .await;
    drop(call);
    a.link.heal();
    becomes_free(&*b, name).await;
    scene.is_left_clean().await;
}

pub async fn a_cancelled_unlock_still_frees_the_lock<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    drop(a.lock(name).await.unwrap().unlock());
    drop(soon("the lock is free", b.lock(name)).await.unwrap());

    let guard = a.lock(name).await.unwrap();
    a.link.hold_requests();
    assert!(guard.unlock().now_or_never().is_none());
    a.link.heal();
    drop(soon("the lock is free", b.lock(name)).await.unwrap());
}

pub async fn a_panic_or_an_abort_frees_the_lock<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    for panics in [true, false] {
        let (client, name, (entered, has_entered)) =
            (a.clone(), scene.name.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            let body = async |_: &_| {
                entered.send(()).unwrap();
                assert!(!panics, "this panic is part of the test");
                std::future::pending::<()>().await;
            };
            client.with_lock(&name, body).await
        });
        has_entered.await.unwrap();
        if !panics {
            task.abort();
        }
        assert_eq!(task.await.unwrap_err().is_panic(), panics);
        drop(soon("the lock is free", b.lock(&scene.name)).await.unwrap());
    }
}

pub async fn a_cancelled_waiter_does_not_block_the_queue<R: Rig>(scene: Scene<R>) {
    let [a, b, c] = scene.clients().await;
    let guard = a.lock(&scene.name).await.unwrap();
    let cancelled = wait_in_task(&b, &scene.name);
    scene.queue_reaches(&*a, 1).await;
    let patient = wait_in_task(&c, &scene.name);
    scene.queue_reaches(&*a, 2).await;

    // The hand-over and the cancellation cross.
    b.link.hold_replies();
    guard.unlock().await.unwrap();
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    b.link.heal();
    drop(
        soon("the next waiter enters", patient)
            .await
            .unwrap()
            .unwrap(),
    );
    scene.is_left_clean().await;
}

pub async fn close_releases_everything<R: Rig>(scene: Scene<R>) {
    let ([a, b], other) = (scene.clients().await, scene.named("other"));
    let (theirs, ours) = (
        b.lock(&scene.name).await.unwrap(),
        a.lock(&other).await.unwrap(),
    );
    let waiter = wait_in_task(&a, &scene.name);
    scene.queue_reaches(&*b, 1).await;

    a.close().await.unwrap();
    assert!(!ours.is_held() && !is_busy(&*b, &other).await);
    assert!(is_lost(&ours.unlock().await));
    assert_eq!(waiter.await.unwrap().unwrap_err(), Error::Closed);
    assert_eq!(a.try_lock(&other).await.unwrap_err(), Error::Closed);
    assert_eq!(a.info(&other).await.unwrap_err(), Error::Closed);
    assert_eq!(a.list(&other).await.unwrap_err(), Error::Closed);
    eventually("its connections are closed", async || {
        a.link.connections() == 0
    })
    .await;
    drop(theirs);
    scene.is_left_clean().await;
}

pub async fn cancelling_any_other_kind_leaves_the_lock_free<R: Rig>(scene: Scene<R>) {
    let ([a, b], names) = (scene.clients().await, [1, 2].map(|n| scene.named(n)));
    let name = &names[0];
    for steps in 0.. {
        let everything = async {
            let readers = [a.read(name).await?, a.read(name).label("other").await?];
            drop(readers);
            let semaphore = a.semaphore(name, 3);
            drop(tokio::try_join!(
                semaphore.acquire(1),
                semaphore.acquire(2)
            )?);
            let mut both = a.lock_all(&names).await?;
            both.downgrade().await?;
            both.unlock().await?;
            a.lock(name).await?.into_ticket().await
        };
        let mut ticket = None;
        let ended = cancel_after(steps, async { ticket = Some(everything.await.unwrap()) }).await;
        if let Some(ticket) = ticket {
            drop(b.redeem(&ticket).await.unwrap());
        }
        let free = soon("the locks are free", b.lock_all(&names)).await;
        free.unwrap().unlock().await.unwrap();
        if ended {
            break;
        }
    }
}

pub async fn a_cancelled_redemption_leaves_the_ticket_or_frees_the_lock<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    for steps in 0.. {
        let names = [1, 2].map(|n| scene.named(format!("{steps}:{n}")));
        let ticket = ticket_for(&*a, &names).await;
        let ended = cancel_after(steps, b.redeem(&ticket).into_future()).await;
        eventually("the locks can be had", async || {
            b.redeem(&ticket).await.is_ok() || b.lock_all(&names).if_free().await.unwrap().is_some()
        })
        .await;
        if ended {
            break;
        }
    }
}
