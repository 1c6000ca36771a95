//! What a login must be allowed, and how to ask a server without trying it.

use distlock::Result;
use lock_protocol::{Command, Reply, server_error};

/// One command that distlock uses.
#[derive(Debug)]
pub struct Need {
    /// Its name in an ACL rule.
    pub rule: &'static str,
    /// Arguments that it accepts, with `*` for a key or a channel.
    arguments: &'static str,
    /// What it costs to go without. `None` if locks do not work then.
    pub cost: Option<&'static str>,
}

const fn required(rule: &'static str, arguments: &'static str) -> Need {
    Need {
        rule,
        arguments,
        cost: None,
    }
}

const fn optional(rule: &'static str, arguments: &'static str, cost: &'static str) -> Need {
    Need {
        rule,
        arguments,
        cost: Some(cost),
    }
}

const NEEDS: &[Need] = &[
    required("eval", "script 1 *"),
    required("evalsha", "digest 1 *"),
    required("time", ""),
    required("get", "*"),
    required("mget", "*"),
    required("set", "* value"),
    required("del", "*"),
    required("exists", "*"),
    required("pexpire", "* 1"),
    required("pexpireat", "* 1"),
    required("pexpiretime", "*"),
    required("pttl", "*"),
    required("zadd", "* 0 member"),
    required("zrem", "* member"),
    required("zremrangebylex", "* - +"),
    required("zrange", "* 0 0"),
    optional("scan", "0", "`list` does not work"),
    optional("info", "", "fewer losses of data are noticed"),
    optional("publish", "* message", "waiters poll"),
    optional("subscribe", "*", "waiters poll"),
    optional("pubsub|numsub", "*", "hand-overs are slower"),
    optional("ping", "", "a dead connection is noticed late"),
];

/// The script call whose reply goes to [`denied`].
pub fn question(prefix: &str) -> Command {
    let script = Command::new("EVAL")
        .arg(include_str!("permissions.lua"))
        .arg("0");
    let script = script.arg(format!("{prefix}distlock-doctor"));
    NEEDS.iter().fold(script, |script, need| {
        script.arg(format!(
            "{} {}",
            need.rule.replace('|', " "),
            need.arguments
        ))
    })
}

/// The commands that the server denies.
pub fn denied(reply: &Reply) -> Result<Vec<&'static Need>> {
    if let Reply::Error(message) = reply {
        return Err(server_error(message));
    }
    let answers = NEEDS.iter().zip(reply.items());
    Ok(answers
        .filter(|(_, allowed)| allowed.number() != Some(1))
        .map(|(need, _)| need)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_needs_are_those_of_the_documented_user() {
        let page = include_str!("../../../docs/deployment.md");
        let user = page
            .lines()
            .find(|line| line.starts_with("ACL SETUSER "))
            .unwrap();
        // Connecting fails without the first two where they matter, and the command never waits for
        // replicas.
        let unchecked = ["select", "cluster|slots", "wait"];
        let rules = user.split(' ').filter_map(|word| word.strip_prefix('+'));
        let mut documented: Vec<_> = rules.filter(|rule| !unchecked.contains(rule)).collect();
        let mut checked: Vec<_> = NEEDS.iter().map(|need| need.rule).collect();
        documented.sort_unstable();
        checked.sort_unstable();
        assert_eq!(checked, documented);
    }
}
