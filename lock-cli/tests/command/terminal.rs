//! `run` under a pseudo-terminal.
//!
//! A terminal echoes what is typed, so the tests wait for text that only running it can make.

use lock_testkit::servers::wait_until;

use crate::support::{Lab, Process, SHORT_LEASE, state_of};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Starts an interactive shell, and in it a command that prints the line that it reads.
fn reading(lab: &Lab, options: &str, tail: &str) -> (Process, String) {
    lab.write("job", r#"echo "pid $$"; read line; echo "got $line""#);
    let mut shell = lab.on_terminal(&["-i"]);
    shell.types(&format!("distlock run {options} $N -- sh job {tail}\n"));
    shell.shows("pid ");
    let pid = shell.rest_of_line();
    (shell, pid)
}

#[test]
fn the_command_has_the_terminal_and_gives_it_back() {
    let lab = Lab::new();
    lab.write(
        "job",
        r#"[ $(ps -o tpgid= -p $$) = $$ ] && read line && echo "first $line""#,
    );
    let line =
        r#"distlock run $N -- ./absent; distlock run $N -- sh job; read line; echo "second $line""#;
    let mut script = lab.on_terminal(&["-c", line]);
    script.types("one\ntwo\n");
    script.shows("first one");
    script.shows("second two");
}

#[test]
fn in_a_pipeline_the_terminal_goes_to_whoever_reads_it() {
    let lab = Lab::new();
    lab.write(
        "job",
        "read line; echo $line; while [ ! -e done ]; do sleep 0.1; done",
    );
    lab.write(
        "pager",
        r#"read first; read second < /dev/tty; echo "got $first $second"; touch done"#,
    );
    let mut shell = lab.on_terminal(&["-i"]);
    shell.types("distlock run $N -- sh job | sh pager\none\ntwo\n");
    shell.shows("got one two");
}

#[test]
fn a_waiter_shows_the_holder_and_leaves_the_queue_on_ctrl_c() {
    let lab = Lab::new();
    let holder = lab.hold(r#"--label "$(printf 'a\033[2Jb')" $N"#);
    let mut waiter = lab.on_terminal(&["-c", "exec distlock run $N -- true"]);
    waiter.shows(&format!("pid {} (a\\u{{1b}}[2Jb)", holder.pid()));
    waiter.shows("distlock: waited ");
    waiter.types(CTRL_C);
    waiter.finish().ended(130, "");
    assert_eq!(lab.info()["waiters"], 0);
}

#[test]
fn ctrl_c_ends_the_command_and_the_script_around_it() {
    let lab = Lab::new();
    let line = "distlock run $N -- sh -c 'echo in; exec sleep 100'; echo went on";
    let mut script = lab.on_terminal(&["-c", line]);
    script.shows("in");
    script.types(CTRL_C);
    assert!(!script.finish().ended(130, "").stdout.contains("went on"));
    assert!(lab.info().is_null());
}

#[test]
fn ctrl_z_and_fg_work_as_without_distlock() {
    for tail in ["", "| cat"] {
        let lab = Lab::new();
        let (mut shell, pid) = reading(&lab, "", tail);
        // A stop is lost if it comes just as the command is given the terminal.
        wait_until("the command has the terminal", || {
            let state = lab.run(&format!("ps -o stat= -p {pid}")).stdout;
            state.contains('+') && !state.contains('T')
        });
        shell.types(CTRL_Z);
        shell.shows("Stopped");
        assert_eq!(lab.run(&state_of(pid)).succeeded(), "T");
        shell.types("fg; echo \"status $?\"\nhello\n");
        shell.shows("got hello");
        shell.shows("status 0");
    }
}

#[test]
fn a_background_command_that_reads_stops_until_fg() {
    let lab = Lab::new();
    let (mut shell, _) = reading(&lab, "", "& echo $! > distlock.pid");
    wait_until("distlock has stopped", || {
        lab.run(&state_of("$(cat distlock.pid)")).stdout == "T"
    });
    shell.types("fg\nhello\n");
    shell.shows("got hello");
}

#[test]
fn a_command_that_is_suspended_past_its_lease_never_runs_again() {
    let lab = Lab::new();
    let (mut shell, pid) = reading(&lab, SHORT_LEASE, "");
    shell.types(CTRL_Z);
    shell.shows("Stopped");
    lab.write("look", &state_of(pid));
    assert_eq!(lab.run("distlock run $N -- sh look").succeeded(), "");
    shell.types("fg; echo \"status $?\"\n");
    shell.shows("status 74");
}

#[test]
fn ctrl_z_with_no_shell_to_return_to_is_ignored() {
    let lab = Lab::new();
    let mut run = lab.on_terminal(&[
        "-c",
        r#"exec distlock run $N -- sh -c 'echo in; read line; echo "got $line"'"#,
    ]);
    run.shows("in");
    run.types(CTRL_Z);
    run.shows("^Z");
    run.types("hello\n");
    run.shows("got hello");
}

#[test]
fn the_modes_of_a_killed_command_are_undone() {
    let line = "before=$(stty -g); distlock run $N -- sh -c 'stty raw; kill -KILL $$'; [ $before = $(stty -g) ]";
    Lab::new().on_terminal(&["-c", line]).finish().succeeded();
}

#[test]
fn watch_redraws_the_screen() {
    let lab = Lab::new();
    let mut watch = lab.on_terminal(&["-c", "exec distlock list --watch $N"]);
    watch.shows("no locks are held");
    let holder = lab.hold("$N");
    watch.shows("\x1b[2J");
    watch.shows(&format!("pid {}", holder.pid()));
}
