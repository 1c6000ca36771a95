//! What is done to the servers in the `recovery` workloads.

use anyhow::{Context, Result};
use lock_testkit::servers::{Cluster, SentinelSet, Server, wait_until};

use crate::servers::{NEVER_DOWN_MS, Site, Topology};

#[derive(Clone, Copy)]
pub enum Fault {
    /// `FAILOVER`, after which the one address leads to the new primary.
    Failover,
    ClusterFailover,
    /// All slots of a Cluster primary are moved to another.
    Drain,
    SentinelFailover,
    /// The primary crashes, and the Sentinels promote its replica.
    Crash,
    /// A crash, and a start with no data.
    Restart,
    Flush,
}

/// The servers at the moment at which the new primary answers.
pub struct Struck<'a> {
    pub primary: &'a Server,
    /// Makes them ready for the next turn.
    pub repair: Box<dyn FnOnce() + 'a>,
}

impl<'a> Struck<'a> {
    fn new(primary: &'a Server, repair: impl FnOnce() + 'a) -> Self {
        let repair = Box::new(repair);
        Self { primary, repair }
    }
}

impl Fault {
    pub fn topology(self) -> Topology {
        match self {
            Self::Failover => Topology::Pair,
            Self::ClusterFailover | Self::Drain => Topology::ReplicatedCluster,
            Self::SentinelFailover | Self::Crash => Topology::Sentinel,
            Self::Restart | Self::Flush => Topology::Single,
        }
    }

    /// Strikes the primary of the names with this hash tag, and blocks until a new one answers.
    pub fn strike<'a>(self, site: Site<'a>, tag: &str) -> Result<Struck<'a>> {
        let old = match site.cluster {
            Some(cluster) => cluster.owner(cluster.slot(tag)),
            None => site.servers.iter().find(|server| server.is_primary()),
        };
        let old = old.context("there is no primary")?;
        let cluster = || site.cluster.context("there is no Cluster");
        let sentinels = || site.sentinels.context("there are no Sentinels");
        Ok(match self {
            Self::Failover => {
                let new = replica_of(old, site.servers)?;
                old.call::<()>("FAILOVER");
                await_promotion(new);
                site.relay.context("there is no relay")?.lead_to(new.port());
                Struck::new(new, || ())
            }
            Self::ClusterFailover => {
                let new = replica_of(old, site.servers)?;
                cluster()?.knows_as_replica(new);
                new.call::<()>("CLUSTER FAILOVER");
                await_promotion(new);
                let cluster = cluster()?;
                Struck::new(new, || cluster.knows_as_replica(old))
            }
            Self::Drain => drain(cluster()?, old)?,
            Self::SentinelFailover => {
                let (set, new) = (sentinels()?, replica_of(old, site.servers)?);
                set.sentinels[0].insist::<()>("SENTINEL FAILOVER main");
                await_promotion(new);
                Struck::new(new, || old.replicate(new))
            }
            Self::Crash => crash(sentinels()?, old, replica_of(old, site.servers)?),
            Self::Restart => {
                old.restart();
                Struck::new(old, || ())
            }
            Self::Flush => {
                old.call::<()>("FLUSHALL");
                Struck::new(old, || ())
            }
        })
    }
}

/// Returns once the replica has caught up.
fn replica_of<'a>(primary: &Server, servers: &'a [Server]) -> Result<&'a Server> {
    let port = Some(primary.port().to_string());
    let mut replicas = servers.iter().filter(|one| one.info("master_port") == port);
    let replica = replicas.next().context("the primary has no replica")?;
    replica.catch_up_with(primary);
    Ok(replica)
}

fn await_promotion(replica: &Server) {
    wait_until("the replica is promoted", || replica.is_primary());
}

fn drain<'a>(cluster: &'a Cluster, old: &'a Server) -> Result<Struck<'a>> {
    let mut others = cluster
        .nodes
        .iter()
        .filter(|node| node.port() != old.port());
    let new = others.find(|node| node.is_primary());
    let new = new.context("there is no other primary")?;
    let slots = cluster.drain(old, new);
    Ok(Struck::new(new, move || {
        cluster.migrate_all(&slots, new, old)
    }))
}

fn crash<'a>(set: &'a SentinelSet, old: &'a Server, new: &'a Server) -> Struck<'a> {
    let down_after = move |millis: u32| {
        for sentinel in &set.sentinels {
            sentinel.call::<()>(&format!(
                "SENTINEL SET main down-after-milliseconds {millis}"
            ));
        }
    };
    down_after(1500);
    old.crash();
    await_promotion(new);
    Struck::new(new, move || {
        down_after(NEVER_DOWN_MS);
        old.revive();
        old.replicate(new);
    })
}
