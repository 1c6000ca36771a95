//! `once_per` runs once in each period: on the boundary, with skew, after a crash and through a loss.

use std::assert_matches;
use std::time::{Duration, SystemTime};

use distlock::Holder;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_testkit::Client;
use lock_testkit::servers::Server;
use tokio::time::{Instant, sleep_until};

use crate::contest::*;

on_one_driver![
    calls_exactly_on_the_boundary_run_each_period,
    calls_that_are_late_and_early_in_turns_run_each_period,
    the_period_after_a_crash_runs,
    a_client_remembers_its_period_and_its_reservation_through_a_flush,
    a_client_writes_back_what_it_has_only_seen,
    a_job_that_ends_between_a_loss_and_the_reconnect_keeps_its_period,
    a_period_that_falls_into_a_pause_runs_after_it,
    the_holder_can_give_its_period_back,
    info_tells_what_keeps_a_name_taken,
];

const PERIOD: Duration = secs(4);

/// When the next period begins. The servers run on this machine, and so share its clock.
fn next_boundary(period: Duration) -> Instant {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let into_period = Duration::from_nanos((now.as_nanos() % period.as_nanos()) as u64);
    Instant::now() + period - into_period
}

async fn runs(client: &Client, period: Duration) -> bool {
    let run = client.once_per(NAME, period, async |_| ()).await;
    run.unwrap().is_some()
}

/// Leaves the rest of a `hold_at_least` behind.
async fn reserve(client: &Client) {
    let reserved = client.lock("reserved").hold_at_least(secs(600));
    reserved.await.unwrap().unlock().await.unwrap();
}

/// This month's period has had its run, and the name of [`reserve`] is busy.
async fn both_are_taken(client: &Client) {
    assert!(!runs(client, MONTH).await);
    assert!(client.try_lock("reserved").await.unwrap().is_none());
}

/// Two hosts call at the start of each of four periods, shifted by `skew`.
async fn each_period_runs_once(skew: impl Fn(u32, Instant) -> Instant) {
    let server = Server::start();
    let hosts = clients::<2>(&server.url()).await;
    let (first, mut counts) = (next_boundary(PERIOD), Vec::new());
    for index in 0..4 {
        sleep_until(skew(index, first + index * PERIOD)).await;
        let ran = join_all(hosts.iter().map(|host| runs(host, PERIOD))).await;
        counts.push(ran.into_iter().filter(|ran| *ran).count());
    }
    assert_eq!(counts, [1; 4]);
}

async fn calls_exactly_on_the_boundary_run_each_period() {
    each_period_runs_once(|_, boundary| boundary).await;
}

async fn calls_that_are_late_and_early_in_turns_run_each_period() {
    each_period_runs_once(|index, boundary| match index % 2 {
        0 => boundary + millis(100),
        _ => boundary - millis(100),
    })
    .await;
}

async fn the_period_after_a_crash_runs() {
    let (server, period) = (Server::start(), secs(5));
    let [crashed, next] = clients(&server.url()).await;
    let boundary = next_boundary(period);
    sleep_until(boundary).await;
    let guard = crashed.try_lock(NAME).once_per(period).await.unwrap();
    crashed.link.cut();
    sleep_until(boundary + period).await;
    assert!(runs(&next, period).await);
    assert!(!guard.unwrap().is_held());
}

async fn a_client_remembers_its_period_and_its_reservation_through_a_flush() {
    let server = Server::start();
    let host = client(&server.url()).await;
    assert!(runs(&host, MONTH).await);
    reserve(&host).await;
    server.call::<()>("FLUSHDB");
    assert!(!runs(&host, MONTH).await);
    both_are_taken(&client(&server.url()).await).await;
}

async fn a_client_writes_back_what_it_has_only_seen() {
    let server = Server::start();
    let [gone, witness] = clients(&server.url()).await;
    assert!(runs(&gone, MONTH).await);
    reserve(&gone).await;
    gone.close().await.unwrap();
    both_are_taken(&witness).await;
    // The client looks at what turned it away in the background. This call queues behind that look.
    witness.info(NAME).await.unwrap();
    server.call::<()>("FLUSHDB");
    both_are_taken(&client(&server.url()).await).await;
}

async fn a_job_that_ends_between_a_loss_and_the_reconnect_keeps_its_period() {
    let server = Server::start();
    let [host, other] = clients(&server.url()).await;
    let guard = host.try_lock(NAME).once_per(MONTH).await.unwrap().unwrap();
    host.link.cut();
    server.restart();
    // The release is asked for first.
    let (released, ()) = tokio::join!(biased; guard.unlock(), async { host.link.heal() });
    pause_ends(&other).await;
    assert!(!runs(&other, MONTH).await, "after {released:?}");
}

async fn a_period_that_falls_into_a_pause_runs_after_it() {
    let server = Server::start();
    let [a, b] = clients(&server.url()).await;
    server.call::<()>("FLUSHDB");
    let (a_ran, b_ran) = tokio::join!(runs(&a, MONTH), runs(&b, MONTH));
    assert_ne!(a_ran, b_ran);
}

/// As the command does for a job that it cannot start. No later loss brings the period back.
async fn the_holder_can_give_its_period_back() {
    let server = Server::start();
    let [host, other] = clients(&server.url()).await;
    let guard = host.try_lock(NAME).once_per(MONTH).await.unwrap().unwrap();
    host.force_unlock_hold(NAME, guard.fence()).await.unwrap();
    drop(guard);
    assert_eq!(other.info(NAME).await, Ok(None));
    server.call::<()>("FLUSHDB");
    assert!(runs(&other, MONTH).await);
}

async fn info_tells_what_keeps_a_name_taken() {
    let server = Server::start();
    let [host, other] = clients(&server.url()).await;
    assert!(runs(&host, MONTH).await);
    reserve(&host).await;
    let _ticket = host
        .lock("ticket")
        .await
        .unwrap()
        .into_ticket()
        .await
        .unwrap();
    for observer in [host, other] {
        let locks = observer.list("").await.unwrap();
        assert!(
            locks.iter().all(|lock| lock.holder().is_none()),
            "{locks:?}"
        );
        let holders: Vec<_> = locks.iter().flat_map(|lock| &lock.holders).collect();
        assert_matches!(
            holders[..],
            [
                Holder::FinishedPeriod(_),
                Holder::Reserved(_),
                Holder::Ticket(_)
            ],
            "{holders:?}"
        );
    }
}
