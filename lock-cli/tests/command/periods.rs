//! `--once-per`.

use lock_testkit::servers::{Server, wait_until};
use rustix::process::Signal;

use crate::support::Lab;

#[test]
fn once_per_skips_the_rest_of_the_period_even_after_a_failure() {
    let lab = Lab::new();
    let line = "distlock run --once-per 30d $N -- sh -c 'echo ran; exit 3'";
    assert_eq!(lab.run(line).ended(3, "").stdout, "ran\n");
    assert_eq!(lab.run(line).ended(0, "skipped").stdout, "");
    lab.run("distlock unlock --force $N").succeeded();
    lab.run(line).ended(3, "");
}

#[test]
fn once_per_runs_again_in_a_later_period() {
    let line = "until [ $(cat runs 2> /dev/null | wc -l) = 2 ]; do
                    distlock run --once-per 1s $N -- sh -c 'echo >> runs' || exit
                    sleep 0.1
                done";
    Lab::new().run(line).ended(0, "");
}

#[test]
fn the_period_after_that_of_a_killed_holder_runs() {
    let lab = Lab::new();
    let period = || lab.server.call::<(u64, u64)>("TIME").0 / 5;
    let holder = lab.hold("--once-per 5s $N");
    holder.signal(Signal::KILL);
    holder.finish().ended(137, "");
    let killed_in = period();
    wait_until("the next period has begun", || period() > killed_in);
    let next = lab.run("distlock run --once-per 5s $N -- echo ran");
    assert_eq!(next.succeeded(), "ran\n");
}

#[test]
fn a_lease_that_is_given_is_used() {
    let lab = Lab::new();
    let _holder = lab.hold("--once-per 5s --lease 1h $N");
    assert!(lab.info()["time_left"]["secs"].as_u64().unwrap() > 60);
}

#[test]
fn a_job_that_never_started_gives_its_period_back() {
    let lab = Lab::new();
    lab.write("plain", "");
    let run = |program| lab.run(&format!("distlock run --once-per 30d $N -- {program}"));
    run("/no/such/program").ended(127, "/no/such/program");
    run("./plain").ended(126, "Permission denied");
    // The same status from a job that did start uses the period up.
    assert_eq!(
        run("sh -c 'echo ran; exit 127'").ended(127, "").stdout,
        "ran\n"
    );
    run("true").ended(0, "skipped");
}

#[test]
fn a_finished_period_is_shown_as_one() {
    let lab = Lab::new();
    let once = "distlock run --once-per 30d $N -- true";
    let holder = lab.hold("--once-per 30d $N");
    assert_eq!(lab.info()["holders"][0]["kind"], "client");
    lab.run(once).ended(0, "is still running");
    holder.finish().succeeded();

    for look in ["info", "list"] {
        let table = lab.run(&format!("distlock {look} $N")).succeeded();
        assert!(table.contains("a finished period of "), "{table}");
    }
    assert_eq!(lab.info()["holders"][0]["kind"], "finished_period");
    lab.run(once).ended(0, "has run in this period");
    lab.run("distlock run -n $N -- true")
        .ended(75, "a finished period of ");
}

#[test]
fn one_of_three_hosts_runs_after_a_lossless_failover() {
    let old = Server::start();
    let new = Server::start_with(&format!("replicaof 127.0.0.1 {}", old.port()));
    let lab = Lab::on(new).with_default_grace();
    let fail_over = |from: &Server, to: &Server| {
        to.catch_up_with(from);
        from.call::<()>("FAILOVER");
        wait_until("the roles have changed", || {
            from.info("master_failover_state").as_deref() == Some("no-failover")
                && from.info("master_link_status").as_deref() == Some("up")
        });
    };
    let on_old = |options| {
        lab.run(&format!(
            "distlock run --url {} {options} other -- true",
            old.url()
        ))
    };
    lab.server.catch_up_with(&old);
    on_old("").succeeded();
    fail_over(&old, &lab.server);

    let hosts = [(); 3].map(|()| lab.start("distlock run --once-per 30d $N -- echo ran"));
    let outputs = hosts.map(|host| host.finish().ended(0, "").stdout);
    assert_eq!(outputs.concat(), "ran\n");

    // They would have waited out a pause, so this shows that such a failover costs none.
    fail_over(&lab.server, &old);
    on_old("--wait 0").succeeded();
}
