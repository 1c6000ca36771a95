//! Turns facts into findings. No I/O.

use std::time::Duration;

use distlock::{Config, Error, millis};

use super::finding::Finding;
use super::probe::{Facts, Node};

const SLOW_ROUND_TRIP: Duration = millis(50);
const MAX_SKEW_SECONDS: f64 = 1.0;

/// The finding for a server that gave no facts.
pub fn no_contact(error: Error) -> Finding {
    let fix = match error {
        Error::Refused(_) => "check the URL's user, password, database and primary's name",
        _ => "check that the server is up, the URL's host, port and scheme, and any firewall",
    };
    Finding::failure("connection", error, fix)
}

/// The findings about one server.
pub fn node(node: &Node, config: &Config) -> Vec<Finding> {
    let facts = match &node.facts {
        Ok(facts) => facts,
        Err(error) => return vec![no_contact(error.clone())],
    };
    let mut findings = if facts.info.is_empty() {
        let unknown = "INFO is denied, so version, eviction and persistence are unknown";
        vec![Finding::warning(
            "version",
            unknown,
            "allow it with `ACL SETUSER USER +info`",
        )]
    } else {
        vec![version(facts), eviction(facts, config), persistence(facts)]
    };
    findings.extend([
        permissions(facts, &config.prefix),
        round_trip(facts.round_trip),
    ]);
    findings.extend(facts.clock_ahead.map(clock));
    findings
}

fn version(facts: &Facts) -> Finding {
    // Valkey also reports the version of Redis that it is compatible with.
    let redis = facts.field("redis_version").unwrap_or("unknown");
    let seen = match facts.field("valkey_version") {
        Some(valkey) => format!("Valkey {valkey}"),
        None => format!("Redis {redis}"),
    };
    let major = redis
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major < 7) {
        Finding::failure(
            "version",
            seen,
            "upgrade to Redis 7.0 or Valkey 7.2, or later",
        )
    } else {
        Finding::fine("version", seen)
    }
}

fn eviction(facts: &Facts, config: &Config) -> Finding {
    let policy = facts.field("maxmemory_policy").unwrap_or("noeviction");
    let seen = format!("the policy {policy} may evict a lock that is held");
    let fix = "set `maxmemory-policy noeviction`";
    if policy == "noeviction" || facts.field("maxmemory") == Some("0") {
        Finding::fine("eviction", "no key is ever evicted")
    } else if config.allow_eviction {
        Finding::warning("eviction", seen, fix)
    } else {
        Finding::failure(
            "eviction",
            seen,
            format!("{fix}, or accept the risk with --allow-eviction"),
        )
    }
}

fn persistence(facts: &Facts) -> Finding {
    let statuses = ["aof_last_write_status", "rdb_last_bgsave_status"];
    if statuses
        .iter()
        .any(|status| facts.field(status) == Some("err"))
    {
        let seen = "its last write to disk failed, so it may refuse locks";
        Finding::warning("persistence", seen, "look at the server's log and its disk")
    } else if facts.field("aof_enabled") == Some("1") {
        Finding::fine("persistence", "the append-only file is on")
    } else {
        let seen = "no append-only file: after a restart, a new client may take the lock of a \
                    holder that is cut off";
        Finding::warning(
            "persistence",
            seen,
            "set `appendonly yes`, or have the resource check fences",
        )
    }
}

fn permissions(facts: &Facts, prefix: &str) -> Finding {
    let denied = match &facts.denied {
        Ok(denied) if denied.is_empty() => {
            return Finding::fine("permissions", "everything is allowed");
        }
        Ok(denied) => denied,
        Err(error) => {
            let fix = "allow scripts with `ACL SETUSER USER +eval +evalsha`";
            return Finding::failure("permissions", error, fix);
        }
    };
    let rules: Vec<_> = denied.iter().map(|need| need.rule).collect();
    let seen = format!("denied: {}", rules.join(", "));
    let fix = format!(
        "run `ACL SETUSER USER ~{prefix}* &{prefix}* +{}`",
        rules.join(" +")
    );
    match denied
        .iter()
        .map(|need| need.cost)
        .collect::<Option<Vec<_>>>()
    {
        Some(mut costs) => {
            costs.dedup();
            Finding::warning(
                "permissions",
                format!("{seen}; so {}", costs.join(", and ")),
                fix,
            )
        }
        None => Finding::failure("permissions", seen, fix),
    }
}

fn round_trip(took: Duration) -> Finding {
    let seen = format!("{took:.1?}");
    if took < SLOW_ROUND_TRIP {
        return Finding::fine("round trip", seen);
    }
    let fix = format!(
        "use a nearer server, or keep leases well above {:.0?}",
        took * 4
    );
    Finding::warning("round trip", seen, fix)
}

fn clock(ahead: f64) -> Finding {
    let side = if ahead < 0.0 { "behind" } else { "ahead of" };
    let seen = format!("{:.3}s {side} this machine", ahead.abs());
    if ahead.abs() < MAX_SKEW_SECONDS {
        return Finding::fine("clock", seen);
    }
    let fix = "run NTP on both, and let it slew: a server's clock that jumps ends leases early";
    Finding::warning("clock", seen, fix)
}

/// The findings about the servers as a set.
pub fn together(nodes: &[Node]) -> Vec<Finding> {
    fn identity(node: &Node) -> Option<&str> {
        node.facts.as_ref().ok()?.field("run_id")
    }
    let duplicates = nodes.iter().enumerate().filter_map(|(index, node)| {
        let is_same = |other: &&Node| {
            other.address == node.address
                || identity(node).is_some() && identity(other) == identity(node)
        };
        let first = nodes[..index].iter().find(is_same)?;
        let seen = format!("{} and {} are the same server", first.address, node.address);
        Some(Finding::failure(
            "duplicates",
            seen,
            "list independent servers, each once",
        ))
    });
    let mut findings: Vec<_> = duplicates.collect();
    if findings.is_empty() && nodes.len() > 1 && nodes.iter().all(|node| identity(node).is_some()) {
        findings.push(Finding::fine(
            "duplicates",
            format!("{} distinct servers", nodes.len()),
        ));
    }
    findings
}

/// The findings that a test cannot get from a real server.
#[cfg(test)]
mod tests {
    use super::super::finding::Verdict;
    use super::*;

    fn facts(field: &str, value: &str) -> Facts {
        Facts {
            info: [(field.into(), value.into())].into(),
            denied: Ok(Vec::new()),
            round_trip: Duration::ZERO,
            clock_ahead: None,
        }
    }

    #[test]
    fn an_old_server_fails() {
        let verdict = |number| version(&facts("redis_version", number)).verdict;
        assert!(matches!(verdict("6.2.14"), Verdict::Failure(_)));
        assert_eq!(verdict("10.0.0"), Verdict::Fine);
    }

    #[test]
    fn a_failing_disk_a_far_server_and_a_wrong_clock_get_warnings() {
        for finding in [
            persistence(&facts("rdb_last_bgsave_status", "err")),
            round_trip(millis(200)),
            clock(-2.5),
            clock(2.5),
        ] {
            assert!(
                matches!(finding.verdict, Verdict::Warning(_)),
                "{finding:?}"
            );
        }
    }
}
