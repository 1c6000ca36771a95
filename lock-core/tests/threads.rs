//! The threads that clients run on. They belong to the process, so this is a program with one test.

use std::assert_matches;
use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Barrier};
use std::thread::{self, ThreadId};

use async_trait::async_trait;
use lock_core::memory::MemoryServer;
use lock_core::store::{Context, Name, Report, Request, Role, Source, Store};
use lock_core::{Config, DistributedLockExt, Engine, Error, Result, millis, secs};
use tokio::runtime::{Builder, Runtime};

/// A store that only tells which thread runs it.
#[derive(Clone)]
struct Probe {
    /// The thread keeps a copy until it ends.
    threads: Sender<ThreadId>,
    /// It blocks its thread until the test has come here too.
    blocks_until: Option<Arc<Barrier>>,
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("probe")
    }
}

impl Source for Probe {
    fn open(&self, _: &Context, _: Role) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Store for Probe {
    fn send(&self, _: &mut Vec<Request>) {}

    fn check(&self, _: &mut dyn Iterator<Item = &Name>) {}

    async fn run(&self, _: Report<'_>) {
        thread_local!(static KEPT: RefCell<Vec<Sender<ThreadId>>> = RefCell::default());
        KEPT.with_borrow_mut(|kept| kept.push(self.threads.clone()));
        self.threads.send(thread::current().id()).unwrap();
        self.blocks_until.as_deref().map(Barrier::wait);
        std::future::pending().await
    }

    async fn ready(&self) -> Result<()> {
        Ok(())
    }

    async fn names(&self, _: &str) -> Result<Vec<Name>> {
        Ok(Vec::new())
    }
}

fn connect(runtime: &Runtime, source: &dyn Source) -> Engine {
    let connects = Engine::connect(source, Config::default());
    runtime.block_on(connects).unwrap()
}

fn next(threads: &Receiver<ThreadId>) -> Result<ThreadId, RecvTimeoutError> {
    threads.recv_timeout(secs(30))
}

#[test]
fn each_of_64_clients_has_a_thread_that_ends_with_it() {
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    let ((sender, threads), barrier) = (channel(), Arc::new(Barrier::new(2)));
    let mut probe = Probe {
        threads: sender,
        blocks_until: Some(barrier.clone()),
    };
    let mut clients = vec![connect(&runtime, &probe)];
    let mut seen = HashSet::from([next(&threads).unwrap()]);

    // Only its own timers end this wait.
    let server = MemoryServer::new();
    let (holder, waiter) = (connect(&runtime, &server), connect(&runtime, &server));
    let waited = runtime.block_on(async {
        let _guard = holder.lock("a").await.unwrap();
        tokio::time::timeout(secs(30), waiter.lock("a").wait(millis(10))).await
    });
    assert_matches!(waited, Ok(Err(Error::Timeout { .. })));
    barrier.wait();

    probe.blocks_until = None;
    for _ in 0..130 {
        clients.push(connect(&runtime, &probe));
        seen.insert(next(&threads).unwrap());
    }
    assert_eq!(seen.len(), 64);

    drop((clients, holder, waiter, probe));
    assert_eq!(next(&threads), Err(RecvTimeoutError::Disconnected));
}
