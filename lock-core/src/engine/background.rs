//! The threads that serve clients independently of their callers' runtimes.

use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// Further clients share these threads, since each takes a few file descriptors.
const MOST_THREADS: usize = 64;

/// A thread that runs a runtime until this is dropped. It never keeps the process alive.
pub struct Thread {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    fn start() -> Result<Self> {
        let start = || -> io::Result<Self> {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
            let thread = std::thread::Builder::new().name("distlock".into());
            thread.spawn(move || runtime.block_on(stopped))?;
            Ok(Self {
                runtime: handle,
                _stop: stop,
            })
        };
        start().map_err(|why| Error::Invalid(format!("the system gave distlock no thread: {why}")))
    }

    /// A thread for one client. On a shared one, a busy client would delay the others' renewals.
    pub fn for_client() -> Result<Arc<Self>> {
        static THREADS: Mutex<Vec<Weak<Thread>>> = Mutex::new(Vec::new());
        let mut threads = THREADS.lock();
        threads.retain(|thread| thread.strong_count() > 0);
        let least_used = threads.iter().min_by_key(|thread| thread.strong_count());
        let shared = least_used.filter(|_| threads.len() >= MOST_THREADS);
        if let Some(thread) = shared.and_then(Weak::upgrade) {
            return Ok(thread);
        }
        let thread = Arc::new(Self::start()?);
        threads.push(Arc::downgrade(&thread));
        Ok(thread)
    }

    /// Runs `task`, which keeps the thread alive.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let thread = self.clone();
        self.runtime.spawn(async move {
            task.await;
            drop(thread);
        });
    }
}

/// The runtime that blocking calls get their timers and sockets from. It starts at the first call.
#[cfg(feature = "blocking")]
pub fn runtime() -> Result<&'static Handle> {
    static THREAD: std::sync::LazyLock<Result<Thread>> = std::sync::LazyLock::new(Thread::start);
    let thread = THREAD.as_ref().map_err(Error::clone)?;
    Ok(&thread.runtime)
}
