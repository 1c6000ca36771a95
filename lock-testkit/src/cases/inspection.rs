//! `info`, `list`, `force_unlock` and prefixes.

use std::time::SystemTime;

use lock_core::{Config, DistributedLockExt, secs};

use super::{is_busy, is_lost, wait_in_task};
use crate::{Rig, Scene, soon};

pub async fn info_describes_the_holder_and_the_queue<R: Rig>(scene: Scene<R>) {
    let ([a, b], name) = (scene.clients().await, &scene.name);
    assert_eq!(a.info(name).await, Ok(None));
    let label = "import \"42\"\n\0 ünï";
    let guard = a.lock(name).label(label).await.unwrap();
    let _waiters = [wait_in_task(&b, name), wait_in_task(&b, name)];
    scene.queue_reaches(&*a, 1).await;

    for client in [&a, &b] {
        let info = client.info(name).await.unwrap().unwrap();
        assert_eq!((&info.name, info.holders.len()), (name, 1));
        assert!(
            info.time_left
                .is_some_and(|left| left > secs(15) && left <= secs(30))
        );
        let hold = info.holder().unwrap();
        assert_eq!(
            (hold.pid, hold.count, hold.fence),
            (std::process::id(), 1, guard.fence())
        );
        assert_eq!(hold.label.as_deref(), Some(label));
        assert!(!hold.host.is_empty() && !hold.thread.is_empty());
        assert!(hold.address.parse::<std::net::IpAddr>().is_ok());
        let now = SystemTime::now();
        assert!((now - secs(30)..now + secs(1)).contains(&hold.held_since));
    }
}

pub async fn list_takes_its_prefix_as_plain_text<R: Rig>(scene: Scene<R>) {
    let [a, b] = scene.clients().await;
    let suffixes = ["*", "*1", "?", "[a]", "\\", "a", "b", "c", "d", "{e}"];
    let mut guards = Vec::new();
    for suffix in suffixes.iter().rev() {
        guards.push(a.lock(&scene.named(suffix)).await.unwrap());
    }
    let listed = async |prefix: &str| {
        let locks = b.list(&scene.named(prefix)).await.unwrap();
        let suffix = |lock: lock_core::LockInfo| lock.name[scene.name.len() + 1..].to_owned();
        locks.into_iter().map(suffix).collect::<Vec<_>>()
    };
    assert_eq!(listed("").await, suffixes);
    assert_eq!(listed("*").await, ["*", "*1"]);
    assert_eq!(listed("[a]").await, ["[a]"]);
    assert_eq!(listed("\\").await, ["\\"]);
    assert_eq!(listed("z").await, [""; 0]);
}

pub async fn force_unlock_tells_the_holder_and_lets_the_next_in<R: Rig>(scene: Scene<R>) {
    let ([a, b, operator], name) = (scene.clients().await, &scene.name);
    assert_eq!(operator.force_unlock(name).await, Ok(None));
    let guard = a.lock(name).label("stuck").await.unwrap();
    let waiter = wait_in_task(&b, name);
    scene.queue_reaches(&*a, 1).await;

    let broken = operator.force_unlock(name).await.unwrap().unwrap();
    assert_eq!(broken.holder().unwrap().label.as_deref(), Some("stuck"));
    // Its next renewal is much further off than this.
    tokio::time::timeout(secs(4), guard.lost())
        .await
        .expect("the holder should be told");
    let next = soon("the waiter enters", waiter).await.unwrap().unwrap();
    assert!(next.fence() > guard.fence() && is_lost(&guard.unlock().await));

    b.force_unlock(name).await.unwrap();
    assert!(!next.is_held());
    scene.is_left_clean().await;
}

pub async fn prefixes_keep_locks_apart<R: Rig>(scene: Scene<R>) {
    // A quorum that cannot reach all its nodes lets a new prefix wait for one grace.
    let config = Config::default().prefix("other*:").recovery_grace(secs(2));
    let (a, b) = (scene.client().await, scene.client_with(config).await);
    let _ours = a.lock(&scene.name).await.unwrap();
    let _theirs = b.lock(&scene.name).label("theirs").await.unwrap();
    assert!(is_busy(&*b, &scene.name).await);
    let listed = b.list("").await.unwrap();
    let labels: Vec<_> = listed
        .iter()
        .map(|lock| lock.holder().unwrap().label.as_deref())
        .collect();
    assert_eq!(labels, [Some("theirs")]);
}
