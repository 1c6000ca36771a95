//! A holder and a contender, watched throughout a fault.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use distlock::prelude::*;
use distlock::{Config, Error, Guard};
use futures_util::future::join_all;
use lock_core::{Engine, Startup};
use lock_testkit::servers::{Server, start_many, wait_until};
use lock_testkit::{Client, Link, eventually, stays_held};
use tokio::task::JoinSet;

use crate::support::{Driver, RedisRs};

pub const NAME: &str = "order";
pub const KEY: &str = "lock:order";
/// The default.
pub const GRACE: Duration = secs(10);

/// No test meets the end of a period of this length, unless it is very unlucky.
pub const MONTH: Duration = secs(30 * 24 * 3600);

pub fn config() -> Config {
    Config::default()
}

/// For cases in which no data is lost, so that they need not wait for a new server.
pub fn no_grace() -> Config {
    config().recovery_grace(Duration::ZERO)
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

/// A client with the default settings and the default driver.
pub async fn client(url: &str) -> Client {
    connect::<RedisRs>(url, config()).await
}

pub async fn clients<const N: usize>(url: &str) -> [Client; N] {
    let clients = join_all([url; N].map(client)).await;
    clients.try_into().unwrap()
}

/// A client that has never seen the server, and whose `connect` does not wait for a pause to end.
pub async fn newcomer<D: Driver>(url: &str) -> Client {
    connect::<D>(url, config().startup(Startup::SkipPause)).await
}

/// Waits until the server grants locks.
pub async fn pause_ends(client: &Client) {
    let guard = client.lock("unused").wait(3 * GRACE).await.unwrap();
    guard.unlock().await.unwrap();
}

/// What `try_lock` says, as soon as `client` reaches the server.
pub async fn first_answer(client: &Client, name: &str) -> distlock::Result<Option<Guard>> {
    let mut answer = Ok(None);
    eventually("the server answers", async || {
        answer = client.try_lock(name).await;
        !answer.as_ref().is_err_and(Error::is_unreachable)
    })
    .await;
    answer
}

/// The first answer that `client` gets for `name` is a grant.
pub async fn sees_no_pause(client: &Client, name: &str) {
    let guard = first_answer(client, name).await.expect(name).expect(name);
    guard.unlock().await.unwrap();
}

/// The first answer that `client` gets for `name` is a pause that has only just begun.
pub async fn sees_full_pause(client: &Client, name: &str) {
    let answer = first_answer(client, name).await;
    assert_matches!(answer, Err(Error::Recovering { remaining }) if remaining > GRACE / 2,
        "{name}: {answer:?}");
}

/// Waits until `try_lock` reports a pause, and returns what is left of it.
pub async fn sees_grace(client: &Client, name: &str) -> Duration {
    let mut left = None;
    eventually("a pause is running", async || {
        if let Err(Error::Recovering { remaining }) = client.try_lock(name).await {
            left = Some(remaining);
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
                .retry(Retry::spin_forever(millis(50)))
                .await
                .unwrap();
            (
                holders.upgrade().is_some_and(|holders| holders.is_held()),
                guard.fence(),
            )
        });
    }

    /// Waits until the holder has been confirmed again, by a server that is paused.
    pub async fn is_recovered(&self) {
        sees_grace(&self.contender, NAME).await;
        eventually("the holder is confirmed", async || {
            self.guard.extend(secs(30)).await.is_ok()
        })
        .await;
    }

    /// The holder keeps its lock past the end of the pause, and then the rivals get it.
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
    assert_matches!(result, Err(Error::Unconfirmed { .. }));
    client.close().await.unwrap();
}

/// Stops `replica` from receiving anything.
pub fn stop_replication(primary: &Server, replica: &Server) {
    replica.catch_up_with(primary);
    replica.call::<()>("CONFIG SET masterauth wrong");
    primary.call::<()>("CLIENT KILL TYPE replica");
}

/// A primary, and a replica that has caught up with it.
pub fn primary_and_replica() -> [Server; 2] {
    let [primary, replica] = start_many(2, |_| Server::start()).try_into().unwrap();
    replica.replicate(&primary);
    [primary, replica]
}

/// Blocks until a pause that counts from the start of `server` is over.
pub fn outlives(server: &Server, grace: Duration) {
    // Uptime is in whole seconds, so a client allows for one more.
    wait_until("the server's start is long ago", || {
        let uptime = server.info("uptime_in_seconds").unwrap();
        secs(uptime.parse().unwrap()) > grace + secs(1)
    });
}
