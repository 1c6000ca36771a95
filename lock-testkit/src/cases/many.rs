//! `lock_all`.

use std::assert_matches;

use lock_core::{DistributedLockExt, Error, millis, secs};

use super::{is_busy, is_lost, is_timeout};
use crate::{LEASE, Rig, Scene, soon};

pub async fn all_or_none_are_taken<R: Rig>(scene: Scene<R>) {
    let ([a, b], names) = (scene.clients().await, [1, 2, 3].map(|n| scene.named(n)));
    let middle = b.lock(&names[1]).await.unwrap();
    assert!(a.lock_all(&names).if_free().await.unwrap().is_none());
    assert!(is_timeout(&a.lock_all(&names).wait(millis(100)).await));
    for name in [&names[0], &names[2]] {
        drop(soon("the others are free", b.lock(name)).await.unwrap());
    }

    drop(middle);
    let all = a.lock_all(names.iter().rev().chain(&names)).await.unwrap();
    for name in &names {
        assert!(is_busy(&*b, name).await);
    }
    all.unlock().await.unwrap();
    scene.is_left_clean().await;
}

pub async fn one_fence_is_above_every_earlier_and_below_every_later<R: Rig>(scene: Scene<R>) {
    let ([a, b], names) = (scene.clients().await, [1, 2, 3, 4].map(|n| scene.named(n)));
    let last = b.lock(&names[3]).await.unwrap();
    let earlier = last.fence();
    let release = async {
        let waits = async || b.info(&names[3]).await.unwrap().unwrap().waiters == 1;
        crate::eventually("it waits for the last name", waits).await;
        drop(last);
    };
    let all = tokio::join!(a.lock_all(&names).into_future(), release)
        .0
        .unwrap();
    let fence = all.fence();
    assert!(fence > earlier);
    for name in &names {
        assert_eq!(
            b.info(name).await.unwrap().unwrap().holder().unwrap().fence,
            fence
        );
    }
    all.unlock().await.unwrap();
    for name in &names {
        assert!(b.lock(name).await.unwrap().fence() > fence);
    }
}

pub async fn the_loss_of_one_name_is_the_loss_of_all<R: Rig>(scene: Scene<R>) {
    let ([a, b], names) = (scene.clients().await, [1, 2, 3].map(|n| scene.named(n)));
    let all = a.lock_all(&names).await.unwrap();
    b.force_unlock(&names[2]).await.unwrap();
    soon("the holder is told", all.lost()).await;
    assert!(!all.is_held() && is_lost(&all.extend(secs(30)).await));
    let name = names[2].clone();
    assert_eq!(all.unlock().await, Err(Error::Lost { name }));
    scene.is_left_clean().await;
}

pub async fn a_name_that_expires_during_the_wait_is_taken_again<R: Rig>(scene: Scene<R>) {
    let ([a, b], names) = (scene.clients().await, [1, 2].map(|n| scene.named(n)));
    let _blocker = b
        .lock(&names[1])
        .lease(2 * LEASE)
        .renew(false)
        .await
        .unwrap();
    let all = soon("it enters", a.lock_all(&names).lease(LEASE).renew(false))
        .await
        .unwrap();
    assert!(all.remaining() > LEASE / 2, "{all:?}");
}

pub async fn each_of_many_names_reenters<R: Rig>(scene: Scene<R>) {
    let ([a], names) = (scene.clients().await, [1, 2, 3].map(|n| scene.named(n)));
    let nested = a.with_lock(&names[1], async |outer| {
        let inner = a.lock_all(&names).run(async |all| {
            for name in &names {
                assert_eq!(
                    a.try_lock(name).await.unwrap().unwrap().fence(),
                    all.fence()
                );
            }
            all.fence()
        });
        assert_eq!(inner.await, Ok(outer.fence()));
        assert!(outer.is_held());
    });
    nested.await.unwrap();
    scene.is_left_clean().await;
}

pub async fn too_many_names_or_none_are_refused<R: Rig>(scene: Scene<R>) {
    let [a] = scene.clients().await;
    let (before, too_many) = (a.link.requests(), (0..10_001).map(|n| scene.named(n)));
    for names in [
        too_many.collect(),
        vec![],
        vec![scene.named(1), String::new()],
    ] {
        assert_matches!(a.lock_all(names).await, Err(Error::Invalid(_)));
    }
    assert_eq!(a.link.requests(), before);
}
