use std::sync::Arc;
use std::thread::{self, ThreadId};

use crate::hold::OwnerId;
use crate::options::Terms;
use crate::store::{About, Reservation, Stake};
use crate::time::Moment;

/// Who is asking. Only `owner` decides anything: the rest is for messages.
#[derive(Debug, Clone)]
pub struct Caller {
    pub owner: Option<OwnerId>,
    pub task: Task,
    pub thread: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Spawned(tokio::task::Id),
    /// The future given to `block_on`, which has no task id.
    Root(ThreadId),
}

impl Caller {
    pub fn current(owner: Option<OwnerId>) -> Self {
        thread_local! {
            static THREAD: Arc<str> = describe_thread();
        }
        let root = || Task::Root(thread::current().id());
        Self {
            owner,
            task: tokio::task::try_id().map_or_else(root, Task::Spawned),
            thread: THREAD.try_with(Arc::clone).unwrap_or_default(),
        }
    }

    /// What the server is told of its hold on these `terms`, which has `count` guards.
    pub fn stake(&self, terms: &Terms, count: u32, now: Moment) -> Stake {
        let reserved = terms.reserved.as_ref();
        Stake {
            access: terms.access,
            seats: None,
            about: About {
                count,
                thread: self.thread.clone(),
                label: terms.label.clone(),
            },
            reservation: reserved.and_then(|r| Reservation::of(r.until - now, r.period)),
        }
    }
}

/// Such as `main#1`.
fn describe_thread() -> Arc<str> {
    let thread = thread::current();
    let mut number = format!("{:?}", thread.id());
    number.retain(|c| c.is_ascii_digit());
    format!("{:.48}#{number}", thread.name().unwrap_or("thread")).into()
}
