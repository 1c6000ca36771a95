//! Calls that have not started yet, and their options.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Map};

use crate::options::check_period;
use crate::{Access, DistributedLock, Error, Guard, Options, Result, Ticket, scope};

/// The methods that set the [`Options`] at `self.$path`.
macro_rules! option_setters {
    (waiting: $($path:tt).+) => {
        /// How long to wait before [`Error::Timeout`](crate::Error::Timeout). Zero tries once, and
        /// `Duration::MAX` never gives up.
        ///
        /// The wait goes on through an outage. If it ends in one, the error is
        /// [`Error::Unreachable`](crate::Error::Unreachable). A pause of the server counts against
        /// this wait, which then ends with [`Error::Recovering`](crate::Error::Recovering). It does
        /// not count against the client's default wait.
        pub fn wait(mut self, wait: Duration) -> Self {
            self.$($path).+.wait = Some(wait);
            self
        }

        /// How often to ask the server while waiting, and when to give up.
        pub fn retry(mut self, retry: crate::Retry) -> Self {
            self.$($path).+.retry = Some(retry);
            self
        }
    };
    (holding: $($path:tt).+) => {
        /// How long the lock outlives a holder that crashed: from 10 ms to 30 days.
        pub fn lease(mut self, lease: Duration) -> Self {
            self.$($path).+.lease = Some(lease);
            self
        }

        /// Whether the lease is renewed while the guard lives, which is the default.
        pub fn renew(mut self, renew: bool) -> Self {
            self.$($path).+.fixed = !renew;
            self
        }

        /// A note of up to 1,024 bytes, which [`info`](crate::DistributedLock::info) shows.
        pub fn label(mut self, label: impl AsRef<str>) -> Self {
            self.$($path).+.label = Some(label.as_ref().into());
            self
        }

        /// Keeps the lock taken for this long, up to 30 days, even if its holder lets go or crashes.
        ///
        /// If the server loses its data meanwhile, this client writes it back.
        pub fn hold_at_least(mut self, time: Duration) -> Self {
            self.$($path).+.hold_at_least = Some(time);
            self
        }

        /// Ends the hold after this long, from 10 ms to 30 days. A guard that lives on is then lost.
        ///
        /// A call that re-enters ignores it, since re-entry never shortens a hold.
        pub fn hold_at_most(mut self, time: Duration) -> Self {
            self.$($path).+.hold_at_most = Some(time);
            self
        }
    };
}
#[cfg(feature = "blocking")]
pub(crate) use option_setters;

/// A call for a lock of any kind. Set its options, and then await it.
#[derive(Debug)]
#[must_use = "nothing happens until this is awaited"]
pub struct LockRequest<'a, L: ?Sized> {
    locks: &'a L,
    target: Target<'a>,
    pub(crate) options: Options,
}

#[derive(Debug)]
pub(crate) enum Target<'a> {
    One(&'a str),
    All(Vec<String>),
    Ticket(&'a Ticket),
}

impl<'a, L: DistributedLock + ?Sized> LockRequest<'a, L> {
    pub(crate) fn new(locks: &'a L, target: Target<'a>, access: Access) -> Self {
        let options = Options {
            access,
            ..Options::default()
        };
        Self {
            locks,
            target,
            options,
        }
    }

    option_setters!(waiting: options);
    option_setters!(holding: options);

    /// Does not wait, and gives `None` if the lock is busy, as `try_lock` does.
    pub fn if_free(self) -> TryLockRequest<'a, L> {
        TryLockRequest(self.wait(Duration::ZERO))
    }

    /// Takes the lock, runs `body`, and releases the lock.
    ///
    /// Code that `body` awaits re-enters when it asks the same client for the same name. Re-entries
    /// at one level take turns, unless they only read, and spawned tasks inherit nothing.
    ///
    /// If the lock is lost, `body` is dropped where it is waiting and the result is
    /// [`Error::Lost`]. If `body` ends while the lock is held, its value is returned even when the
    /// release cannot reach the server.
    pub async fn run<T>(self, body: impl AsyncFnOnce(&Guard) -> T) -> Result<T> {
        scope::run(self.await?, body).await
    }
}

impl<'a, L: DistributedLock + ?Sized> IntoFuture for LockRequest<'a, L> {
    type Output = Result<Guard>;
    type IntoFuture = BoxFuture<'a, Result<Guard>>;

    fn into_future(self) -> Self::IntoFuture {
        let (locks, options) = (self.locks, self.options);
        match self.target {
            Target::One(name) => locks.acquire(name, options),
            Target::All(names) => async move { locks.acquire_all(&names, options).await }.boxed(),
            Target::Ticket(ticket) => locks.take_over(ticket, options),
        }
    }
}

/// A call for a lock that does not wait. Set its options, and then await it.
#[derive(Debug)]
#[must_use = "nothing happens until this is awaited"]
pub struct TryLockRequest<'a, L: ?Sized>(LockRequest<'a, L>);

impl<L: DistributedLock + ?Sized> TryLockRequest<'_, L> {
    option_setters!(holding: 0.options);

    /// Takes the lock if it is free, and keeps it taken to the end of the current `period`.
    ///
    /// Periods are from 10 ms to 30 days, and count from the Unix epoch on the server's clock, so one
    /// of a day starts at midnight UTC. Among callers that all do this, at most one gets a guard in
    /// each, and none while an earlier guard is held. A holder that fails has still used its period.
    ///
    /// A call just before a boundary waits for it, and a call during a pause of the server waits for
    /// its end. The default lease is cut to the period, so that a crash does not cost the next run.
    /// If the server loses its data, each live client that has seen the period writes it back.
    pub async fn once_per(mut self, period: Duration) -> Result<Option<Guard>> {
        self.0.options.period = Some(check_period(period)?);
        if self.0.options.access != Access::Exclusive || self.0.options.hold_at_most.is_some() {
            return Err(Error::Invalid(
                "`once_per` needs the whole lock for the whole period, so it does not go with \
                 `read`, permits or `hold_at_most`"
                    .into(),
            ));
        }
        self.await
    }
}

impl<'a, L: DistributedLock + ?Sized> IntoFuture for TryLockRequest<'a, L> {
    type Output = Result<Option<Guard>>;
    type IntoFuture = Map<BoxFuture<'a, Result<Guard>>, fn(Result<Guard>) -> Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.0.into_future().map(|result| match result {
            Ok(guard) => Ok(Some(guard)),
            Err(Error::Timeout { .. }) => Ok(None),
            Err(error) => Err(error),
        })
    }
}
