//! A holder and a contender, watched throughout a fault.

use std::sync::Arc;
use std::time::Duration;

use distlock::prelude::*;
use distlock::{Config, Error, Guard};
use lock_core::Engine;
use lock_testkit::servers::Server;
use lock_testkit::{Client, Link, eventually, stays_held};
use tokio::task::JoinSet;

use crate::support::Driver;

pub const NAME: &str = "order";
pub const KEY: &str = "lock:order";
/// Shorter than the default, yet a holder rides out a restart on a busy machine.
pub const GRACE: Duration = secs(12);

pub fn config() -> Config {
    Config::default().recovery_grace(GRACE)
}

pub async fn connect<D: Driver>(url: &str, config: Config) -> Client {
    let link = Link::new();
    let locks = Arc::new(
        Engine::connect(&*D::source(url, &link), config)
            .await
            .unwrap(),
    );
    Client { locks, link }
}

/// Waits until `try_lock` reports a grace, and returns what is left of it. The time that a young
/// server takes to settle is too short to count.
pub async fn sees_grace(client: &Client, name: &str) -> Duration {
    let mut left = None;
    eventually("a grace is running", async || {
        if let Err(Error::Recovering { remaining }) = client.try_lock(name).await {
            left = Some(remaining).filter(|left| *left > secs(3));
        }
        left.is_some()
    })
    .await;
    left.unwrap()
}

pub struct Contest {
    pub holder: Client,
    pub contender: Client,
    pub guard: Arc<Guard>,
    /// Each ends when it has had the lock, and says whether the holder had it too.
    rivals: JoinSet<(bool, u64)>,
}

impl Contest {
    pub async fn start<D: Driver>(url: &str) -> Self {
        let (holder, contender) =
            tokio::join!(connect::<D>(url, config()), connect::<D>(url, config()));
        Self::between(holder, contender).await
    }

    /// Starts with the lock on `primary`, and on `replica` too if it `is_replicated`.
    pub async fn before_failover<D: Driver>(
        url: &str,
        primary: &Server,
        replica: &Server,
        is_replicated: bool,
    ) -> Self {
        let (holder, contender) =
            tokio::join!(connect::<D>(url, config()), connect::<D>(url, config()));
        if !is_replicated {
            stop_replication(primary, replica);
        }
        let contest = Self::between(holder, contender).await;
        if is_replicated {
            replica.catch_up_with(primary);
        }
        assert_eq!(replica.keys(KEY).len(), usize::from(is_replicated));
        contest
    }

    pub async fn between(holder: Client, contender: Client) -> Self {
        let mut contest = Self {
            guard: Arc::new(holder.lock(NAME).await.unwrap()),
            holder,
            contender: contender.clone(),
            rivals: JoinSet::new(),
        };
        contest.join(contender);
        contest
    }

    /// Adds a rival that waits in the queue, and also asks all the time.
    pub fn join(&mut self, rival: Client) {
        let holders = Arc::downgrade(&self.guard);
        self.rivals.spawn(async move {
            let guard = rival
                .lock(NAME)
                .retry(Retry::spin_forever(millis(20)))
                .await
                .unwrap();
            (
                holders.upgrade().is_some_and(|holders| holders.is_held()),
                guard.fence(),
            )
        });
    }

    /// Waits until the holder has been confirmed again, by a server that is in a grace.
    pub async fn is_recovered(&self) {
        sees_grace(&self.contender, NAME).await;
        eventually("the holder is confirmed", async || {
            self.guard.extend(secs(30)).await.is_ok()
        })
        .await;
    }

    /// The holder keeps its lock past the end of the grace, and then the rivals get it.
    pub async fn holder_keeps_it(mut self) {
        stays_held(&self.guard, GRACE + secs(1)).await;
        assert!(self.rivals.try_join_next().is_none(), "a rival entered");
        let fence = self.guard.fence();
        Arc::into_inner(self.guard).unwrap().unlock().await.unwrap();
        Self::rivals_enter(self.rivals, fence).await;
    }

    /// The holder is told of its loss before any rival gets the lock.
    pub async fn holder_is_told_first(self) {
        Self::rivals_enter(self.rivals, self.guard.fence()).await;
    }

    async fn rivals_enter(rivals: JoinSet<(bool, u64)>, holders_fence: u64) {
        let entries = tokio::time::timeout(4 * GRACE, rivals.join_all()).await;
        for (beside_the_holder, fence) in entries.expect("the waiters should go on") {
            assert!(!beside_the_holder, "two holders");
            assert!(fence > holders_fence, "a fence went back");
        }
    }
}

/// With `confirm_replicas`, a grant counts only if `replica` has it.
pub async fn grants_wait_for<D: Driver>(url: &str, replica: &Server) {
    let client = connect::<D>(url, config().confirm_replicas(1).timeout(secs(6))).await;
    let guard = client.lock(NAME).await.unwrap();
    assert_eq!(replica.keys(KEY).len(), 1);
    guard.unlock().await.unwrap();
    replica.freeze();
    let result = client.lock(NAME).await;
    replica.thaw();
    assert!(
        matches!(result, Err(Error::Unconfirmed { .. })),
        "{result:?}"
    );
    client.close().await.unwrap();
}

/// Stops `replica` from receiving anything.
pub fn stop_replication(primary: &Server, replica: &Server) {
    replica.catch_up_with(primary);
    replica.call::<()>("CONFIG SET masterauth wrong");
    primary.call::<()>("CLIENT KILL TYPE replica");
}
