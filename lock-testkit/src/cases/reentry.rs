//! Who counts as the same owner.

use std::assert_matches;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::Context;

use futures_util::future::join_all;
use lock_core::{Config, DistributedLock, DistributedLockExt, Error, millis, secs};
use tokio::runtime::Handle;
use tokio::task::yield_now;

use super::{can_read, is_busy, is_lost};
use crate::{LEASE, Rig, Scene, eventually, soon, stays_held};

pub async fn a_scope_reenters_at_any_depth_without_the_server<R: Rig>(scene: Scene<R>) {
    async fn descend(locks: &dyn DistributedLock, name: &str, depth: u32, fence: u64) {
        let level = locks.with_lock(name, async |guard| {
            assert_eq!((guard.hold_count(), guard.fence()), (depth, fence));
            if depth < 5 {
                Box::pin(descend(locks, name, depth + 1, fence)).await;
            }
        });
        level.await.unwrap();
    }

    let ([a, b], name) = (scene.clients().await, &scene.name);
    let outer = a.with_lock(name, async |guard| {
        a.link.black_hole();
        descend(&*a, name, 2, guard.fence()).await;
        let plain = a.try_lock(name).await.unwrap().expect("it re-enters");
        plain.unlock().await.unwrap();
        a.link.heal();
        assert!(guard.hold_count() == 1 && is_busy(&*b, name).await);
    });
    outer.await.unwrap();
    assert!(!is_busy(&*b, name).await);
}

pub async fn a_scope_that_moves_between_threads_reenters_and_releases<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let thread = || std::thread::current().id();
    let mut call = pin!(a.with_lock(name, async |outer| {
        let first = thread();
        yield_now().await;
        assert_ne!(thread(), first);
        let inner = a.try_lock(name).await.unwrap().expect("it re-enters");
        assert_eq!((inner.hold_count(), inner.fence()), (2, outer.fence()));
    }));
    let runtime = Handle::current();
    let each_poll_on_a_new_thread = poll_fn(|cx| {
        let (waker, call) = (cx.waker(), call.as_mut());
        let poll = || {
            let _entered = runtime.enter();
            call.poll(&mut Context::from_waker(waker))
        };
        std::thread::scope(|threads| threads.spawn(poll).join().unwrap())
    });
    assert_eq!(each_poll_on_a_new_thread.await, Ok(()));
    assert!(!is_busy(&*b, name).await);
}

pub async fn joined_reentries_take_turns<R: Rig>(scene: Scene<R>) {
    let (a, inside) = (scene.client().await, AtomicU32::new(0));
    let helper = async || {
        let _guard = a.lock(&scene.name).await.unwrap();
        assert_eq!(inside.fetch_add(1, SeqCst), 0);
        tokio::time::sleep(millis(5)).await;
        inside.fetch_sub(1, SeqCst);
    };
    let joined = async || join_all([helper(), helper(), helper()]).await;
    joined().await;
    a.with_lock(&scene.name, async |_| joined().await)
        .await
        .unwrap();
}

pub async fn spawned_tasks_and_other_clients_inherit_nothing<R: Rig>(scene: Scene<R>) {
    let ([a, b], other) = (scene.clients().await, scene.named("other"));
    let _theirs = b.lock(&other).await.unwrap();
    let scope = a.with_lock(&scene.name, async |_| {
        let (locks, name) = (a.clone(), scene.name.clone());
        assert!(
            tokio::spawn(async move { is_busy(&*locks, &name).await })
                .await
                .unwrap()
        );
        assert!(is_busy(&*b, &scene.name).await);
        assert!(is_busy(&*a, &other).await);
    });
    scope.await.unwrap();
}

pub async fn an_owner_counts_up_and_down_across_threads<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, scene.name.clone());
    let owner = a.owner();
    let first = owner.lock(&name).lease(LEASE).await.unwrap();
    let (same_owner, same_name) = (owner.clone(), name.clone());
    let second = tokio::spawn(async move { same_owner.lock(&same_name).await });
    let second = second.await.unwrap().unwrap();
    assert_eq!((second.hold_count(), second.fence()), (2, first.fence()));
    assert!(is_busy(&a.owner(), &name).await && is_busy(&*a, &name).await);

    let count_at = async |client: &crate::Client| {
        client
            .info(&name)
            .await
            .unwrap()
            .unwrap()
            .holder()
            .unwrap()
            .count
    };
    assert_eq!(count_at(&a).await, 2);
    eventually("a renewal carries the count", async || {
        count_at(&b).await == 2
    })
    .await;

    std::thread::spawn(move || drop(first)).join().unwrap();
    assert!(second.hold_count() == 1 && is_busy(&*b, &name).await);
    second.extend(LEASE).await.unwrap();
    assert!(!can_read(&*b, &name).await);
    second.unlock().await.unwrap();
    assert!(!is_busy(&*b, &name).await);
}

pub async fn concurrent_calls_of_one_owner_share_the_hold<R: Rig>(scene: Scene<R>) {
    let (owner, name) = (scene.client().await.owner(), &scene.name);
    let (waited, tried) = tokio::try_join!(owner.lock(name), owner.try_lock(name)).unwrap();
    assert_eq!(
        (waited.hold_count(), waited.fence()),
        (2, tried.unwrap().fence())
    );
}

pub async fn reentry_lengthens_a_fixed_lease_and_never_shortens_it<R: Rig>(scene: Scene<R>) {
    let (owner, name) = (scene.client().await.owner(), &scene.name);
    let outer = owner.lock(name).lease(LEASE).renew(false).await.unwrap();
    drop(
        owner
            .lock(name)
            .lease(millis(10))
            .renew(false)
            .await
            .unwrap(),
    );
    let renewing = owner.lock(name).lease(LEASE).await.unwrap();
    stays_held(&outer, 2 * LEASE).await;
    drop(renewing);
    soon("the lease is fixed again", outer.lost()).await;

    let outer = owner.lock(name).lease(LEASE).renew(false).await.unwrap();
    drop(owner.lock(name).lease(secs(20)).renew(false).await.unwrap());
    assert!(outer.remaining() > secs(6));
}

pub async fn waiting_for_oneself_says_so<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    let _guard = a.lock(name).await.unwrap();
    let own = a.lock(name).wait(millis(20)).await.unwrap_err().to_string();
    assert!(
        own.contains("with_lock") && own.contains("owner()"),
        "{own}"
    );
    let other = b.lock(name).wait(millis(20)).await.unwrap_err();
    assert_matches!(
        other,
        Error::Timeout {
            held_by_this_task: false,
            ..
        }
    );
}

pub async fn with_lock_drops_its_body_on_loss<R: Rig>(scene: Scene<R>) {
    struct Dropped<'a>(&'a AtomicBool);
    impl Drop for Dropped<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let ([a, b], dropped) = (scene.clients().await, AtomicBool::new(false));
    let work = a.with_lock(&scene.name, async |_| {
        let _witness = Dropped(&dropped);
        b.force_unlock(&scene.name).await.unwrap();
        loop {
            yield_now().await;
        }
    });
    assert!(is_lost(&soon("the body is dropped", work).await));
    assert!(dropped.load(SeqCst));

    let overrun = a.lock(&scene.name).lease(LEASE / 2).renew(false);
    assert!(is_lost(
        &overrun.run(async |_| std::thread::sleep(LEASE / 2)).await
    ));
}

pub async fn with_lock_keeps_its_value_when_the_release_fails<R: Rig>(scene: Scene<R>) {
    let a = scene.client_with(Config::default().timeout(secs(1))).await;
    let work = a.with_lock(&scene.name, async |_| {
        a.link.cut();
        42
    });
    assert_eq!(work.await, Ok(42));
    a.link.heal();
    scene.is_left_clean().await;
}
