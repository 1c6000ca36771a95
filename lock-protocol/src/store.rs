//! The store: it sends each request down the pipeline of the primary that owns its name.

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
use crate::keys::{Keys, SLOTS};
use crate::pipeline::{ClusterState, Common, Pipeline};
use crate::scan;
use crate::topology::{Deployment, Topology};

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
    pipelines: Vec<Arc<Pipeline>>,
    /// On Cluster, the index of each slot's pipeline.
    owners: Vec<Option<u16>>,
}

impl Source for Deployment {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        let (Topology::Single { login, .. }
        | Topology::Sentinel { login, .. }
        | Topology::Cluster { login, .. }) = self;
        let discovery = Discovery::of(self, context);
        if role == Role::Node && discovery.is_some() {
            return Err(Error::Invalid(
                "the nodes of a quorum are single servers".into(),
            ));
        }
        let keys = Keys::new(&context.config.prefix);
        let cluster = match self {
            Topology::Cluster { .. } => Some(ClusterState {
                only_slot: keys.only_slot()?,
                primaries: Mutex::default(),
                slots: watch::Sender::default(),
                records: Mutex::default(),
            }),
            Topology::Single { .. } | Topology::Sentinel { .. } => None,
        };
        let store = ServerStore {
            common: Arc::new(Common {
                context: context.clone(),
                connector: login.clone(),
                keys,
                role,
                discovery,
                cluster,
                tracker: Arc::default(),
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
    fn pipelines(&self) -> Vec<Arc<Pipeline>> {
        self.routes.borrow().pipelines.clone()
    }

    /// Keeps the pipelines of the primaries that remain, ends the others, and returns the new ones.
    fn reroute(&self, primaries: Vec<Primary>) -> Vec<Arc<Pipeline>> {
        let (common, mut old) = (&self.common, self.pipelines());
        let is_failover = !old.is_empty();
        let (mut routes, mut new) = (Routes::default(), Vec::new());
        if let Some(cluster) = &common.cluster {
            routes.owners = vec![None; SLOTS.into()];
            cluster.primaries.lock().clone_from(&primaries);
        }
        for primary in &primaries {
            let cluster = common.cluster.as_ref();
            if cluster.is_some_and(|cluster| cluster.slots_of(primary).is_empty()) {
                continue;
            }
            let pipeline = match old.iter().position(|pipeline| pipeline.serves(primary)) {
                Some(index) => old.swap_remove(index),
                None => {
                    let pipeline = Arc::new(Pipeline::new(common.clone(), primary, is_failover));
                    new.push(pipeline.clone());
                    pipeline
                }
            };
            for slot in primary
                .slots
                .iter()
                .flat_map(|range| range.start().0..=range.end().0)
            {
                routes.owners[usize::from(slot)] = Some(routes.pipelines.len() as u16);
            }
            routes.pipelines.push(pipeline);
        }
        routes.primaries = primaries;
        self.routes.send_replace(routes);
        old.iter().for_each(|pipeline| pipeline.retire());
        new
    }

    /// Runs the pipelines of the current primaries. Never returns.
    async fn follow(&self, discovery: &Discovery, report: Report<'_>) {
        let run = async |pipeline: Arc<Pipeline>| pipeline.run(report).await;
        let mut pipelines: FuturesUnordered<_> = self.pipelines().into_iter().map(&run).collect();
        loop {
            let known = self.routes.borrow().primaries.clone();
            tokio::select! {
                biased;
                Some(()) = pipelines.next() => {}
                primaries = discovery.next_primaries(&known) => {
                    pipelines.extend(self.reroute(primaries).into_iter().map(&run));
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
        if let ([pipeline], []) = (&routes.pipelines[..], &routes.owners[..]) {
            return pipeline.push(requests.drain(..));
        }
        for request in requests.drain(..) {
            let slot = self.common.keys.slot(&request.name);
            match routes.owners.get(usize::from(slot.0)) {
                Some(Some(index)) => routes.pipelines[usize::from(*index)].push([request]),
                _ => {
                    self.unrouted.lock().push(request);
                    self.has_unrouted.notify_one();
                }
            }
        }
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        if let Some(discovery) = &self.common.discovery {
            discovery.refresh(FAILOVER_LAG);
        }
        self.routes
            .borrow()
            .pipelines
            .iter()
            .for_each(|pipeline| pipeline.check());
    }

    async fn run(&self, report: Report<'_>) {
        match &self.common.discovery {
            Some(discovery) => _ = tokio::join!(discovery.run(), self.follow(discovery, report)),
            None => {
                _ = join_all(self.pipelines().iter().map(|pipeline| pipeline.run(report))).await
            }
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
        let mut results = join_all(self.pipelines().iter().map(|pipeline| pipeline.ready())).await;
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
        let (common, pipelines) = (&self.common, self.pipelines());
        let config = &common.context.config;
        let scan = |pipeline: &Arc<Pipeline>| {
            let address = pipeline.address.clone();
            async move { scan::names(&*common.connector, &address, config, prefix).await }
        };
        Ok(try_join_all(pipelines.iter().map(scan)).await?.concat())
    }

    fn admit(&self, admission: Admission) {
        for pipeline in &self.routes.borrow().pipelines {
            pipeline.admit(admission);
        }
    }

    fn failover_lag(&self) -> Duration {
        let discovery = self.common.discovery.as_ref();
        discovery.map_or(Duration::ZERO, |_| FAILOVER_LAG)
    }
}
