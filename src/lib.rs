//! A re-entrant, fenced, fair distributed lock on Redis.
//!
//! ```
//! use distlock::prelude::*;
//!
//! # #[tokio::main] async fn main() -> distlock::Result<()> {
//! # let (url, save) = ("memory://", async |_| ());
//! let locks = distlock::connect(url).await?;
//! let guard = locks.lock("order:42").await?;
//! save(guard.fence()).await;
//! guard.unlock().await?;
//! # Ok(()) }
//! ```
//!
//! [`connect`] lists the URLs, [`DistributedLockExt`] the ways to take a lock, and [`Guard`] what
//! you can do while you hold one. The async API needs a tokio runtime with time and I/O enabled.
//!
//! | feature | adds |
//! | --- | --- |
//! | `redis` (default) | the redis-rs driver |
//! | `fred` | the fred driver |
//! | `redlock` | `redlock://`, on either driver |
//! | `tls` | `rediss://`, on rustls |
//! | `serde` | `Serialize` and `Deserialize` for [`LockInfo`] and [`Ticket`] |
//! | `blocking` | `distlock::blocking`, for code that is not async |
//! | `metrics` | counters and histograms through the `metrics` crate |

#[cfg(feature = "blocking")]
pub mod blocking;
mod connect;

pub use lock_core::{
    Access, ClientHold, Config, DistributedLock, DistributedLockExt, Election, Error, Guard,
    Holder, Leader, LockInfo, LockRequest, MemoryLock, Options, Owner, Result, Retry, Semaphore,
    Ticket, TryLockRequest, millis, secs,
};
#[cfg(feature = "fred")]
pub use lock_fred::FredLock;
#[cfg(feature = "redis")]
pub use lock_redis::RedisLock;
#[cfg(feature = "redlock")]
pub use lock_redlock::{Quorum, Redlock};

pub use self::connect::{connect, connect_engine, connect_with};

/// The traits, and what is needed to set a call's options.
pub mod prelude {
    pub use crate::{DistributedLock, DistributedLockExt, Retry, millis, secs};
}

/// Runs the samples of the README and the docs as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/architecture.md")]
    struct Architecture;
    #[cfg(feature = "blocking")]
    #[doc = include_str!("../docs/blocking.md")]
    struct Blocking;
    #[doc = include_str!("../docs/kinds.md")]
    struct Kinds;
    #[doc = include_str!("../docs/reentrancy.md")]
    struct Reentrancy;
    #[doc = include_str!("../docs/testing-your-code.md")]
    struct TestingYourCode;
    #[doc = include_str!("../docs/usage.md")]
    struct Usage;
}
