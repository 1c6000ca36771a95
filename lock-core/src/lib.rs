//! The heart of distlock, with no Redis in it.
//!
//! A call goes one way: [`DistributedLock`] → [`Engine`] → [`Store`](store::Store). Waiting,
//! renewal, re-entrancy and cancellation live in the engine, so a backend only has to be a store.
//! [`MemoryLock`] is the backend that needs no server.
//!
//! [`store`], [`recovery`] and [`time`] are for backends, which depend on one exact version: any release may
//! change them.

mod access;
#[cfg(feature = "blocking")]
pub mod blocking;
mod config;
mod election;
mod engine;
mod error;
mod ext;
mod guard;
mod hold;
mod info;
mod lock;
pub mod memory;
mod name;
mod options;
pub mod recovery;
mod request;
mod scope;
pub mod store;
mod telemetry;
mod ticket;
pub mod time;

pub use access::Access;
pub use config::{Config, Startup};
pub use election::{Election, Leader};
pub use engine::Engine;
pub use error::{Error, Result};
pub use ext::{DistributedLockExt, Semaphore};
pub use guard::Guard;
pub use info::{ClientHold, Holder, LockInfo};
pub use lock::{Backend, DistributedLock, Owner};
pub use memory::MemoryLock;
pub use options::{Options, Retry};
pub use request::{LockRequest, TryLockRequest};
pub use ticket::Ticket;
pub use time::{millis, secs};
