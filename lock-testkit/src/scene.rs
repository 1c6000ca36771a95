//! What a case has to work with.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use lock_core::{Config, DistributedLock, Engine, Guard, millis, secs};
use tokio::time::{Instant, sleep, timeout};

use crate::{Link, Rig};

/// The lease of cases that outlast one: short, yet safe on a busy machine.
pub const LEASE: Duration = millis(1500);
/// How long something that should be prompt may take. It is well under the default lease, so
/// nothing passes by expiring.
const PATIENCE: Duration = secs(12);

/// One case's view of a [`Rig`].
#[derive(Debug)]
pub struct Scene<R> {
    /// The backend.
    pub rig: Arc<R>,
    /// A lock name that no other case uses, nor any name that starts with it.
    pub name: String,
}

/// A connected client, and its link to the backend.
#[derive(Debug, Clone)]
pub struct Client {
    /// The client.
    pub locks: Arc<dyn DistributedLock>,
    /// What can go wrong for it.
    pub link: Link,
}

impl Deref for Client {
    type Target = dyn DistributedLock;

    fn deref(&self) -> &Self::Target {
        &*self.locks
    }
}

impl<R: Rig> Scene<R> {
    /// A scene with a name of its own.
    pub fn new(rig: Arc<R>) -> Self {
        let name = format!("case-{:016x}", fastrand::u64(..));
        Self { rig, name }
    }

    /// A new client with the default settings.
    pub async fn client(&self) -> Client {
        self.client_with(Config::default()).await
    }

    /// A new client.
    pub async fn client_with(&self, config: Config) -> Client {
        let link = Link::new();
        let source = self.rig.source(&link);
        let mut engine = Engine::connect(&*source, config.clone()).await;
        // Many cases that start at once can keep a client from connecting in time.
        if engine.as_ref().is_err_and(|error| error.is_unreachable()) {
            engine = Engine::connect(&*source, config).await;
        }
        let locks = Arc::new(engine.expect("the client should connect"));
        Client { locks, link }
    }

    /// `N` new clients with the default settings.
    pub async fn clients<const N: usize>(&self) -> [Client; N] {
        let clients = futures_util::future::join_all((0..N).map(|_| self.client())).await;
        clients.try_into().expect("as many as were asked for")
    }

    /// Another name of this case's own.
    pub fn named(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}:{suffix}", self.name)
    }

    /// Waits until `observer` sees `count` clients in the queue of [`name`](Self::name).
    pub async fn queue_reaches(&self, observer: &dyn DistributedLock, count: usize) {
        eventually(&format!("{count} clients wait"), async || {
            let info = observer.info(&self.name).await.expect("info should work");
            info.map_or(0, |info| info.waiters) == count
        })
        .await;
    }

    /// Waits until the backend has no trace of any of this case's names.
    pub async fn is_left_clean(&self) {
        let traces = || self.rig.traces(&self.name);
        let is_clean = comes_true(async || traces().is_empty()).await;
        assert!(is_clean, "keys are left: {:.1000}", traces().join(", "));
    }
}

/// Waits until `condition` holds, and panics if that takes too long.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    let is_true = comes_true(condition).await;
    assert!(is_true, "it never became true that {what}");
}

async fn comes_true(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let give_up = Instant::now() + PATIENCE;
    while !condition().await {
        if Instant::now() >= give_up {
            return false;
        }
        sleep(millis(10)).await;
    }
    true
}

/// Awaits `future`, and panics if that takes too long.
pub async fn soon<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    let result = timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("it took too long until {what}"))
}

/// Panics if `guard` is lost within `duration`.
pub async fn stays_held(guard: &Guard, duration: Duration) {
    let lost = timeout(duration, guard.lost()).await;
    assert!(lost.is_err() && guard.is_held(), "{guard:?} was lost");
}
