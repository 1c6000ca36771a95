//! The way to one primary: a queue, group commit, and connections that come back by themselves.

mod batch;
mod exchange;
mod handshake;
mod knowledge;
mod listener;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::{maybe_done, poll_immediate};
use lock_core::store::{Admission, Context, Event, Outcome, Report, Request, Role};
use lock_core::time::{Moment, backoff};
use lock_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::coop::unconstrained;
use tokio::task::yield_now;

use self::batch::Batch;
use self::knowledge::{Histories, Link};
use crate::connection::{Address, Connector, at, within};
use crate::discovery::{Discovery, FAILOVER_LAG, Primary};
use crate::keys::{Keys, RecordKey, Slot};
use crate::wire::{Home, Sender};

/// With a second call on its way, the client and the server work at the same time.
const CALLS_IN_FLIGHT: usize = 3;
/// A queue up to this long leaves in one call, and a longer one in several.
const USUAL_BATCH: usize = 86;
/// The lane steps aside after it has sent this many requests, so that they are written at once, and
/// after as many answers, so that their callers ask again together. Otherwise all calls would merge
/// into one convoy, and client and server would take turns to idle.
const CROWD: usize = 8;
/// Each request takes three arguments, and some services allow only 3,999.
const LARGEST_BATCH: usize = 1000;

/// How locks are spread over records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// One record for all.
    Whole,
    /// One for each slot, and each may be on another server.
    Proxy,
    /// One for each slot, which follows that of its node.
    Cluster,
}

/// What the lanes of one store share.
pub struct Common {
    pub context: Context,
    pub connector: Arc<dyn Connector>,
    pub keys: Keys,
    pub only_slot: Option<Slot>,
    pub role: Role,
    pub layout: Layout,
    pub discovery: Option<Discovery>,
    /// Kept by record and not by server, so that they outlast a failover.
    pub histories: Mutex<Histories>,
}

/// A primary's position among the others.
#[derive(Clone)]
pub struct Seat {
    /// The record that tells whether this primary has lost data.
    pub record: RecordKey,
    /// On Cluster a second one, for when the slot of the first is migrating.
    pub spare: Option<RecordKey>,
    pub other_homes: Vec<Home>,
}

pub struct Lane {
    pub address: Address,
    node: String,
    common: Arc<Common>,
    sender: Sender,
    /// Until then, other clients may still believe the primary that this one has replaced.
    quiet_until: Moment,
    seat: Mutex<Seat>,
    queue: Mutex<Queue>,
    has_work: Notify,
    wants_ping: Notify,
    is_listening: AtomicBool,
    is_retired: watch::Sender<bool>,
    /// How the first connection went, and when a young server will have settled.
    first_contact: watch::Sender<Option<Result<Moment>>>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    /// Records to look at, with or without requests.
    probes: Vec<RecordKey>,
    admission: Option<Admission>,
    /// Requests that were sent on a connection that is gone.
    in_doubt: Vec<Request>,
}

impl Lane {
    pub fn new(common: Arc<Common>, primary: &Primary, is_failover: bool) -> Self {
        let home = match (common.layout, &common.discovery) {
            (Layout::Cluster, _) => Home::of(&primary.node),
            (_, Some(_)) => Home::of(&primary.address.to_string()),
            (_, None) => Home::default(),
        };
        let Context { config, clock, .. } = &common.context;
        let keys = common.keys.clone();
        Self {
            address: primary.address.clone(),
            node: primary.node.clone(),
            sender: Sender::new(
                keys,
                common.role,
                config.recovery_grace,
                &primary.node,
                home,
            ),
            quiet_until: if is_failover {
                clock.now() + FAILOVER_LAG
            } else {
                Moment::START
            },
            seat: Mutex::new(Seat {
                record: RecordKey::Whole,
                spare: None,
                other_homes: Vec::new(),
            }),
            queue: Mutex::default(),
            has_work: Notify::new(),
            wants_ping: Notify::new(),
            is_listening: AtomicBool::new(false),
            is_retired: watch::Sender::new(false),
            first_contact: watch::Sender::new(None),
            common,
        }
    }

    pub fn serves(&self, primary: &Primary) -> bool {
        self.address == primary.address && self.node == primary.node
    }

    pub fn set_seat(&self, seat: Seat) {
        let records = (seat.record, seat.spare);
        let old = std::mem::replace(&mut *self.seat.lock(), seat);
        if (old.record, old.spare) != records {
            self.probe([]);
        }
    }

    /// Ends [`run`](Self::run). No request may be pushed afterwards.
    pub fn retire(&self) {
        self.is_retired.send_replace(true);
    }

    pub fn push(&self, requests: impl IntoIterator<Item = Request>) {
        let mut queue = self.queue.lock();
        // A queue that is not empty is looked at anyway, as soon as a call returns.
        if queue.requests.is_empty() {
            self.has_work.notify_one();
        }
        queue.requests.extend(requests);
    }

    /// Has the primary's own record and `others` read, and the listening connection tried.
    pub fn check(&self, others: impl IntoIterator<Item = RecordKey>) {
        self.probe(others);
        self.wants_ping.notify_one();
    }

    pub fn admit(&self, admission: Admission) {
        self.queue.lock().admission = Some(admission);
        self.probe([]);
    }

    fn own_records(&self) -> Vec<RecordKey> {
        let seat = self.seat.lock();
        [seat.record].into_iter().chain(seat.spare).collect()
    }

    fn probe(&self, others: impl IntoIterator<Item = RecordKey>) {
        let own = self.own_records();
        let probes = &mut self.queue.lock().probes;
        probes.extend(others.into_iter().chain(own));
        probes.sort_unstable();
        probes.dedup();
        self.has_work.notify_one();
    }

    pub async fn ready(&self) -> Result<()> {
        let mut first_contact = self.first_contact.subscribe();
        let contact = first_contact.wait_for(Option::is_some).await;
        let settled = contact.ok().and_then(|contact| contact.clone());
        let settled = settled.unwrap_or(Err(Error::Closed))?;
        if settled > Moment::START {
            self.common.context.clock.sleep_until(settled).await;
        }
        Ok(())
    }

    fn note_first_contact(&self, result: Result<Moment>) {
        self.first_contact
            .send_if_modified(|first| first.is_none() && first.replace(result).is_none());
    }

    /// Carries requests until the lane is retired.
    pub async fn run(&self, report: Report<'_>) {
        let mut is_retired = self.is_retired.subscribe();
        tokio::select! {
            biased;
            () = self.stay_connected(report) => {}
            _ = is_retired.wait_for(|is_retired| *is_retired) => {}
        }
        let error = at(
            &self.address,
            Error::Unreachable("it is no longer a primary".into()),
        );
        self.note_first_contact(Err(error.clone()));
        self.fail_all(&error, report);
    }

    async fn stay_connected(&self, report: Report<'_>) {
        let Context { config, clock, .. } = &self.common.context;
        let (mut failures, mut is_down) = (0, false);
        loop {
            let error = match within(config.connect_timeout, self.open(report)).await {
                Ok((link, subscription)) => {
                    if std::mem::take(&mut is_down) {
                        tracing::info!(target: "distlock", server = %self.address, "reconnected");
                    }
                    let opened = clock.now();
                    let error = tokio::select! {
                        biased;
                        never = self.listen(subscription, report) => match never {},
                        error = self.carry(&link, report) => error,
                    };
                    if clock.now() - opened > backoff(u32::MAX) {
                        failures = 0;
                    }
                    error
                }
                Err(error) => error,
            };
            if !std::mem::replace(&mut is_down, true) {
                tracing::warn!(target: "distlock", server = %self.address, %error, "disconnected");
            }
            let error = at(&self.address, error);
            self.note_first_contact(Err(error.clone()));
            self.fail_all(&error, report);
            if let Some(discovery) = &self.common.discovery {
                discovery.refresh(FAILOVER_LAG / 2);
            }
            failures += 1;
            tokio::time::sleep(backoff(failures)).await;
        }
    }

    fn fail_all(&self, error: &Error, report: Report<'_>) {
        let queue = std::mem::take(&mut *self.queue.lock());
        let sent = Outcome::in_doubt(error.clone());
        let unsent = Outcome::not_done(error.clone());
        let sent = queue
            .in_doubt
            .into_iter()
            .map(|r| Event::Answer(r, sent.clone()));
        let unsent = queue
            .requests
            .into_iter()
            .map(|r| Event::Answer(r, unsent.clone()));
        let events: Vec<Event> = sent.chain(unsent).collect();
        if !events.is_empty() {
            report(events);
        }
    }

    /// Group commit: whatever is waiting leaves as soon as there is room for one more call.
    async fn carry(&self, link: &Link, report: Report<'_>) -> Error {
        if self.quiet_until > self.common.context.clock.now() {
            self.common
                .context
                .clock
                .sleep_until(self.quiet_until)
                .await;
        }
        let mut calls = VecDeque::with_capacity(CALLS_IN_FLIGHT);
        loop {
            while calls.len() < CALLS_IN_FLIGHT
                && let Some(batch) = self.take_batch()
            {
                let is_crowd = batch.requests() >= CROWD;
                let mut call = Box::pin(maybe_done(self.exchange(link, batch)));
                // The first poll sends it. A task that has used up its budget would put that off,
                // and the next call would overtake this one.
                let _ = unconstrained(poll_immediate(&mut call)).await;
                calls.push_back(call);
                if is_crowd {
                    yield_now().await;
                }
            }
            let has_room = calls.len() < CALLS_IN_FLIGHT;
            let Some(first) = calls.front_mut() else {
                self.has_work.notified().await;
                continue;
            };
            tokio::select! {
                biased;
                () = first => {}
                () = self.has_work.notified(), if has_room => continue,
            }
            match calls
                .pop_front()
                .and_then(|mut call| call.as_mut().take_output())
            {
                Some(Ok(pending)) => {
                    let events = pending.into_events();
                    let is_crowd = events.len() >= CROWD;
                    report(events);
                    if is_crowd {
                        yield_now().await;
                    }
                }
                Some(Err(error)) => return error,
                None => {}
            }
        }
    }

    fn take_batch(&self) -> Option<Batch<'_>> {
        let mut queue = self.queue.lock();
        let waiting = queue.requests.len();
        if waiting == 0 && queue.probes.is_empty() {
            queue.requests.shrink_to(LARGEST_BATCH);
            return None;
        }
        let size = (waiting / CALLS_IN_FLIGHT).clamp(USUAL_BATCH, LARGEST_BATCH);
        let requests = queue.requests.drain(..size.min(waiting)).collect();
        let first_probe = queue.probes.len().saturating_sub(LARGEST_BATCH);
        let probes = queue.probes.split_off(first_probe);
        let admission = queue.admission.take();
        drop(queue);
        Some(Batch::new(self, requests, probes, admission))
    }
}
