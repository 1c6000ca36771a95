//! The store: it sends each request down the lane of the primary that owns its name.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use lock_core::store::{
    Admission, Context, Event, Name, Outcome, Report, Request, Role, Source, Store,
};
use lock_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::discovery::{Discovery, FAILOVER_LAG, Primary};
use crate::keys::{Keys, RecordKey, SLOTS, Slot};
use crate::lane::{Common, Lane, Layout, Seat};
use crate::scan;
use crate::topology::{Deployment, Topology};
use crate::wire::Home;

struct ServerStore {
    common: Arc<Common>,
    routes: watch::Sender<Routes>,
    /// Requests whose slot has no known owner.
    unrouted: Mutex<Vec<Request>>,
    has_unrouted: Notify,
}

#[derive(Default)]
struct Routes {
    primaries: Vec<Primary>,
    lanes: Vec<Arc<Lane>>,
    /// On Cluster, the index of each slot's lane.
    owners: Vec<Option<u16>>,
}

impl Source for Deployment {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        let plain = match context.config.slot_per_batch {
            true => Layout::Proxy,
            false => Layout::Whole,
        };
        let (connector, layout) = match self {
            Topology::Single { login, .. } | Topology::Sentinel { login, .. } => (login, plain),
            Topology::Cluster { login, .. } => (login, Layout::Cluster),
        };
        let discovery = Discovery::of(self, context);
        if role == Role::Node && (layout != Layout::Whole || discovery.is_some()) {
            return Err(Error::Invalid(
                "the nodes of a quorum are single servers, without `slot_per_batch`".into(),
            ));
        }
        let keys = Keys::new(&context.config.prefix);
        let store = ServerStore {
            common: Arc::new(Common {
                context: context.clone(),
                connector: connector.clone(),
                only_slot: if layout == Layout::Whole {
                    None
                } else {
                    keys.only_slot()?
                },
                keys,
                role,
                layout,
                discovery,
                histories: Mutex::default(),
            }),
            routes: watch::Sender::default(),
            unrouted: Mutex::default(),
            has_unrouted: Notify::new(),
        };
        if let Topology::Single { address, .. } = self {
            store.reroute(vec![Primary {
                address: address.clone(),
                node: String::new(),
                slots: Vec::new(),
            }]);
        }
        Ok(Arc::new(store))
    }
}

impl ServerStore {
    fn lanes(&self) -> Vec<Arc<Lane>> {
        self.routes.borrow().lanes.clone()
    }

    /// Keeps the lanes of the primaries that remain, ends the others, and returns the new ones.
    fn reroute(&self, primaries: Vec<Primary>) -> Vec<Arc<Lane>> {
        let (common, mut old) = (&self.common, self.lanes());
        let is_failover = !old.is_empty();
        let (mut routes, mut new) = (Routes::default(), Vec::new());
        if common.layout == Layout::Cluster {
            routes.owners = vec![None; SLOTS.into()];
        }
        for primary in &primaries {
            let Some(seat) = self.seat(primary, &primaries) else {
                continue;
            };
            let lane = match old.iter().position(|lane| lane.serves(primary)) {
                Some(index) => old.swap_remove(index),
                None => {
                    let lane = Arc::new(Lane::new(common.clone(), primary, is_failover));
                    new.push(lane.clone());
                    lane
                }
            };
            lane.set_seat(seat);
            for slot in primary
                .slots
                .iter()
                .flat_map(|range| range.start().0..=range.end().0)
            {
                routes.owners[usize::from(slot)] = Some(routes.lanes.len() as u16);
            }
            routes.lanes.push(lane);
        }
        routes.primaries = primaries;
        self.routes.send_replace(routes);
        old.iter().for_each(|lane| lane.retire());
        new
    }

    /// `None` if no key with this prefix can be on `primary`.
    fn seat(&self, primary: &Primary, all: &[Primary]) -> Option<Seat> {
        let mut spare = None;
        let record = match (self.common.layout, self.common.only_slot) {
            (Layout::Whole, _) => RecordKey::Whole,
            (Layout::Proxy, only) => RecordKey::Slot(only.unwrap_or(Slot(0))),
            (Layout::Cluster, None) => {
                let [highest, lowest] =
                    [primary.slots.last()?.end(), primary.slots.first()?.start()];
                spare = (highest != lowest).then_some(RecordKey::Node(*lowest));
                RecordKey::Node(*highest)
            }
            (Layout::Cluster, Some(only)) => {
                primary.slots.iter().find(|range| range.contains(&only))?;
                RecordKey::Node(only)
            }
        };
        let others = all.iter().filter(|other| other.address != primary.address);
        Some(Seat {
            record,
            spare,
            other_homes: others.map(|other| Home::of(&other.node)).collect(),
        })
    }

    /// Runs the lanes of the current primaries. Never returns.
    async fn follow(&self, discovery: &Discovery, report: Report<'_>) {
        let run = async |lane: Arc<Lane>| lane.run(report).await;
        let mut lanes: FuturesUnordered<_> = self.lanes().into_iter().map(&run).collect();
        loop {
            let known = self.routes.borrow().primaries.clone();
            tokio::select! {
                biased;
                Some(()) = lanes.next() => {}
                primaries = discovery.next_primaries(&known) => {
                    lanes.extend(self.reroute(primaries).into_iter().map(&run));
                }
                () = self.has_unrouted.notified() => {
                    discovery.refresh(FAILOVER_LAG);
                    let error = Error::Unreachable("no primary is known for this name".into());
                    let fail = |request| Event::Answer(request, Outcome::not_done(error.clone()));
                    let unrouted = std::mem::take(&mut *self.unrouted.lock());
                    report(unrouted.into_iter().map(fail).collect());
                }
            }
        }
    }
}

#[async_trait]
impl Store for ServerStore {
    fn send(&self, requests: &mut Vec<Request>) {
        let routes = self.routes.borrow();
        if let ([lane], []) = (&routes.lanes[..], &routes.owners[..]) {
            return lane.push(requests.drain(..));
        }
        for request in requests.drain(..) {
            let slot = self.common.keys.slot(&request.name);
            match routes.owners.get(usize::from(slot.0)) {
                Some(Some(index)) => routes.lanes[usize::from(*index)].push([request]),
                _ => {
                    self.unrouted.lock().push(request);
                    self.has_unrouted.notify_one();
                }
            }
        }
    }

    fn check(&self, in_use: &mut dyn Iterator<Item = &Name>) {
        if let Some(discovery) = &self.common.discovery {
            discovery.refresh(FAILOVER_LAG);
        }
        // Behind a proxy, any one shard may have lost its data.
        let slots: BTreeSet<Slot> = match self.common.layout {
            Layout::Proxy => in_use.map(|name| self.common.keys.slot(name)).collect(),
            Layout::Whole | Layout::Cluster => BTreeSet::new(),
        };
        for lane in &self.routes.borrow().lanes {
            lane.check(slots.iter().copied().map(RecordKey::Slot));
        }
    }

    async fn run(&self, report: Report<'_>) {
        match &self.common.discovery {
            Some(discovery) => _ = tokio::join!(discovery.run(), self.follow(discovery, report)),
            None => _ = join_all(self.lanes().iter().map(|lane| lane.run(report))).await,
        }
    }

    async fn ready(&self) -> Result<()> {
        if let Some(discovery) = &self.common.discovery {
            discovery
                .confirm(self.common.context.config.connect_timeout)
                .await?;
            let mut routes = self.routes.subscribe();
            let _ = routes.wait_for(|routes| !routes.primaries.is_empty()).await;
        }
        // One primary that is down must not keep a client from the locks on the others.
        let mut results = join_all(self.lanes().iter().map(|lane| lane.ready())).await;
        results.sort_by_key(|result| match result {
            Err(error) if !error.is_unreachable() => 2,
            Ok(()) => 1,
            Err(_) => 0,
        });
        let no_owner = || {
            Err(Error::Unreachable(
                "the prefix's slot has no primary".into(),
            ))
        };
        results.pop().unwrap_or_else(no_owner)
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        let (common, lanes) = (&self.common, self.lanes());
        let config = &common.context.config;
        let scan = |lane: &Arc<Lane>| {
            let address = lane.address.clone();
            async move { scan::names(&*common.connector, &address, config, prefix).await }
        };
        Ok(try_join_all(lanes.iter().map(scan)).await?.concat())
    }

    fn admit(&self, admission: Admission) {
        for lane in &self.routes.borrow().lanes {
            lane.admit(admission);
        }
    }

    fn failover_lag(&self) -> Duration {
        let discovery = self.common.discovery.as_ref();
        discovery.map_or(Duration::ZERO, |_| FAILOVER_LAG)
    }
}
