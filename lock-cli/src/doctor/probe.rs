//! Collects the facts about one server. It changes nothing there.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use distlock::{Config, Error, Result};
use lock_protocol::server_info::{self, Info};
use lock_protocol::{Address, Command, Connection, Connector, Reply, server_error};

use super::permissions::{self, Denial};

/// The fastest of this many round trips counts, since the others include waiting for a processor.
const ROUND_TRIPS: usize = 5;

/// One server.
pub struct Node {
    /// Where it listens.
    pub address: Address,
    /// What it said, or why it did not.
    pub facts: Result<Facts>,
}

/// What a server said.
pub struct Facts {
    /// What a client makes of `INFO`. `None` if that is denied.
    pub info: Option<Info>,
    /// All its fields.
    pub fields: HashMap<String, String>,
    /// What this login may not do.
    pub denials: Vec<Denial>,
    /// The time for one command.
    pub round_trip: Duration,
    /// How many seconds its clock is ahead of this machine's. `None` if `TIME` is denied.
    pub clock_ahead: Option<f64>,
}

impl Facts {
    /// One field of `INFO`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }
}

/// Asks the server at `address`.
pub async fn node(connector: &dyn Connector, address: Address, config: &Config) -> Node {
    let limit = config.connect_timeout;
    let facts = tokio::time::timeout(limit, facts(connector, &address, &config.prefix)).await;
    let facts = facts.unwrap_or(Err(Error::no_answer(limit)));
    Node { address, facts }
}

async fn facts(connector: &dyn Connector, address: &Address, prefix: &str) -> Result<Facts> {
    let connection = connector.connect(address).await?;
    let replies = connection.call(server_info::commands().into()).await?;
    let text = match replies.first() {
        Some(Reply::Error(message)) if message.starts_with("NOAUTH") => {
            return Err(server_error(message));
        }
        reply => String::from_utf8_lossy(reply.and_then(Reply::bytes).unwrap_or_default()),
    };
    let fields = text.lines().filter_map(|line| line.split_once(':'));

    let (mut round_trip, mut clock_ahead) = (Duration::MAX, None);
    for _ in 0..ROUND_TRIPS {
        let (sent, started) = (SystemTime::now(), Instant::now());
        let time = ask(&*connection, Command::new("TIME")).await?;
        let took = started.elapsed();
        if took < round_trip {
            (round_trip, clock_ahead) = (took, ahead(&time, sent + took / 2));
        }
    }
    Ok(Facts {
        info: Info::parse(&replies),
        fields: fields
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        denials: permissions::denials(connector, address, &*connection, prefix).await?,
        round_trip,
        clock_ahead,
    })
}

async fn ask(connection: &dyn Connection, command: Command) -> Result<Reply> {
    Ok(connection
        .call(vec![command])
        .await?
        .pop()
        .unwrap_or(Reply::Nil))
}

fn ahead(time: &Reply, here: SystemTime) -> Option<f64> {
    let [seconds, micros] = time.items() else {
        return None;
    };
    let there = server_info::time_of(seconds, micros)?;
    let here = here.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(there.as_secs_f64() - here.as_secs_f64())
}
