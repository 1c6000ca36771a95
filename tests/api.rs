//! The public surface, on `memory://`.

use std::assert_matches;
use std::sync::Arc;

use distlock::prelude::*;
use distlock::{Config, Error, Guard, MemoryLock, Owner};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

#[tokio::test]
async fn guards_and_futures_can_be_sent_to_other_tasks() {
    fn is_shareable<T: Send + Sync + 'static>() {}
    is_shareable::<(Guard, Owner, Error, Config, Arc<dyn DistributedLock>)>();

    #[async_trait::async_trait]
    trait Handler {
        async fn handle(&self, name: &str) -> distlock::Result<u32>;
    }

    #[async_trait::async_trait]
    impl Handler for Arc<dyn DistributedLock> {
        async fn handle(&self, name: &str) -> distlock::Result<u32> {
            let nested = self.with_lock(name, async |_| {
                self.lock(name).run(async |guard| guard.hold_count()).await
            });
            nested.await?
        }
    }

    let locks = distlock::connect("memory://").await.unwrap();
    let task = tokio::spawn(async move {
        let guard = locks.try_lock(&format!("order:{}", 42)).await?.unwrap();
        tokio::select! {
            () = guard.lost() => panic!("it was lost"),
            extended = guard.extend(secs(60)) => extended?,
        }
        guard.unlock().await?;
        locks.handle("order:42").await
    });
    assert_eq!(task.await.unwrap(), Ok(2));
}

#[tokio::test]
async fn the_other_kinds_can_be_used_in_spawned_tasks() {
    let locks = distlock::connect("memory://").await.unwrap();
    let task = tokio::spawn(async move {
        let mut writer = locks.lock_all([format!("a{}", 1), "b".into()]).await?;
        writer.downgrade().await?;
        let ticket = writer.into_ticket().await?;
        let _reader = locks.redeem(&ticket).await?;
        let _permit = locks.semaphore("gpu", 2).acquire(1).await?;
        let _leader = locks.election("leader").campaign("me").await?;
        locks
            .read("b")
            .run(async |_| locks.force_unlock("gpu").await)
            .await??;
        locks
            .once_per("job", secs(60), async |_| {
                locks.list("").await.unwrap().len()
            })
            .await
    });
    assert_eq!(task.await.unwrap(), Ok(Some(4)));
}

#[tokio::test(start_paused = true)]
async fn a_job_runs_once_a_day_for_a_month() {
    let (replica, day) = (MemoryLock::new(), secs(24 * 3600));
    let mut runs = 0;
    for _ in 0..30 * 24 {
        runs += replica
            .client()
            .once_per("job", day, async |_| ())
            .await
            .unwrap()
            .iter()
            .count();
        sleep(day / 24).await;
    }
    // The first and the last hour may each be in a day of their own.
    assert!((30..=31).contains(&runs), "{runs}");
}

#[tokio::test(start_paused = true)]
async fn a_hold_lasts_from_its_least_to_its_most() {
    let (locks, start) = (MemoryLock::new(), Instant::now());
    drop(locks.lock("job").hold_at_least(secs(100)).await.unwrap());
    let guard = locks
        .lock("job")
        .wait(secs(200))
        .hold_at_most(secs(1000))
        .await
        .unwrap();
    assert_eq!(start.elapsed().as_secs(), 100);
    guard.lost().await;
    assert_eq!(start.elapsed().as_secs(), 1099);
    let _next = locks.client().lock("job").await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 1100);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_passed_one_of_many_names_gets_a_greater_fence() {
    let locks = MemoryLock::new();
    let both = locks.with_lock("a", async |_| {
        locks.lock_all(["a", "b"]).await.unwrap().fence()
    });
    let (both, next) = tokio::join!(biased; both, locks.lock("a"));
    assert!(next.unwrap().fence() > both.unwrap());
}

#[cfg(feature = "blocking")]
#[test]
fn a_blocking_guard_in_a_thread_local_is_released_with_its_thread() {
    use distlock::blocking;

    thread_local!(static KEPT: std::cell::OnceCell<blocking::Guard> = const { std::cell::OnceCell::new() });
    let locks = blocking::connect("memory://").unwrap();
    let other = locks.clone();
    let keep = move || KEPT.with(|kept| kept.get_or_init(|| other.lock("job").unwrap()).fence());
    let fence = std::thread::spawn(keep).join().unwrap();
    assert!(locks.try_lock("job").unwrap().unwrap().fence() > fence);
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn json_carries_a_ticket_as_one_string() {
    let locks = MemoryLock::new();
    let ticket = locks
        .lock("job")
        .await
        .unwrap()
        .into_ticket()
        .await
        .unwrap();
    let json = serde_json::to_value(&ticket).unwrap();
    assert_eq!(json, ticket.to_string());
    assert!(!format!("{ticket:?}").contains(json.as_str().unwrap()));
    assert!(
        locks
            .redeem(&serde_json::from_value(json).unwrap())
            .await
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn a_day_of_renewals_passes_under_paused_time() {
    let locks = MemoryLock::new();
    let guard = locks.lock("job").await.unwrap();
    sleep(secs(24 * 3600)).await;
    assert!(guard.is_held());

    let asked = Instant::now();
    let error = locks.client().lock("job").await.unwrap_err();
    assert_matches!(error, Error::Timeout { .. });
    assert_eq!(asked.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_test_can_expire_a_lock() {
    let locks = MemoryLock::new();
    let work = locks.with_lock("job", async |_| {
        locks.expire("job");
        sleep(secs(1)).await;
    });
    assert_eq!(work.await, Err(Error::Lost { name: "job".into() }));
    assert!(locks.try_lock("job").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_test_can_start_an_outage() {
    let locks = MemoryLock::new();
    let (guard, started) = (locks.lock("job").await.unwrap(), Instant::now());
    locks.start_outage();
    assert!(locks.try_lock("other").await.unwrap_err().is_unreachable());
    guard.lost().await;
    assert_eq!(
        started.elapsed().as_millis() / 10,
        989,
        "the grace, less 1% and 2 ms"
    );

    locks.end_outage();
    assert!(locks.lock("job").await.unwrap().fence() > guard.fence());
}

#[tokio::test(start_paused = true)]
async fn work_that_ended_in_time_counts_though_its_release_comes_after_the_lease() {
    let locks = MemoryLock::new();
    let work = locks
        .lock("job")
        .lease(millis(200))
        .run(async |_| locks.start_outage());
    let heal = async {
        sleep(millis(500)).await;
        locks.end_outage();
    };
    assert_eq!(tokio::join!(work, heal).0, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_holder_survives_a_restart_and_others_wait_for_the_grace() {
    let (locks, started) = (MemoryLock::new(), Instant::now());
    let guard = locks.lock("job").await.unwrap();
    locks.restart();
    let tried = locks.try_lock("other").await;
    assert_matches!(tried, Err(Error::Recovering { .. }));

    let _other = locks.lock("other").await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 10);
    assert!(guard.is_held() && locks.client().try_lock("job").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn tasks_that_never_pause_still_let_another_client_in() {
    let locks = MemoryLock::new();
    for _ in 0..2 {
        let locks = locks.clone();
        tokio::spawn(async move {
            loop {
                let _guard = locks.lock("job").await.unwrap();
                tokio::task::yield_now().await;
            }
        });
    }
    tokio::task::yield_now().await;
    assert!(locks.client().lock("job").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_polled_late_gets_a_fresh_guard() {
    let locks = MemoryLock::new();
    let mut call = locks.lock("job").lease(secs(3)).renew(false).into_future();
    assert!((&mut call).now_or_never().is_none());
    sleep(secs(2)).await;
    assert!(call.await.unwrap().remaining() > secs(2));
}

#[tokio::test]
async fn bad_settings_are_refused() {
    let config = Config::default;
    let bad = [
        config().lease(millis(9)),
        config().timeout(secs(0)),
        config().connect_timeout(std::time::Duration::MAX),
        config().recovery_grace(millis(10)),
        config().prefix("x".repeat(1025)),
    ];
    for config in bad {
        let result = distlock::connect_with("memory://", config).await;
        assert_matches!(result, Err(Error::Invalid(_)));
    }
}

/// A guard trusts its server for one grace at most, so its time shows which grace is in force.
#[tokio::test]
async fn the_grace_of_the_url_wins_over_the_config() {
    let config = || Config::default().recovery_grace(secs(5));
    let url = "memory://?recovery_grace=0";
    let locks = distlock::connect_with(url, config()).await.unwrap();
    assert!(locks.lock("job").await.unwrap().remaining() > secs(5));
    #[cfg(feature = "blocking")]
    {
        let locks = distlock::blocking::connect_with(url, config()).unwrap();
        assert!(locks.lock("job").unwrap().remaining() > secs(5));
    }
    let locks = distlock::connect_with("memory://", config()).await.unwrap();
    assert!(locks.lock("job").await.unwrap().remaining() <= secs(5));
}

/// Each of these is checked when the tests are built without its feature, as CI does.
#[tokio::test]
async fn a_url_that_needs_a_feature_names_it() {
    let urls = [
        ("redis://HOST?driver=neither", "`driver`"),
        #[cfg(not(any(feature = "redis", feature = "fred")))]
        ("redis://HOST", "`redis` or `fred` feature"),
        #[cfg(not(feature = "fred"))]
        ("redis://HOST?driver=fred", "`fred` feature"),
        #[cfg(not(feature = "redis"))]
        ("redis://HOST?driver=redis", "`redis` feature"),
        #[cfg(not(feature = "redlock"))]
        ("redlock://HOST", "`redlock` feature"),
        #[cfg(all(any(feature = "redis", feature = "fred"), not(feature = "tls")))]
        ("rediss://HOST", "`tls` feature"),
    ];
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (url, hint) in urls {
        let url = url.replace("HOST", &unused.local_addr().unwrap().to_string());
        let error = distlock::connect(&url).await.unwrap_err();
        assert_matches!(&error, Error::Invalid(why) if why.contains(hint),
            "{url}: {error}");
    }
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn json_carries_the_fence_as_a_string() {
    let locks = MemoryLock::new();
    let guard = locks.lock("job").await.unwrap();
    let info = locks.info("job").await.unwrap().unwrap();
    let json = serde_json::to_value(&info).unwrap();
    assert_eq!(json["holders"][0]["fence"], guard.fence().to_string());
    assert_eq!(
        serde_json::from_value::<distlock::LockInfo>(json).unwrap(),
        info
    );
}
