//! What calls and guards do around a loss of data, to the millisecond, on paused time.

use std::assert_matches;
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::memory::MemoryServer;
use lock_core::{
    Config, DistributedLock, DistributedLockExt, Engine, Error, MemoryLock, Retry, millis, secs,
};
use tokio::time::{Instant, sleep};

const GRACE: Duration = secs(10);

#[tokio::test(start_paused = true)]
async fn a_pause_does_not_count_against_the_default_wait() {
    let holder = MemoryLock::new();
    let (other, _guard) = (holder.client(), holder.lock("b").await.unwrap());
    holder.restart();
    let started = Instant::now();
    let ends = async |call: lock_core::LockRequest<'_, MemoryLock>| {
        (call.await.map(drop), started.elapsed().as_secs())
    };
    let [free, once, all, busy, busy_of_all, explicit] = futures_util::future::join_all([
        ends(other.lock("free")),
        ends(other.lock("once").retry(Retry::spin(1, millis(1)))),
        ends(other.lock_all(["c", "d"])),
        ends(other.lock("b")),
        ends(other.lock_all(["a", "b"])),
        ends(other.lock("explicit").wait(secs(3))),
    ])
    .await
    .try_into()
    .unwrap();
    assert_eq!(
        [free, once, all],
        [(Ok(()), 10), (Ok(()), 10), (Ok(()), 10)]
    );
    assert_matches!(busy, (Err(Error::Timeout { .. }), 20));
    assert_matches!(busy_of_all, (Err(Error::Timeout { .. }), 20));
    let remaining = secs(7);
    assert_eq!(explicit, (Err(Error::Recovering { remaining }), 3));
}

#[tokio::test(start_paused = true)]
async fn a_try_says_recovering_even_behind_a_parked_waiter() {
    let locks = MemoryLock::new();
    locks.restart();
    let mut parked = locks.lock("a").into_future();
    assert!((&mut parked).now_or_never().is_none());
    sleep(secs(4)).await;
    let error = locks.try_lock("a").await.unwrap_err();
    assert_eq!(error, Error::Recovering { remaining: secs(6) });
    assert!(error.to_string().contains("recovery_grace=0"));
    assert!(parked.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn connecting_waits_for_the_end_of_a_pause() {
    let (server, started) = (MemoryServer::new(), Instant::now());
    server.flush();
    let locks = Engine::connect(&server, Config::default()).await.unwrap();
    assert_eq!(started.elapsed(), GRACE);
    assert!(locks.try_lock("a").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_holder_rides_out_all_but_a_second_of_the_grace_and_no_more() {
    for offset in (0..12_000).step_by(700).map(millis) {
        let locks = MemoryLock::new();
        let guard = locks.lock("a").lease(secs(3600)).await.unwrap();
        sleep(offset).await;
        let started = Instant::now();
        locks.start_outage();
        guard.lost().await;
        assert!(
            (millis(8_890)..GRACE).contains(&started.elapsed()),
            "{offset:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_never_carries_a_guard_past_its_lease() {
    let (locks, started) = (MemoryLock::new(), Instant::now());
    let guard = locks.lock("a").lease(secs(25)).renew(false).await.unwrap();
    guard.lost().await;
    assert!((secs(24)..secs(25)).contains(&started.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_ahead_starts_a_pause_and_costs_no_lock() {
    let server = MemoryServer::new();
    let connect = || Engine::connect(&server, Config::default());
    let (holder, rival) = (connect().await.unwrap(), connect().await.unwrap());
    let guard = holder.lock("a").await.unwrap();
    sleep(secs(9)).await;
    server.set_clock(std::time::SystemTime::now() + secs(9 + 25));
    assert_matches!(rival.try_lock("a").await, Err(Error::Recovering { .. }));
    assert_matches!(rival.lock("a").await, Err(Error::Timeout { .. }));
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn what_nobody_takes_back_is_free_after_the_pause_but_for_its_reservation() {
    let server = MemoryServer::new();
    let locks = Engine::connect(&server, Config::default()).await.unwrap();
    let ticket = locks.lock("ticket").lease(secs(3600)).await.unwrap();
    let ticket = ticket.into_ticket().await.unwrap();
    drop(
        locks
            .lock("reserved")
            .hold_at_least(secs(60))
            .await
            .unwrap(),
    );
    locks.close().await.unwrap();
    server.delete_records();
    let locks = Engine::connect(&server, Config::default()).await.unwrap();
    assert!(locks.try_lock("reserved").await.unwrap().is_none());

    server.set_clock(std::time::SystemTime::now() + secs(5));
    assert_matches!(locks.redeem(&ticket).await, Err(Error::Lost { .. }));
    assert!(locks.try_lock("ticket").await.unwrap().is_some());
    assert!(locks.try_lock("reserved").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_nobody_collects_is_not_renewed() {
    let locks = MemoryLock::new();
    let mut parked = locks.lock("a").into_future();
    assert!((&mut parked).now_or_never().is_none());
    let other = locks.client();
    assert!(other.lock("a").wait(GRACE + millis(10)).await.is_ok());
}
