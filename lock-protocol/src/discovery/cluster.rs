//! The question to a Cluster node.

use std::collections::BTreeMap;

use lock_core::{Error, Result};

use super::tally::{Primary, TopologyView};
use crate::connection::{self, Address, Command, Connection, Reply, unexpected};
use crate::keys::{SLOTS, Slot};

/// Asks a Cluster node who owns the slots. It has a vote if it is one of the owners.
pub async fn ask(connection: &dyn Connection, peer: &Address) -> Result<TopologyView> {
    let reply = connection::ask(connection, command()).await?;
    let primaries = primaries(&reply, peer).ok_or_else(|| unexpected(&reply))?;
    if primaries.is_empty() {
        return Err(Error::Unreachable("it knows of no slots".into()));
    }
    let itself = primaries.iter().find(|primary| primary.address == *peer);
    Ok(TopologyView {
        voter: itself.map(|primary| primary.address.to_string()),
        electorate: primaries.len(),
        peers: primaries
            .iter()
            .map(|primary| primary.address.clone())
            .collect(),
        primaries,
    })
}

pub fn command() -> Command {
    Command::new("CLUSTER").arg("SLOTS")
}

/// Reads the reply of `peer` to [`command`].
pub fn primaries(reply: &Reply, peer: &Address) -> Option<Vec<Primary>> {
    let Reply::Array(ranges) = reply else {
        return None;
    };
    let slot = |reply: &Reply| reply.number().filter(|slot| *slot < SLOTS).map(Slot);
    let mut primaries = BTreeMap::new();
    for range in ranges {
        let [first, last, owner, ..] = range.items() else {
            return None;
        };
        let [host, port, rest @ ..] = owner.items() else {
            return None;
        };
        // A node that does not know its own address leaves it out.
        let host = match (host.text(), peer) {
            (None | Some("" | "?"), Address::Tcp(host, _)) => host,
            (host, _) => host?,
        };
        let address = Address::Tcp(host.to_lowercase(), port.number()?);
        let primary = primaries.entry(address.clone()).or_insert_with(|| Primary {
            node: rest.first().and_then(Reply::text).unwrap_or(host).into(),
            address,
            slots: Vec::new(),
        });
        primary.slots.push(slot(first)?..=slot(last)?);
    }
    let mut primaries: Vec<Primary> = primaries.into_values().collect();
    for primary in &mut primaries {
        primary.slots.sort_unstable_by_key(|range| *range.start());
    }
    Some(primaries)
}
