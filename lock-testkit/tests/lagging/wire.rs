//! A connection to a memory server that loses nothing and keeps its order, and is often late.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::memory::MemoryServer;
use lock_core::store::{Admission, Context, Event, Name, Report, Request, Role, Source, Store};
use lock_core::{Result, millis};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

fn lag() -> Duration {
    let longest = match fastrand::u8(..100) {
        0..2 => 200,
        2..14 => 30,
        _ => 2,
    };
    millis(fastrand::u64(..=longest))
}

/// One direction of one socket.
struct Pipe<T> {
    on_the_way: Mutex<VecDeque<(Instant, T)>>,
    has_more: Notify,
}

impl<T> Pipe<T> {
    fn new() -> Self {
        Self {
            on_the_way: Mutex::default(),
            has_more: Notify::new(),
        }
    }

    fn push(&self, message: T) {
        let arrival = Instant::now() + lag();
        self.on_the_way.lock().push_back((arrival, message));
        self.has_more.notify_one();
    }

    fn next_arrival(&self) -> Option<Instant> {
        self.on_the_way.lock().front().map(|(arrival, _)| *arrival)
    }

    async fn deliver(&self, receive: impl Fn(T)) {
        loop {
            let Some(arrival) = self.next_arrival() else {
                self.has_more.notified().await;
                continue;
            };
            sleep_until(arrival).await;
            let (_, message) = self.on_the_way.lock().pop_front().unwrap();
            receive(message);
        }
    }
}

type Call = Box<dyn FnOnce(&dyn Store) + Send>;

struct Wire {
    far_end: Arc<dyn Store>,
    calls: Pipe<Call>,
    answers: Pipe<Vec<Event>>,
    notices: Pipe<Vec<Event>>,
}

#[async_trait]
impl Store for Wire {
    fn send(&self, requests: &mut Vec<Request>) {
        let mut requests = std::mem::take(requests);
        self.calls.push(Box::new(move |s| s.send(&mut requests)));
    }

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {
        self.calls.push(Box::new(|s| s.check(&mut [].into_iter())));
    }

    fn admit(&self, admission: Admission) {
        self.calls.push(Box::new(move |s| s.admit(admission)));
    }

    async fn run(&self, report: Report<'_>) {
        let reply = |events: Vec<Event>| {
            let is_notice = |event: &Event| matches!(event, Event::Notice(..));
            let (notices, answers): (Vec<_>, _) = events.into_iter().partition(is_notice);
            for (pipe, events) in [(&self.notices, notices), (&self.answers, answers)] {
                if !events.is_empty() {
                    pipe.push(events);
                }
            }
        };
        tokio::join!(
            self.far_end.run(&reply),
            self.calls.deliver(|call| call(&*self.far_end)),
            self.answers.deliver(report),
            self.notices.deliver(report),
        );
    }

    /// A real connection is ready only once the node's status has arrived.
    async fn ready(&self) -> Result<()> {
        self.far_end.ready().await?;
        sleep(millis(1)).await;
        while self.answers.next_arrival().is_some() {
            sleep(millis(1)).await;
        }
        Ok(())
    }

    async fn names(&self, prefix: &str) -> Result<Vec<Name>> {
        sleep(lag()).await;
        self.far_end.names(prefix).await
    }
}

/// A server, each of whose clients gets a wire of its own.
pub struct Lagging(pub MemoryServer);

impl Source for Lagging {
    fn open(&self, context: &Context, role: Role) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Wire {
            far_end: self.0.open(context, role)?,
            calls: Pipe::new(),
            answers: Pipe::new(),
            notices: Pipe::new(),
        }))
    }
}

impl fmt::Display for Lagging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
