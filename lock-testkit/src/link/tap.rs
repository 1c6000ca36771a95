//! Faults at the level of requests.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Admission, Context, Event, Name, Op, Outcome, Report, Request, Role, Source, Store,
};
use lock_core::time::{Clock, Moment};
use lock_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Faults, Link};

/// The tag of a repeat, whose answer nobody gets.
const REPEAT: u64 = u64::MAX;

pub struct Tapped<S> {
    link: Link,
    source: S,
    /// With no proxy beneath it, the tap also holds back and cuts.
    plays_network: bool,
}

impl<S> Tapped<S> {
    pub fn over_network(link: Link, source: S) -> Self {
        Self {
            link,
            source,
            plays_network: false,
        }
    }

    pub fn in_process(link: Link, source: S) -> Self {
        Self {
            plays_network: true,
            ..Self::over_network(link, source)
        }
    }
}

impl<S: Source> Source for Tapped<S> {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        self.link.0.stores.fetch_add(1, SeqCst);
        Ok(Arc::new(Tap {
            link: self.link.clone(),
            context: context.clone(),
            store: self.source.open(context, role)?,
            network: self.plays_network.then(Mutex::default),
            renewals: Mutex::default(),
            has_news: Notify::new(),
        }))
    }

    fn clock(&self) -> Clock {
        self.source.clock()
    }
}

impl<S: Source> fmt::Display for Tapped<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

struct Tap {
    link: Link,
    context: Context,
    store: Arc<dyn Store>,
    network: Option<Mutex<Network>>,
    /// Those that are kept back.
    renewals: Mutex<Vec<Request>>,
    has_news: Notify,
}

#[derive(Default)]
struct Network {
    next_tag: u64,
    /// By the tag that they travel under, each with the moment at which it times out.
    unanswered: BTreeMap<u64, (Moment, Request)>,
    requests: Vec<Request>,
    events: Vec<Event>,
    was_cut: bool,
}

impl Tap {
    fn faults(&self) -> Faults {
        self.link.0.faults.borrow().clone()
    }

    fn is_open(&self) -> bool {
        let faults = self.faults();
        self.network.is_none() || !(faults.cut || faults.hold_requests)
    }

    fn forward(&self, requests: &mut Vec<Request>) {
        // The lock is taken first, so that no healing comes between the look and the keeping.
        let mut renewals = self.renewals.lock();
        let faults = self.faults();
        if faults.hold_renewals {
            renewals.extend(requests.extract_if(.., |r| matches!(r.op, Op::Renew { .. })));
        } else {
            requests.splice(..0, renewals.drain(..));
        }
        drop(renewals);
        if faults.repeat_requests {
            let twice = |request: Request| {
                [
                    request.clone(),
                    Request {
                        tag: REPEAT,
                        ..request
                    },
                ]
            };
            *requests = requests.drain(..).flat_map(twice).collect();
        }
        if !requests.is_empty() {
            self.store.send(requests);
        }
    }

    /// Moves whatever the faults let through. Returns the events, and when the next timeout is.
    fn step(&self, network: &mut Network) -> (Vec<Event>, Moment) {
        let (faults, now) = (self.faults(), self.context.clock.now());
        let mut events = Vec::new();
        let error = Outcome::in_doubt(Error::Unreachable("the link is down".into()));
        while let Some(first) = network.unanswered.first_entry()
            && (faults.cut || first.get().0 <= now)
        {
            events.push(Event::Answer(first.remove().1, error.clone()));
        }
        let unanswered = &mut network.unanswered;
        network
            .requests
            .retain(|request| unanswered.contains_key(&request.tag));
        if !faults.hold_requests {
            self.forward(&mut network.requests);
        }
        if faults.cut {
            network.events.clear();
        } else if !faults.hold_replies {
            events.extend(network.events.drain(..).filter_map(|event| match event {
                Event::Answer(request, outcome) => {
                    Some(Event::Answer(unanswered.remove(&request.tag)?.1, outcome))
                }
                Event::Notice(..) if faults.cut_notices => None,
                other => Some(other),
            }));
        }
        if std::mem::replace(&mut network.was_cut, faults.cut) && !faults.cut {
            self.store.check(&mut std::iter::empty());
            events.push(Event::Recheck);
        }
        let next_timeout = unanswered.first_key_value().map(|(_, (at, _))| *at);
        (events, next_timeout.unwrap_or(Moment::NEVER))
    }
}

#[async_trait]
impl Store for Tap {
    fn send(&self, requests: &mut Vec<Request>) {
        self.link.0.requests.fetch_add(requests.len(), SeqCst);
        let Some(network) = &self.network else {
            return self.forward(requests);
        };
        let mut network = network.lock();
        let timeout = self.context.clock.now() + self.context.config.timeout;
        for request in requests.drain(..) {
            let tag = network.next_tag;
            network.next_tag += 1;
            network.requests.push(Request {
                tag,
                ..request.clone()
            });
            network.unanswered.insert(tag, (timeout, request));
        }
        if self.is_open() {
            self.forward(&mut network.requests);
        }
        self.has_news.notify_one();
    }

    fn check(&self, in_use: &mut dyn Iterator<Item = &Name>) {
        self.link.0.requests.fetch_add(1, SeqCst);
        if self.is_open() {
            self.store.check(in_use);
        }
    }

    async fn run(&self, report: Report<'_>) {
        let receive = |mut events: Vec<Event>| {
            events.retain(
                |event| !matches!(event, Event::Answer(request, _) if request.tag == REPEAT),
            );
            match &self.network {
                Some(network) => {
                    network.lock().events.extend(events);
                    self.has_news.notify_one();
                }
                None => report(events),
            }
        };
        let play_network = async {
            let Some(network) = &self.network else { return };
            let mut faults = self.link.0.faults.subscribe();
            loop {
                let (events, next_timeout) = self.step(&mut network.lock());
                report(events);
                tokio::select! {
                    () = self.has_news.notified() => {}
                    _ = faults.changed() => {}
                    () = self.context.clock.sleep_until(next_timeout) => {}
                }
            }
        };
        // A store in this process is connected for as long as it runs.
        let run_store = async {
            let mut faults = self.link.0.faults.subscribe();
            let is_cut = |faults: &Faults| faults.cut && self.network.is_some();
            loop {
                tokio::select! {
                    biased;
                    _ = faults.wait_for(is_cut) => {}
                    () = self.store.run(&receive) => {}
                }
                let _ = faults.wait_for(|faults| !is_cut(faults)).await;
            }
        };
        let deliver_renewals = async {
            let mut faults = self.link.0.faults.subscribe();
            loop {
                self.forward(&mut Vec::new());
                let _ = faults.changed().await;
            }
        };
        tokio::join!(run_store, play_network, deliver_renewals);
    }

    async fn ready(&self) -> Result<()> {
        let down = || Error::Unreachable("the link is down".into());
        self.is_open().then_some(()).ok_or_else(down)?;
        self.store.ready().await
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        self.store.names(prefix).await
    }

    fn admit(&self, admission: Admission) {
        if self.is_open() {
            self.store.admit(admission);
        }
    }

    fn is_flushed(&self) -> bool {
        self.store.is_flushed()
    }

    fn failover_lag(&self) -> Duration {
        self.store.failover_lag()
    }
}
