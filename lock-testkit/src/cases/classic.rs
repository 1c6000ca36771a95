//! Five contenders, with each way of waiting.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{DistributedLockExt, Error, Retry, millis, secs};
use tokio::time::{Instant, sleep};

use super::is_timeout;
use crate::{Rig, Scene};

/// Counts the contenders that get the lock. Each keeps it for `hold`.
async fn winners<R: Rig>(
    scene: &Scene<R>,
    wait: Option<Duration>,
    retry: Option<Retry>,
    hold: Duration,
) -> usize {
    let clients = scene.clients::<5>().await;
    let contend = clients.iter().map(async |client| {
        let request = client.lock(&scene.name);
        let request = wait
            .into_iter()
            .fold(request, |request, wait| request.wait(wait));
        let request = retry
            .into_iter()
            .fold(request, |request, retry| request.retry(retry));
        match request.run(async |_| sleep(hold).await).await {
            Ok(()) => 1,
            Err(Error::Timeout { .. }) => 0,
            Err(error) => panic!("{error}"),
        }
    });
    join_all(contend).await.into_iter().sum()
}

pub async fn of_five_that_try_once_one_wins<R: Rig>(scene: Scene<R>) {
    let clients = scene.clients::<5>().await;
    for round in 0..20 {
        let name = scene.named(round);
        let tries = clients
            .iter()
            .map(async |client| client.try_lock(&name).await.unwrap());
        assert_eq!(
            join_all(tries).await.iter().flatten().count(),
            1,
            "round {round}"
        );
    }
    scene.is_left_clean().await;
}

pub async fn of_five_that_wait_three_seconds_two_win<R: Rig>(scene: Scene<R>) {
    assert_eq!(winners(&scene, Some(secs(3)), None, secs(2)).await, 2);
}

pub async fn of_five_that_spin_all_win<R: Rig>(scene: Scene<R>) {
    let retry = Retry::spin(100, millis(10));
    assert_eq!(winners(&scene, None, Some(retry), millis(20)).await, 5);
}

pub async fn of_five_that_retry_with_jitter_all_win<R: Rig>(scene: Scene<R>) {
    let retry = Retry::jitter(millis(100)..millis(400));
    assert_eq!(winners(&scene, None, Some(retry), millis(200)).await, 5);
}

pub async fn a_spinner_gives_up_after_its_attempts<R: Rig>(scene: Scene<R>) {
    let holder = scene.client().await;
    let spinner = scene
        .client_with(lock_core::Config::default().wait(millis(1)))
        .await;
    let _guard = holder.lock(&scene.name).await.unwrap();

    let (started, before) = (Instant::now(), spinner.link.requests());
    let result = spinner
        .lock(&scene.name)
        .retry(Retry::spin(5, millis(150)))
        .await;
    assert!(is_timeout(&result), "{result:?}");
    assert!(
        started.elapsed() >= millis(600),
        "the default wait cut it short"
    );
    assert!(
        spinner.link.requests() - before >= 3,
        "it did not ask by itself"
    );
}
