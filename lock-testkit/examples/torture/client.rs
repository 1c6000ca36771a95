//! A client process. It ends when its supervisor closes its input.

use std::cell::Cell;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::Source;
use lock_core::{Config, DistributedLock, Engine, millis, secs};
use lock_protocol::Address;
use lock_testkit::Link;
use lock_testkit::history::{Event, Fact};
use lock_testkit::workload::{Job, Plan, Postbox, Recorder, Witness, Worker};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::message::{self, Milestone, Order, Report, machine_time};
use crate::recipe::Recipe;
use crate::support::{Driver, Fred, RedisRs};

/// Short, so that many recoveries fit in a run.
const GRACE: Duration = secs(3);
/// The locks that are contended for. Every other name starts with one of them.
pub const NAMES: [&str; 3] = ["name-a", "name-b", "name-c"];
pub const PATIENCE: Duration = secs(60);
const WORKERS: usize = 3;
const LONGEST_VISIT_MS: u64 = 1500;
const PART: &str = "DISTLOCK_TORTURE_PART";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Library {
    RedisRs,
    Fred,
    /// The plain recipe, for the server on this port.
    Recipe(u16),
}

enum Subject {
    Distlock(Box<dyn Source>, Arc<dyn DistributedLock>),
    Recipe(Address),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub number: u32,
    pub url: String,
    pub library: Library,
    /// A veteran is never killed, and runs its engine on the workers' runtime, where its tasks can
    /// be counted. In any other process, one of the workers is a [visitor](visit).
    pub is_veteran: bool,
    pub seed: u64,
    /// The [`machine_time`] that the history counts from.
    pub origin: Duration,
}

impl Part {
    pub fn command(&self) -> Command {
        let mut command = Command::new(std::env::current_exe().expect("this program's path"));
        command.env(PART, serde_json::to_string(self).expect("plain data"));
        command
    }

    pub fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&std::env::var(PART).ok()?).expect("a part"))
    }

    pub fn play(self) {
        // The engine gets threads of its own, apart from the workers'. A panic there must show.
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print(panic);
            std::process::exit(101);
        }));
        let (orders, inbox) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            let _ = message::receive(std::io::stdin()).try_for_each(|order| orders.send(order));
            std::process::exit(0);
        });
        let runtime = |threads| {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(threads).enable_all().build();
            runtime.expect("a runtime")
        };
        // The proxies keep silenced connections open, which must not count as a client's tasks.
        let for_proxies = runtime(1);
        runtime(2).block_on(self.run(inbox, for_proxies.handle()));
    }

    async fn run(self, mut orders: mpsc::UnboundedReceiver<Order>, for_proxies: &Handle) {
        let (link, is_calm) = (Link::new(), Cell::new(false));
        let (recorder, plan, postbox) = (Recorder::new(self.clone()), plan(), Postbox::default());
        let mut random = fastrand::Rng::with_seed(self.seed);
        let seeds = [(); WORKERS].map(|()| random.u64(..));
        let work = async {
            let subject = self.subject(&link, for_proxies).await;
            report(Report::Reached(Milestone::Connected));
            let worker = |locks, seed| Worker::new(locks, &recorder, &plan, &postbox, seed);
            let run = async |(index, seed)| match &subject {
                Subject::Distlock(source, locks) => {
                    if !self.is_veteran && index == 0 {
                        visit(&**source, worker, seed, &is_calm).await;
                    }
                    worker(locks.clone(), seed).run(&is_calm).await;
                }
                Subject::Recipe(server) => Recipe::new(server, seed).run(&recorder, &is_calm).await,
            };
            join_all(seeds.into_iter().enumerate().map(run)).await;
            report(Report::Reached(Milestone::Finished));
            // It stays connected, since on a server that evicts it is clients that delete expired keys.
            std::future::pending::<()>().await;
        };
        let obey = async {
            while let Some(order) = orders.recv().await {
                if let Order::Finish = order {
                    is_calm.set(true);
                    recorder.note(Fact::Calm);
                }
                disturb(&link, order);
            }
        };
        tokio::join!(work, obey, report_usage());
    }

    async fn subject(&self, link: &Link, for_proxies: &Handle) -> Subject {
        let source_of = |source: fn(&str, &Link) -> Box<dyn Source>| {
            let _context = for_proxies.enter();
            source(&self.url, link)
        };
        let source = match self.library {
            Library::RedisRs => source_of(RedisRs::source),
            Library::Fred => source_of(Fred::source),
            Library::Recipe(port) => {
                return Subject::Recipe(link.entrance(on_loopback(port)).await);
            }
        };
        let locks = connect(&*source, config().own_thread(!self.is_veteran)).await;
        Subject::Distlock(source, locks)
    }
}

impl Witness for Part {
    fn now(&self) -> Duration {
        machine_time() - self.origin
    }

    fn record(&self, at: Duration, fact: Fact) {
        let client = self.number;
        report(Report::Saw(Event { at, client, fact }));
    }
}

fn plan() -> Plan {
    Plan {
        jobs: Job::ALL.to_vec(),
        names: NAMES.map(String::from).to_vec(),
        leases: vec![millis(500), secs(2), secs(5)],
        longest_step: millis(1500),
        longest_rest: millis(200),
        patience: PATIENCE,
    }
}

fn report(report: Report) {
    if message::send(std::io::stdout(), &report).is_err() {
        std::process::exit(0);
    }
}

fn config() -> Config {
    Config::default().recovery_grace(GRACE).timeout(secs(1))
}

/// Keeps trying while the servers are out of reach.
async fn connect(source: &dyn Source, config: Config) -> Arc<dyn DistributedLock> {
    loop {
        match Engine::connect(source, config.clone()).await {
            Ok(engine) => return Arc::new(engine),
            Err(error) if error.is_unreachable() => sleep(millis(200)).await,
            Err(error) => panic!("{source}: {error}"),
        }
    }
}

/// Until it `is_calm`, works with one new client after another, and briefly with each, as
/// `distlock run` does. They remember nothing of the servers, and come at every moment of a fault.
async fn visit<'a>(
    source: &dyn Source,
    worker: impl Fn(Arc<dyn DistributedLock>, u64) -> Worker<'a>,
    seed: u64,
    is_calm: &Cell<bool>,
) {
    let (mut random, never_calm) = (fastrand::Rng::with_seed(seed), Cell::new(false));
    while !is_calm.get() {
        let locks = connect(source, config()).await;
        let work = worker(locks.clone(), random.u64(..)).run(&never_calm);
        let _ = timeout(millis(random.u64(..LONGEST_VISIT_MS)), work).await;
        // What it cannot release during a fault is left to expire.
        let _ = locks.close().await;
    }
}

fn on_loopback(port: u16) -> Address {
    Address::Tcp("127.0.0.1".into(), port)
}

fn disturb(link: &Link, order: Order) {
    match order {
        Order::Cut => link.cut(),
        Order::CutFromPort(port) => link.cut_from(on_loopback(port)),
        Order::CutNotices => link.cut_notices(),
        Order::HoldRequests => link.hold_requests(),
        Order::HoldReplies => link.hold_replies(),
        Order::Delay(delay) => link.delay(delay),
        Order::Repeat => link.repeat_requests(),
        Order::SilenceConnections => link.silence_open_connections(),
        Order::Heal | Order::Finish => link.heal(),
    }
}

async fn report_usage() {
    let resident_pages = || {
        let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
        sizes.split(' ').nth(1)?.parse::<usize>().ok()
    };
    loop {
        sleep(secs(1)).await;
        report(Report::Uses {
            kibibytes: resident_pages().unwrap_or(0) * rustix::param::page_size() / 1024,
            tasks: Handle::current().metrics().num_alive_tasks(),
        });
    }
}
