//! What the test programs have in common.

pub mod tls;

use lock_core::store::Source;
use lock_protocol::{Deployment, Login, Target, Topology, Url};
use lock_testkit::Link;
use lock_testkit::servers::Server;

pub trait Driver: Send + Sync + 'static {
    /// The value of `?driver=`.
    const NAME: &str;

    fn deployment(topology: Topology<Login>) -> Deployment;

    /// What `url` names, behind `link`.
    fn source(url: &str, link: &Link) -> Box<dyn Source> {
        match url.parse::<Url>().unwrap().target {
            Target::Server(topology) => link.proxy(Self::deployment(*topology)),
            Target::Quorum(nodes) => {
                let nodes = nodes
                    .into_iter()
                    .map(|node| link.proxy(Self::deployment(node)));
                Box::new(distlock::Quorum::from_iter(nodes))
            }
            Target::Memory => panic!("{url} names no server"),
        }
    }

    fn url(url: &str) -> String {
        let separator = if url.contains('?') { '&' } else { '?' };
        format!("{url}{separator}driver={}", Self::NAME)
    }
}

pub struct RedisRs;

impl Driver for RedisRs {
    const NAME: &str = "redis";

    fn deployment(topology: Topology<Login>) -> Deployment {
        lock_redis::deployment(topology).unwrap()
    }
}

pub struct Fred;

impl Driver for Fred {
    const NAME: &str = "fred";

    fn deployment(topology: Topology<Login>) -> Deployment {
        lock_fred::deployment(topology).unwrap()
    }
}

/// The `redlock://` URL of `servers`.
pub fn quorum_url(servers: &[Server]) -> String {
    let addresses: Vec<_> = servers
        .iter()
        .map(|server| server.address().to_string())
        .collect();
    format!("redlock://{}", addresses.join(","))
}
