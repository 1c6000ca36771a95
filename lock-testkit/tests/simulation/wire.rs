//! The network between one client and one node: a store that carries messages to a memory store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Admission, Context, Event, Name, Outcome, Report, Request, Role, Source, Store,
};
use lock_core::time::Moment;
use lock_core::{Error, Result, millis};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::agenda::Agenda;
use crate::machine::Machine;
use crate::node::Node;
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

impl Network {
    /// Whether every node has lost its record while a hold may be valid, and nobody has noticed.
    /// That is the known gap, so clients with no history are kept out.
    fn is_in_known_gap(&self, grace: Duration) -> bool {
        let restarts = self.nodes.iter().map(|n| n.state.lock().unnoticed_restart);
        let restarts: Option<Vec<Instant>> = restarts.collect();
        restarts.is_some_and(|restarts| restarts.iter().any(|at| at.elapsed() < grace))
    }
}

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
    far_end: Arc<dyn Store>,
    state: Mutex<State>,
    has_news: Notify,
}

#[derive(Default)]
struct State {
    ways: [Way; 2],
    /// The task that runs the far end. The node takes the client to be listening while it lives.
    connection: Option<AbortHandle>,
    /// Whether the client has ever reached the node, and in which of its lives it first did.
    first_life: Option<u32>,
    /// When the oldest call that the far end has yet to report on was made.
    asked: Option<Moment>,
    next_tag: u64,
    /// By the tag that they travel under.
    unanswered: BTreeMap<u64, Request>,
    inbox: Vec<Event>,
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
            connection.abort();
        }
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
        let (way, is_storm) = (
            &mut state.ways[direction as usize],
            now < self.network.calm_from,
        );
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
        let is_in_known_gap = network.is_in_known_gap(config.recovery_grace);
        let mut node = network.nodes[self.node].state.lock();
        if node.frozen_until > Instant::now() {
            let arrive = move || self.arrive(call, sent, asked, life);
            return network.agenda.add(node.frozen_until, arrive);
        }
        // A store lets a request take effect for one timeout, and one more after it has failed.
        let is_late = sent.elapsed() >= 2 * config.timeout && !network.weather.has_stragglers;
        let mut state = self.state.lock();
        let is_stranger = state.first_life.is_none_or(|first| first == node.life);
        if !node.is_up || node.life != life || is_late || (is_stranger && is_in_known_gap) {
            return;
        }
        if !is_stranger {
            node.unnoticed_restart = None;
        }
        state.first_life.get_or_insert(node.life);
        state.asked = Some(state.asked.map_or(asked, |earlier| earlier.min(asked)));
        if state.connection.is_none() {
            state.connection = Some(tokio::spawn(self.clone().serve()).abort_handle());
        }
        self.trace("->", &call);
        match call {
            Call::Requests(mut requests) => self.far_end.send(&mut requests),
            Call::Check => self.far_end.check(&mut std::iter::empty()),
            Call::Admit(admission) => self.far_end.admit(admission),
        }
    }

    async fn serve(self: Arc<Self>) {
        let reply = |mut events: Vec<Event>| {
            let asked = self.state.lock().asked.take();
            for event in &mut events {
                if let (Event::Status(status), Some(asked)) = (event, asked) {
                    status.asked = asked;
                }
            }
            for at in self.arrivals(Direction::ToClient) {
                let (wire, events) = (self.clone(), events.clone());
                self.network.agenda.add(at, move || wire.receive(events));
            }
        };
        self.far_end.run(&reply).await;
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
        let is_known = self.0.state.lock().first_life.is_some();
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
}

impl Source for Route {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        let wire = Arc::new(Wire {
            network: self.network.clone(),
            node: self.node,
            machine: self.machine.clone(),
            context: context.clone(),
            far_end: self.network.nodes[self.node].server.open(context, role)?,
            state: Mutex::default(),
            has_news: Notify::new(),
        });
        self.network.wires.lock().push(wire.clone());
        Ok(Arc::new(NearEnd(wire)))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.node)
    }
}
