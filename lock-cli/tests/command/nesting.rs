//! A `distlock run` inside another.

use lock_testkit::servers::{Server, wait_until};

use crate::support::{Lab, NO_GRACE};

#[test]
fn reentry_keeps_the_fence_through_several_levels_and_names() {
    let lab = Lab::new();
    lab.write(
        "show",
        r#"echo "$DISTLOCK_NAME $DISTLOCK_FENCE"; exec "$@""#,
    );
    let level = |name| format!("distlock run -n {name} -- sh show ");
    let line = ["$N", "$N-b", "$N", "$N-b"].map(level).concat() + "sh -c 'exit 5'";
    let output = lab.run(&line).ended(5, "").stdout;
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[..2], lines[2..]);
    assert_ne!(lines[0], lines[1]);
    assert!(lab.info().is_null());
}

#[test]
fn the_end_of_an_inner_run_releases_nothing() {
    let lab = Lab::new();
    lab.write(
        "job",
        "distlock run -n $N -- true && DISTLOCK_HOLDS= distlock run -n $N -- true",
    );
    lab.run("distlock run $N -- sh job").ended(75, "busy");
}

#[test]
fn the_same_name_under_another_prefix_or_on_another_server_is_another_lock() {
    let (lab, other) = (Lab::new(), Server::start());
    for elsewhere in [
        "--prefix other:".into(),
        format!("--url {}?{NO_GRACE}", other.url()),
    ] {
        let _holder = lab.hold(&format!("{elsewhere} $N"));
        let line = format!("distlock run $N -- distlock run -n {elsewhere} $N -- true");
        lab.run(&line).ended(75, "busy");
    }
}

#[test]
fn another_spelling_of_the_url_reenters() {
    let line = r#"distlock run $N -- distlock run -n --url "$SERVER/0?driver=fred&recovery_grace=0" $N -- true"#;
    Lab::new().run(line).succeeded();
}

#[test]
fn the_hold_of_a_dead_run_is_not_reentered() {
    let lab = Lab::new();
    lab.run("exec distlock run $N -- sh -c 'echo $DISTLOCK_HOLDS > holds; kill -KILL $PPID'")
        .ended(137, "");
    lab.run("DISTLOCK_HOLDS=$(cat holds) distlock run -n $N -- true")
        .ended(75, "busy");
    lab.run("DISTLOCK_HOLDS=0:1,-1:,:,x distlock run -n $N -- true")
        .ended(75, "busy");
}

#[test]
fn a_finished_period_is_not_reentered() {
    let lab = Lab::new();
    let mut holder = lab.hold("--once-per 30d $N");
    let (fence, pid) = (holder.rest_of_line(), holder.pid());
    // Until it is reaped, the process of the run seems to be alive.
    holder.close_input();
    wait_until("the period is finished", || {
        lab.info()["holders"][0]["kind"] != "client"
    });
    lab.run(&format!(
        "DISTLOCK_HOLDS={pid}:{fence} distlock run -n $N -- true"
    ))
    .ended(75, "busy");
}

#[test]
fn losing_the_outer_lock_stops_the_innermost_command() {
    let lab = Lab::new();
    let mut run = lab.start(
        "distlock run $N -- distlock run $N-b -- distlock run $N -- sh -c 'echo in; sleep 100'",
    );
    run.shows("in");
    lab.run("distlock unlock --force $N").succeeded();
    run.finish().ended(74, "was lost");
}

#[test]
fn each_kind_reenters_or_says_why_it_cannot() {
    let lab = Lab::new();
    for (outer, inner, status, message) in [
        ("", "--shared", 0, ""),
        ("--shared", "--shared", 0, ""),
        ("--shared", "", 2, "drop --shared"),
        ("--permits 1", "--permits 1", 2, "every permit"),
        ("--permits 2", "", 2, "only with permits"),
        ("", "--permits 2", 2, "only with permits"),
        ("", "--once-per 1h", 2, "cannot start a period"),
        ("--once-per 1h", "", 0, ""),
    ] {
        let line = format!("distlock run {outer} $N -- distlock run -n {inner} $N -- true");
        lab.run(&line).ended(status, message);
    }
}

#[test]
fn an_inner_permit_is_another_permit() {
    let lab = Lab::new();
    let _holder = lab.hold("--permits 3 $N -- distlock run --permits 3 $N");
    assert_eq!(lab.info()["holders"].as_array().unwrap().len(), 2);
}
