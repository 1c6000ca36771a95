//! A server that has lost its data, and the pause that follows.

use std::time::Instant;

use distlock::prelude::*;
use distlock::{Config, FredLock, RedisLock};
use lock_testkit::servers::{Server, wait_until};
use rustix::process::Signal;

use crate::support::{Lab, NO_GRACE};

fn lab() -> Lab {
    Lab::on(Server::start()).with_default_grace()
}

fn a_fresh_run_stays_out_after_a_flush(options: &str) {
    let lab = lab();
    let holder = lab.hold(options);
    // The holder must not be the first to notice.
    holder.signal(Signal::STOP);
    lab.server.call::<()>("FLUSHALL");
    let fresh = lab.start(&format!("distlock run -n {options} -- echo ran"));
    wait_until("the fresh run has come", || !lab.server.keys("").is_empty());
    holder.signal(Signal::CONT);
    let whose = format!("pid {}", holder.pid());
    assert_eq!(fresh.finish().ended(75, &whose).stdout, "");
    holder.finish().succeeded();
}

#[test]
fn a_holder_keeps_its_lock_from_a_fresh_run_after_a_flush() {
    a_fresh_run_stays_out_after_a_flush("$N");
}

#[test]
fn a_holder_keeps_the_only_permit_from_a_fresh_run_after_a_flush() {
    a_fresh_run_stays_out_after_a_flush("--permits 1 $N");
}

#[test]
fn a_run_with_no_grace_takes_nobody_elses_protection_away() {
    let lab = lab();
    let holder = lab.hold_stubbornly("");
    holder.signal(Signal::STOP);
    lab.server.restart();
    lab.run("distlock run --recovery-grace 0s --wait 0 other -- true")
        .succeeded();
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
}

#[test]
fn only_an_explicit_wait_gives_up_in_a_pause() {
    let lab = lab();
    lab.server.call::<()>("FLUSHALL");
    let flushed = Instant::now();
    for wait in ["0", "100ms"] {
        let outcome = lab.run(&format!("distlock run --wait {wait} $N -- echo ran"));
        let outcome = outcome.ended(75, "s more, since it ");
        assert_eq!(outcome.ended(75, NO_GRACE).stdout, "");
    }
    let runs = [
        "a",
        "-n b",
        "-n --shared c",
        "-n --permits 2 d",
        "--once-per 30d e",
    ]
    .map(|options| lab.start(&format!("distlock run {options} -- echo ran")));
    for run in runs {
        assert_eq!(run.finish().succeeded(), "ran\n");
        assert!(flushed.elapsed() >= secs(10));
    }
}

/// A server that is paused for longer than a test may take.
fn paused() -> Lab {
    let mut lab = lab();
    lab.url += "?recovery_grace=1h";
    lab.run("distlock run --wait 0 $N -- true")
        .ended(75, NO_GRACE);
    lab
}

#[test]
fn a_terminal_is_told_of_the_pause_and_ctrl_c_ends_the_wait() {
    let lab = paused();
    for options in ["", "-n", "--once-per 30d"] {
        let line = format!("exec distlock run {options} $N -- true");
        let mut waiter = lab.on_terminal(&["-c", &line]);
        waiter.shows(NO_GRACE);
        waiter.shows("distlock: waited ");
        waiter.shows("paused for ");
        waiter.shows("s more, since it ");
        waiter.types("\x03");
        waiter.finish().ended(130, "");
    }
}

/// The command does not use these two, so nothing else here would notice.
#[tokio::test]
async fn the_drivers_own_types_take_the_grace_from_the_url_too() {
    let lab = Lab::new();
    let url = &lab.url;
    let config = || Config::default().recovery_grace(secs(5)).prefix("drivers:");
    let redis = RedisLock::connect_with(url, config()).await.unwrap();
    let fred = FredLock::connect_with(url, config()).await.unwrap();
    // A guard would last for one grace at most.
    assert!(redis.lock("a").await.unwrap().remaining() > secs(5));
    assert!(fred.lock("b").await.unwrap().remaining() > secs(5));
}

#[test]
fn looking_does_not_wait_for_a_pause() {
    let lab = paused();
    lab.server
        .call::<()>(&format!("SET lock:{} theirs PX 600000", lab.name));
    for look in ["info $N", "list", "unlock --force $N"] {
        let output = lab.run(&format!("distlock {look}")).succeeded();
        assert!(output.contains("theirs"), "{output}");
    }
    let report = lab.run("distlock doctor").succeeded();
    let is_it = |line: &str| line.starts_with("warn") && line.contains("paused for ");
    assert!(report.lines().any(is_it), "{report}");
}

#[test]
fn looking_changes_nothing() {
    let lab = lab();
    let look = || {
        let changes = || lab.server.info("rdb_changes_since_last_save").unwrap();
        let before = changes();
        for look in ["list", "info $N", "unlock --force $N", "doctor"] {
            for grace in ["", "--recovery-grace 1h"] {
                lab.run(&format!("distlock {look} {grace}")).ended(0, "");
            }
        }
        assert_eq!(changes(), before);
    };
    let run = "distlock run --recovery-grace 2s --wait 30s $N -- true";
    look();
    lab.run(run).succeeded();
    // Nor does it act on a loss that it is the first to see.
    for _ in 0..2 {
        look();
        lab.server.call::<()>("SAVE");
        lab.server.restart();
    }
    lab.run(run).succeeded();
}
