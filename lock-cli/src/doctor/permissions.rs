//! What a login must be allowed, and how to find out without changing anything.
//!
//! Only Redis 7.0 and later can be asked about a permission. But every server checks permissions
//! before arguments, so each command is sent in a form that does nothing: it has an invalid
//! argument, or works on a key that never exists.

use distlock::{Error, Result};
use lock_protocol::{Address, Command, Connection, Connector, Reply, server_error};

/// After the prefix, a key and a channel that no client uses.
const UNUSED: &str = "~distlock:doctor";

/// One command that distlock uses.
#[derive(Debug)]
struct Need {
    /// Its name in an ACL rule.
    rule: &'static str,
    /// Arguments with which it does nothing, with `*` for the unused key or channel.
    arguments: &'static str,
    /// What it costs to go without. `None` if locks do not work then.
    cost: Option<&'static str>,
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
    required("eval", "return 1 *"),
    required("evalsha", "unknown 1 *"),
    required("time", ""),
    required("get", "*"),
    required("mget", "*"),
    required("set", "* value PX invalid"),
    required("setrange", "* invalid value"),
    required("del", "*"),
    required("exists", "*"),
    required("pexpire", "* 1"),
    required("pexpireat", "* 1"),
    required("persist", "*"),
    required("pttl", "*"),
    required("zadd", "* invalid member"),
    required("zrem", "* member"),
    required("zscore", "* member"),
    required("zrangebylex", "* - +"),
    required("zrevrangebylex", "* + -"),
    required("zrangebyscore", "* 0 0"),
    required("zremrangebylex", "* - +"),
    optional("scan", "0 COUNT 1", "`list` does not work"),
    optional("publish", "* message", "waiters poll"),
    optional("pubsub|numsub", "*", "hand-overs are slower"),
    optional("ping", "", "a dead connection is noticed late"),
];
/// It takes a connection of its own.
const SUBSCRIBE: Need = optional("subscribe", "*", "waiters poll");

/// Something that a login may not do.
#[derive(Debug)]
pub struct Denial {
    /// The ACL rule that allows it, such as `+zadd` or `~lock:*`.
    pub rule: String,
    /// What it costs to go without. `None` if locks do not work then.
    pub cost: Option<&'static str>,
}

impl Need {
    fn command(&self, unused: &str) -> Command {
        let mut words = self.rule.split('|');
        let name = Command::new(words.next().unwrap_or_default());
        let words = words.chain(self.arguments.split_whitespace());
        words.fold(name, |command, word| {
            command.arg(if word == "*" { unused } else { word })
        })
    }

    /// What the server's error `message` denies, if it is not just about the arguments.
    fn denial(&self, message: &str, prefix: &str) -> Option<Denial> {
        let object = message
            .split_once("permissions to access")
            .map(|(_, object)| object);
        let rule = match object {
            Some(object) if object.contains("channel") => format!("&{prefix}*"),
            Some(_) => format!("~{prefix}*"),
            None if message.contains("NOPERM") || message.contains("unknown command") => {
                format!("+{}", self.rule)
            }
            None => return None,
        };
        Some(Denial {
            rule,
            cost: self.cost,
        })
    }
}

/// What the server at `address` denies to `connector`, whose `connection` is to that server.
pub async fn denials(
    connector: &dyn Connector,
    address: &Address,
    connection: &dyn Connection,
    prefix: &str,
) -> Result<Vec<Denial>> {
    let unused = format!("{prefix}{UNUSED}");
    let commands = NEEDS.iter().map(|need| need.command(&unused));
    let replies = connection.call(commands.collect()).await?;
    let errors = replies.into_iter().map(|reply| match reply {
        Reply::Error(message) => Some(server_error(&message)),
        _ => None,
    });
    let subscribed = connector.subscribe(address, &unused).await;
    let errors = NEEDS
        .iter()
        .zip(errors)
        .chain([(&SUBSCRIBE, subscribed.err())]);
    let denials = errors.filter_map(|(need, error)| match error {
        Some(Error::Refused(message)) => need.denial(&message, prefix),
        _ => None,
    });
    Ok(denials.collect())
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
        // Connecting fails without the first two where they matter, the command never waits for
        // replicas, and `INFO` has a check of its own.
        let unchecked = ["select", "cluster|slots", "wait", "info"];
        let rules = user.split(' ').filter_map(|word| word.strip_prefix('+'));
        let mut documented: Vec<_> = rules.filter(|rule| !unchecked.contains(rule)).collect();
        let mut checked: Vec<_> = NEEDS
            .iter()
            .chain([&SUBSCRIBE])
            .map(|need| need.rule)
            .collect();
        documented.sort_unstable();
        checked.sort_unstable();
        assert_eq!(checked, documented);
    }
}
