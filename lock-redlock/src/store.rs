//! Connects the council, which decides, to the nodes and the clock.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::store::{Context, Event, Name, Report, Request, Store};
use lock_core::time::Moment;
use lock_core::{Error, Result, Startup, millis};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::council::{Council, Opening};

/// How long `connect` waits for the other nodes once a majority has answered. Only with all of them
/// can it see a server that is listed twice.
const STRAGGLERS: Duration = millis(500);
const OPENING_POLL: Duration = millis(5);

pub struct QuorumStore {
    context: Context,
    nodes: Vec<Arc<dyn Store>>,
    core: Mutex<Core>,
    wake_timer: Notify,
}

struct Core {
    council: Council,
    timer_wakes_at: Moment,
}

impl QuorumStore {
    pub fn new(context: &Context, labels: Vec<String>, nodes: Vec<Arc<dyn Store>>) -> Self {
        Self {
            core: Mutex::new(Core {
                council: Council::new(labels, context.config.timeout, context.client),
                timer_wakes_at: Moment::NEVER,
            }),
            context: context.clone(),
            nodes,
            wake_timer: Notify::new(),
        }
    }

    /// Lets the council decide, and passes on what it has for the nodes.
    fn apply<R>(&self, decide: impl FnOnce(&mut Council) -> R) -> R {
        let core = &mut *self.core.lock();
        core.council.now = self.context.clock.now();
        let result = decide(&mut core.council);
        for (node, mail) in self.nodes.iter().zip(&mut core.council.mail) {
            if let Some(admission) = mail.admission.take() {
                node.admit(admission);
            }
            if std::mem::take(&mut mail.check) {
                node.check(&mut std::iter::empty());
            }
            if !mail.requests.is_empty() {
                node.send(&mut mail.requests);
            }
        }
        let due = core.council.due();
        if due < core.timer_wakes_at {
            core.timer_wakes_at = due;
            self.wake_timer.notify_one();
        }
        result
    }

    fn decide(&self, report: Report<'_>, decide: impl FnOnce(&mut Council)) {
        let events = self.apply(|council| {
            decide(council);
            std::mem::take(&mut council.events)
        });
        if !events.is_empty() {
            report(events);
        }
    }

    /// Waits for a majority of the nodes, and briefly for the rest.
    async fn greet(&self) -> Result<()> {
        let ready = self.nodes.iter().enumerate();
        let mut ready: FuturesUnordered<_> = ready
            .map(async |(index, node)| (index, node.ready().await))
            .collect();
        let (mut answered, mut stragglers_until) = (0, Moment::NEVER);
        loop {
            let next = tokio::select! {
                biased;
                next = ready.next() => next,
                () = self.context.clock.sleep_until(stragglers_until) => None,
            };
            match next {
                Some((_, Ok(()))) => answered += 1,
                Some((index, Err(error))) if error.is_unreachable() => {
                    self.apply(|council| council.members.failed(index, &error));
                }
                Some((_, Err(refusal))) => return Err(refusal),
                None if answered > self.nodes.len() / 2 => return Ok(()),
                None => return Err(self.apply(|council| council.members.no_majority(|_| None))),
            }
            if answered > self.nodes.len() / 2 {
                stragglers_until = stragglers_until.min(self.context.clock.now() + STRAGGLERS);
            }
        }
    }
}

#[async_trait]
impl Store for QuorumStore {
    fn send(&self, requests: &mut Vec<Request>) {
        self.apply(|council| {
            requests
                .drain(..)
                .for_each(|request| council.request(request))
        });
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        self.apply(Council::check_all);
    }

    async fn run(&self, report: Report<'_>) {
        let nodes = self.nodes.iter().enumerate().map(async |(index, node)| {
            let hear =
                |events: Vec<Event>| self.decide(report, |council| council.hear(index, events));
            node.run(&hear).await;
        });
        let timer = async {
            loop {
                self.decide(report, Council::tick);
                let due = {
                    let core = &mut *self.core.lock();
                    core.timer_wakes_at = core.council.due();
                    core.timer_wakes_at
                };
                tokio::select! {
                    biased;
                    () = self.wake_timer.notified() => {}
                    () = self.context.clock.sleep_until(due) => {}
                }
            }
        };
        tokio::join!(nodes.collect::<FuturesUnordered<_>>().count(), timer);
    }

    async fn ready(&self) -> Result<()> {
        self.greet().await?;
        let (config, clock) = (&self.context.config, &self.context.clock);
        // Nodes are admitted within a round trip or two, by this client or by another.
        let mut give_up = clock.now() + config.timeout;
        loop {
            match (self.apply(Council::opening)?, config.startup) {
                (Opening::Paused(left), Startup::AwaitPause) => {
                    clock.sleep_until(clock.now() + left).await;
                    give_up = clock.now() + config.timeout;
                }
                (Opening::Unclear, Startup::AwaitPause) if clock.now() < give_up => {
                    sleep(OPENING_POLL).await;
                }
                _ => return Ok(()),
            }
        }
    }

    /// A held lock is on a majority, so any majority knows its name.
    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        let scans = self.nodes.iter().enumerate();
        let mut scans: FuturesUnordered<_> = scans
            .map(async |(index, node)| (index, node.names(prefix).await))
            .collect();
        let (mut found, mut errors) = (Vec::new(), vec![None::<Error>; self.nodes.len()]);
        while let Some((index, result)) = scans.next().await {
            match result {
                Ok(names) => found.push(names),
                Err(error) => errors[index] = Some(error),
            }
            if found.len() > self.nodes.len() / 2 {
                return Ok(found.concat());
            }
        }
        Err(self.apply(|council| council.members.no_majority(|index| errors[index].clone())))
    }

    fn is_flushed(&self) -> bool {
        self.core.lock().council.is_flushed()
    }
}
