//! One run: clients work through a storm and a calm, and then what is left is counted.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_core::store::{Context, Role, Source, Store};
use lock_core::time::Clock;
use lock_core::{Config, Engine, Result, millis};
use lock_redlock::Quorum;
use lock_testkit::history::{Event, Fact, History};
use lock_testkit::workload::{Postbox, Recorder, Witness, Worker};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};

use crate::machine::Machine;
use crate::nemesis;
use crate::node::Node;
use crate::scenario::{NEWCOMERS, Scenario};
use crate::wire::{Network, Periods, Route, Wire};

pub struct World {
    pub scenario: Scenario,
    pub network: Arc<Network>,
    /// By number, also those that have crashed.
    clients: RefCell<Vec<Client>>,
    postbox: Postbox,
    is_calm: Cell<bool>,
    newcomers: Cell<usize>,
    /// The client that has last been granted a lock.
    grantee: watch::Sender<usize>,
    /// Keeps the clients that have finished alive, to clean up.
    engines: RefCell<Vec<Arc<Engine>>>,
    events: RefCell<Vec<Event>>,
}

/// A client's number and its machine.
pub type Victim = (usize, Arc<Machine>);

struct Client {
    machine: Arc<Machine>,
    program: JoinHandle<()>,
}

pub async fn run(mut scenario: Scenario, is_traced: bool) -> History {
    let mut random = scenario.random.fork();
    let nodes = (0..scenario.nodes).map(|_| Node::new(&mut random, &scenario));
    let network = Arc::new(Network {
        nodes: nodes.collect(),
        agenda: Default::default(),
        wires: Mutex::default(),
        random: Mutex::new(random.fork()),
        weather: scenario.weather,
        began: Instant::now(),
        is_traced,
        calm_from: Instant::now() + scenario.prelude + scenario.storm,
    });
    let world = Rc::new(World {
        scenario,
        network: network.clone(),
        clients: RefCell::default(),
        postbox: Postbox::default(),
        is_calm: Cell::new(false),
        newcomers: Cell::new(0),
        grantee: watch::Sender::new(0),
        engines: RefCell::default(),
        events: RefCell::default(),
    });
    let agenda = tokio::spawn(async move { network.agenda.run().await });
    for _ in 0..world.scenario.clients {
        world.start_client(random.fork());
    }
    nemesis::rage(&world, random).await;
    world.calm_down().await;
    world.count_what_is_left().await;
    assert!(!agenda.is_finished(), "a store panicked");
    world.network.agenda.close();
    world.events.take().into_iter().collect()
}

impl World {
    pub fn note(&self, fact: Fact) {
        self.record(0, fact);
    }

    /// Notes that `client` cannot be counted on to reach the nodes for this long.
    pub fn note_out_of_touch(&self, client: usize, length: Duration) {
        // What is lost at the very end is sent again only after a timeout.
        let until = self.network.began.elapsed() + length + 2 * self.scenario.timeout;
        self.record(client, Fact::OutOfTouch { until });
    }

    fn record(&self, client: usize, fact: Fact) {
        if let Fact::Acquired { .. } = fact {
            self.grantee.send_replace(client);
        }
        let (at, client) = (self.network.began.elapsed(), client as u32);
        let event = Event { at, client, fact };
        if self.network.is_traced {
            println!("{event}");
        }
        self.events.borrow_mut().push(event);
    }

    pub fn wires(&self, is_match: impl Fn(&Wire) -> bool) -> Vec<Arc<Wire>> {
        let wires = self.network.wires.lock();
        wires
            .iter()
            .filter(|wire| is_match(wire))
            .cloned()
            .collect()
    }

    pub fn live_clients(&self) -> Vec<Victim> {
        let clients = self.clients.borrow();
        let machines = clients.iter().map(|client| client.machine.clone());
        let live = machines
            .enumerate()
            .filter(|(_, machine)| !machine.is_dead());
        live.collect()
    }

    pub fn any_client(&self, random: &mut Rng) -> Victim {
        random.choice(self.live_clients()).unwrap()
    }

    /// The next client to be granted a lock, at that very moment.
    pub async fn next_holder(&self) -> Victim {
        let mut grantee = self.grantee.subscribe();
        grantee.changed().await.unwrap();
        let client = *grantee.borrow();
        (client, self.clients.borrow()[client].machine.clone())
    }

    /// Starts one more client, unless there are enough.
    pub fn start_newcomer(self: &Rc<Self>, random: Rng) {
        if self.newcomers.replace(self.newcomers.get() + 1) < NEWCOMERS {
            self.start_client(random);
        }
    }

    pub fn start_client(self: &Rc<Self>, mut random: Rng) {
        let (world, machine) = (self.clone(), Machine::new(&mut random));
        let (client, periods) = (self.clients.borrow().len(), Periods::default());
        if self.scenario.weather.lost > 0 || self.scenario.weather.slow > 0 {
            let storm = self.network.calm_from - Instant::now();
            self.note_out_of_touch(client, storm + 3 * self.scenario.timeout);
        }
        let recorder = Recorder::new(Eye {
            world: self.clone(),
            client,
            periods: periods.clone(),
            machine: machine.clone(),
        });
        let host = machine.clone();
        let program = spawn_local(async move {
            let locks = Arc::new(host.runs(world.connect(&host, &periods, &mut random)).await);
            let (plan, postbox) = (&world.scenario.plan, &world.postbox);
            let worker = |index| {
                // With one caller, the period that the client has last asked for is that of its run.
                let schedule = world.scenario.schedule.as_ref().filter(|_| index == 0);
                Worker::new(locks.clone(), &recorder, plan, postbox, random.u64(..))
                    .with_schedule(schedule)
            };
            let workers = (0..world.scenario.workers).map(worker);
            let work = join_all(workers.map(|worker| worker.run(&world.is_calm)));
            host.runs(work).await;
            world.engines.borrow_mut().push(locks);
        });
        self.clients.borrow_mut().push(Client { machine, program });
    }

    async fn connect(&self, machine: &Arc<Machine>, periods: &Periods, random: &mut Rng) -> Engine {
        let nodes = self.scenario.nodes;
        let spare = (nodes - 1) / 2 * usize::from(self.scenario.has_blind_spots);
        let blocked = random.choose_multiple(0..nodes, spare);
        let route = |node| Route {
            network: self.network.clone(),
            node,
            is_blocked: blocked.contains(&node),
            machine: machine.clone(),
            periods: periods.clone(),
        };
        loop {
            let source = Seeded {
                source: match self.scenario.nodes {
                    1 => Box::new(route(0)),
                    nodes => Box::new(Quorum::from_iter((0..nodes).map(route))),
                },
                clock: Clock::simulated(machine.clone()),
                identity: random.u64(..1_000_000_000),
            };
            match Engine::connect(&source, self.scenario.config()).await {
                Ok(engine) => return engine,
                Err(error) => assert!(error.is_unreachable(), "{error}"),
            }
            sleep(millis(200)).await;
        }
    }

    /// Waits for each live client to do its last jobs. The checker tells if one never does.
    async fn calm_down(&self) {
        self.is_calm.set(true);
        let give_up = Instant::now() + 2 * self.scenario.plan.patience;
        for (client, _) in self.live_clients() {
            self.record(client, Fact::Calm);
        }
        for client in self.clients.take() {
            if !client.machine.is_dead()
                && let Ok(ended) = timeout_at(give_up, client.program).await
            {
                ended.expect("a client panicked");
            }
        }
    }

    async fn count_what_is_left(&self) {
        sleep(self.scenario.aftermath).await;
        for (index, node) in self.network.nodes.iter().enumerate() {
            let mut names = node.server().names_in_use();
            names.sort();
            for name in names {
                self.note(Fact::LeftBehind(format!("{name:?} on node {index}")));
            }
        }
        self.engines.take();
        sleep(self.scenario.timeout).await;
        // A wire lasts until the task of its engine has ended.
        if !self.wires(|wire| !wire.machine.is_dead()).is_empty() {
            self.note(Fact::LeftBehind("the task of a client".into()));
        }
    }
}

struct Eye {
    world: Rc<World>,
    client: usize,
    machine: Arc<Machine>,
    periods: Periods,
}

impl Witness for Eye {
    fn now(&self) -> Duration {
        self.world.network.began.elapsed()
    }

    /// Virtual time stands still while a task runs, so it is `at` now.
    fn record(&self, _at: Duration, fact: Fact) {
        self.world.record(self.client, fact);
    }

    fn true_length(&self, time: Duration) -> Duration {
        self.machine.true_length(time)
    }

    fn period(&self, name: &str) -> Option<u64> {
        let schedule = self.world.scenario.schedule.as_ref();
        schedule.filter(|schedule| schedule.name == name)?;
        self.periods.lock().get(name).copied()
    }
}

/// A source whose client has a given clock and identity.
struct Seeded {
    source: Box<dyn Source>,
    clock: Clock,
    identity: u64,
}

impl Source for Seeded {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        self.source.open(context, role)
    }

    fn context(&self, config: Config) -> Result<Context> {
        let mut context = Context::new(config, self.clock.clone())?;
        context.client = self.identity;
        Ok(context)
    }
}

impl fmt::Display for Seeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
