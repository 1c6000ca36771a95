//! The command never runs on without the lock.

use lock_testkit::servers::Server;
use rustix::process::Signal;

use crate::support::{Lab, Process, SHORT_LEASE, state_of};

/// Starts a command with a child, both of which survive TERM. The script `look` then prints nothing
/// if and only if that child is dead.
fn stubborn(lab: &Lab, options: &str) -> Process {
    lab.write(
        "child",
        "trap 'echo TERM' TERM; echo child $$; for i in $(seq 500); do sleep 0.2; done",
    );
    lab.write("job", "trap : TERM; sh child; true");
    let mut run = lab.start(&format!("exec distlock run {options} $N -- sh job"));
    run.shows("child");
    lab.write("look", &state_of(run.rest_of_line()));
    assert_ne!(lab.run("sh look").succeeded(), "");
    run
}

#[test]
fn a_broken_lock_sends_the_whole_group_term_and_then_kill() {
    let lab = Lab::new();
    let mut run = stubborn(&lab, "");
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
    let mut run = stubborn(
        &lab,
        &format!("--lease 10s --recovery-grace 9s --url redis://{user}:secret@{address}"),
    );
    lab.server.call::<()>(&format!("ACL DELUSER {user}"));
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    run.shows("TERM");
    run.finish().ended(74, "could not be renewed");
}

#[test]
fn the_command_of_a_frozen_distlock_is_gone_before_the_next_one_enters() {
    let lab = Lab::new();
    let run = stubborn(&lab, SHORT_LEASE);
    run.signal(Signal::STOP);
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    run.signal(Signal::CONT);
    run.finish().ended(74, "was lost");
}

#[test]
fn nothing_outlives_a_killed_distlock() {
    let lab = Lab::new();
    // With this lease, no deadline comes before the test gives up.
    let run = stubborn(&lab, "--lease 1h --recovery-grace 0");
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
