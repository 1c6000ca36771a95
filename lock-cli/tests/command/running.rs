//! `run` without a terminal, as under cron or in a pipeline.

use rustix::process::Signal;

use crate::support::{Lab, state_of};

#[test]
fn the_command_gets_its_streams_and_gives_its_status() {
    let lab = Lab::new();
    let line = "echo pipe | distlock run $N -- sh -c 'cat; echo oops >&2; exit 7'";
    assert_eq!(lab.run(line).ended(7, "oops").stdout, "pipe\n");
    lab.run("distlock run $N -- sh -c 'kill -KILL $$'")
        .ended(137, "");
    assert!(lab.info().is_null());
}

#[test]
fn arguments_pass_through_no_shell() {
    let line = r#"distlock run $N -- printf '<%s>' '$HOME; *' '' -n -- "$(printf '\377')""#;
    assert_eq!(
        Lab::new().run(line).succeeded(),
        "<$HOME; *><><-n><--><\u{fffd}>"
    );
}

#[test]
fn the_command_is_told_the_name_and_a_rising_fence() {
    let lab = Lab::new();
    let name = lab
        .run("distlock run $N -- printenv DISTLOCK_NAME")
        .succeeded();
    assert_eq!(name.trim(), lab.name);
    let fence = || {
        lab.run("distlock run $N -- printenv DISTLOCK_FENCE")
            .succeeded()
            .trim()
            .parse::<u64>()
            .unwrap()
    };
    assert!(fence() < fence());
}

#[test]
fn a_command_that_cannot_start_gets_the_statuses_of_a_shell() {
    let lab = Lab::new();
    lab.write("plain", "");
    lab.run("distlock run $N -- ./absent")
        .ended(127, "./absent");
    lab.run("distlock run $N -- ./plain")
        .ended(126, "Permission denied");
    assert!(lab.info().is_null());
}

#[test]
fn concurrent_runs_lose_no_update() {
    let lab = Lab::new();
    lab.write("count", "0");
    lab.write("add", "n=$(cat count); sleep 0.02; echo $((n + 1)) > count");
    let line = "for i in 1 2 3 4 5 6 7 8; do distlock run $N -- sh add & done; wait; cat count";
    assert_eq!(lab.run(line).succeeded(), "8\n");
}

#[test]
fn a_busy_lock_is_status_75_and_names_its_holder() {
    let lab = Lab::new();
    let holder = lab.hold("--label nightly $N");
    for patience in ["-n", "--wait 0", "--wait 100ms"] {
        let outcome = lab.run(&format!("distlock run {patience} $N -- echo ran"));
        assert_eq!(
            outcome
                .ended(75, &format!("pid {} (nightly)", holder.pid()))
                .stdout,
            ""
        );
    }
}

#[test]
fn a_command_may_outlast_its_lease() {
    Lab::new()
        .run("distlock run --lease 6s $N -- sleep 7")
        .succeeded();
}

#[test]
fn a_waiter_that_is_told_to_end_leaves_the_queue() {
    let lab = Lab::new();
    let _holder = lab.hold("$N");
    let waiter = lab.start("exec distlock run $N -- echo ran");
    lab.await_waiters(1);
    waiter.signal(Signal::TERM);
    assert_eq!(waiter.finish().ended(143, "").stdout, "");
    assert_eq!(lab.info()["waiters"], 0);
}

#[test]
fn under_nohup_neither_the_waiter_nor_the_command_hangs_up() {
    let lab = Lab::new();
    let holder = lab.hold("$N");
    let waiter = lab.start("trap '' HUP; exec distlock run $N -- sh -c 'kill -HUP $$; echo ran'");
    lab.await_waiters(1);
    waiter.signal(Signal::HUP);
    holder.finish().succeeded();
    assert_eq!(waiter.finish().succeeded(), "ran\n");
}

#[test]
fn signals_reach_the_command() {
    let lab = Lab::new();
    lab.write(
        "job",
        "for s in HUP INT USR1 USR2; do trap \"echo $s\" $s; done; trap 'exit 3' TERM
         echo ready; while :; do sleep 0.1; done",
    );
    let mut run = lab.start("exec distlock run $N -- sh job");
    run.shows("ready");
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ] {
        run.signal(signal);
        run.shows(name);
    }
    run.signal(Signal::TERM);
    run.finish().ended(3, "");
    assert!(lab.info().is_null());
}

#[test]
fn the_children_of_a_killed_command_are_gone_before_the_lock_is_free() {
    let lab = Lab::new();
    lab.write("child", "trap '' TERM; echo child $$; exec sleep 100");
    let mut run = lab.start("exec distlock run $N -- sh -c 'sh child; true'");
    run.shows("child");
    lab.write("look", &state_of(run.rest_of_line()));
    run.signal(Signal::TERM);
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    run.finish().ended(143, "");
}

#[test]
fn what_a_finished_command_left_running_is_left_alone() {
    let lab = Lab::new();
    let mut run = lab.start("exec 3<&0; distlock run $N -- sh -c 'cat <&3 &'; echo released");
    run.shows("released");
    run.types("alive\n");
    run.shows("alive");
}

#[test]
fn the_children_of_a_killed_command_may_outlast_a_short_lease() {
    let lab = Lab::new();
    lab.write(
        "child",
        "trap '' TERM; echo ready; sleep 2.8; echo finished",
    );
    let mut run = lab.start("exec distlock run --lease 3s $N -- sh -c 'sh child; true'");
    run.shows("ready");
    run.signal(Signal::TERM);
    run.shows("finished");
    run.finish().ended(143, "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_stop_that_no_shell_would_undo_does_not_strand_the_command() {
    let lab = Lab::new();
    lab.write(
        "job",
        "trap 'echo resumed; exit' CONT; kill -TSTP $PPID; while :; do :; done",
    );
    let resumed = lab.run("setsid -w distlock run $N -- sh job");
    assert_eq!(resumed.succeeded(), "resumed\n");
}
