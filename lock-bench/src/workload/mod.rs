//! The workloads. A cycle is an acquisition and a confirmed release.

mod beside;
mod blocking;
mod crowd;
mod dropping;
mod fault;
mod first_use;
mod frozen;
mod handover;
mod held;
mod hot;
mod kind;
mod load;
mod recovery;
mod reenter;
mod room;
mod script;
mod turn;
mod waiting;

use anyhow::Result;

pub use self::fault::Fault;
pub use self::held::hold;
pub use self::kind::Kind;
pub use self::load::{Load, Shape};
pub use self::turn::Turn;
use self::turn::spawn;
use crate::metric::{Metric, Sample};
use crate::relay::Relay;
use crate::servers::Topology;

/// Each is described in the module of its name.
#[derive(Clone, Copy)]
pub enum Workload {
    Load(Kind, Load),
    Blocking(Load),
    Dropping,
    Hot {
        clients: usize,
        tasks: usize,
    },
    /// The holder stays for times that are spread evenly over this range of milliseconds.
    Handover {
        shortest: u64,
        longest: u64,
    },
    Reenter,
    Frozen {
        nodes: usize,
    },
    Beside(Kind),
    Held {
        locks: usize,
    },
    Waiting {
        tasks: usize,
        names: usize,
    },
    Crowd,
    FirstUse,
    Recovery(Fault),
}

impl Turn<'_> {
    pub async fn run(&self, workload: Workload) -> Result<Sample> {
        // Before the workload, whose clients may still be busy after it.
        let ping = self
            .site
            .relay
            .filter(|_| self.site.topology == Topology::Distant)
            .map(Relay::round_trip_in_micros)
            .transpose()?;
        let mut sample = self.measure(workload).await?;
        sample.extend(ping.map(|ping| (Metric::Ping, ping)));
        Ok(sample)
    }

    async fn measure(&self, workload: Workload) -> Result<Sample> {
        match workload {
            Workload::Load(kind, load) => self.load(kind, load).await,
            Workload::Blocking(load) => self.blocking(load),
            Workload::Dropping => self.dropping().await,
            Workload::Hot { clients, tasks } => self.hot(clients, tasks).await,
            Workload::Handover { shortest, longest } => self.handover(shortest, longest).await,
            Workload::Reenter => self.reenter().await,
            Workload::Frozen { nodes } => self.frozen(nodes).await,
            Workload::Beside(kind) => self.beside(kind).await,
            Workload::Held { locks } => self.held(locks),
            Workload::Waiting { tasks, names } => self.waiting(tasks, names).await,
            Workload::Crowd => self.crowd().await,
            Workload::FirstUse => self.first_use().await,
            Workload::Recovery(fault) => self.recovery(fault).await,
        }
    }
}
