//! The same locks for code that is not async.
//!
//! ```
//! # fn main() -> distlock::Result<()> {
//! # let (url, save) = ("memory://", |_| ());
//! let locks = distlock::blocking::connect(url)?;
//! let guard = locks.lock("order:42")?;
//! save(guard.fence());
//! guard.unlock()?;
//! # Ok(()) }
//! ```
//!
//! A thread of distlock's keeps the connections and renews the leases, so the caller needs no runtime
//! and may compute for as long as it likes. Inside a runtime these calls work too, and block its thread.
//!
//! The calling thread is the owner: it re-enters what it holds, and its guards cannot leave it.

pub use lock_core::blocking::{Election, Guard, Locks, Semaphore};
use lock_protocol::Url;

use crate::{Config, Result};

/// Connects to `url` with the default settings. [`crate::connect()`] lists the URLs.
pub fn connect(url: &str) -> Result<Locks> {
    connect_with(url, Config::default())
}

/// Connects to `url` with other settings. The URL's `?recovery_grace=` wins over that of `config`.
pub fn connect_with(url: &str, config: Config) -> Result<Locks> {
    let url: Url = url.parse()?;
    let config = url.configure(config);
    Locks::connect(&*crate::connect::source(url)?, config)
}
