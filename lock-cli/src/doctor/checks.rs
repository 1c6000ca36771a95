//! Turns facts into findings. No I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use distlock::{Config, Error, millis};
use lock_core::recovery::{Eviction, Pause};
use lock_protocol::server_info::{Info, Mode};

use super::finding::Finding;
use super::permissions::Denial;
use super::probe::{Facts, Node};
use crate::exit::Failure;
use crate::text;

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
pub fn node(node: &Node, config: &Config, mode: Mode) -> Vec<Finding> {
    let facts = match &node.facts {
        Ok(facts) => facts,
        Err(error) => return vec![no_contact(error.clone())],
    };
    let mut findings = vec![identity(facts.info.as_ref(), config)];
    if let Some(info) = &facts.info {
        findings.extend([kind(facts, info, mode), persistence(facts)]);
        findings.extend(eviction(info, config));
    }
    findings.extend([permissions(&facts.denials), round_trip(facts.round_trip)]);
    findings.extend(facts.clock_ahead.map(clock));
    findings
}

/// A failure, or only a warning if the user has accepted the risk with `option`.
fn risk(check: &'static str, seen: &str, fix: &str, option: &str, is_accepted: bool) -> Finding {
    if is_accepted {
        Finding::warning(check, seen, fix)
    } else {
        Finding::failure(
            check,
            seen,
            format!("{fix}, or accept the risk with {option}"),
        )
    }
}

fn identity(info: Option<&Info>, config: &Config) -> Finding {
    let (seen, fix) = match info {
        None => ("INFO is denied", "run `ACL SETUSER USER +info`"),
        Some(Info { server: None, .. }) => (
            "the server hides its id, its eviction policy or its clock",
            "allow TIME, and connect to the server itself and not to a proxy",
        ),
        Some(_) => return Finding::fine("identity", "INFO shows a restart or a failover"),
    };
    let seen = format!("{seen}, so a loss of locks may go unnoticed");
    risk(
        "identity",
        &seen,
        fix,
        "--allow-unverified",
        config.allow_unverified,
    )
}

fn kind(facts: &Facts, info: &Info, mode: Mode) -> Finding {
    // Valkey also reports the version of Redis that it is compatible with.
    let version = match facts.field("valkey_version") {
        Some(valkey) => format!("Valkey {valkey}"),
        None => format!(
            "Redis {}",
            facts
                .field("redis_version")
                .unwrap_or("of no known version")
        ),
    };
    match info.check_kind(mode) {
        Err(Error::Refused(advice)) => Finding::failure("server", version, advice),
        _ if info.is_replica => Finding::failure(
            "server",
            format!("{version}, a replica"),
            "give the address of its primary",
        ),
        _ => Finding::fine("server", format!("{version}, a primary")),
    }
}

fn eviction(info: &Info, config: &Config) -> Option<Finding> {
    let policy = &info.policy;
    Some(match info.server.as_ref()?.eviction {
        Eviction::Never => Finding::fine("eviction", "no key is ever evicted"),
        Eviction::Volatile => {
            let seen = format!("the policy {policy} spares locks, which get no TTL here");
            Finding::fine("eviction", seen)
        }
        Eviction::AllKeys => {
            let seen = format!("the policy {policy} may evict a lock that is held");
            let fix = "set `maxmemory-policy` to `noeviction` or `volatile-lru`";
            risk(
                "eviction",
                &seen,
                fix,
                "--allow-eviction",
                config.allow_eviction,
            )
        }
    })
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
        let seen =
            "no append-only file: locks are safe, but a restart may forget a finished period";
        Finding::fine("persistence", seen)
    }
}

fn permissions(denials: &[Denial]) -> Finding {
    if denials.is_empty() {
        return Finding::fine("permissions", "everything is allowed");
    }
    let rules: BTreeSet<_> = denials.iter().map(|denial| &*denial.rule).collect();
    let rules = Vec::from_iter(rules).join(" ");
    let (seen, fix) = (
        format!("it lacks {rules}"),
        format!("run `ACL SETUSER USER {rules}`"),
    );
    let costs: Option<BTreeSet<_>> = denials.iter().map(|denial| denial.cost).collect();
    match costs {
        Some(costs) => {
            let costs = Vec::from_iter(costs).join(", and ");
            Finding::warning("permissions", format!("{seen}; so {costs}"), fix)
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
    let fix = "run NTP on both, and let it slew: a server's clock that jumps starts a pause";
    Finding::warning("clock", seen, fix)
}

/// The finding about what a client would meet now.
pub fn pause(pause: distlock::Result<Option<Pause>>) -> Finding {
    match pause {
        Ok(None) => Finding::fine("recovery", "no pause is running"),
        Ok(Some(pause)) => Finding::warning(
            "recovery",
            text::pause(&pause),
            format!("wait, as `run` does; {}", text::PAUSE_ADVICE),
        ),
        Err(error) => Finding::failure(
            "recovery",
            Failure::from(error),
            "mend the failures above, or else the cause that is named here",
        ),
    }
}

/// The findings about the servers as a set.
pub fn together(nodes: &[Node]) -> Vec<Finding> {
    fn run_id(node: &Node) -> Option<&str> {
        node.facts.as_ref().ok()?.field("run_id")
    }
    let duplicates = nodes.iter().enumerate().filter_map(|(index, node)| {
        let is_same = |other: &&Node| {
            other.address == node.address || run_id(node).is_some() && run_id(other) == run_id(node)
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
    if findings.is_empty() && nodes.len() > 1 && nodes.iter().all(|node| run_id(node).is_some()) {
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
    use std::assert_matches;

    use super::super::finding::Verdict;
    use super::*;

    fn facts(field: &str, value: &str) -> Facts {
        Facts {
            info: None,
            fields: [(field.into(), value.into())].into(),
            denials: Vec::new(),
            round_trip: Duration::ZERO,
            clock_ahead: None,
        }
    }

    #[test]
    fn a_failing_disk_a_far_server_and_a_wrong_clock_get_warnings() {
        for finding in [
            persistence(&facts("rdb_last_bgsave_status", "err")),
            round_trip(millis(200)),
            clock(-2.5),
            clock(2.5),
        ] {
            assert_matches!(finding.verdict, Verdict::Warning(_), "{finding:?}");
        }
    }
}
