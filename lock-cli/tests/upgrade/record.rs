//! The record of format 1: its fence counter, its grace and its end.

use std::time::Instant;

use distlock::prelude::*;
use rustix::process::Signal;
use tokio::runtime::Runtime;

use crate::fleet::{Fleet, NEW, OLD};

const RECORD: &[u8] = b"lock:\xFFr";
/// Where the record has its fence counter, in eight bytes.
const COUNTER_AT: usize = 82;
/// A fence is the counter times this.
const FENCE_STEP: u64 = 1024;
const YEAR_IN_MICROS: u64 = 365 * 24 * 3600 * 1_000_000;

const IN_TURNS: &[&str] = &[NEW, OLD, NEW, NEW, OLD, OLD, NEW];

#[test]
fn fences_rise_across_both_and_neither_is_paused() {
    Fleet::upgrading().fences_rise(0, IN_TURNS);
}

#[test]
fn a_new_client_that_looks_after_an_old_ones_grant_sees_no_loss() {
    let (fleet, runtime) = (Fleet::upgrading(), Runtime::new().unwrap());
    let locks = runtime.block_on(distlock::connect(&fleet.url)).unwrap();
    // Now the old counter is ahead of the new one, and a look saves neither.
    let last = fleet.fence(OLD);
    runtime.block_on(async {
        assert_eq!(locks.info(&fleet.name).await, Ok(None));
        let guard = locks.try_lock(&fleet.name).await.unwrap().unwrap();
        assert!(guard.fence() > last);
    });
}

#[test]
fn an_old_client_that_comes_second_pauses_nobody() {
    let fleet = Fleet::unused();
    let mut holder = fleet.hold_with(NEW, "other");
    let first = holder.rest_of_line().parse().unwrap();
    fleet.fences_rise(first, &[OLD, NEW, OLD, NEW]);
    holder.finish().succeeded();
}

#[test]
fn fences_rise_from_an_old_counter_that_is_far_ahead_of_the_clock() {
    let fleet = Fleet::upgrading();
    let counter = fleet.fence(OLD) / FENCE_STEP + YEAR_IN_MICROS;
    let write = ("SETRANGE", RECORD, COUNTER_AT, &counter.to_be_bytes()[..]);
    fleet.server.send::<()>(write).unwrap();
    let last = fleet.fences_rise(counter * FENCE_STEP, &[OLD]);
    let last = fleet.fences_rise(last, IN_TURNS);

    // The end of the old record is no loss, and takes nothing from the counter.
    assert!(fleet.server.send::<bool>(("PEXPIRE", RECORD, 0)).unwrap());
    fleet.fences_rise(last, &[NEW]);
}

#[test]
fn the_old_record_expires_unless_an_old_client_uses_it() {
    let fleet = Fleet::upgrading();
    let seconds_left = || fleet.server.send::<i64>(("TTL", RECORD)).unwrap();
    fleet.run("distlock list").ended(0, "no locks");
    for _ in 0..2 {
        assert_eq!(seconds_left(), -1);
        fleet.fence(NEW);
        let left = seconds_left();
        assert!((3000..=3600).contains(&left), "{left}");
        fleet.fence(OLD);
    }
}

#[test]
fn a_loss_costs_the_longer_grace_of_the_old_record() {
    let fleet = Fleet::unused();
    let run = |program, grace| {
        fleet
            .run(&format!(
                "{program} run --recovery-grace {grace} $N -- true"
            ))
            .succeeded();
    };
    run(OLD, "8s");
    run(NEW, "1s");
    fleet.server.call::<()>("SAVE");
    let crashed = Instant::now();
    fleet.server.restart();
    run(NEW, "1s");
    assert!(crashed.elapsed() >= secs(8), "{:?}", crashed.elapsed());
}

#[test]
fn an_old_holder_keeps_its_lock_through_a_flush_that_a_new_client_sees() {
    let fleet = Fleet::unused();
    let holder = fleet.hold_with(OLD, "--recovery-grace 10s $N");
    fleet.server.call::<()>("FLUSHALL");
    let outcome = fleet.run("distlock run -n $N -- echo ran");
    assert_eq!(outcome.ended(75, "is busy").stdout, "");
    holder.finish().succeeded();
}

#[test]
fn an_old_client_that_takes_a_flushed_server_for_a_new_one_misleads_no_new_client() {
    let fleet = Fleet::unused();
    let holder = fleet.hold_stubbornly("");
    holder.signal(Signal::STOP);
    fleet.server.call::<()>("FLUSHALL");
    fleet.try_run(OLD, "other").succeeded();
    assert_eq!(fleet.run("distlock run $N -- sh look").succeeded(), "");
}
