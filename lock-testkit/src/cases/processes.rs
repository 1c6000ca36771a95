//! Many real processes at once.

use crate::child::{Child, INCREMENTS, Part};
use crate::{RemoteRig, Scene};

pub async fn eight_processes_lose_no_update<R: RemoteRig>(scene: Scene<R>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "0 0").unwrap();
    let mut children = [(); 8].map(|()| Child::start(&scene, Part::Increment, file.path()));
    for child in &mut children {
        assert_eq!(child.hear().await, "ready");
    }
    for child in &mut children {
        child.cue().await;
    }
    for child in children {
        child.succeeds().await;
    }
    let text = std::fs::read_to_string(&file).unwrap();
    assert_eq!(text.split(' ').next().unwrap().parse(), Ok(8 * INCREMENTS));
}
