//! What an adapter implements. It moves bytes, and knows nothing about locks.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use lock_core::{Error, Result};

/// Where one server listens.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    /// A host name or an IP address, and a port.
    Tcp(String, u16),
    /// The path of a Unix socket.
    Unix(PathBuf),
}

impl Address {
    /// Whether it names this machine, and can name no other.
    pub(crate) fn is_on_this_machine(&self) -> bool {
        match self {
            Self::Tcp(host, _) => {
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            Self::Unix(_) => true,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// Opens connections, with one login, to whichever server it is asked for.
///
/// It needs no timeouts, and must not reconnect or send anything twice: the caller sees to those.
/// An error is [`Error::Refused`] if the server turned the login down, and else `Unreachable`.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    /// Opens a connection for commands.
    async fn connect(&self, address: &Address) -> Result<Box<dyn Connection>>;

    /// Opens a connection that listens to `channel`, and returns when the server has confirmed it.
    async fn subscribe(&self, address: &Address, channel: &str) -> Result<Box<dyn Subscription>>;

    /// The database that its connections select.
    fn database(&self) -> u16 {
        0
    }
}

/// One connection to one server. Dropping it closes it.
#[async_trait]
pub trait Connection: Send + Sync {
    /// Sends `commands` in order, and returns a reply for each. An error ends the connection.
    ///
    /// Calls may overlap. They are written in the order in which they are first polled.
    async fn call(&self, commands: Vec<Command>) -> Result<Vec<Reply>>;
}

/// One connection that listens to one channel. Dropping it closes it.
#[async_trait]
pub trait Subscription: Send {
    /// The next message, or `None` once one may have been missed. Cancelling it loses nothing.
    async fn next(&mut self) -> Option<Bytes>;

    /// Makes a round trip, to show that the connection is alive.
    async fn ping(&mut self) -> Result<()>;
}

/// A command and its arguments, in one buffer.
pub struct Command {
    name: &'static str,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Command {
    /// A command with no arguments yet.
    pub fn new(name: &'static str) -> Self {
        Self::with_capacity(name, 0, 0)
    }

    pub(crate) fn with_capacity(name: &'static str, args: usize, bytes: usize) -> Self {
        Self {
            name,
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(args),
        }
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(mut self, arg: impl AsRef<[u8]>) -> Self {
        self.push(|bytes| bytes.extend_from_slice(arg.as_ref()));
        self
    }

    /// Adds the argument that `write` appends.
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// The name, such as `EVALSHA`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The total length of the arguments.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The arguments.
    pub fn args(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut start = 0;
        let ends = self.ends.iter();
        ends.map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }

    /// The arguments, as views of one shared buffer.
    pub fn into_args(self) -> impl ExactSizeIterator<Item = Bytes> {
        let (bytes, mut start) = (Bytes::from(self.bytes), 0);
        let ends = self.ends.into_iter();
        ends.map(move |end| bytes.slice(std::mem::replace(&mut start, end)..end))
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Command").field(&self.name).finish()
    }
}

/// A server's reply, in the types of RESP2.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// A null, or a type that distlock has no use for.
    Nil,
    /// An integer.
    Integer(i64),
    /// A string of any kind.
    Bytes(Bytes),
    /// An array, or a map as its keys and values in turn.
    Array(Vec<Reply>),
    /// An error, starting with its code.
    Error(String),
}

impl Reply {
    /// The items of an array. Anything else has none.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) => items,
            _ => &[],
        }
    }

    /// The bytes of a string.
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// A string that is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// An integer, or a string that spells one, if it fits `N`.
    pub fn number<N: TryFrom<i64>>(&self) -> Option<N> {
        match self {
            Self::Integer(number) => N::try_from(*number).ok(),
            _ => N::try_from(self.text()?.parse().ok()?).ok(),
        }
    }
}

/// Sorts a server's error message into what passes by itself and what does not.
pub fn server_error(message: &str) -> Error {
    const PASSING: [&str; 10] = [
        "ASK",
        "BUSY",
        "CLUSTERDOWN",
        "LOADING",
        "MASTERDOWN",
        "MOVED",
        "NOREPLICAS",
        "NOSCRIPT",
        "READONLY",
        "TRYAGAIN",
    ];
    // Redis 6 puts a script's line number, and a dash, before the error of a command in it.
    let message = match message.split_once(": -") {
        Some((location, error)) if location.contains("@user_script") => error,
        _ => message,
    };
    let code = message.split(' ').next().unwrap_or_default();
    // A script fails with a plain `ERR` on a key of a migrating slot, and in Redis 6 also on a
    // Cluster that is down.
    let passes = PASSING.contains(&code)
        || message.contains("non local key")
        || message.contains("while the cluster is down");
    // An unknown command is quoted with its arguments, and those of `AUTH` are secret.
    let message = message
        .split(", with args beginning")
        .next()
        .unwrap_or_default();
    let message = message.replace(char::is_control, " ");
    if passes {
        Error::Unreachable(message)
    } else if code == "CROSSSLOT" {
        let fix = "; behind a sharding proxy, use a prefix with a hash tag, such as `{lock}:`";
        Error::Refused(message + fix)
    } else {
        Error::Refused(message)
    }
}

/// The error for a reply that is not what was asked for.
pub(crate) fn unexpected(reply: &Reply) -> Error {
    match reply {
        Reply::Error(message) => server_error(message),
        _ => Error::senseless_reply(),
    }
}

/// Sends one command.
pub(crate) async fn ask(connection: &dyn Connection, command: Command) -> Result<Reply> {
    let reply = connection.call(vec![command]).await?.pop();
    reply.ok_or_else(|| unexpected(&Reply::Nil))
}

/// Sends `commands`, and returns as many replies.
pub(crate) async fn ask_all(
    connection: &dyn Connection,
    commands: Vec<Command>,
) -> Result<Vec<Reply>> {
    let count = commands.len();
    let replies = connection.call(commands).await?;
    (replies.len() == count)
        .then_some(replies)
        .ok_or_else(Error::senseless_reply)
}

/// Gives `work` a time limit.
pub(crate) async fn within<T>(
    limit: std::time::Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let result = tokio::time::timeout(limit, work).await;
    result.unwrap_or_else(|_| Err(Error::no_answer(limit)))
}

/// Names the server in an error's message.
pub(crate) fn at(address: &Address, error: Error) -> Error {
    match error {
        Error::Unreachable(cause) => Error::Unreachable(format!("{address}: {cause}")),
        Error::Refused(cause) => Error::Refused(format!("{address}: {cause}")),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_from_a_script_of_redis_6_is_sorted_by_its_own_code() {
        let error = "READONLY You can't write against a read only replica.";
        for location in [
            "@user_script: 135",
            "ERR Error running script (call to f_0a1b): @user_script:12: @user_script: 12",
        ] {
            let sorted = server_error(&format!("{location}: -{error}"));
            assert_eq!(sorted, Error::Unreachable(error.into()));
        }
        let full = server_error("@user_script: 135: -OOM command not allowed");
        assert_eq!(full, Error::Refused("OOM command not allowed".into()));
    }
}
