//! Who the primaries are, by a majority of peers: the Sentinels, or the primaries of a Cluster.
//!
//! A primary that has been replaced goes on accepting writes, and cannot know. So its answers count
//! only while a majority has just named it.

pub mod cluster;
mod electorate;
mod sentinel;
mod tally;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::store::Context;
use lock_core::time::Moment;
use lock_core::{Error, Result, millis};
use tokio::sync::watch;

pub use self::tally::Primary;
use self::tally::{Tally, TopologyView};
use crate::connection::{Address, Connection, Connector, at, within};
use crate::topology::{Deployment, Topology};

/// How long ago a majority may have named a primary when its answer arrives.
///
/// Every client relies on every other keeping to this, so it is not a setting.
pub const FAILOVER_LAG: Duration = millis(250);
/// How often to ask again while the peers disagree.
const RETRY: Duration = millis(50);

enum Kind {
    Sentinel { name: String },
    Cluster,
}

/// Asks the peers on demand, and keeps what their majority says.
pub struct Discovery {
    context: Context,
    connector: Arc<dyn Connector>,
    kind: Kind,
    /// Peers that were last asked before this moment are to be asked again.
    demand: watch::Sender<Moment>,
    tally: watch::Sender<Tally>,
}

impl Discovery {
    /// `None` for a single server.
    pub fn of(deployment: &Deployment, context: &Context) -> Option<Self> {
        let (connector, kind, seeds) = match deployment {
            Topology::Single { .. } => return None,
            Topology::Sentinel {
                sentinels,
                name,
                sentinel_login,
                ..
            } => (
                sentinel_login,
                Kind::Sentinel { name: name.clone() },
                sentinels,
            ),
            Topology::Cluster { seeds, login } => (login, Kind::Cluster, seeds),
        };
        Some(Self {
            context: context.clone(),
            connector: connector.clone(),
            demand: watch::Sender::new(Moment::START),
            tally: watch::Sender::new(Tally::new(&kind, seeds)),
            kind,
        })
    }

    /// Waits until the primaries differ from `known`, and returns them.
    pub async fn next_primaries(&self, known: &[Primary]) -> Vec<Primary> {
        let mut tally = self.tally.subscribe();
        let changed = tally.wait_for(|tally| tally.primaries() != known).await;
        changed
            .map(|tally| tally.primaries().to_vec())
            .unwrap_or_default()
    }

    fn ago(&self, age: Duration) -> Moment {
        Moment::START + (self.context.clock.now() - Moment::START).saturating_sub(age)
    }

    /// Asks the peers again, unless a majority has agreed within the last `age`.
    pub fn refresh(&self, age: Duration) {
        let since = self.ago(age);
        if !self.tally.borrow().is_confirmed_since(since) {
            let raise = |demand: &mut Moment| std::mem::replace(demand, since.max(*demand)) < since;
            self.demand.send_if_modified(raise);
        }
    }

    /// Whether a majority has just named `address`.
    pub fn has_just_named(&self, address: &Address) -> bool {
        let tally = self.tally.borrow();
        tally.is_confirmed_since(self.ago(FAILOVER_LAG)) && tally.names(address)
    }

    /// Waits until a majority has agreed within the last [`FAILOVER_LAG`], for at most `limit`.
    pub async fn confirm(&self, limit: Duration) -> Result<()> {
        let since = self.ago(FAILOVER_LAG);
        let give_up = self.context.clock.now() + limit;
        let mut tally = self.tally.subscribe();
        loop {
            {
                let tally = tally.borrow_and_update();
                if tally.is_confirmed_since(since) {
                    return Ok(());
                } else if tally.all_failed_since(since) || self.context.clock.now() >= give_up {
                    return Err(tally.failure());
                }
            }
            self.refresh(RETRY);
            let _ = tokio::time::timeout(RETRY, tally.changed()).await;
        }
    }

    /// Waits until an answer that has just come from `address` may be believed.
    pub async fn vouch_for(&self, address: &Address) -> Result<()> {
        self.confirm(self.context.config.timeout).await?;
        let replaced = || Error::Unreachable("it is no longer a primary".into());
        self.tally
            .borrow()
            .names(address)
            .then_some(())
            .ok_or_else(replaced)
    }

    /// Polls every peer, and starts on new ones as they are found. Never returns.
    pub async fn run(&self) {
        let (mut polls, mut running) = (FuturesUnordered::new(), BTreeSet::new());
        let mut tally = self.tally.subscribe();
        loop {
            let new: Vec<Address> = tally
                .borrow_and_update()
                .peers()
                .difference(&running)
                .cloned()
                .collect();
            for address in new {
                running.insert(address.clone());
                polls.push(self.poll_peer(address));
            }
            tokio::select! {
                Some(address) = polls.next() => drop(running.take(&address)),
                _ = tally.changed() => {}
            }
        }
    }

    /// Asks one peer whenever there is demand, until it is no longer a peer. Returns its address.
    async fn poll_peer(&self, address: Address) -> Address {
        let mut demand = self.demand.subscribe();
        let mut peer = Peer::default();
        while self.tally.borrow().peers().contains(&address) {
            let asked = self.context.clock.now();
            let view = self.ask(&address, &mut peer, asked).await;
            if view.is_err() {
                peer = Peer::default();
            }
            let view = view.map_err(|error| at(&address, error));
            self.tally
                .send_modify(|tally| tally.record(&address, asked, view));
            let _ = demand.wait_for(|demand| *demand > asked).await;
        }
        self.tally.send_modify(|tally| tally.forget(&address));
        address
    }

    async fn ask(&self, address: &Address, peer: &mut Peer, now: Moment) -> Result<TopologyView> {
        let config = &self.context.config;
        let connection = match &mut peer.connection {
            Some(connection) => connection,
            none => {
                none.insert(within(config.connect_timeout, self.connector.connect(address)).await?)
            }
        };
        let view = async {
            match &self.kind {
                Kind::Cluster => cluster::ask(&**connection, address).await,
                Kind::Sentinel { name } => peer.sentinel.ask(&**connection, name, now).await,
            }
        };
        within(config.timeout, view).await
    }
}

/// What is kept between two questions to one peer. An error resets it.
#[derive(Default)]
struct Peer {
    connection: Option<Box<dyn Connection>>,
    sentinel: sentinel::Membership,
}
