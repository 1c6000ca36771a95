//! One address that moves from a primary to its successor, while old connections stay.

use std::assert_matches;

use distlock::Error;
use distlock::prelude::*;
use futures_util::future::join_all;
use lock_testkit::servers::{Server, wait_until};
use lock_testkit::stays_held;

use crate::contest::*;
use crate::forwarder::Forwarder;
use crate::support::{Driver, RedisRs};

on_each_driver![
    a_holder_follows_the_address_to_a_promoted_replica,
    a_lossless_failover_costs_no_pause_and_no_ticket,
];
on_one_driver![
    a_standby_from_a_backup_pauses_in_full_however_long_it_has_been_up,
    a_failover_that_lost_one_write_pauses,
    after_a_lossless_failover_one_of_three_fresh_hosts_runs_the_job,
    a_dial_that_fails_costs_no_lock,
    a_holder_that_follows_the_address_pauses_the_old_server,
];

/// Swaps the roles with `FAILOVER`, which loses no write.
fn fail_over(primary: &Server, replica: &Server) {
    replica.catch_up_with(primary);
    primary.call::<()>("FAILOVER");
    wait_until("the roles are swapped", || {
        replica.is_primary()
            && primary.info("master_failover_state").as_deref() == Some("no-failover")
    });
    primary.catch_up_with(replica);
}

/// The old primary goes on accepting writes, so only a new connection shows the move.
async fn a_holder_follows_the_address_to_a_promoted_replica<D: Driver>() {
    let [primary, replica] = primary_and_replica();
    let address = Forwarder::to(&primary).await;
    let holder = connect::<D>(&address.url(), config()).await;
    // The replica's copy of this lease runs out before the pause does.
    let guard = holder.lock(NAME).lease(GRACE - secs(1)).await.unwrap();
    replica.catch_up_with(&primary);
    replica.call::<()>("REPLICAOF NO ONE");
    address.move_to(&replica);

    let rival = connect::<D>(&address.url(), config()).await;
    pause_ends(&rival).await;
    let tried = rival.try_lock(NAME).await;
    assert_matches!(tried, Ok(None), "{tried:?} beside {guard:?}");
    guard.unlock().await.expect("the holder has kept its lock");
    sees_no_pause(&rival, NAME).await;
}

/// Its lock would expire there, and be granted to a client that has yet to follow.
async fn a_holder_that_follows_the_address_pauses_the_old_server() {
    let [primary, replica] = primary_and_replica();
    let address = Forwarder::to(&primary).await;
    let (moving, direct) = (address.url(), primary.url());
    let (holder, left_behind) = tokio::join!(client(&moving), client(&direct));
    let guard = holder.lock(NAME).lease(secs(3)).await.unwrap();
    replica.call::<()>("REPLICAOF NO ONE");
    address.move_to(&replica);
    let tried = left_behind.lock(NAME).wait(GRACE / 2 + secs(3)).await;
    assert_matches!(tried, Err(Error::Recovering { .. }));
    assert!(guard.is_held());
}

async fn a_standby_from_a_backup_pauses_in_full_however_long_it_has_been_up() {
    let primary = Server::start();
    let address = Forwarder::to(&primary).await;
    let holder = client(&address.url()).await;
    primary.call::<()>("SAVE");
    let folder = tempfile::tempdir().unwrap();
    let backup = primary.folder().join("dump.rdb");
    std::fs::copy(backup, folder.path().join("dump.rdb")).unwrap();
    let standby = Server::start_in(folder, "");
    outlives(&standby, GRACE);

    let guard = holder.lock(NAME).await.unwrap();
    address.move_to(&standby);
    let rival = newcomer::<RedisRs>(&address.url()).await;
    sees_full_pause(&rival, NAME).await;
    pause_ends(&rival).await;
    assert!(rival.try_lock(NAME).await.unwrap().is_none() && guard.is_held());
}

async fn a_lossless_failover_costs_no_pause_and_no_ticket<D: Driver>() {
    let [first, second] = primary_and_replica();
    let address = Forwarder::to(&first).await;
    let url = address.url();
    let holder = connect::<D>(&url, config()).await;
    let guard = holder.lock(NAME).await.unwrap();
    for (old, new, fresh_comes_first) in [(&first, &second, false), (&second, &first, true)] {
        let passed = holder.lock("passed").await.unwrap();
        let ticket = passed.into_ticket().await.unwrap();
        if fresh_comes_first {
            holder.link.cut();
        }
        fail_over(old, new);
        address.move_to(new);
        if fresh_comes_first {
            sees_no_pause(&newcomer::<D>(&url).await, "other").await;
            holder.link.heal();
        }
        sees_no_pause(&holder, "other").await;
        holder
            .redeem(&ticket)
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
    }
    stays_held(&guard, GRACE).await;
    guard.unlock().await.unwrap();
}

/// The old primary is a replica of the new one afterwards, as in a lossless failover.
async fn a_failover_that_lost_one_write_pauses() {
    let [primary, replica] = primary_and_replica();
    let address = Forwarder::to(&primary).await;
    let holder = client(&address.url()).await;
    let passed = holder.lock("passed").await.unwrap();
    let ticket = passed.into_ticket().await.unwrap();
    stop_replication(&primary, &replica);
    let guard = holder.lock(NAME).await.unwrap();
    holder.link.cut();
    replica.call::<()>("REPLICAOF NO ONE");
    primary.replicate(&replica);
    address.move_to(&replica);

    let rival = newcomer::<RedisRs>(&address.url()).await;
    sees_full_pause(&rival, NAME).await;
    holder.link.heal();
    pause_ends(&rival).await;
    assert!(rival.try_lock(NAME).await.unwrap().is_none() && guard.is_held());
    let redeemed = rival.redeem(&ticket).await;
    assert_matches!(redeemed, Err(Error::Lost { .. }));
}

async fn after_a_lossless_failover_one_of_three_fresh_hosts_runs_the_job() {
    let [primary, replica] = primary_and_replica();
    let address = Forwarder::to(&primary).await;
    let url = address.url();
    let earlier = client(&url).await;
    sees_no_pause(&earlier, NAME).await;
    earlier.close().await.unwrap();
    fail_over(&primary, &replica);
    address.move_to(&replica);

    let host = async |url| client(url).await.once_per(NAME, MONTH, async |_| ()).await;
    let mut runs = join_all([&*url; 3].map(host)).await;
    runs.sort_by_key(|run| *run == Ok(Some(())));
    assert_eq!(runs, [Ok(None), Ok(None), Ok(Some(()))]);
}

async fn a_dial_that_fails_costs_no_lock() {
    let (primary, dead) = (Server::start(), Server::start());
    dead.crash();
    let address = Forwarder::to(&primary).await;
    let holder = client(&address.url()).await;
    let guard = holder.lock(NAME).await.unwrap();
    address.move_to(&dead);
    stays_held(&guard, GRACE + GRACE / 2).await;
    guard.unlock().await.unwrap();
}
