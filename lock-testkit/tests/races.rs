//! Rare orders of events and odd clocks, each in its smallest form, on memory servers and paused time.

use std::sync::Arc;
use std::time::SystemTime;

use distlock::prelude::*;
use distlock::{Config, Quorum, Redlock};
use lock_core::Engine;
use lock_core::memory::MemoryServer;
use lock_testkit::{Link, MemoryRig, Rig, Scene};
use tokio::time::{Instant, sleep, timeout};

#[tokio::test(start_paused = true)]
async fn a_task_does_not_inherit_the_longer_lease_of_one_that_gave_up() {
    let scene = Scene::new(Arc::new(MemoryRig::start()));
    let (client, name) = (scene.client().await, &scene.name);
    client.link.hold_replies();
    let gives_up = timeout(millis(1), client.lock(name).lease(secs(600)));
    let stays = async { client.lock(name).lease(secs(5)).await };
    let lose_the_grant = async {
        sleep(millis(2)).await;
        client.link.cut();
        sleep(millis(1)).await;
        client.link.heal();
    };
    let (gave_up, guard, ()) = tokio::join!(biased; gives_up, stays, lose_the_grant);
    assert!(gave_up.is_err() && guard.is_ok());
    let time_left = client.info(name).await.unwrap().unwrap().time_left;
    assert!(time_left <= Some(secs(5)), "{time_left:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_clock_is_hours_ahead_does_not_stop_a_periodic_job() {
    let nodes = [(); 3].map(|()| MemoryServer::new());
    nodes[0].set_clock(SystemTime::now() + secs(7200));
    let locks = Redlock::connect(Quorum::from_iter(nodes), Config::default());
    let (locks, period) = (locks.await.unwrap(), secs(60));
    for _ in 0..3 {
        let run = locks.once_per("job", period, async |_| ()).await;
        assert_eq!(run, Ok(Some(())));
        sleep(2 * period + secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_keeps_its_length_when_clients_and_server_disagree_by_an_hour() {
    let (now, hour, lease) = (SystemTime::now(), secs(3600), secs(10));
    for time in [now - hour, now + hour] {
        let server = MemoryServer::new();
        server.set_clock(time);
        let connect = async || Engine::connect(&server, Config::default()).await.unwrap();
        let holder = connect().await;
        // A client's clock counts from its start, so these two are an hour apart as well.
        sleep(hour).await;
        let (rival, started) = (connect().await, Instant::now());
        let _guard = holder.lock("a").lease(lease).renew(false).await.unwrap();
        let _next = rival.lock("a").wait(hour).await.unwrap();
        let waited = started.elapsed();
        assert!(lease <= waited && waited < lease + millis(10), "{waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_starts_with_two_of_five_down_still_needs_three() {
    let nodes = [(); 5].map(|()| MemoryServer::new());
    let founder = Redlock::connect(Quorum::from_iter(nodes.clone()), Config::default());
    founder.await.unwrap();
    let links = [(); 5].map(|()| Link::new());
    links[..2].iter().for_each(Link::cut);
    let quorum = links.iter().zip(nodes).map(|(l, node)| l.in_process(node));
    let locks = Redlock::connect(Quorum::from_iter(quorum), Config::default());
    let locks = locks.await.unwrap();
    assert!(locks.try_lock("a").await.unwrap().is_some());
    links[2].cut();
    assert!(locks.try_lock("b").await.unwrap_err().is_unreachable());
}

#[tokio::test(start_paused = true)]
async fn two_tasks_on_one_thread_exclude_each_other() {
    let locks = distlock::connect("memory://").await.unwrap();
    let (other, started) = (locks.clone(), Instant::now());
    let holder =
        tokio::spawn(async move { other.with_lock("a", async |_| sleep(secs(5)).await).await });
    sleep(secs(1)).await;
    let guard = locks.lock("a").await.unwrap();
    assert_eq!((started.elapsed(), guard.hold_count()), (secs(5), 1));
    assert_eq!(holder.await.unwrap(), Ok(()));
}
