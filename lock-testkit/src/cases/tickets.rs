//! Handing a held lock to another client.

use std::assert_matches;

use futures_util::future::{join_all, try_join_all};
use lock_core::{DistributedLockExt, Error, Ticket, secs};

use super::{can_read, is_busy, is_lost, queue_is_ahead_of, ticket_for, wait_in_task};
use crate::{LEASE, Rig, Scene, soon, stays_held};

pub async fn a_ticket_passes_the_lock_by_the_queue<R: Rig>(scene: Scene<R>) {
    let ([a, b, c], name) = (scene.clients().await, &scene.name);
    let guard = a.lock(name).await.unwrap();
    let (fence, waiters) = (guard.fence(), [&b, &c].map(|c| wait_in_task(c, name)));
    scene.queue_reaches(&*a, 2).await;
    let text = guard.into_ticket().await.unwrap().to_string();
    a.close().await.unwrap();

    let ticket: Ticket = text.parse().unwrap();
    let guard = b.redeem(&ticket).lease(LEASE).await.unwrap();
    assert!(guard.fence() > fence && is_lost(&c.redeem(&ticket).await));
    stays_held(&guard, 2 * LEASE).await;
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
    guard.unlock().await.unwrap();
    let enter = waiters.map(async |waiter| drop(waiter.await.unwrap().unwrap()));
    soon("the waiters enter", join_all(enter)).await;
    assert!(is_lost(&b.redeem(&ticket).await));
}

pub async fn of_rival_redeemers_exactly_one_wins<R: Rig>(scene: Scene<R>) {
    let [a, rivals @ ..] = scene.clients::<4>().await;
    for round in 0..5 {
        let names = [1, 2].map(|n| scene.named(format!("{round}:{n}")));
        let ticket = ticket_for(&*a, &names).await;
        let results = join_all(
            rivals
                .iter()
                .map(|rival| rival.redeem(&ticket).into_future()),
        )
        .await;
        assert_eq!(results.iter().flatten().count(), 1, "{results:?}");
        assert_eq!(results.iter().filter(|result| is_lost(result)).count(), 2);
        assert!(is_busy(&*a, &names[0]).await && is_busy(&*a, &names[1]).await);
    }
}

pub async fn a_ticket_expires_with_its_lease<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let ticket = a
        .lock(name)
        .lease(LEASE)
        .await
        .unwrap()
        .into_ticket()
        .await
        .unwrap();
    let next = soon("the lease ends", b.lock(name)).await.unwrap();
    assert!(is_lost(&a.redeem(&ticket).await) && next.is_held());
    drop(next);
    scene.is_left_clean().await;
}

pub async fn a_reader_and_permits_become_tickets_too<R: Rig>(scene: Scene<R>) {
    let ([a, b], name, pool) = (scene.clients().await, &scene.name, scene.named("pool"));
    let mut readers = try_join_all((0..3).map(|_| a.read(name).into_future()))
        .await
        .unwrap();
    readers[1].extend(secs(600)).await.unwrap();
    let ticket = readers.remove(1).into_ticket().await.unwrap();
    assert!(readers.iter().all(|reader| reader.is_held()));
    try_join_all(readers.into_iter().map(|reader| reader.unlock()))
        .await
        .unwrap();
    assert!(is_busy(&*a, name).await);
    assert!(a.info(name).await.unwrap().unwrap().time_left > Some(secs(500)));
    let _reader = b.redeem(&ticket).await.unwrap();
    assert!(is_busy(&*a, name).await && can_read(&*a, name).await);

    let semaphore = a.semaphore(&pool, 3);
    let _kept = semaphore.acquire(1).await.unwrap();
    let ticket = semaphore
        .acquire(2)
        .await
        .unwrap()
        .into_ticket()
        .await
        .unwrap();
    let permits = b.redeem(&ticket).await.unwrap();
    assert!(semaphore.acquire(1).if_free().await.unwrap().is_none());
    drop(permits);
    drop(
        soon("the permits are free", semaphore.acquire(2))
            .await
            .unwrap(),
    );
}

pub async fn a_guard_that_was_reentered_gives_no_ticket<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let owner = a.owner();
    let (outer, inner) = (
        owner.lock(name).await.unwrap(),
        owner.lock(name).await.unwrap(),
    );
    assert_matches!(inner.into_ticket().await, Err(Error::Invalid(_)));
    assert!(outer.is_held() && is_busy(&*b, name).await);
}

pub async fn a_redemption_costs_no_waiter_its_place<R: Rig>(scene: Scene<R>) {
    let ([a, b, c], name) = (scene.clients().await, &scene.name);
    let ticket = a.lock(name).await.unwrap().into_ticket().await.unwrap();
    let first = wait_in_task(&b, name);
    queue_is_ahead_of(&scene, 1, &[&c]).await;
    let second = wait_in_task(&c, name);
    scene.queue_reaches(&*a, 2).await;
    drop(b.redeem(&ticket).await.unwrap());
    let _first = soon("the first waiter enters", first)
        .await
        .unwrap()
        .unwrap();
    assert!(!second.is_finished());
}
