//! What distlock is tested with, for anyone who writes a backend: a conformance kit, real servers,
//! and links that fail on request.
//!
//! Describe the backend as a [`Rig`], and [`conformance!`] expands to every case:
//!
//! ```
//! lock_testkit::conformance!(memory, lock_testkit::MemoryRig, in_process);
//! ```
//!
//! Everything here panics on failure, as tests do.

pub mod cases;
mod child;
pub mod history;
mod link;
mod rig;
mod scene;
pub mod servers;
mod suite;
pub mod workload;

pub use self::link::Link;
pub use self::rig::{MemoryRig, RemoteRig, Rig};
pub use self::scene::{Client, LEASE, Scene, eventually, soon, stays_held};
#[doc(hidden)]
pub use self::suite::{Suite, Weight};
