//! After a loss of data, a client that has never seen the server gets there before the holder.

use std::assert_matches;
use std::time::Duration;

use distlock::Access;
use distlock::prelude::*;
use lock_testkit::servers::{Cluster, Server, start_many};
use lock_testkit::{Client, stays_held};

use crate::cluster::{NEVER_DOWN, owners};
use crate::contest::*;
use crate::support::{RedisRs, quorum_url};

on_one_driver![
    it_stays_out_after_a_flush,
    it_gets_no_permit_over_the_limit_after_a_flush,
    it_stays_out_after_an_empty_restart,
    it_stays_out_when_a_client_with_no_grace_came_first,
    it_stays_out_after_a_flush_of_a_cluster,
    it_stays_out_after_a_flush_of_every_node_of_a_quorum,
];

/// How long the holder stays away after the loss.
const OUTAGE: Duration = millis(3500);

/// The holder is cut off for the `loss` and the [`OUTAGE`], in which the fresh client comes.
async fn it_stays_out(url: &str, access: Access, loss: impl AsyncFnOnce()) {
    fn request(client: &Client, access: Access) -> distlock::LockRequest<'_, dyn DistributedLock> {
        match access {
            Access::Permits { count, of } => client.semaphore(NAME, of).acquire(count),
            _ => client.lock(NAME),
        }
    }
    let holder = client(url).await;
    let guard = request(&holder, access).await.unwrap();
    holder.link.cut();
    loss().await;
    let holder_returns = async {
        stays_held(&guard, OUTAGE).await;
        holder.link.heal();
    };
    let fresh_client_tries = async {
        let fresh = client(url).await;
        let tried = request(&fresh, access).if_free().await;
        assert_matches!(tried, Ok(None));
        fresh
    };
    let ((), fresh) = tokio::join!(holder_returns, fresh_client_tries);

    let fence = guard.fence();
    guard.unlock().await.expect("the holder has kept its lock");
    assert!(request(&fresh, access).await.unwrap().fence() > fence);
}

async fn it_stays_out_after_a_flush() {
    let server = Server::start();
    let flush = async || server.call("FLUSHALL");
    it_stays_out(&server.url(), Access::Exclusive, flush).await;
}

async fn it_gets_no_permit_over_the_limit_after_a_flush() {
    let server = Server::start();
    let flush = async || server.call("FLUSHALL");
    it_stays_out(&server.url(), Access::Permits { count: 1, of: 1 }, flush).await;
}

async fn it_stays_out_after_an_empty_restart() {
    let server = Server::start();
    it_stays_out(&server.url(), Access::Exclusive, async || server.restart()).await;
}

async fn it_stays_out_when_a_client_with_no_grace_came_first() {
    let server = Server::start();
    let restart = async || {
        server.restart();
        let careless = connect::<RedisRs>(&server.url(), no_grace()).await;
        sees_no_pause(&careless, "other").await;
    };
    it_stays_out(&server.url(), Access::Exclusive, restart).await;
}

async fn it_stays_out_after_a_flush_of_a_cluster() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let flush = async || owners(&cluster).0.call("FLUSHALL");
    it_stays_out(&cluster.url(), Access::Exclusive, flush).await;
}

async fn it_stays_out_after_a_flush_of_every_node_of_a_quorum() {
    let nodes = start_many(3, |_| Server::start());
    let flush = async || nodes.iter().for_each(|node| node.call("FLUSHALL"));
    it_stays_out(&quorum_url(&nodes), Access::Exclusive, flush).await;
}
