//! What is going to happen, in a fixed order. Tokio leaves the order of simultaneous timers open.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// Messages may take no time, so a client that never stops asking would stop the clock.
const MOST_ROUNDS_AT_ONE_INSTANT: u32 = 500;

type Action = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Agenda {
    actions: Mutex<BTreeMap<Instant, Vec<Action>>>,
    has_new_first: Notify,
    is_closed: AtomicBool,
}

impl Agenda {
    pub fn add(&self, at: Instant, action: impl FnOnce() + Send + 'static) {
        if self.is_closed.load(Relaxed) {
            return;
        }
        let mut actions = self.actions.lock();
        if actions.keys().next().is_none_or(|first| at < *first) {
            self.has_new_first.notify_one();
        }
        actions.entry(at).or_default().push(Box::new(action));
    }

    pub async fn run(&self) {
        let mut streak = (Instant::now(), 0);
        loop {
            let first = self.actions.lock().keys().next().copied();
            match first {
                None => self.has_new_first.notified().await,
                Some(at) if at > Instant::now() => tokio::select! {
                    biased;
                    () = self.has_new_first.notified() => {}
                    () = sleep_until(at) => {}
                },
                Some(at) => {
                    streak = (at, if streak.0 == at { streak.1 + 1 } else { 0 });
                    assert!(streak.1 < MOST_ROUNDS_AT_ONE_INSTANT, "a busy loop");
                    let due = self.actions.lock().remove(&at);
                    due.into_iter().flatten().for_each(|action| action());
                }
            }
        }
    }

    /// Actions own what owns the agenda, so they have to be dropped for anything to be freed.
    /// So do those that are added later, as the clients end.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        let actions = std::mem::take(&mut *self.actions.lock());
        drop(actions);
    }
}
