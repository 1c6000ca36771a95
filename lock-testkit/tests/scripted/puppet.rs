//! A store that does nothing by itself.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_core::store::{
    Admission, Context, Event, Name, Outcome, Report, Request, Role, Source, Store, Token,
};
use lock_core::time::{Clock, Moment, SimulatedTime};
use lock_core::{Config, Error, Result, secs};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::task::{unconstrained, yield_now};
use tokio::time::{Instant, sleep, timeout};

/// The identity of the client under test.
pub const CLIENT: u64 = 5;
/// A token of another client.
pub const RIVAL: Token = Token {
    client: 9,
    serial: 1,
};

#[derive(Debug, Clone)]
pub struct Puppet(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    label: String,
    started: Instant,
    seen: Mutex<Seen>,
    events: Mutex<Vec<Event>>,
    is_frozen: AtomicBool,
    has_events: Notify,
    has_requests: Notify,
}

/// What the client has done.
#[derive(Debug, Default)]
pub struct Seen {
    pub requests: Vec<Request>,
    pub admissions: Vec<Admission>,
    pub checks: usize,
    pub timers: usize,
}

impl Puppet {
    pub fn new(label: impl ToString) -> Self {
        Self(Arc::new(Inner {
            label: label.to_string(),
            started: Instant::now(),
            seen: Mutex::default(),
            events: Mutex::default(),
            is_frozen: AtomicBool::new(false),
            has_events: Notify::new(),
            has_requests: Notify::new(),
        }))
    }

    /// It never becomes ready.
    pub fn freeze(&self) {
        self.0.is_frozen.store(true, SeqCst);
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.seen.lock()
    }

    /// The requests since the last look, of which there must be `N`.
    #[track_caller]
    pub fn gets<const N: usize>(&self) -> [Request; N] {
        match std::mem::take(&mut self.seen().requests).try_into() {
            Ok(requests) => requests,
            Err(requests) => panic!("{N} requests were expected: {requests:#?}"),
        }
    }

    /// Lets time pass until there is a request, for a minute at most.
    pub async fn next(&self) -> Option<Request> {
        while self.seen().requests.is_empty() {
            let request = self.0.has_requests.notified();
            timeout(secs(60), request).await.ok()?;
        }
        Some(self.seen().requests.remove(0))
    }

    /// The client gets it when its task next runs.
    pub fn post(&self, event: Event) {
        self.0.events.lock().push(event);
        self.0.has_events.notify_one();
    }

    pub async fn tell(&self, event: Event) {
        self.post(event);
        settle().await;
    }

    pub async fn answer(&self, request: &Request, outcome: Outcome) {
        self.tell(Event::Answer(request.clone(), outcome)).await;
    }
}

/// Lets every task run, while no time passes.
pub async fn settle() {
    for _ in 0..8 {
        yield_now().await;
    }
}

pub async fn pass(time: Duration) {
    sleep(time).await;
    settle().await;
}

pub fn busy() -> Outcome {
    busy_with(RIVAL)
}

pub fn busy_with(holder: Token) -> Outcome {
    let ask_in = secs(30);
    Outcome::Busy { ask_in, holder }
}

pub fn outage() -> Error {
    Error::Unreachable("down".into())
}

/// A future that is polled only when the test says so.
pub struct Call<'a, T>(Pin<Box<dyn Future<Output = T> + 'a>>);

impl<'a, T: fmt::Debug> Call<'a, T> {
    #[track_caller]
    pub fn start(future: impl IntoFuture<Output = T> + 'a) -> Self {
        let mut call = Self(Box::pin(unconstrained(future.into_future())));
        call.waits();
        call
    }

    #[track_caller]
    pub fn waits(&mut self) {
        let result = self.0.as_mut().now_or_never();
        assert!(result.is_none(), "the call has ended: {result:?}");
    }

    #[track_caller]
    pub fn result(self) -> T {
        self.0.now_or_never().expect("the call should have ended")
    }
}

impl fmt::Display for Puppet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.label)
    }
}

impl SimulatedTime for Puppet {
    fn now(&self) -> Moment {
        Moment::START + self.0.started.elapsed()
    }

    fn sleep_until(&self, moment: Moment) -> BoxFuture<'_, ()> {
        self.seen().timers += 1;
        Box::pin(sleep(moment - self.now()))
    }
}

impl Source for Puppet {
    fn open(&self, _: &Context, _: Role) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(self.clone()))
    }

    fn clock(&self) -> Clock {
        Clock::simulated(Arc::new(self.clone()))
    }

    fn context(&self, config: Config) -> Result<Context> {
        let mut context = Context::new(config, self.clock())?;
        context.client = CLIENT;
        Ok(context)
    }
}

#[async_trait]
impl Store for Puppet {
    fn send(&self, requests: &mut Vec<Request>) {
        self.seen().requests.append(requests);
        self.0.has_requests.notify_one();
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        self.seen().checks += 1;
    }

    async fn run(&self, report: Report<'_>) {
        loop {
            self.0.has_events.notified().await;
            let events = std::mem::take(&mut *self.0.events.lock());
            report(events);
        }
    }

    async fn ready(&self) -> Result<()> {
        if self.0.is_frozen.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn names(&self, _: &str) -> Result<Vec<Name>> {
        Ok(Vec::new())
    }

    fn admit(&self, admission: Admission) {
        self.seen().admissions.push(admission);
    }
}
