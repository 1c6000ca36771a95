//! The task that runs the store and the timers, and what happens when its runtime ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime;
use tokio::sync::Notify;

use super::background::Thread;
use super::desk::Desk;
use super::state::State;
use crate::store::{Context, Event, Store};
use crate::time::Moment;
use crate::{Error, Result, millis};

/// How often a client that is ending looks whether its last releases have left.
const FLUSH_POLL: Duration = millis(1);

/// What the callers, the guards and the driver of one client share.
pub struct Shared {
    pub context: Context,
    pub store: Arc<dyn Store>,
    check_interval: Duration,
    core: Mutex<Core>,
    wake_driver: Notify,
    driver_ended: Notify,
}

struct Core {
    state: State,
    driver: Option<Host>,
    driver_wakes_at: Moment,
    check_at: Moment,
    /// No new call can come, so the driver ends once it is idle.
    retired: bool,
    /// How much longer drops may block, now that the runtime is gone.
    blocking_budget: Duration,
}

/// Where the driver runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Host {
    CallersRuntime,
    /// A background thread. While it is `watched`, a task on the caller's runtime notices when that
    /// runtime ends, which is often the last moment before the process does.
    OwnThread {
        watched: bool,
    },
    /// The caller's runtime has ended with work left. This thread ends as soon as that is done.
    RescueThread,
}

impl Shared {
    pub fn new(context: Context, store: Arc<dyn Store>) -> Arc<Self> {
        let core = Core {
            state: State::new(Desk::new(&context, store.failover_lag())),
            driver: None,
            driver_wakes_at: Moment::NEVER,
            check_at: Moment::NEVER,
            retired: false,
            blocking_budget: context.config.timeout,
        };
        Arc::new(Self {
            check_interval: context.config.check_interval(),
            context,
            store,
            core: Mutex::new(core),
            wake_driver: Notify::new(),
            driver_ended: Notify::new(),
        })
    }

    pub fn now(&self) -> Moment {
        self.context.clock.now()
    }

    /// Changes the state, and sends the requests that come of it.
    fn apply<R>(&self, change: impl FnOnce(&mut State) -> R) -> (R, MutexGuard<'_, Core>) {
        let mut core = self.core.lock();
        core.state.desk.now = self.now();
        let result = change(&mut core.state);
        let desk = &mut core.state.desk;
        if !desk.outbox.is_empty() {
            self.store.send(&mut desk.outbox);
        }
        core.check_at = core.check_at.min(self.next_check(&core.state));
        let due = core.due();
        if due < core.driver_wakes_at || core.is_ending() {
            core.driver_wakes_at = due;
            self.wake_driver.notify_one();
        }
        (result, core)
    }

    /// When to look whether the server has forgotten anything, counting from now.
    fn next_check(&self, state: &State) -> Moment {
        if state.names().len() > 0 {
            state.desk.now + self.check_interval
        } else if !state.desk.reservations.is_empty() {
            // That is still soon enough to restore them within a pause.
            state.desk.now + 3 * self.check_interval
        } else {
            Moment::NEVER
        }
    }

    /// Whether the driver belongs on a thread of its own, where no task of the caller's can block it.
    fn wants_own_thread(&self) -> bool {
        // Only a runtime with a single thread can have paused time, which a store in memory follows.
        let is_threaded = |runtime: runtime::Handle| {
            runtime.runtime_flavor() == runtime::RuntimeFlavor::MultiThread
        };
        self.context.config.own_thread
            && (self.context.clock.is_real()
                || runtime::Handle::try_current().is_ok_and(is_threaded))
    }

    /// Changes the state for a caller that is being polled, so its runtime is alive.
    pub fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let (result, core) = self.apply(change);
        let needs_task = matches!(core.driver, None | Some(Host::OwnThread { watched: false }));
        if needs_task && !core.is_ending() {
            self.start_tasks(core);
        }
        result
    }

    fn start_tasks(self: &Arc<Self>, mut core: MutexGuard<'_, Core>) {
        if core.driver.is_none()
            && self.wants_own_thread()
            && let Ok(thread) = Thread::for_client()
        {
            core.driver = Some(Host::OwnThread { watched: false });
            thread.spawn(Task::new(self.clone(), None).drive());
        }
        let Ok(runtime) = runtime::Handle::try_current() else {
            if core.driver.is_none() {
                self.start_rescue_thread(&mut core);
            }
            return;
        };
        let task = Task::new(self.clone(), core.driver);
        core.driver = Some(match core.driver {
            None => Host::CallersRuntime,
            Some(_) => Host::OwnThread { watched: true },
        });
        drop(core);
        match task.leaves {
            None => runtime.spawn(task.drive()),
            Some(_) => runtime.spawn(task.watch()),
        };
    }

    pub fn start(self: &Arc<Self>) {
        self.update(|_| ());
    }

    /// Changes the state from a destructor. If the runtime is gone, the process may be about to
    /// exit, so this blocks until the releases are confirmed.
    pub fn clean_up(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let (was_last, mut core) = self.apply(|state| {
            let was_in_use = state.names().len() > 0;
            change(state);
            was_in_use && state.names().len() == 0
        });
        // A store in this process has done the work by now, and a thread would be on another clock.
        let has_runtime = matches!(
            core.driver,
            Some(Host::CallersRuntime | Host::OwnThread { watched: true })
        );
        if has_runtime || !self.context.clock.is_real() {
            return;
        }
        if core.driver.is_none() && !self.is_done(&core) {
            self.start_rescue_thread(&mut core);
        }
        // One round trip for each of very many guards would take too long. Past the budget, the
        // last guard waits for them all.
        let limit = match core.blocking_budget {
            _ if was_last => self.context.config.timeout,
            budget => budget,
        };
        let started = Instant::now();
        while started.elapsed() < limit && !self.is_flushed(&core) {
            MutexGuard::unlocked(&mut core, || std::thread::sleep(FLUSH_POLL / 4));
        }
        core.blocking_budget = core.blocking_budget.saturating_sub(started.elapsed());
    }

    fn is_flushed(&self, core: &Core) -> bool {
        core.state.is_flushed() && self.store.is_flushed()
    }

    fn is_done(&self, core: &Core) -> bool {
        core.state.is_idle() && self.store.is_flushed()
    }

    fn start_rescue_thread(self: &Arc<Self>, core: &mut Core) {
        let shared = self.clone();
        let drive = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(shared.drive()),
            Err(_) => shared.core.lock().driver = None,
        };
        // With no thread to be had, the leases run out by themselves.
        let thread = std::thread::Builder::new().name("distlock".into());
        core.driver = thread.spawn(drive).ok().map(|_| Host::RescueThread);
    }

    pub fn retire(&self) {
        self.core.lock().retired = true;
        self.wake_driver.notify_one();
    }

    pub async fn close(self: &Arc<Self>) -> Result<()> {
        self.update(State::close);
        self.retire();
        let timeout = self.context.config.timeout;
        let flushed = async {
            while !self.is_flushed(&self.core.lock()) {
                tokio::time::sleep(FLUSH_POLL).await;
            }
        };
        let _ = tokio::time::timeout(timeout, flushed).await;
        // What the store alone still owes, such as a release on a quorum's slowest node, frees nothing.
        let confirmed = self.core.lock().state.is_flushed();
        confirmed.then_some(()).ok_or(Error::no_answer(timeout))
    }

    /// Runs the store and the timers until there is nothing left to do.
    async fn drive(&self) {
        let report = |events: Vec<Event>| {
            drop(self.apply(|state| state.handle(events)));
        };
        let timers = async {
            while let Some(due) = self.tick() {
                tokio::select! {
                    biased;
                    () = self.wake_driver.notified() => {}
                    () = self.context.clock.sleep_until(due) => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = self.store.run(&report) => {}
            () = timers => {}
        }
    }

    /// Does what is due, and returns when to come back. `None` ends the driver.
    fn tick(&self) -> Option<Moment> {
        let mut core = self.core.lock();
        let now = self.now();
        core.state.desk.now = now;
        core.state.fire_timers();
        if core.check_at <= now {
            core.state.desk.tend_reservations();
            core.check_at = self.next_check(&core.state);
            if core.check_at != Moment::NEVER {
                self.store.check(&mut core.state.names());
            }
        }
        if !core.state.desk.outbox.is_empty() {
            self.store.send(&mut core.state.desk.outbox);
        }
        core.driver_wakes_at = core.due();
        if core.is_ending() {
            if self.store.is_flushed() {
                core.driver = None;
                self.driver_ended.notify_one();
                return None;
            }
            core.driver_wakes_at = now + FLUSH_POLL;
        }
        Some(core.driver_wakes_at)
    }
}

impl Core {
    fn due(&self) -> Moment {
        self.state.desk.timers.due().min(self.check_at)
    }

    fn is_ending(&self) -> bool {
        (self.retired || self.driver == Some(Host::RescueThread)) && self.state.is_idle()
    }
}

/// A task whose runtime may end first. The releases are then sent before anything else happens.
struct Task {
    shared: Arc<Shared>,
    /// Where the driver runs once this task is gone.
    leaves: Option<Host>,
    finished: bool,
}

impl Task {
    fn new(shared: Arc<Shared>, leaves: Option<Host>) -> Self {
        Self {
            shared,
            leaves,
            finished: false,
        }
    }

    async fn drive(mut self) {
        self.shared.drive().await;
        self.finished = true;
    }

    async fn watch(mut self) {
        self.shared.driver_ended.notified().await;
        self.finished = true;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if !self.finished {
            let mut core = self.shared.core.lock();
            core.driver = core.driver.and(self.leaves);
            drop(core);
            self.shared.clean_up(State::hurry_exits);
        }
    }
}
