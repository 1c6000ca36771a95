//! The questions to a Sentinel.

use std::time::Duration;

use lock_core::time::Moment;
use lock_core::{Error, Result, secs};

use super::tally::{Primary, TopologyView};
use crate::connection::{Address, Command, Connection, Reply, ask, unexpected};

/// How long a Sentinel's list of the others is kept.
const MEMBERSHIP_AGE: Duration = secs(5);

/// What one Sentinel has said about itself and the others.
#[derive(Default)]
pub struct Membership {
    id: String,
    /// With itself, and with those whose address it does not know.
    count: usize,
    others: Vec<Address>,
    stale_at: Moment,
}

impl Membership {
    /// Asks the Sentinel who the primary of `name` is.
    pub async fn ask(
        &mut self,
        connection: &dyn Connection,
        name: &str,
        now: Moment,
    ) -> Result<TopologyView> {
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
            self.id = identify(connection).await?;
            self.count = 1 + others.len();
            self.others = others.iter().filter_map(listed_address).collect();
            self.stale_at = now + MEMBERSHIP_AGE;
        }
        Ok(TopologyView {
            voter: Some(self.id.clone()),
            electorate: self.count,
            peers: self.others.clone(),
            primaries: vec![Primary {
                address,
                node: String::new(),
                slots: Vec::new(),
            }],
        })
    }
}

fn sentinel(subcommand: &'static str) -> Command {
    Command::new("SENTINEL").arg(subcommand)
}

/// What tells this Sentinel from the others. Its address does not, since it may have several.
async fn identify(connection: &dyn Connection) -> Result<String> {
    if let Some(id) = ask(connection, sentinel("MYID")).await?.text() {
        return Ok(id.into());
    }
    // Redis 6.0 has no `SENTINEL MYID`.
    let info = ask(connection, Command::new("INFO").arg("server")).await?;
    let mut lines = info.text().unwrap_or_default().lines();
    let id = lines.find_map(|line| line.strip_prefix("run_id:"));
    id.map(Into::into).ok_or_else(|| {
        Error::Refused("it does not tell its id; allow the Sentinel user `+sentinel|myid`".into())
    })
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
    // Redis 6 goes on listing a Sentinel whose address another has taken, with the port 0.
    address(field("ip")?, field("port")?).filter(|address| !matches!(address, Address::Tcp(_, 0)))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use async_trait::async_trait;
    use futures_util::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    /// Gives its replies in order, whatever it is asked.
    struct Scripted(Mutex<std::vec::IntoIter<Reply>>);

    #[async_trait]
    impl Connection for Scripted {
        async fn call(&self, _: Vec<Command>) -> Result<Vec<Reply>> {
            Ok(Vec::from_iter(self.0.lock().next()))
        }
    }

    fn text(text: &str) -> Reply {
        Reply::Bytes(text.as_bytes().to_vec().into())
    }

    fn view_without_myid(info: Reply) -> Result<TopologyView> {
        let listed = |port| Reply::Array(["ip", "host", "port", port].map(text).into());
        let replies = vec![
            Reply::Array(["host", "6379"].map(text).into()),
            Reply::Array(vec![listed("26379"), listed("0")]),
            Reply::Error("ERR Unknown sentinel subcommand 'MYID'".into()),
            info,
        ];
        let connection = Scripted(Mutex::new(replies.into_iter()));
        let mut membership = Membership::default();
        let view = membership.ask(&connection, "main", Moment::START);
        view.now_or_never().unwrap()
    }

    #[test]
    fn redis_6_is_known_by_its_run_id_and_counts_peers_that_have_no_address() {
        let view = view_without_myid(text("# Server\r\nrun_id:abc\r\ntcp_port:1\r\n")).unwrap();
        assert_eq!(view.voter.as_deref(), Some("abc"));
        assert_eq!(view.electorate, 3);
        assert_eq!(view.peers, [Address::Tcp("host".into(), 26379)]);
    }

    #[test]
    fn a_sentinel_that_tells_no_id_has_no_vote() {
        let error = view_without_myid(Reply::Error("NOPERM".into())).unwrap_err();
        assert_matches!(error, Error::Refused(why) if why.contains("+sentinel|myid"));
    }
}
