//! Opens a lane's connections, and refuses a server that cannot keep a lock.

use std::collections::HashMap;

use lock_core::store::{Event, Outcome, Report, Role};
use lock_core::time::Moment;
use lock_core::{Config, Error, Result};

use super::knowledge::Link;
use super::{Lane, Layout};
use crate::connection::{Command, Reply, Subscription, ask, at, server_error};

impl Lane {
    /// Returns the link for commands, and the subscription or why there is none.
    pub(super) async fn open(
        &self,
        report: Report<'_>,
    ) -> Result<(Link, Result<Box<dyn Subscription>>)> {
        let subscribe = async { Ok(self.subscribe().await) };
        let ((link, news), subscription) = tokio::try_join!(self.greet(), subscribe)?;

        // Only the end of a runtime leaves requests behind like this.
        let left = std::mem::take(&mut self.queue.lock().in_doubt);
        let error = at(
            &self.address,
            Error::Unreachable("the connection was dropped".into()),
        );
        let in_doubt = Outcome::in_doubt(error);
        let failures = left
            .into_iter()
            .map(|request| Event::Answer(request, in_doubt.clone()));
        report(failures.chain(news).chain([Event::Recheck]).collect());

        let settled = match self.common.role {
            Role::Sole => self.settled_at(&link),
            Role::Node => Moment::START,
        };
        self.note_first_contact(Ok(settled));
        Ok((link, subscription))
    }

    async fn greet(&self) -> Result<(Link, Vec<Event>)> {
        let (common, config) = (&self.common, &self.common.context.config);
        let connection = common.connector.connect(&self.address).await?;
        // Where `INFO` is denied, the checks that need it are left out.
        if let Reply::Bytes(info) = ask(&*connection, Command::new("INFO")).await? {
            check_server(&String::from_utf8_lossy(&info), config, common.layout)?;
        }
        if config.confirm_replicas > 0
            && let Reply::Error(message) =
                ask(&*connection, Command::new("WAIT").arg("0").arg("1")).await?
            && !message.contains("replica instances")
        {
            return Err(server_error(&format!(
                "{message}; `confirm_replicas` needs WAIT"
            )));
        }
        let link = Link::new(connection, common.context.clock.now());
        // A server that is named as a primary, or was one, may be in the middle of a failover.
        let is_first = common.discovery.is_none() && self.first_contact.borrow().is_none();
        match self.read_own_record(&link).await {
            Ok(events) => Ok((link, events)),
            Err(Error::Unreachable(cause)) if is_first && cause.starts_with("READONLY") => Err(
                Error::Refused("it is a replica, and locks need a primary".into()),
            ),
            Err(error) => Err(error),
        }
    }
}

fn check_server(info: &str, config: &Config, layout: Layout) -> Result<()> {
    let fields: HashMap<&str, &str> = info
        .lines()
        .filter_map(|line| line.split_once(':'))
        .collect();
    let field = |name| fields.get(name).copied();
    let version = field("redis_version").unwrap_or_default();
    let major = version
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok());
    let mode = field("redis_mode").or(field("server_mode"));
    let policy = field("maxmemory_policy").unwrap_or("noeviction");
    // Managed services often hide the limit, and always have one.
    let evicts = policy != "noeviction" && field("maxmemory") != Some("0");

    let problem = if major.is_some_and(|major| major < 7) {
        format!("it runs Redis {version:?}, and distlock needs Redis 7.0 or Valkey 7.2, or later")
    } else if mode == Some("sentinel") {
        "it is a Sentinel; use `redis-sentinel://HOST:PORT/NAME`".into()
    } else if mode == Some("cluster") && layout == Layout::Whole {
        "it is a node of a Cluster; use `redis-cluster://`".into()
    } else if evicts && !config.allow_eviction {
        format!(
            "its `maxmemory-policy` is {policy:?}, so it may evict a lock that is held. Set the \
             policy to `noeviction`, or accept that risk with `allow_eviction`"
        )
    } else {
        return Ok(());
    };
    Err(Error::Refused(problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_server_is_refused_with_its_version() {
        let info = "# Server\r\nredis_version:6.2.14\r\nredis_mode:standalone\r\n";
        let error = check_server(info, &Config::default(), Layout::Whole).unwrap_err();
        assert!(
            matches!(&error, Error::Refused(why) if why.contains("6.2.14")),
            "{error}"
        );
    }
}
