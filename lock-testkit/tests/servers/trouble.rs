//! One server that keeps its data, and misbehaves otherwise.

use std::assert_matches;
use std::time::Duration;

use distlock::Error;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_testkit::servers::Server;
use lock_testkit::{eventually, soon, stays_held};
use rustix::time::{ClockId, clock_gettime};

use crate::contest::*;
use crate::support::Driver;

on_each_driver![
    every_operation_survives_a_script_flush,
    a_frozen_server_is_unreachable_and_then_usable,
    a_silent_connection_is_replaced,
    a_subscriber_that_is_cut_comes_back,
    waiting_takes_no_subscription_and_little_processor_time,
    a_request_that_arrives_after_its_time_takes_nothing,
    a_slow_link_gives_no_guard_that_is_nearly_over,
    out_of_memory_refuses_only_acquisitions,
];
on_one_driver![a_holder_rides_out_seven_seconds_of_silence];

async fn every_operation_survives_a_script_flush<D: Driver>() {
    let server = Server::start();
    let (client, flush) = (connect::<D>(&server.url(), config()).await, || {
        server.call::<()>("SCRIPT FLUSH")
    });
    flush();
    let guard = client.try_lock(NAME).await.unwrap().unwrap();
    flush();
    guard.extend(secs(60)).await.unwrap();
    flush();
    assert_eq!(client.list("").await.unwrap().len(), 1);
    flush();
    guard.unlock().await.unwrap();
    assert_eq!(server.traces(NAME), [""; 0]);
}

async fn a_frozen_server_is_unreachable_and_then_usable<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config()).await;
    server.freeze();
    let (url, impatient) = (D::url(&server.url()), config().connect_timeout(secs(1)));
    let calls = async {
        tokio::join!(
            client.try_lock(NAME),
            client.list(""),
            distlock::connect_with(&url, impatient)
        )
    };
    let (tried, listed, connected) = soon("the calls give up", calls).await;
    for error in [tried.err(), listed.err(), connected.err()] {
        assert_matches!(error, Some(Error::Unreachable(_)));
    }
    server.thaw();
    client.lock(NAME).await.unwrap().unlock().await.unwrap();
}

async fn a_silent_connection_is_replaced<D: Driver>() {
    let server = Server::start();
    let contest = Contest::start::<D>(&server.url()).await;
    contest.holder.link.silence_open_connections();
    contest.contender.link.silence_open_connections();
    contest.holder_keeps_it().await;
}

async fn a_holder_rides_out_seven_seconds_of_silence() {
    let server = Server::start();
    let holder = client(&server.url()).await;
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.black_hole();
    stays_held(&guard, secs(7)).await;
    holder.link.heal();
    stays_held(&guard, GRACE / 2).await;
}

async fn a_subscriber_that_is_cut_comes_back<D: Driver>() {
    let server = Server::start();
    let contest = Contest::start::<D>(&server.url()).await;
    let channels = || server.call::<Vec<String>>("PUBSUB CHANNELS").len();
    assert_eq!(server.call::<u32>("CLIENT KILL TYPE pubsub"), 2);
    eventually("both listen again", async || channels() == 2).await;
    contest.holder.link.cut_notices();
    contest.contender.link.cut_notices();
    contest.holder_keeps_it().await;
}

async fn waiting_takes_no_subscription_and_little_processor_time<D: Driver>() {
    let server = Server::start();
    let holder = connect::<D>(&server.url(), config()).await;
    let names: Vec<String> = (0..300).map(|index| format!("{NAME}-{index}")).collect();
    let guard = holder.lock_all(&names).await.unwrap();
    let waiter = connect::<D>(&server.url(), config()).await;
    let channels = || server.call::<Vec<String>>("PUBSUB CHANNELS").len();
    eventually("both listen", async || channels() == 2).await;
    let wait = async |name: &String| drop(waiter.lock(name).wait(secs(60)).await.unwrap());
    let release = async {
        let waits = async || holder.info(&names[299]).await.unwrap().unwrap().waiters == 1;
        eventually("the last one waits", waits).await;
        assert_eq!(channels(), 2);
        drop(guard);
    };
    tokio::join!(join_all(names.iter().map(wait)), release);
    assert_eq!(channels(), 2);

    // All of this client runs on one thread, whose own time does not grow on a busy machine.
    let (_guard, url) = (holder.lock(NAME).await.unwrap(), D::url(&server.url()));
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let wait_in_vain = async move {
        let locks = distlock::connect_with(&url, config().own_thread(false))
            .await
            .unwrap();
        let before = used();
        let result = locks.lock(NAME).wait(secs(5)).await;
        assert_matches!(result, Err(Error::Timeout { .. }));
        used() - before
    };
    let used = tokio::task::spawn_blocking(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(wait_in_vain)
    });
    let used = used.await.unwrap();
    assert!(used < millis(250), "{used:?}");
}

async fn a_request_that_arrives_after_its_time_takes_nothing<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config()).await;
    let writes = || server.info("cmdstat_setrange");
    client.link.hold_requests();
    assert!(client.try_lock(NAME).await.unwrap_err().is_unreachable());
    // With the client gone, nothing cleans up after the request.
    client.link.hold_replies();
    tokio::time::sleep(config().timeout).await;
    let before = writes();
    client.link.release_requests();
    eventually("the request has arrived", async || writes() != before).await;
    assert_eq!(server.traces(NAME), [""; 0]);
}

async fn a_slow_link_gives_no_guard_that_is_nearly_over<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config()).await;
    client.link.delay(millis(60));
    let error = client.try_lock(NAME).lease(millis(200)).await.unwrap_err();
    assert!(
        error.is_unreachable() && error.to_string().contains("longer lease"),
        "{error}"
    );
    let other = connect::<D>(&server.url(), config()).await;
    let forever = client.lock(NAME).lease(millis(400)).wait(Duration::MAX);
    let slips_in = async {
        eventually("the slow one is granted it", async || {
            !server.keys(KEY).is_empty()
        })
        .await;
        other
            .lock(NAME)
            .await
            .expect("nobody has it, and it is kept from others")
    };
    tokio::select! {
        entered = forever => panic!("{entered:?}"),
        guard = slips_in => guard.unlock().await.unwrap(),
    }
    // Validity counts from the request, and not from the reply.
    assert!(client.lock(NAME).lease(secs(5)).await.unwrap().remaining() < millis(4_850));
}

async fn out_of_memory_refuses_only_acquisitions<D: Driver>() {
    let server = Server::start();
    let client = connect::<D>(&server.url(), config()).await;
    let guard = client.lock(NAME).await.unwrap();
    server.call::<()>("CONFIG SET maxmemory 1");
    let other = connect::<D>(&server.url(), config()).await;
    for name in [NAME, "free"] {
        let error = other.lock(name).await.unwrap_err();
        assert_matches!(&error, Error::Refused(why) if why.contains("maxmemory"));
    }
    guard.extend(secs(60)).await.unwrap();
    guard.unlock().await.unwrap();
    assert_eq!(server.traces(NAME), [""; 0]);
    server.call::<()>("CONFIG SET maxmemory 0");
    assert!(other.try_lock(NAME).await.unwrap().is_some());
}
