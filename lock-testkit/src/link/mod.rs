//! The way from one client to its servers, with faults on request.

mod proxy;
mod tap;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lock_core::store::Source;
use lock_protocol::{Address, Connector, Deployment};
use tokio::sync::watch;

use self::proxy::Proxies;
use self::tap::Tapped;

/// Everything between one client and its servers. Clones are the same link.
///
/// Faults add up, and last until [`heal`](Self::heal).
#[derive(Debug, Clone, Default)]
pub struct Link(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    requests: AtomicUsize,
    connections: AtomicUsize,
    stores: AtomicUsize,
}

#[derive(Debug, Clone, Default)]
struct Faults {
    hold_requests: bool,
    hold_renewals: bool,
    hold_replies: bool,
    cut: bool,
    cut_notices: bool,
    repeat_requests: bool,
    delay: Duration,
    unreachable: Vec<Address>,
    /// Connections from before the last step of this count carry nothing, even after healing.
    generation: u32,
}

impl Link {
    /// A link that works.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts a TCP proxy before each server of `deployment`, also those that are found later.
    pub fn proxy(&self, deployment: Deployment) -> Box<dyn Source> {
        let through =
            |connector| Ok(Arc::new(Proxies::new(self.clone(), connector)) as Arc<dyn Connector>);
        let deployment = deployment.try_map(through).expect("it cannot fail");
        Box::new(Tapped::over_network(self.clone(), deployment))
    }

    /// Puts a proxy before one TCP server, and returns its address. For clients that are not ours.
    pub async fn entrance(&self, server: Address) -> Address {
        proxy::open_plain(self.clone(), server).await
    }

    /// Gives the same faults to a source that has no sockets.
    pub fn in_process(&self, source: impl Source + 'static) -> Box<dyn Source> {
        Box::new(Tapped::in_process(self.clone(), source))
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        self.0.faults.send_modify(change);
    }

    /// Keeps back whatever the client sends.
    pub fn hold_requests(&self) {
        self.change(|faults| faults.hold_requests = true);
    }

    /// Delivers what the client has sent, and leaves the other faults in place.
    pub fn release_requests(&self) {
        self.change(|faults| faults.hold_requests = false);
    }

    /// Keeps back renewals alone, so that later requests overtake them.
    pub fn hold_renewals(&self) {
        self.change(|faults| faults.hold_renewals = true);
    }

    /// Keeps back whatever the servers send.
    pub fn hold_replies(&self) {
        self.change(|faults| faults.hold_replies = true);
    }

    /// Keeps back both, as if the servers were frozen.
    pub fn black_hole(&self) {
        self.hold_requests();
        self.hold_replies();
    }

    /// Closes every connection and refuses new ones. Whatever was kept back is lost.
    pub fn cut(&self) {
        self.change(|faults| faults.cut = true);
    }

    /// The same, for the connections that carry notices.
    pub fn cut_notices(&self) {
        self.change(|faults| faults.cut_notices = true);
    }

    /// The same, for one server. It needs a [`proxy`](Self::proxy).
    pub fn cut_from(&self, server: Address) {
        self.change(|faults| faults.unreachable.push(server));
    }

    /// Makes the connections that are open now silent for good. It needs a [`proxy`](Self::proxy).
    pub fn silence_open_connections(&self) {
        self.change(|faults| faults.generation += 1);
    }

    /// Delays everything by this much in each direction. It needs a [`proxy`](Self::proxy).
    pub fn delay(&self, delay: Duration) {
        self.change(|faults| faults.delay = delay);
    }

    /// Delivers every request twice.
    pub fn repeat_requests(&self) {
        self.change(|faults| faults.repeat_requests = true);
    }

    /// Ends all faults, and delivers what was kept back.
    pub fn heal(&self) {
        self.change(|faults| {
            *faults = Faults {
                generation: faults.generation,
                ..Faults::default()
            }
        });
    }

    /// How many requests and checks the client has sent to each of its stores, on average.
    pub fn requests(&self) -> usize {
        let stores = self.0.stores.load(Ordering::SeqCst).max(1);
        self.0.requests.load(Ordering::SeqCst).div_ceil(stores)
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.0.connections.load(Ordering::SeqCst)
    }
}
