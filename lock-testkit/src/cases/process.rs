//! A real process that is frozen, or ends.

use std::path::Path;

use lock_core::DistributedLockExt;
use rustix::process::Signal;

use super::is_busy;
use crate::child::{Child, Part};
use crate::{LEASE, RemoteRig, Scene};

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
