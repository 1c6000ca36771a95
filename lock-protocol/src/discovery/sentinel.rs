use std::time::Duration;

use lock_core::time::Moment;
use lock_core::{Error, Result, secs};

use super::tally::{Primary, TopologyView};
use crate::connection::{Address, Command, Connection, Reply, ask, unexpected};

/// How long a Sentinel's list of the others is kept.
const PEERS_AGE: Duration = secs(5);

/// What one Sentinel has said about itself and the others.
#[derive(Default)]
pub struct Peers {
    id: String,
    others: Vec<Address>,
    stale_at: Moment,
}

impl Peers {
    /// Asks the Sentinel who the primary of `name` is.
    pub async fn ask(
        &mut self,
        connection: &dyn Connection,
        peer: &Address,
        name: &str,
        now: Moment,
    ) -> Result<TopologyView> {
        let sentinel = |what| Command::new("SENTINEL").arg(what);
        let reply = ask(connection, sentinel("GET-MASTER-ADDR-BY-NAME").arg(name)).await?;
        let address = match (&reply, reply.items()) {
            (Reply::Nil, _) => return Err(Error::Refused(format!("it knows no primary {name:?}"))),
            (_, [host, port]) => address(host, port),
            _ => None,
        };
        let address = address.ok_or_else(|| unexpected(&reply))?;

        // A majority is one of all the Sentinels, however few of them the URL lists.
        if self.stale_at <= now {
            let others = ask(connection, sentinel("SENTINELS").arg(name)).await?;
            let Reply::Array(others) = others else {
                return Err(unexpected(&others));
            };
            let id = ask(connection, sentinel("MYID")).await?;
            self.id = id.text().map_or_else(|| peer.to_string(), Into::into);
            self.others = others.iter().filter_map(listed_address).collect();
            self.stale_at = now + PEERS_AGE;
        }
        Ok(TopologyView {
            voter: Some(self.id.clone()),
            electorate: 1 + self.others.len(),
            peers: self.others.clone(),
            primaries: vec![Primary {
                address,
                node: String::new(),
                slots: Vec::new(),
            }],
        })
    }
}

fn address(host: &Reply, port: &Reply) -> Option<Address> {
    Some(Address::Tcp(host.text()?.to_lowercase(), port.number()?))
}

fn listed_address(fields: &Reply) -> Option<Address> {
    let (pairs, _) = fields.items().as_chunks();
    let field = |name| {
        pairs
            .iter()
            .find(|[key, _]| key.text() == Some(name))
            .map(|[_, value]| value)
    };
    address(field("ip")?, field("port")?)
}
