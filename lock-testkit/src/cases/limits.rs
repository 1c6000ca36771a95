//! The edges of what is accepted.

use std::assert_matches;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{DistributedLockExt, Error, Retry, millis, secs};

use super::is_busy;
use crate::{Rig, Scene};

const THIRTY_DAYS: Duration = secs(30 * 24 * 3600);

pub async fn bad_input_is_refused_before_any_request<R: Rig>(scene: Scene<R>) {
    let (a, name, too_long) = (scene.client().await, &scene.name, "x".repeat(4097));
    let requests = a.link.requests();
    let errors = [
        a.lock("").await.err(),
        a.try_lock(&too_long).await.err(),
        a.info("").await.err(),
        a.list(&too_long).await.err(),
        a.force_unlock(&too_long).await.err(),
        a.lock(name).lease(Duration::ZERO).await.err(),
        a.lock(name).lease(Duration::from_micros(9_999)).await.err(),
        a.lock(name).lease(THIRTY_DAYS + millis(1)).await.err(),
        a.lock(name).lease(Duration::MAX).await.err(),
        a.lock(name).label("x".repeat(1025)).await.err(),
        a.lock(name).retry(Retry::spin(0, millis(1))).await.err(),
        a.lock(name)
            .retry(Retry::jitter(secs(2)..secs(1)))
            .await
            .err(),
    ];
    for (index, error) in errors.iter().enumerate() {
        assert_matches!(error, Some(Error::Invalid(_)), "{index}: {error:?}");
    }
    assert_eq!(a.link.requests(), requests);

    let guard = a.lock(name).await.unwrap();
    assert_matches!(guard.extend(Duration::MAX).await, Err(Error::Invalid(_)));
    assert!(guard.is_held());
}

pub async fn the_greatest_values_work<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let (name, label) = (format!("{:x<4096}", scene.name), "é".repeat(512));
    let retries = [
        Retry::spin(u32::MAX, Duration::MAX),
        Retry::spin_forever(Duration::ZERO),
        Retry::jitter(Duration::ZERO..Duration::MAX),
    ];
    let take = async |(client, retry): (&crate::Client, Retry)| {
        let request = client
            .lock(&name)
            .lease(THIRTY_DAYS)
            .wait(Duration::MAX)
            .label(&label);
        let guard = request.retry(retry).await.unwrap();
        guard.extend(THIRTY_DAYS).await.unwrap();
        let info = b.info(&name).await.unwrap().unwrap();
        assert_eq!(info.holder().unwrap().label.as_ref(), Some(&label));
        assert!(
            info.time_left
                .is_some_and(|left| left > THIRTY_DAYS - secs(60) && left <= THIRTY_DAYS)
        );
    };
    join_all([&a, &b, &a].into_iter().zip(retries).map(take)).await;
    scene.is_left_clean().await;
}

pub async fn odd_names_never_collide<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let odd = [
        "", " ", "\n", "\r\n", "\0", ":", "::", "q", "r", "\u{ff}q", "\u{ff}r", "{", "}", "{}",
        "{a}", "{a}{b}", "}{", "*", "'\"]]--", "%s%d", "é", "e\u{301}", "锁", "قفل", "🔒", "A",
        "a",
    ];
    let names: Vec<String> = odd
        .iter()
        .flat_map(|odd| [scene.named(odd), format!("{odd}{}", scene.name)])
        .collect();
    let mut guards = Vec::new();
    for name in &names {
        guards.push(
            a.try_lock(name)
                .await
                .unwrap()
                .unwrap_or_else(|| panic!("{name:?} collides")),
        );
    }
    for (name, guard) in names.iter().zip(guards) {
        assert!(is_busy(&*b, name).await, "{name:?}");
        assert_eq!(b.info(name).await.unwrap().unwrap().name, *name);
        // The waiter uses the queue's key, and the hand-over the channel.
        let (next, released) = tokio::join!(b.lock(name), guard.unlock());
        assert_eq!((next.unwrap().name(), released), (name.as_str(), Ok(())));
    }
    scene.is_left_clean().await;
}
