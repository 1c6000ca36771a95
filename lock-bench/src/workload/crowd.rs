//! More and more clients queue on one name. Each goes to the back again when it has had its turn.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Turn;
use crate::metric::{Metric, Sample, value};
use crate::process::allow_open_files;
use crate::subject::Locker;

const FEW: usize = 100;
const MANY: usize = 1000;
/// Fewer than a server's backlog takes.
const CONNECTING_AT_ONCE: usize = 32;

impl Turn<'_> {
    pub(super) async fn crowd(&self) -> Result<Sample> {
        // Two connections a client, and room to spare.
        allow_open_files(3 * MANY)?;
        let (few, many) = (
            self.micros_per_handover(FEW).await?,
            self.micros_per_handover(MANY).await?,
        );
        Ok(vec![
            (Metric::Among(FEW), few),
            (Metric::Among(MANY), many),
            (Metric::Growth, many / few),
        ])
    }

    async fn micros_per_handover(&self, count: usize) -> Result<f64> {
        let clients: Vec<_> = stream::iter(0..count)
            .map(|_| self.subject.connect_distlock(self.site))
            .buffer_unordered(CONNECTING_AT_ONCE)
            .try_collect()
            .await
            .context("connecting")?;
        let lockers = clients
            .iter()
            .map(|client| Arc::new(client.clone()) as Arc<dyn Locker>);
        let sample = self.contend(&lockers.collect::<Vec<_>>(), 1).await?;
        // Otherwise each would start a thread at the end of the runtime, to give up its place.
        try_join_all(clients.iter().map(|client| client.close()))
            .await
            .context("closing")?;
        Ok(1e6 / value(&sample, Metric::Rate).context("no rate")?)
    }
}
