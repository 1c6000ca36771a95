//! The network between one client and one node: a store that carries messages to a memory store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::memory::{MemoryStore, Transit};
use lock_core::store::{
    Admission, Context, Event, Name, Op, Outcome, Report, Request, Role, Source, Standing, Store,
};
use lock_core::time::Moment;
use lock_core::{Error, Result, millis};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::agenda::Agenda;
use crate::machine::Machine;
use crate::node::{self, Node, Process};
use crate::scenario::Weather;

/// The tag of a repeat, whose answer nobody gets.
const REPEAT: u64 = 0;

/// What all wires have in common.
pub struct Network {
    pub agenda: Agenda,
    pub nodes: Vec<Node>,
    pub wires: Mutex<Vec<Arc<Wire>>>,
    pub random: Mutex<fastrand::Rng>,
    pub weather: Weather,
    pub began: Instant,
    pub calm_from: Instant,
    /// Prints every message that arrives.
    pub is_traced: bool,
}

/// For each name, the number of the period that one client has last asked for.
pub type Periods = Arc<Mutex<BTreeMap<Name, u64>>>;

#[derive(Debug, Clone, Copy)]
pub enum Direction {
    ToNode,
    ToClient,
}

#[derive(Debug, Clone)]
enum Call {
    Requests(Vec<Request>),
    Check,
    Admit(Admission),
}

pub struct Wire {
    network: Arc<Network>,
    pub node: usize,
    pub machine: Arc<Machine>,
    context: Context,
    periods: Periods,
    far_end: Arc<MemoryStore>,
    state: Mutex<State>,
    has_news: Notify,
}

#[derive(Default)]
struct State {
    ways: [Way; 2],
    connection: Option<Connection>,
    /// The process that the client has last reached.
    last_reached: Option<u32>,
    /// Until then the weather spares it.
    spared_until: Option<Instant>,
    /// How many losses of data the far end has found, and of how many the client has heard.
    losses: (u32, u32),
    next_tag: u64,
    /// By the tag that they travel under.
    unanswered: BTreeMap<u64, Request>,
    inbox: Vec<Event>,
}

struct Connection {
    process: Process,
    /// When the last dial began that led there.
    dialled: Moment,
    /// The task that runs the far end. The server takes the client to be listening while it lives.
    task: AbortHandle,
}

#[derive(Default)]
struct Way {
    cut_until: Option<Instant>,
    last_arrival: Option<Instant>,
}

impl Wire {
    /// Loses whatever is sent in `direction` before `until`.
    pub fn cut(&self, direction: Direction, until: Instant) {
        let way = &mut self.state.lock().ways[direction as usize];
        way.cut_until = way.cut_until.max(Some(until));
    }

    /// Lets the node see that the client is gone. The client's next call connects again.
    pub fn hang_up(&self) {
        if let Some(connection) = self.state.lock().connection.take() {
            connection.task.abort();
        }
    }

    pub fn is_of_same_client(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.machine, &other.machine)
    }

    /// Whether the client runs, and nothing holds up what it sends or is sent.
    pub fn is_clear(&self) -> bool {
        let now = Instant::now();
        let soon = now + millis(self.network.weather.latency);
        let is_clear = |way: &Way| way.cut_until <= Some(now) && way.last_arrival <= Some(soon);
        self.machine.is_running()
            && self.node().state.lock().frozen_until <= now
            && self.state.lock().ways.iter().all(is_clear)
    }

    /// Keeps the weather from it for this long.
    pub fn spare(&self, length: Duration) {
        self.state.lock().spared_until = Some(Instant::now() + length);
    }

    /// Connects again, as a client does by itself.
    pub fn redial(self: &Arc<Self>) {
        self.call(Call::Check);
    }

    fn node(&self) -> &Node {
        &self.network.nodes[self.node]
    }

    fn trace(&self, arrow: &str, message: &dyn fmt::Debug) {
        if self.network.is_traced {
            let (at, client) = (self.network.began.elapsed(), self.context.client);
            let (at, node) = (at.as_secs_f64(), self.node);
            println!("{at:10.4} s    {client} {arrow} node {node}: {message:?}");
        }
    }

    /// When a message that is sent now arrives: never, once or twice.
    fn arrivals(&self, direction: Direction) -> Vec<Instant> {
        let (now, weather) = (Instant::now(), self.network.weather);
        let (random, mut state) = (&mut *self.network.random.lock(), self.state.lock());
        let is_storm = now < self.network.calm_from && state.spared_until <= Some(now);
        let way = &mut state.ways[direction as usize];
        let mut happens = |percent| is_storm && random.u8(..100) < percent;
        if way.cut_until > Some(now) || happens(weather.lost) {
            return Vec::new();
        }
        let (is_slow, is_repeated) = (happens(weather.slow), happens(weather.repeated));
        let longest = 3 * self.context.config.timeout.as_millis() as u64;
        let mut at = now + millis(random.u64(..=if is_slow { longest } else { weather.latency }));
        if !(weather.reorders && is_storm) {
            at = at.max(way.last_arrival.unwrap_or(at));
            way.last_arrival = Some(at);
        }
        let mut arrivals = vec![at];
        if is_repeated {
            let later = if weather.has_stragglers { longest } else { 0 };
            arrivals.push(at + millis(random.u64(..=later)));
        }
        arrivals
    }

    fn call(self: &Arc<Self>, call: Call) {
        if self.machine.is_dead() {
            return;
        }
        let (sent, asked) = (Instant::now(), self.context.clock.now());
        let life = self.node().state.lock().life;
        for (copy, at) in self.arrivals(Direction::ToNode).into_iter().enumerate() {
            let (wire, mut call) = (self.clone(), call.clone());
            if let (1.., Call::Requests(requests)) = (copy, &mut call) {
                requests.iter_mut().for_each(|request| request.tag = REPEAT);
            }
            let arrive = move || wire.arrive(call, sent, asked, life);
            self.network.agenda.add(at, arrive);
        }
    }

    fn arrive(self: Arc<Self>, call: Call, sent: Instant, asked: Moment, life: u32) {
        let (network, config) = (self.network.clone(), &self.context.config);
        let mut node = network.nodes[self.node].state.lock();
        if node.frozen_until > Instant::now() {
            let arrive = move || self.arrive(call, sent, asked, life);
            return network.agenda.add(node.frozen_until, arrive);
        }
        // A store lets a request take effect for one timeout, and one more after it has failed.
        let is_late = sent.elapsed() >= 2 * config.timeout && !network.weather.has_stragglers;
        let last_reached = self.state.lock().last_reached;
        if !node.is_up || node.life != life || is_late || !node.lets_in(last_reached) {
            return;
        }
        if let Call::Requests(_) = call {
            node.replicate(&mut network.random.lock());
        }
        self.connect(&node, asked);
        self.trace("->", &call);
        match call {
            Call::Requests(mut requests) => self.far_end.send(&mut requests),
            Call::Check => self.far_end.check(&mut std::iter::empty()),
            Call::Admit(admission) => self.far_end.admit(admission),
        }
    }

    /// Leads a call that was `asked` then to its server. An open connection stays where it is until
    /// the next dial, which a client begins after a third of a grace and awaits after half of one.
    fn connect(self: &Arc<Self>, node: &node::State, asked: Moment) {
        let primary = &node.primary;
        let grace = self.context.config.recovery_grace;
        let interval = grace / self.network.random.lock().u32(2..=3);
        let state = &mut *self.state.lock();
        let connection = state.connection.get_or_insert_with(|| Connection {
            process: primary.clone(),
            dialled: asked,
            task: tokio::spawn(self.clone().serve()).abort_handle(),
        });
        if asked - connection.dialled > interval {
            (connection.process, connection.dialled) = (primary.clone(), asked);
        }
        let transit = Transit {
            sent: asked,
            dialled: connection.dialled,
        };
        self.far_end.route(&connection.process.server, transit);
        let reached = Some(connection.process.number);
        let before = std::mem::replace(&mut state.last_reached, reached);
        // A client that follows has the old server pause. It is assumed to get through with that.
        if let Some(old) = &node.left_behind
            && before == Some(old.number)
            && before != reached
        {
            old.server.delete_records();
        }
    }

    async fn serve(self: Arc<Self>) {
        let reply = |mut events: Vec<Event>| {
            let is_voter =
                |e: &Event| matches!(e, Event::Status(s) if s.standing == Standing::Voter);
            self.node()
                .was_admitted
                .fetch_or(events.iter().any(is_voter), Relaxed);
            let found = events.extract_if(.., |event| matches!(event, Event::DataLost));
            let losses = {
                let losses = &mut self.state.lock().losses.0;
                *losses += found.count() as u32;
                *losses
            };
            for at in self.arrivals(Direction::ToClient) {
                let (wire, events) = (self.clone(), events.clone());
                self.network.agenda.add(at, move || {
                    wire.hear_of(losses);
                    wire.receive(events);
                });
            }
        };
        self.far_end.run(&reply).await;
    }

    /// A real client finds a loss by itself, in whichever reply gets through.
    fn hear_of(&self, losses: u32) {
        let state = &mut *self.state.lock();
        if losses > state.losses.1 {
            state.losses.1 = losses;
            state.inbox.extend([Event::DataLost, Event::Recheck]);
        }
    }

    /// Passes on `events`, with only the first answer to each request.
    fn receive(&self, events: impl IntoIterator<Item = Event>) {
        let state = &mut *self.state.lock();
        state
            .inbox
            .extend(events.into_iter().filter_map(|event| match event {
                Event::Answer(request, outcome) => Some(Event::Answer(
                    state.unanswered.remove(&request.tag)?,
                    outcome,
                )),
                other => Some(other),
            }));
        if !state.inbox.is_empty() {
            self.has_news.notify_one();
        }
    }
}

/// The client's end of a wire.
struct NearEnd(Arc<Wire>);

#[async_trait]
impl Store for NearEnd {
    fn send(&self, requests: &mut Vec<Request>) {
        let wire = self.0.clone();
        let mut requests = std::mem::take(requests);
        for request in &mut requests {
            if let Op::Acquire { stake, .. } | Op::Renew { stake, .. } = &request.op
                && let Some(period) = stake.reservation.as_ref().and_then(|r| r.period)
            {
                wire.periods
                    .lock()
                    .insert(request.name.clone(), period.number);
            }
            let state = &mut *wire.state.lock();
            state.next_tag += 1;
            state.unanswered.insert(state.next_tag, request.clone());
            request.tag = state.next_tag;
        }
        let (after, failure) = if wire.node().state.lock().is_up {
            wire.call(Call::Requests(requests.clone()));
            let timeout = wire.context.config.timeout;
            (timeout, Outcome::in_doubt(Error::no_answer(timeout)))
        } else {
            let refused = Error::Unreachable("the connection was refused".into());
            (millis(1), Outcome::not_done(refused))
        };
        let fail = move |request| Event::Answer(request, failure.clone());
        let fail_all = move || wire.receive(requests.into_iter().map(fail));
        self.0.network.agenda.add(Instant::now() + after, fail_all);
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        self.0.call(Call::Check);
    }

    async fn run(&self, report: Report<'_>) {
        let pass_on = async {
            loop {
                self.0.has_news.notified().await;
                let events = std::mem::take(&mut self.0.state.lock().inbox);
                events.iter().for_each(|event| self.0.trace("<-", event));
                report(events);
            }
        };
        self.0.machine.runs(pass_on).await
    }

    async fn ready(&self) -> Result<()> {
        self.0.redial();
        tokio::time::sleep(millis(2 * self.0.network.weather.latency + 1)).await;
        let is_known = self.0.state.lock().last_reached.is_some();
        let timeout = self.0.context.config.timeout;
        is_known.then_some(()).ok_or(Error::no_answer(timeout))
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        self.0.far_end.names(prefix).await
    }

    fn admit(&self, admission: Admission) {
        self.0.call(Call::Admit(admission));
    }
}

impl Drop for NearEnd {
    fn drop(&mut self) {
        self.0.hang_up();
        let is_other = |wire: &Arc<Wire>| !Arc::ptr_eq(wire, &self.0);
        self.0.network.wires.lock().retain(is_other);
    }
}

/// A node as one machine reaches it.
pub struct Route {
    pub network: Arc<Network>,
    pub node: usize,
    pub machine: Arc<Machine>,
    pub periods: Periods,
    /// Nothing gets through until the storm is over.
    pub is_blocked: bool,
}

impl Source for Route {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        let server = self.network.nodes[self.node].server();
        let wire = Arc::new(Wire {
            network: self.network.clone(),
            node: self.node,
            machine: self.machine.clone(),
            context: context.clone(),
            periods: self.periods.clone(),
            far_end: server.store(context, role),
            state: Mutex::default(),
            has_news: Notify::new(),
        });
        if self.is_blocked {
            wire.cut(Direction::ToNode, self.network.calm_from);
        }
        self.network.wires.lock().push(wire.clone());
        Ok(Arc::new(NearEnd(wire)))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.node)
    }
}
