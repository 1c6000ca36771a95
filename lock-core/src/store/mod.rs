//! What a backend implements: a [`Store`], and the messages that pass through it.

mod context;
mod message;
mod node;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::context::{Context, Origin};
pub use self::message::*;
pub use self::node::{Admission, Ballot, Role, Stance, Standing, Status};
pub use crate::name::Name;
use crate::time::{Clock, Moment};
use crate::{Config, Result, secs};

/// How long a place in a queue lasts without a refresh.
pub const PLACE_LEASE: Duration = secs(3);

/// Until when a request that failed `now` may still take effect.
pub fn in_doubt_until(now: Moment, timeout: Duration) -> Moment {
    now + timeout + timeout / 8
}

/// When all that a request for `lease` stored `at` that moment has expired. A place may turn into a
/// hold at its very end, so both leases count.
pub fn expired_by(at: Moment, lease: Duration) -> Moment {
    at + PLACE_LEASE + lease
}

/// Where a running store delivers its events.
pub type Report<'a> = &'a (dyn Fn(Vec<Event>) + Send + Sync);

/// A place where locks are kept, described well enough to connect to it. It shows no secrets.
pub trait Source: Display + Send + Sync {
    /// Makes a store for the client of `context`, with no I/O yet.
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>>;

    /// A new clock of the kind that its clients need.
    fn clock(&self) -> Clock {
        Clock::real()
    }

    /// The context of a new client. A simulation puts an identity from its seed in it.
    fn context(&self, config: Config) -> Result<Context> {
        Context::new(config, self.clock())
    }
}

impl Source for Box<dyn Source> {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        (**self).open(context, role)
    }

    fn clock(&self) -> Clock {
        (**self).clock()
    }

    fn context(&self, config: Config) -> Result<Context> {
        (**self).context(config)
    }
}

/// One client's link to the place where locks are kept.
///
/// A store carries requests out and events back. It does no waiting, renewing or retrying.
///
/// - Every request gets exactly one [`Event::Answer`], in bounded time.
/// - Requests for one name should take effect in the order sent. Nothing unsafe happens if they do
///   not, or if one takes effect twice.
/// - A request that [failed](Outcome::Failed) takes no effect later than
///   [`Config::timeout`](field@crate::Config::timeout) after that answer.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Takes all of `requests`. It must not block, nor report events from inside this call.
    fn send(&self, requests: &mut Vec<Request>);

    /// Looks whether the server has forgotten anything, and reports [`Event::Verified`] if not. The
    /// engine calls this every second while it has names `in_use`. Without those reports it renews
    /// each hold three times in a grace.
    fn check(&self, in_use: &mut dyn Iterator<Item = &Name>);

    /// Does the store's work, and never returns.
    ///
    /// The future is dropped when its runtime ends. `run` may then be called on another runtime,
    /// and takes up the requests that were left unanswered.
    async fn run(&self, report: Report<'_>);

    /// Waits, while the store runs, until it can be used, or says why it cannot. A sole store also
    /// waits out a pause.
    async fn ready(&self) -> Result<()>;

    /// The names of the held locks that start with `prefix`, in any order, repeats allowed.
    async fn names(&self, prefix: &str) -> Result<Vec<Name>>;

    /// Lets a [node](Role::Node) that has lost its data vote again, and has it report its status.
    fn admit(&self, _admission: Admission) {}

    /// Whether nothing is left to send for requests that were answered already.
    fn is_flushed(&self) -> bool {
        true
    }

    /// For how long after a failover the former primary's answers may still be passed on.
    fn failover_lag(&self) -> Duration {
        Duration::ZERO
    }
}
