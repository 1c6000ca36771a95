//! `read`, with `lock` as the write side.

use futures_util::future::try_join_all;
use lock_core::{Access, DistributedLockExt, Error, Holder, secs};

use super::{can_read, is_busy, is_lost, queue_is_ahead_of, spawn_waiter, wait_in_task};
use crate::{LEASE, Rig, Scene, eventually, soon, stays_held};

pub async fn readers_share_and_exclude_writers<R: Rig>(scene: Scene<R>) {
    let ([a, b, c], name) = (scene.clients().await, &scene.name);
    let writer = c.lock(name).await.unwrap();
    assert!(!can_read(&*a, name).await && !can_read(&*c, name).await);
    let earlier = writer.fence();
    writer.unlock().await.unwrap();

    let first = a.read(name).label("first").await.unwrap();
    let (second, third) = (a.read(name).await.unwrap(), b.read(name).await.unwrap());
    let fences = [&first, &second, &third].map(|reader| reader.fence());
    assert!(fences.iter().all(|fence| *fence > earlier));
    let holders = c.info(name).await.unwrap().unwrap().holders;
    let is_reader =
        |holder: &Holder| matches!(holder, Holder::Client(h) if h.access == Access::Shared);
    assert!(holders.len() == 3 && holders.iter().all(is_reader));

    for reader in [second, third, first] {
        assert!(is_busy(&*c, name).await && is_busy(&*a, name).await);
        reader.unlock().await.unwrap();
    }
    let later = soon("the writer enters", c.lock(name)).await.unwrap();
    assert!(fences.iter().all(|fence| *fence < later.fence()));
    drop(later);
    scene.is_left_clean().await;
}

pub async fn readers_and_writers_enter_in_arrival_order<R: Rig>(scene: Scene<R>) {
    let ([a, b, c, d], name) = (scene.clients().await, &scene.name);
    let early = a.read(name).await.unwrap();
    let writer = wait_in_task(&b, name);
    queue_is_ahead_of(&scene, 1, &[&c, &d]).await;
    assert!(!can_read(&*c, name).await, "a reader overtook the writer");
    let late = [&c, &d].map(|client| spawn_waiter(client, name, Access::Shared));
    scene.queue_reaches(&*a, 3).await;
    let last = wait_in_task(&a, name);
    scene.queue_reaches(&*a, 4).await;

    drop(early);
    let writer = soon("the writer enters", writer).await.unwrap().unwrap();
    assert!(!late.iter().any(|reader| reader.is_finished()));
    drop(writer);
    let late = soon("both readers enter", try_join_all(late))
        .await
        .unwrap();
    assert!(late.iter().all(Result::is_ok) && !last.is_finished());
    drop(late);
    drop(soon("the last writer enters", last).await.unwrap().unwrap());
    scene.is_left_clean().await;
}

pub async fn a_writer_that_gives_up_lets_the_readers_behind_it_in<R: Rig>(scene: Scene<R>) {
    let ([a, b, c], name) = (scene.clients().await, &scene.name);
    let _early = a.read(name).await.unwrap();
    let writer = wait_in_task(&b, name);
    queue_is_ahead_of(&scene, 1, &[&c]).await;
    let late = [&b, &c].map(|client| spawn_waiter(client, name, Access::Shared));
    scene.queue_reaches(&*a, 2).await;
    writer.abort();
    let late = soon("the readers enter", try_join_all(late)).await.unwrap();
    assert!(late.iter().all(Result::is_ok));
}

pub async fn a_short_reader_does_not_end_a_long_one<R: Rig>(scene: Scene<R>) {
    let ([a, b, writer], name) = (scene.clients().await, &scene.name);
    let long = a.read(name).lease(secs(25)).renew(false).await.unwrap();
    let short = b.read(name).lease(LEASE).renew(false).await.unwrap();
    // Its lease has to end on the server, and not by a release.
    b.link.cut();
    eventually("the short lease ends", async || {
        writer
            .info(name)
            .await
            .unwrap()
            .is_none_or(|info| info.holders.len() < 2)
    })
    .await;
    assert!(is_lost(&short.unlock().await));
    assert!(long.is_held() && is_busy(&*writer, name).await);
    long.unlock().await.unwrap();
    scene.is_left_clean().await;
}

pub async fn a_crashed_reader_ends_alone<R: Rig>(scene: Scene<R>) {
    let ([crashed, live, writer], name) = (scene.clients().await, &scene.name);
    let _abandoned = crashed.read(name).lease(LEASE).await.unwrap();
    let reader = live.read(name).lease(LEASE).await.unwrap();
    crashed.link.cut();
    eventually("one reader is left", async || {
        writer.info(name).await.unwrap().unwrap().holders.len() == 1
    })
    .await;
    stays_held(&reader, LEASE).await;
    assert!(is_busy(&*writer, name).await);
    reader.unlock().await.unwrap();
    drop(soon("the writer enters", writer.lock(name)).await.unwrap());
}

pub async fn a_downgrade_lets_readers_in_and_keeps_writers_out<R: Rig>(scene: Scene<R>) {
    let ([a, b, c], name) = (scene.clients().await, &scene.name);
    let mut guard = a.lock(name).lease(LEASE).await.unwrap();
    let (fence, reader) = (guard.fence(), spawn_waiter(&b, name, Access::Shared));
    scene.queue_reaches(&*a, 1).await;
    guard.downgrade().await.unwrap();
    let reader = soon("the reader enters", reader).await.unwrap().unwrap();
    assert!(guard.fence() == fence && reader.fence() > fence);
    reader.unlock().await.unwrap();

    let writer = wait_in_task(&c, name);
    stays_held(&guard, 2 * LEASE).await;
    assert!(!writer.is_finished());
    guard.unlock().await.unwrap();
    drop(soon("the writer enters", writer).await.unwrap().unwrap());
    scene.is_left_clean().await;
}

pub async fn a_read_inside_a_write_outlasts_it<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let owner = a.owner();
    let write = owner.lock(name).lease(LEASE).await.unwrap();
    let read = owner.read(name).await.unwrap();
    assert_eq!((read.fence(), read.hold_count()), (write.fence(), 2));
    assert!(!can_read(&*b, name).await);
    write.unlock().await.unwrap();
    eventually("others can read", async || can_read(&*b, name).await).await;
    stays_held(&read, 3 * LEASE).await;
    assert!(is_busy(&*b, name).await);
}

pub async fn reads_reenter_past_a_waiting_writer_and_writes_are_refused<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let is_explained = |error| matches!(error, Error::Invalid(why) if why.contains("downgrade"));
    let owner = a.owner();
    let owners = owner.read(name).await.unwrap();
    let mut writer = None;
    let scope = a.read(name).run(async |outer| {
        writer = Some(wait_in_task(&b, name));
        scene.queue_reaches(&*a, 1).await;
        let inner = [a.read(name).await.unwrap(), a.read(name).await.unwrap()];
        assert!(inner.iter().all(|inner| inner.fence() == outer.fence()));
        assert_eq!(outer.hold_count(), 3);
        assert!(is_explained(a.lock(name).await.unwrap_err()));
    });
    scope.await.unwrap();
    let writer = writer.unwrap();
    assert_eq!(owner.read(name).await.unwrap().hold_count(), 2);
    assert!(is_explained(owner.lock(name).await.unwrap_err()));
    assert!(owners.is_held() && !writer.is_finished());
    drop(owners);
    drop(soon("the writer enters", writer).await.unwrap().unwrap());
}

pub async fn readers_of_one_client_come_and_go_one_by_one<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let readers = try_join_all((0..1500).map(|_| a.read(name).into_future()));
    let mut readers = readers.await.unwrap();
    assert!(readers.iter().all(|reader| reader.hold_count() == 1));
    assert_eq!(a.info(name).await.unwrap().unwrap().holders.len(), 1500);
    let last = readers.swap_remove(700);
    try_join_all(readers.into_iter().map(|reader| reader.unlock()))
        .await
        .unwrap();
    assert!(last.is_held() && is_busy(&*b, name).await);
    last.unlock().await.unwrap();
    scene.is_left_clean().await;
}

pub async fn force_unlock_breaks_one_reader_or_all<R: Rig>(scene: Scene<R>) {
    let ([a, b, c, operator], name) = (scene.clients().await, &scene.name);
    // On a quorum, readers that enter at the same moment may get the same fence.
    let mut readers = Vec::new();
    for client in [&a, &b, &c] {
        readers.push(client.read(name).await.unwrap());
    }
    let fence = readers[0].fence();
    let broken = operator
        .force_unlock_hold(name, fence)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (broken.holders.len(), broken.holder().unwrap().fence),
        (1, fence)
    );
    soon("that reader is told", readers[0].lost()).await;
    assert_eq!(operator.force_unlock_hold(name, 1).await, Ok(None));
    readers[1].extend(secs(30)).await.unwrap();

    let broken = operator.force_unlock(name).await.unwrap().unwrap();
    assert_eq!(broken.holders.len(), 2);
    for reader in &readers {
        soon("every reader is told", reader.lost()).await;
    }
    scene.is_left_clean().await;
}
