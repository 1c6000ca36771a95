//! Waiting, renewal, re-entry and clean-up, written once for every store.
//!
//! `State` and the modules beneath it make every decision. They do no I/O, and are given the time.
//! `driver` connects them to the store and the clock, and `acquire`, `many` and `inspect` to the
//! caller's futures.

mod acquire;
pub(crate) mod background;
mod caller;
mod desk;
mod driver;
mod exit;
mod inspect;
mod line;
mod many;
mod period;
mod place;
mod queue;
mod reservations;
mod state;
mod tenure;
mod tenures;
mod tickets;
mod timers;
mod waiter;
mod waiters;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::desk::Desk;
pub(crate) use self::driver::Shared;
pub(crate) use self::place::too_slow;
pub(crate) use self::tenure::{Answer, Reply, Tenure};
use crate::hold::OwnerId;
use crate::store::{Context, Role, Source, Store};
use crate::{Config, Result};

/// A [`DistributedLock`](crate::DistributedLock) on any [`Store`]. Clones are the same client.
///
/// It runs one task, by default on a thread of distlock's. That task ends when the engine and its
/// guards are dropped and the last release is confirmed.
#[derive(Clone)]
pub struct Engine {
    handle: Arc<Handle>,
    owner: Option<OwnerId>,
}

/// Tells the driver when no new call can come.
struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.retire();
    }
}

impl Engine {
    pub(crate) fn new(context: Context, store: Arc<dyn Store>) -> Self {
        Self {
            handle: Arc::new(Handle(Shared::new(context, store))),
            owner: None,
        }
    }

    /// Opens a store on `source`, and waits until it is [ready](Store::ready).
    pub async fn connect(source: &dyn Source, config: Config) -> Result<Self> {
        let context = source.context(config)?;
        let store = source.open(&context, Role::Sole)?;
        let engine = Self::new(context, store);
        engine.shared().start();
        engine.shared().store.ready().await?;
        Ok(engine)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.handle.0
    }

    pub(crate) fn as_owner(&self, owner: OwnerId) -> Self {
        Self {
            handle: self.handle.clone(),
            owner: Some(owner),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let context = &self.shared().context;
        f.debug_struct("Engine")
            .field("client", &format_args!("{:016x}", context.client))
            .field("prefix", &context.config.prefix)
            .finish_non_exhaustive()
    }
}
