//! `doctor`, on servers that are set up well and badly.

use lock_testkit::servers::{Server, start_many};

use crate::support::Lab;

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
        "distlock doctor --url redis://locks:PASSWORD@{}",
        server.address()
    );
    (Lab::on(server), line)
}

#[test]
fn a_sound_server_passes_with_the_documented_user() {
    let (lab, doctor) = with_user("appendonly yes", "");
    let report = lab.run(&doctor).succeeded();
    for check in [
        "version",
        "eviction",
        "persistence",
        "permissions",
        "clock",
        "locking",
    ] {
        finding(&report, "ok", check);
    }
    assert!(report.contains("round trip"));
    assert_eq!(lab.server.traces("doctor"), [""; 0]);
}

#[test]
fn the_fix_for_missing_permissions_works() {
    for (less, status, verdict) in [("-zadd", 69, "FAIL"), ("resetchannels -info", 0, "warn")] {
        let (lab, doctor) = with_user("", less);
        let report = lab.run(&doctor).ended(status, "").stdout;
        let fix = finding(&report, verdict, "permissions")
            .split('`')
            .nth(1)
            .unwrap();
        lab.server.call::<()>(&fix.replace(" USER ", " locks "));
        finding(&lab.run(&doctor).succeeded(), "ok", "permissions");
    }
}

#[test]
fn eviction_and_persistence_come_with_fixes() {
    let lab = Lab::on(Server::start_with(
        "maxmemory 100mb\nmaxmemory-policy volatile-lru",
    ));
    let report = lab.run("distlock doctor").ended(69, "failed").stdout;
    assert!(finding(&report, "FAIL", "eviction").contains("noeviction"));
    assert!(finding(&report, "warn", "persistence").contains("appendonly"));
    finding(
        &lab.run("distlock doctor --allow-eviction").succeeded(),
        "warn",
        "eviction",
    );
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
