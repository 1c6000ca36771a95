//! The command never runs on without the lock.

use std::thread::sleep;

use distlock::millis;
use lock_testkit::Link;
use lock_testkit::servers::Server;
use rustix::process::Signal;

use crate::support::{Lab, Proxy, SHORT_LEASE};

#[test]
fn a_broken_lock_sends_the_whole_group_term_and_then_kill() {
    let lab = Lab::new();
    let mut run = lab.hold_stubbornly("");
    lab.run("distlock unlock --force $N").succeeded();
    run.shows("TERM");
    run.finish().ended(74, "was lost");
}

#[test]
fn a_holder_that_cannot_renew_is_gone_before_the_next_one_enters() {
    let lab = Lab::new();
    let (user, address) = (&lab.name, lab.server.address());
    lab.server
        .call::<()>(&format!("ACL SETUSER {user} on >secret ~* &* +@all"));
    let mut run = lab.hold_stubbornly(&format!(
        "--lease 15s --url redis://{user}:secret@{address}?recovery_grace=9s"
    ));
    lab.server.call::<()>(&format!("ACL DELUSER {user}"));
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    run.shows("TERM");
    run.finish().ended(74, "could not be renewed");
}

#[test]
fn a_holder_that_is_cut_off_from_a_flush_is_gone_before_the_pause_ends() {
    let lab = Lab::on(Server::start()).with_default_grace();
    let proxy = Proxy::before(&lab.server);
    let mut run = lab.hold_stubbornly(&format!("--url {}", proxy.url()));
    proxy.link.black_hole();
    lab.server.call::<()>("FLUSHALL");
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    run.shows("TERM");
    run.finish().ended(74, "could not be renewed");
}

fn rides_out(start_outage: fn(&Link)) {
    let lab = Lab::on(Server::start()).with_default_grace();
    let proxy = Proxy::before(&lab.server);
    // Their checks are spread over the second, so the outage meets each at another point.
    let holders = [1, 2, 3, 4, 5].map(|index| {
        sleep(millis(200));
        lab.hold(&format!("--url {} $N-{index}", proxy.url()))
    });
    start_outage(&proxy.link);
    sleep(millis(5800));
    proxy.link.heal();
    // By the end of this, a holder that had not come back would have been stopped.
    lab.run("distlock run --wait 5s $N-1 -- true")
        .ended(75, "busy");
    for holder in holders {
        holder.finish().succeeded();
    }
}

#[test]
fn the_command_outlives_almost_six_seconds_of_refused_connections() {
    rides_out(Link::cut);
}

#[test]
fn the_command_outlives_almost_six_seconds_of_silence() {
    rides_out(Link::black_hole);
}

#[test]
fn the_command_of_a_frozen_distlock_is_gone_before_the_next_one_enters() {
    let lab = Lab::new();
    let run = lab.hold_stubbornly(SHORT_LEASE);
    run.signal(Signal::STOP);
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    run.signal(Signal::CONT);
    run.finish().ended(74, "was lost");
}

#[test]
fn nothing_outlives_a_killed_distlock() {
    let lab = Lab::new();
    // With this lease, no deadline comes before the test gives up.
    let run = lab.hold_stubbornly("--lease 1h");
    run.signal(Signal::KILL);
    run.finish().ended(137, "");
}

#[cfg(target_os = "linux")]
#[test]
fn the_command_dies_even_if_the_watchdog_is_killed_too() {
    let lab = Lab::new();
    lab.write(
        "job",
        "kill -KILL $(ps -o pid= --ppid $PPID | grep -vw $$) $PPID; exec sleep 100",
    );
    lab.run("exec distlock run $N -- sh job").ended(137, "");
}

#[test]
fn a_loss_that_shows_only_at_the_release_is_status_74() {
    let lab = Lab::new();
    let holder = lab.hold("$N");
    lab.server.call::<()>(&format!("DEL lock:{}", lab.name));
    holder.finish().ended(74, "was lost");
}

#[test]
fn a_release_that_fails_keeps_the_status_of_the_command() {
    let lab = Lab::on(Server::start());
    let holder = lab.hold("$N");
    lab.server.crash();
    holder.finish().ended(0, "stays until its lease ends");
}
