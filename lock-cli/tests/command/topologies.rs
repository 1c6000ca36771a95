//! Every subcommand, on every topology and both drivers.

use lock_testkit::servers::{Cluster, SentinelSet, Server, start_many};

use crate::support::Lab;

/// In milliseconds. No server is taken for dead on a loaded machine.
const NEVER_DOWN: u32 = 60_000;

fn exercise(url: &str, primaries: &[Server]) {
    let lab = Lab::new();
    for driver in ["redis", "fred"] {
        let url = format!("export DISTLOCK_URL='{url}?driver={driver}';");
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
    let addresses: Vec<_> = nodes
        .iter()
        .map(|node| node.address().to_string())
        .collect();
    exercise(&format!("redlock://{}", addresses.join(",")), &nodes);
}
