//! `doctor`, on servers that are set up well and badly.

use lock_testkit::servers::{Cluster, Server, start_many};

use crate::support::{Lab, NEVER_DOWN, NO_GRACE};

/// Checks that `report` has `verdict` for `check`, and returns the fix.
#[track_caller]
fn finding<'a>(report: &'a str, verdict: &str, check: &str) -> &'a str {
    let is_it = |line: &str| line.starts_with(verdict) && line.contains(&format!("  {check}  "));
    let mut lines = report.lines().skip_while(|line| !is_it(line));
    assert!(
        lines.next().is_some(),
        "no {verdict} for {check}:\n{report}"
    );
    lines
        .next()
        .and_then(|line| line.trim().strip_prefix("fix: "))
        .unwrap_or_default()
}

/// A server with the user of the deployment page, less what `less` takes away.
fn with_user(config: &str, less: &str) -> (Lab, String) {
    let page = include_str!("../../../docs/deployment.md");
    let user = page
        .lines()
        .find_map(|line| line.strip_prefix("ACL SETUSER "));
    let server = Server::start_with(&format!("{config}\nuser {} {less}", user.unwrap()));
    let line = format!(
        "distlock doctor --url redis://locks:PASSWORD@{}?{NO_GRACE}",
        server.address()
    );
    (Lab::on(server), line)
}

#[test]
fn a_sound_server_passes_with_the_documented_user() {
    let (lab, doctor) = with_user("appendonly yes", "");
    let report = lab.run(&doctor).succeeded();
    for check in [
        "identity",
        "server",
        "eviction",
        "persistence",
        "permissions",
        "clock",
        "recovery",
    ] {
        finding(&report, "ok", check);
    }
    assert!(report.contains("round trip"));
    assert_eq!(lab.server.traces(""), [""; 0]);
}

#[test]
fn the_fix_for_missing_permissions_works() {
    for (less, status, verdict, check) in [
        ("-zadd -set -eval", 69, "FAIL", "permissions"),
        ("resetkeys", 69, "FAIL", "permissions"),
        ("resetchannels -scan", 0, "warn", "permissions"),
        ("-subscribe", 0, "warn", "permissions"),
        ("-info", 69, "FAIL", "identity"),
    ] {
        let (lab, doctor) = with_user("", less);
        let report = lab.run(&doctor).ended(status, "").stdout;
        let fix = finding(&report, verdict, check).split('`').nth(1).unwrap();
        lab.server.call::<()>(&fix.replace(" USER ", " locks "));
        finding(&lab.run(&doctor).succeeded(), "ok", check);
    }
}

#[test]
fn a_risk_that_is_accepted_is_only_a_warning() {
    for (config, check, option) in [
        (
            "maxmemory 100mb\nmaxmemory-policy allkeys-lru",
            "eviction",
            "--allow-eviction",
        ),
        (
            "user default on nopass ~* &* +@all -info",
            "identity",
            "--allow-unverified",
        ),
    ] {
        let lab = Lab::on(Server::start_with(config));
        let report = lab.run("distlock doctor").ended(69, "failed").stdout;
        assert!(finding(&report, "FAIL", check).contains(option));
        let report = lab.run(&format!("distlock doctor {option}")).succeeded();
        finding(&report, "warn", check);
    }
}

#[test]
fn a_volatile_policy_and_no_persistence_are_fine() {
    let lab = Lab::on(Server::start_with(
        "maxmemory 100mb\nmaxmemory-policy volatile-lru",
    ));
    let report = lab.run("distlock doctor").succeeded();
    finding(&report, "ok", "eviction");
    finding(&report, "ok", "persistence");
}

#[test]
fn a_replica_fails_even_if_it_accepts_writes() {
    let primary = Server::start();
    let config = format!(
        "replicaof 127.0.0.1 {}\nreplica-read-only no",
        primary.port()
    );
    let lab = Lab::on(Server::start_with(&config));
    lab.server.catch_up_with(&primary);
    let report = lab.run("distlock doctor").ended(69, "failed").stdout;
    assert!(finding(&report, "FAIL", "server").contains("primary"));
    lab.run("distlock run $N -- true").ended(69, "replica");
}

#[test]
fn a_node_of_a_cluster_needs_the_scheme_of_one() {
    let (lab, cluster) = (Lab::new(), Cluster::start(false, NEVER_DOWN));
    let line = format!("distlock doctor --url {}", cluster.nodes[0].url());
    let report = lab.run(&line).ended(69, "failed").stdout;
    assert!(finding(&report, "FAIL", "server").contains("redis-cluster://"));
}

#[test]
fn a_quorum_with_a_node_twice_or_a_node_down_fails() {
    let (lab, nodes) = (Lab::new(), start_many(2, |_| Server::start()));
    nodes[1].crash();
    let [up, down] = [0, 1].map(|index| nodes[index].port());
    let url = format!("redlock://127.0.0.1:{up},localhost:{up},127.0.0.1:{down}");
    let report = lab
        .run(&format!("distlock doctor --url {url}"))
        .ended(69, "failed")
        .stdout;
    assert!(finding(&report, "FAIL", "duplicates").contains("independent"));
    assert!(finding(&report, "FAIL", "connection").contains("is up"));
}
