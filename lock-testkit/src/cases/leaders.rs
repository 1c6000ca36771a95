//! Elections.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use lock_core::{DistributedLockExt, Error, Leader, Result};

use crate::{LEASE, Rig, Scene, soon};

/// The next leader, after any moment in which there is none.
async fn next_leader(changes: &mut BoxStream<'_, Result<Option<Leader>>>) -> (String, u64) {
    loop {
        if let Some(leader) = soon("a change is seen", changes.next())
            .await
            .unwrap()
            .unwrap()
        {
            return (leader.value, leader.fence);
        }
    }
}

pub async fn successors_follow_a_resignation_and_a_crash<R: Rig>(scene: Scene<R>) {
    let ([a, b, c, observer], name) = (scene.clients().await, &scene.name);
    let mut changes = observer.election(name).observe();
    assert_eq!(changes.next().await, Some(Ok(None)));
    let first = a.election(name).campaign("a").await.unwrap();
    assert_eq!(next_leader(&mut changes).await, ("a".into(), first.fence()));

    let resign = async {
        scene.queue_reaches(&*a, 1).await;
        first.unlock().await.unwrap();
    };
    let campaign = soon("b leads", b.election(name).campaign("b").lease(LEASE));
    let second = tokio::join!(campaign, resign).0.unwrap();
    assert_eq!(
        next_leader(&mut changes).await,
        ("b".into(), second.fence())
    );

    b.link.cut();
    let third = soon("c leads", c.election(name).campaign("c"))
        .await
        .unwrap();
    assert!(!second.is_held() && third.fence() > second.fence());
    assert_eq!(next_leader(&mut changes).await, ("c".into(), third.fence()));
    drop(third);
    assert_eq!(soon("nobody leads", changes.next()).await, Some(Ok(None)));
}

pub async fn an_observer_goes_on_after_an_outage_and_ends_with_its_client<R: Rig>(scene: Scene<R>) {
    let ([a, observer], name) = (scene.clients().await, &scene.name);
    let mut changes = observer.election(name).observe();
    observer.link.cut();
    assert!(changes.next().await.unwrap().unwrap_err().is_unreachable());
    let leader = a.election(name).campaign("a").await.unwrap();
    observer.link.heal();
    assert_eq!(next_leader(&mut changes).await.1, leader.fence());
    observer.close().await.unwrap();
    assert_eq!(changes.collect::<Vec<_>>().await, [Err(Error::Closed)]);
}
