//! Finds a deployment's servers, for tools that look at each of them.

use lock_core::store::Context;
use lock_core::time::Clock;
use lock_core::{Config, Result};

use crate::connection::Address;
use crate::discovery::Discovery;
use crate::topology::{Deployment, Topology};

/// The servers of `deployment` that keep locks, as a majority of its Sentinels or of its Cluster
/// names them. A single server is not contacted.
pub async fn primaries(deployment: &Deployment, config: Config) -> Result<Vec<Address>> {
    let context = Context::new(config, Clock::real())?;
    let discovery = match (Discovery::of(deployment, &context), deployment) {
        (Some(discovery), _) => discovery,
        (None, Topology::Single { address, .. }) => return Ok(vec![address.clone()]),
        (None, _) => return Ok(Vec::new()),
    };
    let limit = context.config.connect_timeout;
    tokio::select! {
        confirmed = discovery.confirm(limit) => confirmed?,
        () = discovery.run() => {}
    }
    let primaries = discovery.next_primaries(&[]).await;
    Ok(primaries
        .into_iter()
        .map(|primary| primary.address)
        .collect())
}
