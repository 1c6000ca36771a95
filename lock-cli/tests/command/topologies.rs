//! Every subcommand, on every topology and both drivers.

use lock_testkit::servers::{Cluster, SentinelSet, Server, start_many, wait_until};

use crate::support::{Lab, NEVER_DOWN, NO_GRACE, quorum_url};

fn exercise(url: &str, primaries: &[Server]) {
    let lab = Lab::new();
    for driver in ["redis", "fred"] {
        let url = format!("export DISTLOCK_URL='{url}?driver={driver}&{NO_GRACE}';");
        let distlock = |arguments: &str| lab.run(&format!("{url} distlock {arguments}"));
        let mut holder = lab.start(&format!(
            "{url} exec distlock run $N -- distlock run -n $N -- sh -c 'echo in; exec cat'"
        ));
        holder.shows("in");
        distlock("run -n $N -- true").ended(75, "busy");
        for look in ["info $N", "list $N", "unlock --force $N"] {
            let output = distlock(look).succeeded();
            assert!(
                output.contains(&format!("pid {}", holder.pid())),
                "{output}"
            );
        }
        holder.finish().ended(74, "was lost");
        distlock("run --shared $N -- distlock run --shared $N -- true").succeeded();
        distlock("run --permits 1 $N -- distlock run --permits 1 $N -- true")
            .ended(2, "every permit");
        let once = format!("run --once-per 30d $N-{driver} -- true");
        distlock(&once).succeeded();
        distlock(&once).ended(0, "skipped");
        let report = distlock("doctor").succeeded();
        for primary in primaries {
            assert!(report.contains(&primary.address().to_string()), "{report}");
        }
    }

    // The servers are younger than this grace, and the prefix is new to them.
    let paused = format!("distlock --url {url}?recovery_grace=1h --prefix paused:");
    lab.run(&format!("{paused} run --wait 0 $N -- true"))
        .ended(75, NO_GRACE);
    assert_eq!(
        lab.run(&format!("{paused} info --json $N")).succeeded(),
        "null\n"
    );
    let report = lab.run(&format!("{paused} doctor")).succeeded();
    assert!(report.contains("paused for "), "{report}");
}

#[test]
fn one_server() {
    let server = [Server::start()];
    exercise(&server[0].url(), &server);
}

#[test]
fn sentinel() {
    let set = SentinelSet::start(NEVER_DOWN);
    exercise(&set.url(), &set.servers[..1]);
}

#[test]
fn cluster() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    exercise(&cluster.url(), &cluster.nodes);
}

#[test]
fn quorum() {
    let nodes = start_many(3, |_| Server::start());
    exercise(&quorum_url(&nodes), &nodes);
}

#[test]
fn a_node_of_a_quorum_is_not_also_one_server() {
    let (lab, nodes) = (Lab::new(), start_many(3, |_| Server::start()));
    let (quorum, alone) = (quorum_url(&nodes), nodes[0].url());
    let options = |url, prefix| format!("--url {url}?{NO_GRACE} --prefix {prefix} $N");

    let _holder = lab.hold(&options(&quorum, "a:"));
    wait_until("the node has the lock", || {
        !nodes[0].keys(&lab.name).is_empty()
    });
    let line = format!("distlock run -n {} -- echo ran", options(&alone, "a:"));
    assert_eq!(lab.run(&line).ended(69, "quorum").stdout, "");

    let _holder = lab.hold(&options(&alone, "b:"));
    let line = format!("distlock run -n {} -- echo ran", options(&quorum, "b:"));
    assert_eq!(lab.run(&line).ended(69, "quorum").stdout, "");
}
