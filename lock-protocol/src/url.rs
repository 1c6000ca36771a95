//! Connection URLs. No message here repeats any part that could be a password.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use lock_core::{Config, Error, Result};
use percent_encoding::percent_decode_str;

use crate::connection::Address;
use crate::duration::parse_duration;
use crate::tls::Tls;
use crate::topology::{Login, Secret, Topology};

const MAX_BYTES: usize = 16 * 1024;
const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const ESCAPE_HINT: &str = "if the password has any of `/ ? # , @ %`, percent-encode them";

/// A parsed connection URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    /// What it points to.
    pub target: Target,
    /// The value of `?driver=`: `redis` or `fred`.
    pub driver: Option<String>,
    /// The value of `?recovery_grace=`.
    pub recovery_grace: Option<Duration>,
}

/// What a [`Url`] points to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// `memory://`
    Memory,
    /// One server, Sentinel or Cluster.
    Server(Box<Topology<Login>>),
    /// `redlock://`, with its nodes.
    Quorum(Vec<Topology<Login>>),
}

impl Url {
    /// `config` with the settings that this URL has. The URL wins, so that a test or a deployment
    /// can change them without a change of code.
    pub fn configure(&self, mut config: Config) -> Config {
        config.recovery_grace = self.recovery_grace.unwrap_or(config.recovery_grace);
        config
    }

    /// The topology, for an adapter that is used without the facade.
    pub fn server(self) -> Result<Topology<Login>> {
        match self.target {
            Target::Server(topology) => Ok(*topology),
            Target::Memory | Target::Quorum(_) => Err(invalid(
                "`memory://` and `redlock://` need `distlock::connect`, or their own types",
            )),
        }
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(invalid("it is longer than 16 KiB"));
        }
        let (text, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        let Some((scheme, rest)) = text.split_once("://") else {
            return Err(invalid("it has no scheme; write it as `redis://HOST:PORT`"));
        };
        let mut query = Query::parse(query)?;
        let driver = query.take("driver").map(|driver| driver.to_lowercase());
        if !matches!(driver.as_deref(), None | Some("redis" | "fred")) {
            return Err(invalid("its `driver` must be `redis` or `fred`"));
        }
        let recovery_grace = query.duration("recovery_grace")?;
        let target = match scheme.to_lowercase().replace("valkey", "redis").as_str() {
            "memory" if rest.trim_matches('/').is_empty() => Target::Memory,
            "memory" => return Err(invalid("`memory://` takes no host or path")),
            "redlock" => Target::Quorum(quorum(rest, false, &mut query)?),
            "redlocks" => Target::Quorum(quorum(rest, true, &mut query)?),
            scheme => Target::Server(Box::new(server(scheme, rest, &mut query)?)),
        };
        query.finish()?;
        Ok(Self {
            target,
            driver,
            recovery_grace,
        })
    }
}

fn invalid(problem: impl AsRef<str>) -> Error {
    Error::Invalid(format!("the URL is not valid: {}", problem.as_ref()))
}

fn server(scheme: &str, rest: &str, query: &mut Query) -> Result<Topology<Login>> {
    let (base, kind) = scheme.split_once(['-', '+']).unwrap_or((scheme, ""));
    let tls = (base == "rediss").then(|| query.tls()).transpose()?;
    match (base, kind) {
        ("redis" | "rediss", "") => Part::parse(rest, REDIS_PORT)?.into_single(tls, query),
        ("redis", "unix") | ("unix", "") => unix(rest, query),
        ("redis" | "rediss", "cluster") => {
            let (seeds, part) = Part::parse_list(rest, REDIS_PORT)?;
            let login = part.login(&part.path, tls, query)?;
            if login.database != 0 {
                return Err(invalid("a Cluster has only database 0"));
            }
            Ok(Topology::Cluster { seeds, login })
        }
        ("redis" | "rediss", "sentinel") => {
            let (sentinels, part) = Part::parse_list(rest, SENTINEL_PORT)?;
            let (name, database) = part.path.split_once('/').unwrap_or((&part.path, ""));
            if name.is_empty() {
                return Err(invalid(
                    "it must end in the primary's name: `...:26379/NAME`",
                ));
            }
            let sentinel_login = Login {
                username: query.take("sentinel_username"),
                password: query.take("sentinel_password").map(Secret),
                database: 0,
                tls: tls.clone(),
            };
            Ok(Topology::Sentinel {
                sentinels,
                name: decode(name)?,
                login: part.login(database, tls, query)?,
                sentinel_login,
            })
        }
        _ => Err(invalid(
            "its scheme is none of memory, redis, rediss, valkey, redis+unix, redis-sentinel, \
             redis-cluster and redlock",
        )),
    }
}

fn unix(rest: &str, query: &mut Query) -> Result<Topology<Login>> {
    let Some((credentials, path)) = rest.split_once('/').filter(|(_, path)| !path.is_empty())
    else {
        return Err(invalid("write a socket as `redis+unix:///path/to/socket`"));
    };
    let mut part = Part::parse(&format!("{credentials}socket"), REDIS_PORT)?;
    if part.address != Address::Tcp("socket".into(), REDIS_PORT) {
        return Err(invalid(
            "a socket's path is absolute, so it takes three slashes",
        ));
    }
    part.address = Address::Unix(format!("/{}", decode(path)?).into());
    part.username = part.username.or_else(|| query.take("user"));
    part.password = part.password.or_else(|| query.take("pass").map(Secret));
    part.into_single(None, query)
}

/// Each node is `[login@]host[:port][/database]`, or a whole URL. A login on the first node alone,
/// or a database on the last alone, is meant for all that are not whole URLs.
fn quorum(rest: &str, tls: bool, query: &mut Query) -> Result<Vec<Topology<Login>>> {
    let items: Vec<&str> = rest.split(',').map(str::trim).collect();
    if rest.trim_matches('/').is_empty() {
        return Err(invalid(
            "it lists no servers; write `redlock://h1:6379,h2:6379,h3:6379`",
        ));
    }
    let short = items.iter().filter(|item| !item.contains("://"));
    let parts: Vec<Part> = short
        .map(|item| Part::parse(item, REDIS_PORT))
        .collect::<Result<_>>()?;
    let shared_login = parts
        .first()
        .filter(|_| !parts.iter().skip(1).any(Part::has_login));
    let mut all_but_last = parts.iter().rev().skip(1);
    let shared_path = parts
        .last()
        .filter(|_| all_but_last.all(|part| part.path.is_empty()));

    let mut parts = parts.iter().cloned();
    let node = |item: &str| {
        if let Some((scheme, rest)) = item.split_once("://") {
            let node = server(
                &scheme.to_lowercase().replace("valkey", "redis"),
                rest,
                query,
            )?;
            return match node {
                Topology::Single { ref login, .. } if !tls || login.tls.is_some() => Ok(node),
                Topology::Single { .. } => Err(invalid("`redlocks://` lists a node without TLS")),
                _ => Err(invalid("the nodes of a quorum are single servers")),
            };
        }
        let mut part = parts.next().ok_or_else(|| invalid("a node is missing"))?;
        if let Some(first) = shared_login {
            (part.username, part.password) = (first.username.clone(), first.password.clone());
        }
        if let Some(last) = shared_path {
            part.path.clone_from(&last.path);
        }
        part.into_single(tls.then(|| query.tls()).transpose()?, query)
    };
    items.into_iter().map(node).collect()
}

/// `[username[:password]@]host[:port][/path]`
#[derive(Clone)]
struct Part {
    address: Address,
    username: Option<String>,
    password: Option<Secret<String>>,
    path: String,
}

impl Part {
    fn parse(text: &str, default_port: u16) -> Result<Self> {
        let url = url::Url::parse(&format!("redis://{}", text.trim()))
            .map_err(|error| invalid(format!("{error}; {ESCAPE_HINT}")))?;
        if url.fragment().is_some() || url.path().contains('@') {
            return Err(invalid(ESCAPE_HINT));
        }
        let host = match url.host() {
            Some(url::Host::Ipv6(address)) => address.to_string(),
            Some(host) if !host.to_string().contains(',') => host.to_string().to_lowercase(),
            Some(_) => return Err(invalid("this scheme takes one host")),
            None => return Err(invalid("a host is missing")),
        };
        Ok(Self {
            address: Address::Tcp(host, url.port().unwrap_or(default_port)),
            username: Some(decode(url.username())?).filter(|name| !name.is_empty()),
            password: url.password().map(decode).transpose()?.map(Secret),
            path: url.path().trim_matches('/').into(),
        })
    }

    /// Several hosts, with the login before the first and the path after the last.
    fn parse_list(text: &str, default_port: u16) -> Result<(Vec<Address>, Self)> {
        let (first, others) = text.split_once(',').unwrap_or((text, ""));
        let mut whole = Self::parse(first, default_port)?;
        let mut addresses = vec![whole.address.clone()];
        for item in others.split_terminator(',') {
            let part = Self::parse(item, default_port)?;
            if part.has_login() || !whole.path.is_empty() {
                return Err(invalid(format!(
                    "the login goes before the first host and the path after the last; {ESCAPE_HINT}"
                )));
            }
            addresses.push(part.address);
            whole.path = part.path;
        }
        Ok((addresses, whole))
    }

    fn has_login(&self) -> bool {
        self.username.is_some() || self.password.is_some()
    }

    fn login(&self, database: &str, tls: Option<Tls>, query: &mut Query) -> Result<Login> {
        let database = match (database, query.take("db")) {
            ("", None) => Ok(0),
            ("", Some(database)) => database.parse(),
            (database, None) => database.parse(),
            (_, Some(_)) => return Err(invalid("it gives the database twice")),
        };
        Ok(Login {
            username: self.username.clone(),
            password: self.password.clone(),
            database: database.map_err(|_| invalid("the database must be a number, as in `/2`"))?,
            tls,
        })
    }

    fn into_single(self, tls: Option<Tls>, query: &mut Query) -> Result<Topology<Login>> {
        Ok(Topology::Single {
            login: self.login(&self.path, tls, query)?,
            address: self.address,
        })
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded
        .map_err(|_| invalid("a percent escape is not UTF-8"))?
        .into_owned())
}

/// The parameters, and for each whether it has been used.
struct Query(HashMap<String, (String, bool)>);

impl Query {
    /// A `+` stays a plus, since paths and passwords have more of those than of spaces.
    fn parse(text: &str) -> Result<Self> {
        let pair = |pair: &str| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((key.to_lowercase(), (decode(value)?, false)))
        };
        let pairs = text.split('&').filter(|pair| !pair.is_empty());
        pairs.map(pair).collect::<Result<_>>().map(Self)
    }

    fn take(&mut self, key: &str) -> Option<String> {
        let (value, used) = self.0.get_mut(key)?;
        *used = true;
        Some(value.clone())
    }

    fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        let parse = |text: String| {
            parse_duration(&text).map_err(|problem| invalid(format!("`{key}`: {problem}")))
        };
        self.take(key).map(parse).transpose()
    }

    fn file(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let read = |path: String| {
            std::fs::read(&path).map_err(|error| invalid(format!("`{key}` {path:?}: {error}")))
        };
        self.take(key).map(read).transpose()
    }

    fn tls(&mut self) -> Result<Tls> {
        let identity = match (self.file("tls_cert")?, self.file("tls_key")?) {
            (Some(chain), Some(key)) => Some((chain, Secret(key))),
            (None, None) => None,
            _ => return Err(invalid("`tls_cert` and `tls_key` go together")),
        };
        let authorities = self.file("tls_ca")?;
        Ok(Tls {
            authorities,
            identity,
        })
    }

    fn finish(mut self) -> Result<()> {
        // Other clients that share the URL choose their wire protocol with this.
        self.take("protocol");
        if self.0.values().all(|(_, used)| *used) {
            return Ok(());
        }
        Err(invalid(format!(
            "it has a parameter that this scheme does not take. There are `recovery_grace`, \
             `driver` and `db`; with TLS `tls_ca`, `tls_cert` and `tls_key`; with Sentinel \
             `sentinel_username` and `sentinel_password`; {ESCAPE_HINT}"
        )))
    }
}
