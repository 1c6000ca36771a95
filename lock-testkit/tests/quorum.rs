//! Quorums of memory stores on paused time, where clocks, ties and restarts can be arranged.

#[path = "support/seeded.rs"]
mod seeded;

use std::sync::Arc;
use std::time::SystemTime;

use distlock::prelude::*;
use distlock::{Config, Guard, Quorum};
use futures_util::future::{join_all, try_join_all};
use lock_core::Engine;
use lock_core::memory::MemoryServer;
use lock_testkit::Link;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::seeded::{Seeded, start_time};

const NAME: &str = "order";
const GRACE: std::time::Duration = secs(3);

/// A client with a link of its own to each node.
#[derive(Clone)]
struct Client {
    locks: Engine,
    links: Vec<Link>,
}

impl Client {
    async fn connect(nodes: &[MemoryServer]) -> Self {
        Self::connect_with(
            nodes,
            Config::default().recovery_grace(GRACE).lease(secs(2)),
        )
        .await
    }

    async fn connect_with(nodes: &[MemoryServer], config: Config) -> Self {
        let links: Vec<Link> = nodes.iter().map(|_| Link::new()).collect();
        let quorum = links
            .iter()
            .zip(nodes)
            .map(|(link, node)| link.in_process(node.clone()));
        let config = config.wait(secs(60));
        let locks = Engine::connect(&Seeded(Quorum::from_iter(quorum)), config)
            .await
            .unwrap();
        Self { locks, links }
    }

    fn reaches_only(&self, nodes: &[usize]) {
        for (node, link) in self.links.iter().enumerate() {
            if nodes.contains(&node) {
                link.heal()
            } else {
                link.cut()
            }
        }
    }
}

fn nodes(count: usize) -> Vec<MemoryServer> {
    seeded_nodes(count, 1)
}

/// The seed also serves the clients that connect afterwards.
fn seeded_nodes(count: usize, seed: u64) -> Vec<MemoryServer> {
    fastrand::seed(seed);
    (0..count).map(|_| seeded::server()).collect()
}

#[tokio::test(start_paused = true)]
async fn fences_rise_across_majorities_with_skewed_clocks_and_a_restart() {
    let nodes = nodes(5);
    let (first, second) = (Client::connect(&nodes).await, Client::connect(&nodes).await);
    second.reaches_only(&[]);
    // The jump costs that node a pause, and then it is admitted again.
    nodes[0].set_clock(start_time() + secs(3600));
    for _ in 0..3 {
        first.locks.info(NAME).await.unwrap();
        sleep(GRACE).await;
    }
    first.reaches_only(&[0, 1, 2]);
    let fence = first.locks.lock(NAME).await.unwrap().fence();
    first.locks.close().await.unwrap();

    // The one node that both majorities have forgets, and its clock is far behind.
    nodes[2].set_clock(start_time() - secs(3600));
    nodes[2].restart();
    second.reaches_only(&[2, 3, 4]);
    let unlearnt = second.locks.lock(NAME).wait(3 * GRACE).await.unwrap_err();
    assert!(
        unlearnt.is_unreachable() && unlearnt.to_string().contains("lost its data"),
        "{unlearnt}"
    );
    second.reaches_only(&[1, 2, 3, 4]);
    second
        .locks
        .lock("other")
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    sleep(secs(1)).await;
    second.reaches_only(&[2, 3, 4]);
    assert!(second.locks.lock(NAME).await.unwrap().fence() > fence);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_node_sits_out_the_longest_grace_that_any_node_knows() {
    let nodes = nodes(3);
    let holder = Client::connect_with(&nodes, Config::default()).await;
    holder.reaches_only(&[0, 1]);
    let guard = holder.locks.lock(NAME).await.unwrap();
    holder.reaches_only(&[]);
    nodes[0].restart();
    let _next = Client::connect(&nodes)
        .await
        .locks
        .lock(NAME)
        .await
        .unwrap();
    assert!(!guard.is_held(), "two holders");
}

#[tokio::test(start_paused = true)]
async fn a_majority_that_restarted_long_ago_costs_the_first_try_nothing() {
    let nodes = nodes(3);
    let client = Client::connect(&nodes).await;
    nodes[..2].iter().for_each(MemoryServer::restart);
    sleep(secs(3600)).await;
    assert!(client.locks.try_lock(NAME).await.unwrap().is_some());
}

/// The holder has nodes 0 and 1, and a waiter has just got node 2.
async fn bare_majority() -> (Client, Guard, JoinSet<distlock::Result<Guard>>) {
    let (nodes, mut waiting) = (nodes(3), JoinSet::new());
    let (holder, waiter) = (Client::connect(&nodes).await, Client::connect(&nodes).await);
    holder.reaches_only(&[0, 1]);
    let guard = holder.locks.lock(NAME).await.unwrap();
    waiting.spawn(async move { waiter.locks.lock(NAME).await });
    sleep(millis(1)).await;
    holder.reaches_only(&[0, 1, 2]);
    (holder, guard, waiting)
}

#[tokio::test(start_paused = true)]
async fn a_waiter_leaves_its_minority_to_the_holder() {
    let (holder, guard, _waiting) = bare_majority().await;
    sleep(secs(2)).await;
    holder.reaches_only(&[1, 2]);
    lock_testkit::stays_held(&guard, secs(10)).await;
}

#[tokio::test(start_paused = true)]
async fn a_renewal_waits_for_the_node_that_decides_it() {
    let (holder, guard, _waiting) = bare_majority().await;
    sleep(millis(1)).await;
    holder.links[0].hold_replies();
    let requests = holder.links[0].requests();
    let answer_late = async {
        sleep(millis(200)).await;
        assert_eq!(
            holder.links[0].requests(),
            requests + 1,
            "it gave up, and asked again"
        );
        holder.links[0].heal();
    };
    assert_eq!(tokio::join!(guard.extend(secs(2)), answer_late).0, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_try_says_busy_within_a_short_timeout_though_it_sees_no_majority() {
    let nodes = nodes(3);
    let holder = Client::connect(&nodes).await;
    holder.reaches_only(&[0, 1]);
    let _guard = holder.locks.lock(NAME).await.unwrap();
    let client = Client::connect_with(&nodes, Config::default().timeout(millis(100))).await;
    client.reaches_only(&[1, 2]);
    assert!(client.locks.try_lock(NAME).await.unwrap().is_none());
}

/// Starts two calls that each get two of four nodes.
async fn tie(wait: std::time::Duration) -> (Instant, JoinSet<distlock::Result<()>>) {
    let (nodes, mut calls) = (nodes(4), JoinSet::new());
    let clients = [Client::connect(&nodes).await, Client::connect(&nodes).await];
    for (client, slow) in clients.iter().zip([0..2, 2..4]) {
        client.links[slow].iter().for_each(Link::hold_requests);
        let locks = client.locks.clone();
        calls.spawn(async move {
            locks
                .lock(NAME)
                .wait(wait)
                .run(async |_| sleep(millis(500)).await)
                .await
        });
    }
    sleep(millis(1)).await;
    assert!(nodes.iter().all(|node| !node.names_in_use().is_empty()));
    clients
        .iter()
        .flat_map(|client| &client.links)
        .for_each(Link::heal);
    (Instant::now(), calls)
}

#[tokio::test(start_paused = true)]
async fn a_tie_of_waiters_ends_quickly() {
    let (tied, calls) = tie(secs(10)).await;
    assert_eq!(calls.join_all().await, [Ok(()), Ok(())]);
    assert!(tied.elapsed() < millis(1100), "{:?}", tied.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_tie_of_tries_has_one_winner() {
    let (tied, calls) = tie(secs(0)).await;
    assert_eq!(calls.join_all().await.iter().flatten().count(), 1);
    assert!(tied.elapsed() < millis(600), "{:?}", tied.elapsed());
}

/// Makes `link` stall again and again, for up to `longest` ms.
async fn stutter(link: Link, longest: u64, mut random: fastrand::Rng) {
    loop {
        link.black_hole();
        sleep(millis(random.u64(..longest))).await;
        link.release_requests();
        sleep(millis(random.u64(..longest))).await;
        link.heal();
        sleep(millis(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn of_rival_tries_one_wins_however_unevenly_the_nodes_answer() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (nodes, mut clients) = (seeded_nodes(random.usize(3..=5), seed), Vec::new());
        for _ in 0..random.usize(2..=5) {
            clients.push(Client::connect(&nodes).await);
        }
        let (longest, mut stutters) = (random.u64(2..60), JoinSet::new());
        for link in clients.iter().flat_map(|client| &client.links) {
            stutters.spawn(stutter(link.clone(), longest, random.fork()));
        }
        sleep(millis(longest)).await;
        let tries = clients.iter().map(async |c| c.locks.try_lock(NAME).await);
        let guards = try_join_all(tries).await.unwrap();
        assert_eq!(guards.iter().flatten().count(), 1, "seed {seed}");

        let guard = guards.into_iter().flatten().next().unwrap();
        let ticket = guard.into_ticket().await.unwrap();
        // The ticket has yet to reach the slowest nodes.
        sleep(millis(4 * longest)).await;
        let rivals = clients
            .iter()
            .map(|c| c.locks.redeem(&ticket).into_future());
        let redeemed = join_all(rivals).await;
        assert_eq!(redeemed.iter().flatten().count(), 1, "ticket, seed {seed}");
    }
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    HoldRequests,
    HoldReplies,
    Cut,
    Repeat,
    Heal,
    /// Only the first two of the five nodes ever do this, so a majority always remembers.
    Restart,
}

/// Three clients contend while `script` is played: a pause in ms, a fault, a client and a node.
async fn play(skews: Vec<u64>, script: Vec<(u64, Fault, usize, usize)>) {
    let nodes = seeded_nodes(5, skews.iter().sum());
    let skew = |(node, skew): (&MemoryServer, &u64)| node.set_clock(start_time() + secs(*skew));
    nodes.iter().zip(&skews).for_each(skew);
    let (mut clients, mut workers) = (Vec::new(), JoinSet::new());
    let last: Arc<Mutex<(std::sync::Weak<Guard>, u64)>> = Arc::default();
    for index in 0..3 {
        let client = Client::connect(&nodes).await;
        let (locks, last) = (client.locks.clone(), last.clone());
        clients.push(client);
        workers.spawn(async move {
            for turn in 0u64.. {
                if let Ok(guard) = locks
                    .lock(NAME)
                    .wait(millis(turn % 3 * 700))
                    .await
                    .map(Arc::new)
                {
                    let entry = (Arc::downgrade(&guard), guard.fence());
                    let (earlier, earlier_fence) = std::mem::replace(&mut *last.lock(), entry);
                    assert!(
                        earlier.upgrade().is_none_or(|earlier| !earlier.is_held()),
                        "two holders"
                    );
                    assert!(guard.fence() > earlier_fence, "a fence went back");
                    sleep(millis([10, 300, 4000][((turn + index) % 3) as usize])).await;
                }
                sleep(millis(20)).await;
            }
        });
    }
    for (pause, fault, client, node) in script {
        sleep(millis(pause)).await;
        let link = &clients[client].links[node];
        match fault {
            Fault::HoldRequests => link.hold_requests(),
            Fault::HoldReplies => link.hold_replies(),
            Fault::Cut => link.cut(),
            Fault::Repeat => link.repeat_requests(),
            Fault::Heal => link.heal(),
            Fault::Restart => nodes[node % 2].restart(),
        }
    }
    clients
        .iter()
        .flat_map(|client| &client.links)
        .for_each(Link::heal);
    let fence = last.lock().1;
    sleep(5 * GRACE).await;
    assert!(
        last.lock().1 > fence,
        "nobody got the lock after the faults"
    );

    workers.abort_all();
    while let Some(ended) = workers.join_next().await {
        assert!(
            ended.unwrap_err().is_cancelled(),
            "a worker found a violation"
        );
    }
    sleep(millis(500)).await;
    assert!(
        nodes.iter().all(|node| node.names_in_use().is_empty()),
        "something was left behind"
    );
}

#[test]
fn random_timing_and_restarts_break_no_promise() {
    let seed = std::env::var("DISTLOCK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("DISTLOCK_TEST_SEED={seed}");
    let mut runner = TestRunner::new(proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(seed),
        cases: 100,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Default::default()
    });
    let faults = [
        Fault::HoldRequests,
        Fault::HoldReplies,
        Fault::Cut,
        Fault::Repeat,
        Fault::Heal,
        Fault::Heal,
        Fault::Restart,
    ];
    let step = (
        0..600u64,
        prop::sample::select(faults.to_vec()),
        0..3usize,
        0..5usize,
    );
    let scenario = (
        prop::collection::vec(0..7200u64, 5),
        prop::collection::vec(step, 0..40),
    );
    let result = runner.run(&scenario, |(skews, script)| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime
            .enable_time()
            .start_paused(true)
            .build()?
            .block_on(play(skews, script));
        Ok(())
    });
    result.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_period_has_one_run_whichever_skewed_nodes_a_replica_reaches() {
    let nodes = nodes(3);
    // Half a minute into a period, on the middle clock.
    let start = SystemTime::UNIX_EPOCH + secs(2_000_000_010);
    for (node, skew) in nodes.iter().zip([0, 5, 10]) {
        node.set_clock(start - secs(5) + secs(skew));
    }
    let replica = Client::connect(&nodes).await;
    let (started, mut runs) = (Instant::now(), 0);
    for turn in 0.. {
        replica.reaches_only(&[[0, 1], [2, 0], [1, 2]][turn % 3]);
        let run = replica.locks.once_per(NAME, secs(60), async |_| ()).await;
        runs += usize::from(run == Ok(Some(())));
        if started.elapsed() > secs(600) {
            break;
        }
        sleep(millis(700)).await;
    }
    assert_eq!(runs, 11);
}
