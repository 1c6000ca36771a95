//! A Cluster slot that changes its primary is open only if its history is known.

use std::assert_matches;

use distlock::prelude::*;
use lock_testkit::Client;
use lock_testkit::servers::{Cluster, Server, wait_until};

use crate::cluster::{NEVER_DOWN, other_name, owners};
use crate::contest::*;
use crate::support::RedisRs;

on_one_driver![
    a_pause_goes_with_the_slot,
    a_slot_from_a_primary_whose_loss_nobody_saw_pauses,
    a_drained_primary_costs_a_live_client_no_pause,
    a_drained_primary_costs_a_fresh_client_no_pause,
    a_dead_primarys_slot_pauses_alone_for_a_live_client,
    a_dead_primarys_slot_pauses_alone_for_a_fresh_client,
    a_slot_that_is_taken_without_its_keys_pauses,
];

/// Which client is the first to see a change.
#[derive(Clone, Copy)]
enum Observer {
    /// One that was connected before it.
    Live,
    Fresh,
}

impl Observer {
    /// `live` has been cut off so far.
    async fn arrives(self, cluster: &Cluster, live: &Client) -> Client {
        match self {
            Self::Live => {
                live.link.heal();
                live.clone()
            }
            Self::Fresh => newcomer::<RedisRs>(&cluster.url()).await,
        }
    }
}

/// A primary other than that of [`NAME`], and a name that it has had from the start.
fn receiver(cluster: &Cluster) -> (&Server, String) {
    let name = other_name(cluster, false);
    let slot = cluster.slot(&format!("lock:{name}"));
    (&cluster.nodes[Cluster::first_owner(slot)], name)
}

async fn moves_after_an_empty_restart(loss_is_seen_first: bool) {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let (url, (from, _), (to, neighbour)) = (cluster.url(), owners(&cluster), receiver(&cluster));
    let [holder, live] = clients(&url).await;
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.cut();
    live.link.cut();
    from.restart();
    if loss_is_seen_first {
        live.link.heal();
        sees_grace(&live, &other_name(&cluster, true)).await;
    }
    cluster.migrate_all(&[cluster.slot(KEY)], from, to);

    let fresh = newcomer::<RedisRs>(&url).await;
    for rival in [&fresh, &live] {
        let tried = first_answer(rival, NAME).await;
        assert_matches!(tried, Err(distlock::Error::Recovering { .. }));
        sees_no_pause(rival, &neighbour).await;
        live.link.heal();
    }
    let next = fresh.lock(NAME).await.unwrap();
    assert!(!guard.is_held() && next.fence() > guard.fence());
}

async fn a_pause_goes_with_the_slot() {
    moves_after_an_empty_restart(true).await;
}

async fn a_slot_from_a_primary_whose_loss_nobody_saw_pauses() {
    moves_after_an_empty_restart(false).await;
}

async fn a_drained_primary_costs_no_pause(observer: Observer) {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let ((from, _), (to, neighbour)) = (owners(&cluster), receiver(&cluster));
    let never_used = other_name(&cluster, true);
    let live = client(&cluster.url()).await;
    let guard = live.lock(NAME).lease(secs(600)).await.unwrap();
    let ticket = guard.into_ticket().await.unwrap();
    live.link.cut();
    cluster.drain(from, to);

    let client = observer.arrives(&cluster, &live).await;
    sees_no_pause(&client, &never_used).await;
    sees_no_pause(&client, &neighbour).await;
    client
        .redeem(&ticket)
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    sees_no_pause(&client, NAME).await;
}

async fn a_drained_primary_costs_a_live_client_no_pause() {
    a_drained_primary_costs_no_pause(Observer::Live).await;
}

async fn a_drained_primary_costs_a_fresh_client_no_pause() {
    a_drained_primary_costs_no_pause(Observer::Fresh).await;
}

async fn a_dead_primarys_slot_pauses_alone(observer: Observer) {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let ((dead, _), (to, neighbour)) = (owners(&cluster), receiver(&cluster));
    let [holder, live] = clients(&cluster.url()).await;
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.cut();
    live.link.cut();
    dead.crash();
    cluster.reassign(dead, to);

    let rival = observer.arrives(&cluster, &live).await;
    sees_full_pause(&rival, NAME).await;
    sees_no_pause(&rival, &neighbour).await;
    let next = rival.lock(NAME).await.unwrap();
    assert!(!guard.is_held() && next.fence() > guard.fence());
}

async fn a_dead_primarys_slot_pauses_alone_for_a_live_client() {
    a_dead_primarys_slot_pauses_alone(Observer::Live).await;
}

async fn a_dead_primarys_slot_pauses_alone_for_a_fresh_client() {
    a_dead_primarys_slot_pauses_alone(Observer::Fresh).await;
}

/// The primary that loses it deletes the keys, and is otherwise as it was.
async fn a_slot_that_is_taken_without_its_keys_pauses() {
    let cluster = Cluster::start(false, NEVER_DOWN);
    let ((from, _), (to, _)) = (owners(&cluster), receiver(&cluster));
    let [holder, live] = clients(&cluster.url()).await;
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.cut();
    assert!(live.try_lock(NAME).await.unwrap().is_none());
    live.link.cut();
    let slot = cluster.slot(KEY);
    for (step, node) in [("IMPORTING", from), ("NODE", to)] {
        let id: String = node.call("CLUSTER MYID");
        to.call::<()>(&format!("CLUSTER SETSLOT {slot} {step} {id}"));
    }
    wait_until("the keys are gone", || from.keys(KEY).is_empty());

    // Redis 6 does not say which subcommands it has run, so there only a client with a memory can tell.
    let observer = match to.info("cmdstat_cluster|setslot") {
        Some(_) => Observer::Fresh,
        None => Observer::Live,
    };
    let rival = observer.arrives(&cluster, &live).await;
    sees_full_pause(&rival, NAME).await;
    drop(rival.lock(NAME).await.unwrap());
    assert!(!guard.is_held());
}
