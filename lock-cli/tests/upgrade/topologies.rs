//! The heart of the other tests, on Cluster and on a quorum.

use lock_testkit::servers::{Cluster, Server, start_many};

use super::tickets::redeem_once;
use crate::fleet::{Fleet, NEW, OLD};
use crate::support::{NEVER_DOWN, quorum_url};

fn upgrade(url: String, servers: &[Server]) {
    // These servers are local. After a flush their age proves nothing, so a pause would be seen.
    for server in servers {
        server.call::<()>("FLUSHALL");
    }
    let fleet = Fleet::at(url);
    fleet.use_for_a_grace();
    let first = fleet.hold_with(OLD, "--label nightly $N");
    fleet.stays_out(NEW, "$N");
    let table = fleet.run("distlock list").succeeded();
    assert!(table.contains("nightly"), "{table}");
    first.finish().succeeded();

    fleet.fences_rise(0, &[OLD, NEW, OLD, NEW]);
    fleet.excludes(OLD, NEW);
    fleet.excludes(NEW, OLD);
    fleet.share_permits(2);
    redeem_once(&fleet, "exclusive", || fleet.stays_out(OLD, "$N"));
    let once = |program| fleet.run(&format!("{program} run --once-per 30d $N -- true"));
    once(OLD).succeeded();
    once(NEW).ended(0, "skipped");
}

#[test]
fn cluster() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    upgrade(format!("{}?driver=fred", cluster.url()), &cluster.nodes);
}

#[test]
fn quorum() {
    let nodes = start_many(3, |_| Server::start());
    upgrade(quorum_url(&nodes), &nodes);
}
