//! What people write by hand: `SET NX PX` and compare-and-delete.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{Client, Script};
use tokio::sync::Notify;

use crate::subject::{Body, LEASE, Locker, Release};

const POLL: Duration = Duration::from_millis(100);

pub struct Baseline {
    connection: MultiplexedConnection,
    release: Script,
    released: Arc<Notify>,
}

impl Baseline {
    /// Waiters poll.
    pub async fn recipe(client: &Client) -> Result<Self> {
        Self::new(client, "").await
    }

    /// A release also publishes, and then one waiter of each client tries again.
    pub async fn wake(client: &Client) -> Result<Self> {
        let baseline = Self::new(client, "redis.call('PUBLISH', 'released', KEYS[1])").await?;
        let mut pubsub = client.get_async_pubsub().await?;
        pubsub.subscribe("released").await?;
        let released = baseline.released.clone();
        tokio::spawn(pubsub.into_on_message().for_each(move |_| {
            released.notify_one();
            std::future::ready(())
        }));
        Ok(baseline)
    }

    async fn new(client: &Client, after_delete: &str) -> Result<Self> {
        let release = format!(
            "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) {after_delete} end"
        );
        Ok(Self {
            connection: client.get_multiplexed_async_connection().await?,
            release: Script::new(&release),
            released: Arc::default(),
        })
    }
}

#[async_trait]
impl Locker for Baseline {
    async fn cycle(&self, name: &str, body: Body<'_>, _: Release) -> Result<()> {
        let (mut connection, token) = (self.connection.clone(), fastrand::u64(..));
        let mut set = redis::cmd("SET");
        set.arg(name)
            .arg(token)
            .arg("NX")
            .arg("PX")
            .arg(LEASE.as_millis());
        while !set.query_async::<bool>(&mut connection).await? {
            let _ = tokio::time::timeout(POLL, self.released.notified()).await;
        }
        body.await;
        Ok(self
            .release
            .key(name)
            .arg(token)
            .invoke_async(&mut connection)
            .await?)
    }
}
