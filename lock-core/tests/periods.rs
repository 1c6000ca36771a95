//! `once_per` runs once in each period, on paused time.

use std::time::{Duration, SystemTime};

use lock_core::memory::MemoryServer;
use lock_core::{Config, DistributedLock, DistributedLockExt, Engine, Holder, millis, secs};
use tokio::time::{Instant, sleep, sleep_until};

const PERIOD: Duration = secs(4);
const DAY: Duration = secs(86_400);

/// A server whose clock is on a boundary of every period here.
struct Fleet {
    server: MemoryServer,
    started: Instant,
}

impl Fleet {
    fn new() -> Self {
        let server = MemoryServer::new();
        server.set_clock(SystemTime::UNIX_EPOCH + 20_000 * DAY);
        let started = Instant::now();
        Self { server, started }
    }

    async fn client(&self, config: Config) -> Engine {
        Engine::connect(&self.server, config).await.unwrap()
    }

    /// The number of the period in which the job ran, if it did.
    async fn run(&self, locks: &Engine, period: Duration) -> Option<u128> {
        let job = async |_: &_| self.started.elapsed().as_millis() / period.as_millis();
        locks.once_per("job", period, job).await.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn calls_on_the_boundary_or_early_and_late_in_turns_each_have_their_period() {
    for skews in [[0, 0], [-100, 100], [100, -100], [100, -900]] {
        let fleet = Fleet::new();
        let (a, b) = (
            fleet.client(Config::default()).await,
            fleet.client(Config::default()).await,
        );
        for (number, skew) in (1..8).zip(skews.iter().cycle()) {
            sleep_until(fleet.started + millis((number * 4000 + skew) as u64)).await;
            let (first, second) = tokio::join!(fleet.run(&a, PERIOD), fleet.run(&b, PERIOD));
            assert_eq!(first.xor(second), Some(number as u128), "{skews:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_still_running_keeps_the_next_period_from_starting() {
    let fleet = Fleet::new();
    let (a, b) = (
        fleet.client(Config::default()).await,
        fleet.client(Config::default()).await,
    );
    let _running = a.try_lock("job").once_per(PERIOD).await.unwrap().unwrap();
    sleep(PERIOD).await;
    assert_eq!(fleet.run(&b, PERIOD).await, None);
    assert!(fleet.started.elapsed() < PERIOD + PERIOD / 2);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_has_run_or_skipped_a_period_writes_it_back() {
    for (is_witness, grace) in [(false, 10), (true, 10), (false, 0)] {
        let (fleet, config) = (Fleet::new(), Config::default().recovery_grace(secs(grace)));
        let mut locks = fleet.client(config.clone()).await;
        assert_eq!(fleet.run(&locks, DAY).await, Some(0));
        if is_witness {
            locks.close().await.unwrap();
            locks = fleet.client(config.clone()).await;
            assert_eq!(fleet.run(&locks, DAY).await, None);
        }
        sleep(secs(100)).await;
        fleet.server.flush();
        assert_eq!(fleet.run(&locks, DAY).await, None);
        fleet.server.flush();
        sleep(secs(3)).await;
        assert_eq!(fleet.run(&fleet.client(config).await, DAY).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_period_stays_when_its_job_ends_just_after_a_loss() {
    let fleet = Fleet::new();
    let locks = fleet.client(Config::default()).await;
    let guard = locks.try_lock("job").once_per(DAY).await.unwrap().unwrap();
    fleet.server.flush();
    drop(guard);
    locks.close().await.unwrap();
    assert_eq!(
        fleet.run(&fleet.client(Config::default()).await, DAY).await,
        None
    );
}

#[tokio::test(start_paused = true)]
async fn a_finished_period_is_no_holder_and_stays_given_back_once_it_is_broken() {
    let fleet = Fleet::new();
    let (locks, operator) = (
        fleet.client(Config::default()).await,
        fleet.client(Config::default()).await,
    );
    fleet.run(&locks, DAY).await.unwrap();
    let info = operator.info("job").await.unwrap().unwrap();
    assert!(matches!(info.holders[..], [Holder::FinishedPeriod(_)]) && info.holder().is_none());
    operator.force_unlock("job").await.unwrap();
    sleep(millis(1)).await;
    fleet.server.flush();
    assert_eq!(fleet.run(&locks, DAY).await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_a_hold_at_least_has_turned_away_writes_it_back() {
    let fleet = Fleet::new();
    let connect = || fleet.client(Config::default());
    let (holder, witness) = (connect().await, connect().await);
    drop(holder.lock("a").hold_at_least(secs(60)).await.unwrap());
    holder.close().await.unwrap();
    assert!(witness.try_lock("a").await.unwrap().is_none());
    sleep(secs(1)).await;
    fleet.server.flush();
    connect()
        .await
        .lock("a")
        .wait(secs(60))
        .await
        .map(drop)
        .unwrap();
    assert!(fleet.started.elapsed() >= secs(60));
}
