//! distlock on Redis, apart from any client library: the Lua, the layout of the keys, group commit,
//! reconnection, and following a failover.
//!
//! An adapter implements [`Connector`]. A [`Deployment`] of connectors is a
//! [`Source`](lock_core::store::Source) that the engine runs on.

mod connection;
mod discovery;
mod duration;
mod keys;
mod pipeline;
mod primaries;
mod scan;
// For `distlock doctor`, which judges a server as a client does.
#[doc(hidden)]
pub mod server_info;
mod slots;
mod store;
mod tls;
mod topology;
mod url;
mod v1;
mod wire;

pub use self::connection::{
    Address, Command, Connection, Connector, Reply, Subscription, server_error,
};
pub use self::duration::parse_duration;
pub use self::primaries::primaries;
pub use self::tls::Tls;
pub use self::topology::{Deployment, Login, Secret, Topology};
pub use self::url::{Target, Url};
