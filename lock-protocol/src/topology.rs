//! Which servers to use, and how to log in to them.

use std::fmt;
use std::sync::Arc;

use lock_core::Result;

use crate::connection::{Address, Connector};
use crate::tls::Tls;

/// One primary, or a set of servers that agree on their primaries. `L` is the way to log in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topology<L> {
    /// One server, or a proxy that looks like one.
    Single {
        /// Where it listens.
        address: Address,
        /// How to log in to it.
        login: L,
    },
    /// The primary that a majority of the Sentinels names.
    Sentinel {
        /// Some of the Sentinels. The others are found through them.
        sentinels: Vec<Address>,
        /// The name under which they know the primary.
        name: String,
        /// How to log in to the primary.
        login: L,
        /// How to log in to the Sentinels.
        sentinel_login: L,
    },
    /// The primaries of a Cluster.
    Cluster {
        /// Some of its nodes. The others are found through them.
        seeds: Vec<Address>,
        /// How to log in to each node.
        login: L,
    },
}

/// A [`Topology`] with a driver to reach it.
pub type Deployment = Topology<Arc<dyn Connector>>;

impl<L> Topology<L> {
    /// Replaces each login, as with the [`Connector`] that uses it.
    pub fn try_map<M>(self, convert: impl Fn(L) -> Result<M>) -> Result<Topology<M>> {
        Ok(match self {
            Self::Single { address, login } => Topology::Single {
                address,
                login: convert(login)?,
            },
            Self::Sentinel {
                sentinels,
                name,
                login,
                sentinel_login,
            } => Topology::Sentinel {
                sentinels,
                name,
                login: convert(login)?,
                sentinel_login: convert(sentinel_login)?,
            },
            Self::Cluster { seeds, login } => Topology::Cluster {
                seeds,
                login: convert(login)?,
            },
        })
    }
}

impl<L> fmt::Display for Topology<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single { address, .. } => address.fmt(f),
            Self::Sentinel { name, .. } => write!(f, "the primary {name:?}"),
            Self::Cluster { seeds, .. } => {
                f.write_str("the Cluster")?;
                seeds
                    .iter()
                    .take(1)
                    .try_for_each(|seed| write!(f, " of {seed}"))
            }
        }
    }
}

/// What a URL says about logging in.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// The ACL user, if not the default one.
    pub username: Option<String>,
    /// The password.
    pub password: Option<Secret<String>>,
    /// The database number.
    pub database: u16,
    /// Whether to use TLS, and with which certificates.
    pub tls: Option<Tls>,
}

/// A value that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret<T>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
