//! What the first server of a site says about its own work.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::servers::Site;

/// A server numbers its connections in the order in which they are made.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct ConnectionId(u64);

impl Site<'_> {
    /// How many times it has read from a socket.
    pub fn reads(&self) -> Result<u64> {
        self.info("total_reads_processed")
    }

    pub fn processor_time(&self) -> Result<Duration> {
        let seconds = self.info::<f64>("used_cpu_user")? + self.info::<f64>("used_cpu_sys")?;
        Ok(Duration::from_secs_f64(seconds))
    }

    pub fn script_calls(&self) -> Result<u64> {
        let stats: String = self.servers[0].try_call("INFO commandstats")?;
        let scripts = stats
            .lines()
            .filter(|line| line.starts_with("cmdstat_eval"));
        scripts.map(first_value).sum()
    }

    pub fn last_connection(&self) -> Result<ConnectionId> {
        Ok(ConnectionId(self.servers[0].try_call("CLIENT ID")?))
    }

    /// How many connections are open that were made after `last`, besides the one that asks.
    pub fn connections_since(&self, last: ConnectionId) -> Result<usize> {
        let list: String = self.servers[0].try_call("CLIENT LIST")?;
        let mut count = 0;
        for line in list
            .lines()
            .filter(|line| !line.contains("cmd=client|list"))
        {
            count += usize::from(ConnectionId(first_value(line)?) > last);
        }
        Ok(count)
    }

    fn info<T: FromStr>(&self, field: &str) -> Result<T> {
        let value = self.servers[0]
            .info(field)
            .and_then(|value| value.parse().ok());
        value.with_context(|| format!("the server does not tell its {field}"))
    }
}

/// The number in a line that starts as `id=7 ...` or `cmdstat_eval:calls=7,...` does.
fn first_value(line: &str) -> Result<u64> {
    let value = line
        .split(['=', ',', ' '])
        .nth(1)
        .and_then(|value| value.parse().ok());
    value.with_context(|| format!("no number starts {line:?}"))
}
