//! A real process that is frozen, ends, or is handed a lock.

use std::path::Path;

use futures_util::future::join_all;
use lock_core::DistributedLockExt;
use rustix::process::Signal;
use tempfile::NamedTempFile;

use super::is_busy;
use crate::child::{Child, Part};
use crate::{LEASE, RemoteRig, Scene, soon};

pub async fn a_frozen_process_finds_its_lock_lost<R: RemoteRig>(scene: Scene<R>) {
    let (b, mut child) = (
        scene.client().await,
        Child::start(&scene, Part::Hold, Path::new("")),
    );
    let fence: u64 = child.hear().await.parse().unwrap();
    child.signal(Signal::STOP);
    let next = b.lock(&scene.name).await.unwrap();
    assert!(next.fence() > fence);
    child.cue().await;
    child.signal(Signal::CONT);
    assert_eq!(
        child.hear().await,
        "false false",
        "whether it is held, and can be released"
    );
    child.succeeds().await;
    next.unlock().await.unwrap();
}

pub async fn a_process_that_exits_frees_its_lock_within_a_lease<R: RemoteRig>(scene: Scene<R>) {
    let (b, mut child) = (
        scene.client().await,
        Child::start(&scene, Part::Exit, Path::new("")),
    );
    child.hear().await;
    assert!(is_busy(&*b, &scene.name).await);
    child.cue().await;
    child.succeeds().await;
    assert!(
        b.info(&scene.name)
            .await
            .unwrap()
            .is_none_or(|info| info.time_left.unwrap() <= LEASE)
    );
    assert!(b.lock(&scene.name).wait(2 * LEASE).await.is_ok());
}

pub async fn the_end_of_main_frees_every_lock<R: RemoteRig>(scene: Scene<R>) {
    for _ in 0..3 {
        let mut child = Child::start(&scene, Part::Return, Path::new(""));
        assert_eq!(child.hear().await, "holding");
        child.succeeds().await;
        assert_eq!(scene.rig.traces(&scene.name), [""; 0]);
    }
}

pub async fn one_of_two_processes_redeems_a_ticket<R: RemoteRig>(scene: Scene<R>) {
    let (a, file) = (scene.client().await, NamedTempFile::new().unwrap());
    let mut children = [(); 2].map(|()| Child::start(&scene, Part::Redeem, file.path()));
    for child in &mut children {
        assert_eq!(child.hear().await, "ready");
    }
    let guard = a.lock(&scene.name).await.unwrap();
    let earlier = guard.fence();
    std::fs::write(&file, guard.into_ticket().await.unwrap().to_string()).unwrap();
    join_all(children.iter_mut().map(Child::cue)).await;
    let mut words = join_all(children.iter_mut().map(Child::hear)).await;
    words.sort();
    assert!(words[0].parse::<u64>().unwrap() > earlier && words[1] == "lost");
    assert!(is_busy(&*a, &scene.name).await);
    for mut child in children {
        child.cue().await;
        child.succeeds().await;
    }
    drop(soon("the lock is free", a.lock(&scene.name)).await.unwrap());
}
