//! Semaphores.

use std::assert_matches;

use futures_util::future::{join_all, try_join_all};
use lock_core::{Access, DistributedLock, DistributedLockExt, Error, Guard};

use super::{can_read, is_busy, queue_is_ahead_of, spawn_waiter};
use crate::{LEASE, Rig, Scene, soon, stays_held};

async fn try_permits(
    locks: &dyn DistributedLock,
    name: &str,
    count: u32,
    of: u32,
) -> Option<Guard> {
    let request = locks.semaphore(name, of).acquire(count);
    request.if_free().await.unwrap()
}

pub async fn permits_add_up_to_the_capacity<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let two = a.semaphore(name, 5).acquire(2).await.unwrap();
    let more = b.semaphore(name, 5).acquire(2).await.unwrap();
    assert!(try_permits(&*a, name, 2, 5).await.is_none());
    let last = try_permits(&*a, name, 1, 5).await.unwrap();
    assert!(try_permits(&*b, name, 1, 5).await.is_none());
    assert!(is_busy(&*b, name).await && !can_read(&*b, name).await);
    let info = b.info(name).await.unwrap().unwrap();
    assert_eq!(info.holders.len(), 3);
    assert_eq!(
        info.holder().unwrap().access,
        Access::Permits { count: 2, of: 5 }
    );

    let highest = last.fence().max(more.fence()).max(two.fence());
    drop((two, more, last));
    let all = soon("all are free", b.semaphore(name, 5).acquire(5))
        .await
        .unwrap();
    assert!(all.fence() > highest);
    drop(all);
    scene.is_left_clean().await;
}

pub async fn of_many_tries_as_many_win_as_there_are_permits<R: Rig>(scene: Scene<R>) {
    let ([a], name) = (scene.clients().await, &scene.name);
    let tries = join_all((0..60).map(|_| try_permits(&*a, name, 1, 40))).await;
    assert_eq!(tries.iter().flatten().count(), 40);
    drop(tries);
    scene.is_left_clean().await;
}

pub async fn a_large_request_is_not_overtaken<R: Rig>(scene: Scene<R>) {
    let ([a, b, c], name) = (scene.clients().await, &scene.name);
    let one = a.semaphore(name, 3).acquire(1).await.unwrap();
    let large = spawn_waiter(&b, name, Access::Permits { count: 3, of: 3 });
    queue_is_ahead_of(&scene, 1, &[&a, &c]).await;
    assert!(try_permits(&*c, name, 1, 3).await.is_none());
    let small = [&a, &c].map(|c| spawn_waiter(c, name, Access::Permits { count: 1, of: 3 }));
    scene.queue_reaches(&*a, 3).await;

    drop(one);
    let large = soon("the large one enters", large).await.unwrap().unwrap();
    assert!(!small.iter().any(|small| small.is_finished()));
    drop(large);
    let small = soon("the small ones enter", try_join_all(small))
        .await
        .unwrap();
    assert!(small.iter().all(Result::is_ok));
}

pub async fn a_crash_loses_no_permit_and_a_repeat_makes_none<R: Rig>(scene: Scene<R>) {
    let ([crashed, stutterer, c], name) = (scene.clients().await, &scene.name);
    let _abandoned = crashed
        .semaphore(name, 2)
        .acquire(1)
        .lease(LEASE)
        .await
        .unwrap();
    stutterer.link.repeat_requests();
    let twice = stutterer.semaphore(name, 2).acquire(1).await.unwrap();
    twice.unlock().await.unwrap();
    crashed.link.cut();

    let both = (0..2).map(|_| c.semaphore(name, 2).acquire(1).lease(LEASE).into_future());
    let both = soon("both permits are free", try_join_all(both))
        .await
        .unwrap();
    stays_held(&both[0], 2 * LEASE).await;
    assert!(both[1].is_held() && try_permits(&*stutterer, name, 1, 2).await.is_none());
}

pub async fn numbers_that_do_not_fit_are_both_named<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let _held = a.semaphore(name, 37).acquire(1).await.unwrap();
    for (client, count, of, named) in [
        (&a, 1, 41, ["37", "41"]),
        (&b, 1, 41, ["37", "41"]),
        (&b, 38, 37, ["37", "38"]),
        (&b, 0, 37, ["37", "0"]),
        (&b, 1, 10_001, ["10000", "10001"]),
    ] {
        let error = client.semaphore(name, of).acquire(count).await.unwrap_err();
        let names_both = |why: &str| named.iter().all(|number| why.contains(number));
        assert_matches!(&error, Error::Invalid(why) if names_both(why));
    }
    assert!(try_permits(&*b, name, 36, 37).await.is_some());
}

pub async fn permits_never_reenter<R: Rig>(scene: Scene<R>) {
    let ([a], name) = (scene.clients().await, &scene.name);
    let owner = a.owner();
    let nested = owner.semaphore(name, 2).acquire(1).run(async |_| {
        let second = try_permits(&owner, name, 1, 2).await.unwrap();
        assert!(second.hold_count() == 1 && try_permits(&owner, name, 1, 2).await.is_none());
    });
    nested.await.unwrap();
}

pub async fn the_largest_semaphore_works<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let most = a.semaphore(name, 10_000).acquire(9_000).await.unwrap();
    let rest = b.semaphore(name, 10_000).acquire(1_000).await.unwrap();
    assert!(try_permits(&*b, name, 1, 10_000).await.is_none());
    assert_eq!(a.info(name).await.unwrap().unwrap().holders.len(), 2);
    drop((most, rest));
    scene.is_left_clean().await;
}
