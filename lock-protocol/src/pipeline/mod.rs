//! The way to one primary: a queue, group commit, and connections that come back by themselves.
//!
//! `commit` sends batches and reports their answers. Each call goes by the `view`: the record as the
//! client last verified it. A `look` at the server travels behind a batch ten times a second at
//! most. If it or a call finds the record out of date, the pipeline stops, `verify` puts that right
//! with the help of `proof`, and the calls that did not count are sent again.

mod address;
mod batch;
mod commit;
mod exchange;
mod handshake;
mod listener;
mod look;
mod proof;
mod slot_map;
mod slot_proof;
mod sweep;
mod verify;
mod view;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lock_core::recovery::EpochTracker;
use lock_core::store::{Admission, Context, Event, Outcome, Report, Request, Role};
use lock_core::time::{Moment, backoff};
use lock_core::{Error, Result, Startup};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::address::AddressCheck;
pub use self::view::SlotRecords;
use self::view::View;
use crate::connection::{Address, Connector, at, within};
use crate::discovery::{Discovery, FAILOVER_LAG, Primary};
use crate::keys::{Keys, Slot};
use crate::server_info::hash_of;
use crate::slots::{SlotMap, SlotSet};
use crate::wire::Sender;

/// What the pipelines of one store share.
pub struct Common {
    pub context: Context,
    pub connector: Arc<dyn Connector>,
    pub keys: Keys,
    pub role: Role,
    pub discovery: Option<Discovery>,
    pub cluster: Option<ClusterState>,
    /// Off Cluster there is one record, and the memory of it outlasts a failover.
    pub tracker: Arc<Mutex<EpochTracker>>,
}

/// What the pipelines to a Cluster's primaries share.
pub struct ClusterState {
    /// The slot that all keys are in, if the prefix has a hash tag.
    pub only_slot: Option<Slot>,
    pub primaries: Mutex<Vec<Primary>>,
    /// What each primary's own record says of its slots.
    pub slots: watch::Sender<SlotMap>,
    pub records: Mutex<SlotRecords>,
}

impl ClusterState {
    /// The slots of `primary` that can have a key with this prefix.
    pub fn slots_of(&self, primary: &Primary) -> SlotSet {
        let ranges = primary
            .slots
            .iter()
            .map(|range| range.start().0..=range.end().0);
        let mut ranges = ranges.filter(|range| !range.is_empty());
        match self.only_slot {
            Some(Slot(only)) => ranges
                .any(|r| r.contains(&only))
                .then_some(only..=only)
                .into_iter()
                .collect(),
            None => ranges.collect(),
        }
    }
}

pub struct Pipeline {
    pub address: Address,
    /// Its Cluster node id. Empty elsewhere.
    node: String,
    /// The name that Sentinel or Cluster has for it, as a hash, or zero.
    node_id: u64,
    common: Arc<Common>,
    sender: Sender,
    /// Until then, other clients may still believe the primary that this one has replaced.
    quiet_until: Option<Moment>,
    tracker: Arc<Mutex<EpochTracker>>,
    view: Mutex<View>,
    address_check: watch::Sender<AddressCheck>,
    queue: Mutex<Queue>,
    has_work: Notify,
    wants_ping: Notify,
    /// The number of the last sweep that it was this client's turn to do.
    sweep_turn: watch::Sender<usize>,
    is_listening: AtomicBool,
    is_retired: watch::Sender<bool>,
    /// How the first connection went.
    first_contact: watch::Sender<Option<Result<()>>>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    /// The server is to be verified, with or without requests.
    wants_check: bool,
    admission: Option<Admission>,
    /// The server has said that it lacks the script.
    needs_script: bool,
    /// Requests that were sent on a connection that is gone.
    in_doubt: Vec<Request>,
}

impl Pipeline {
    pub fn new(common: Arc<Common>, primary: &Primary, is_failover: bool) -> Self {
        let (node_id, tracker) = match (&common.cluster, &common.discovery) {
            (Some(_), _) => (hash_of(&primary.node), Arc::default()),
            (None, Some(_)) => (
                hash_of(&primary.address.to_string()),
                common.tracker.clone(),
            ),
            (None, None) => (0, common.tracker.clone()),
        };
        let Context { config, clock, .. } = &common.context;
        let owned = common
            .cluster
            .as_ref()
            .map(|cluster| cluster.slots_of(primary));
        Self {
            address: primary.address.clone(),
            node: primary.node.clone(),
            node_id,
            sender: Sender::new(
                common.keys.clone(),
                common.role,
                config.recovery_grace,
                &primary.node,
            ),
            quiet_until: is_failover.then(|| clock.now() + FAILOVER_LAG),
            tracker,
            view: Mutex::new(View::new(owned.unwrap_or_default())),
            address_check: watch::Sender::default(),
            queue: Mutex::default(),
            has_work: Notify::new(),
            wants_ping: Notify::new(),
            sweep_turn: watch::Sender::new(0),
            is_listening: AtomicBool::new(false),
            is_retired: watch::Sender::new(false),
            first_contact: watch::Sender::new(None),
            common,
        }
    }

    pub fn serves(&self, primary: &Primary) -> bool {
        self.address == primary.address && self.node == primary.node
    }

    fn now(&self) -> Moment {
        self.common.context.clock.now()
    }

    fn is_read_only(&self) -> bool {
        self.common.context.config.startup == Startup::ReadOnly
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

    /// Has the server verified, and the listening connection tried.
    pub fn check(&self) {
        self.verify_soon();
        self.wants_ping.notify_one();
    }

    pub fn admit(&self, admission: Admission) {
        self.queue.lock().admission = Some(admission);
        self.verify_soon();
    }

    fn verify_soon(&self) {
        self.queue.lock().wants_check = true;
        self.has_work.notify_one();
    }

    pub async fn ready(&self) -> Result<()> {
        let mut first_contact = self.first_contact.subscribe();
        let contact = first_contact.wait_for(Option::is_some).await;
        let contact = contact.ok().and_then(|contact| contact.clone());
        contact.unwrap_or(Err(Error::Closed))?;
        let Context { config, clock, .. } = &self.common.context;
        while self.common.role == Role::Sole
            && config.startup == Startup::AwaitPause
            && let Some(end) = self.end_of_pauses()
        {
            clock.sleep_until(end).await;
        }
        Ok(())
    }

    fn note_first_contact(&self, result: Result<()>) {
        self.first_contact
            .send_if_modified(|first| first.is_none() && first.replace(result).is_none());
    }

    /// Carries requests until the pipeline is retired.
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
                Ok((connection, subscription)) => {
                    if std::mem::take(&mut is_down) {
                        tracing::info!(target: "distlock", server = %self.address, "reconnected");
                    }
                    let opened = clock.now();
                    let error = tokio::select! {
                        biased;
                        never = self.listen(subscription, report) => never,
                        Err(error) = self.commit(&*connection, report) => error,
                        error = self.watch_address(&*connection, report) => error,
                        never = self.sweep(&*connection) => never,
                        never = self.spread_slot_maps() => never,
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
}
