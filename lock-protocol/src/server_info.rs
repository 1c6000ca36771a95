//! What `INFO` says about a server, and whether such a server can keep a lock.

use std::time::Duration;

use foldhash::HashMap;
use lock_core::recovery::{Eviction, Identity, Promotion, ServerInfo};
use lock_core::{Error, Result, secs};

use crate::connection::{Address, Command, Reply};

pub const COMMANDS: usize = 3;
const OLDEST_VERSION: u32 = 6;
/// Each of these can take every key of a database away, or hide that something has.
const FLUSHES: [&str; 4] = ["flushall", "flushdb", "swapdb", "config|resetstat"];
/// These may have, or may have brought it slots that another server had locks in. Before Redis 7.0, a
/// reset of the statistics shows only as `config`.
const POSSIBLE_FLUSHES: [&str; 9] = [
    "script|flush",
    "config",
    "debug",
    "replicaof",
    "slaveof",
    "cluster|setslot",
    "cluster|forget",
    "cluster|delslots",
    "cluster|delslotsrange",
];

/// A primary that hands a slot over with its keys runs one of these.
const MIGRATIONS: [&str; 5] = [
    "migrate",
    "cluster|setslot",
    "cluster|migrateslots",
    "cluster|migration",
    "cluster|syncslots",
];

/// What kind of server it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

/// One server's answer to [`commands`].
#[derive(Debug, Clone)]
pub struct Info {
    /// `None` if its identity or its eviction policy is hidden.
    pub server: Option<ServerInfo>,
    /// Its clock.
    pub time: Duration,
    pub mode: Mode,
    pub is_replica: bool,
    pub replicas: Vec<Address>,
    /// How often it has been flushed, as far as it shows.
    pub flushes: u64,
    /// Whether it has ever taken part in moving a slot. If not, one that has left it has lost its keys.
    pub has_migrated: bool,
    pub policy: String,
    version: String,
    port: Option<u16>,
}

/// They are plain commands, since several services allow no `INFO` in a script. Redis 6 takes only
/// one section at a time.
pub fn commands() -> [Command; COMMANDS] {
    [
        Command::new("INFO"),
        Command::new("INFO").arg("commandstats"),
        Command::new("TIME"),
    ]
}

impl Info {
    /// Reads the replies to [`commands`]. `None` if the first is refused.
    pub fn parse(replies: &[Reply]) -> Option<Self> {
        replies.first()?.bytes()?;
        let time = match replies.last()?.items() {
            [seconds, micros] => time_of(seconds, micros),
            _ => None,
        };
        let texts: Vec<_> = replies
            .iter()
            .filter_map(Reply::bytes)
            .map(String::from_utf8_lossy)
            .collect();
        let lines = texts.iter().flat_map(|text| text.lines());
        let fields = Fields(lines.filter_map(|line| line.split_once(':')).collect());
        let replicas = (0..).map_while(|index| fields.get(&format!("slave{index}")));
        Some(Self {
            server: time.and_then(|time| fields.server(time)),
            time: time.unwrap_or_default(),
            mode: match fields.get("redis_mode").or(fields.get("server_mode")) {
                Some("cluster") => Mode::Cluster,
                Some("sentinel") => Mode::Sentinel,
                _ => Mode::Standalone,
            },
            is_replica: matches!(fields.get("role"), Some("slave" | "replica")),
            replicas: replicas.filter_map(replica_address).collect(),
            flushes: fields.calls(&FLUSHES),
            // Before Redis 7.0, all subcommands count as `cluster`.
            has_migrated: fields.calls(&["cluster"]) > 0
                || fields.count(&MIGRATIONS, "calls") > fields.count(&MIGRATIONS, "failed_calls"),
            policy: fields.get("maxmemory_policy").unwrap_or_default().into(),
            version: fields.get("redis_version").unwrap_or_default().into(),
            port: fields.number("tcp_port"),
        })
    }

    /// Whether `address` leads straight to this server, on this machine.
    pub fn is_local(&self, address: &Address) -> bool {
        match address {
            Address::Tcp(_, port) => address.is_on_this_machine() && self.port == Some(*port),
            Address::Unix(_) => true,
        }
    }

    /// Fails unless it is a server that distlock can use in this `mode`.
    pub fn check_kind(&self, mode: Mode) -> Result<()> {
        let major = self
            .version
            .split('.')
            .next()
            .and_then(|major| major.parse().ok());
        let problem = if major.is_some_and(|major: u32| major < OLDEST_VERSION) {
            let version = &self.version;
            format!("it runs Redis {version:?}, and distlock needs Redis 6.0 or later, or Valkey")
        } else if self.mode == Mode::Sentinel {
            "it is a Sentinel; use `redis-sentinel://HOST:PORT/NAME`".into()
        } else if self.mode == Mode::Cluster && mode != Mode::Cluster {
            "it is a node of a Cluster; use `redis-cluster://`".into()
        } else {
            return Ok(());
        };
        Err(Error::Refused(problem))
    }
}

/// The error for a server that may evict any key.
pub fn all_keys_refusal(policy: &str) -> Error {
    Error::Refused(format!(
        "its `maxmemory-policy` is {policy:?}, so it may evict a lock that is held. Set the policy \
         to `noeviction` or `volatile-lru`, or accept that risk with `allow_eviction`"
    ))
}

/// The error for a server that hides who it is.
pub fn unverified_refusal() -> Error {
    Error::Refused(
        "`INFO` does not show its identity and its eviction policy, so a restart could go unnoticed. \
         Add `+info` to the user's ACL, or accept that risk with `allow_unverified`"
            .into(),
    )
}

/// The time in the two numbers that `TIME` gives.
pub fn time_of(seconds: &Reply, micros: &Reply) -> Option<Duration> {
    let (seconds, micros) = (seconds.number::<u32>()?, micros.number::<u32>()?);
    Some(secs(seconds.into()) + Duration::from_micros(micros.into()))
}

/// The value of `name` in a list such as `calls=3,usec=20`.
fn item<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',')
        .find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

fn replica_address(list: &str) -> Option<Address> {
    Some(Address::Tcp(
        item(list, "ip")?.into(),
        item(list, "port")?.parse().ok()?,
    ))
}

struct Fields<'a>(HashMap<&'a str, &'a str>);

impl Fields<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).copied()
    }

    fn number<N: std::str::FromStr>(&self, name: &str) -> Option<N> {
        self.get(name)?.parse().ok()
    }

    /// An id's first 16 hex digits. A proxy may make one up in another form, which is hashed.
    fn id(&self, name: &str) -> Option<u64> {
        let id = self.get(name).filter(|id| !id.is_empty())?;
        let start = id
            .get(..16)
            .and_then(|start| u64::from_str_radix(start, 16).ok());
        Some(start.unwrap_or_else(|| hash_of(id)))
    }

    fn calls(&self, commands: &[&str]) -> u64 {
        self.count(commands, "calls")
    }

    /// The sum of one of the statistics of `commands`.
    fn count(&self, commands: &[&str], statistic: &str) -> u64 {
        let calls = |command| {
            item(self.get(&format!("cmdstat_{command}"))?, statistic)?
                .parse()
                .ok()
        };
        commands
            .iter()
            .filter_map(calls)
            .fold(0, u64::saturating_add)
    }

    fn server(&self, now: Duration) -> Option<ServerInfo> {
        let identity = Identity {
            process: self.id("run_id")?,
            history: self.id("master_replid").unwrap_or(0),
            swaps: self.calls(&["swapdb"]),
            evictions: self.number("evicted_keys").unwrap_or(0),
        };
        let previous = self.id("master_replid2").filter(|id| *id != 0);
        let uptime = self.number("uptime_in_seconds").unwrap_or(0);
        // A server that counts commands has just counted an `INFO`.
        let has_statistics = self.calls(&["info"]) > 0;
        Some(ServerInfo {
            identity,
            promotion: previous.map(|previous| Promotion {
                previous,
                offset: self.number("second_repl_offset").unwrap_or(0),
            }),
            // The uptime is the difference of two times in whole seconds.
            started: secs(now.as_secs().saturating_sub(uptime) + 1),
            is_untouched: has_statistics
                && self.calls(&FLUSHES) + self.calls(&POSSIBLE_FLUSHES) == 0,
            eviction: match self.get("maxmemory_policy")? {
                "noeviction" => Eviction::Never,
                // Managed services often hide the limit, and always have one.
                policy if policy.starts_with("volatile") => Eviction::Volatile,
                _ if self.get("maxmemory") == Some("0") => Eviction::Never,
                _ => Eviction::AllKeys,
            },
        })
    }
}

/// A number that stands for `name` in a record.
pub fn hash_of(name: &str) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = sha1_smol::Sha1::from(name).digest().bytes();
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn info(text: &str, statistics: &str) -> Info {
        let base = "run_id:00000000000000ff00\r\nuptime_in_seconds:40\r\n";
        let replies = [
            format!("{base}{text}"),
            format!("cmdstat_info:calls=1\r\n{statistics}"),
        ];
        let [general, statistics] = replies.map(|text| Reply::Bytes(text.into()));
        let time = Reply::Array(vec![Reply::Integer(100), Reply::Integer(0)]);
        Info::parse(&[general, statistics, time]).unwrap()
    }

    #[test]
    fn an_old_server_is_refused_with_its_version() {
        let error = info("redis_version:5.0.14", "").check_kind(Mode::Standalone);
        assert_matches!(error, Err(Error::Refused(why)) if why.contains("5.0.14"));
        assert_eq!(
            info("redis_version:6.0.16", "").check_kind(Mode::Standalone),
            Ok(())
        );
    }

    #[test]
    fn a_server_with_no_policy_is_not_verified() {
        assert_eq!(info("", "").server, None);
    }

    #[test]
    fn any_sign_of_a_flush_counts() {
        let server = |statistics| {
            info("maxmemory_policy:noeviction", statistics)
                .server
                .unwrap()
        };
        assert!(server("cmdstat_config|get:calls=9").is_untouched);
        assert_eq!(server("").started, secs(61));
        for command in FLUSHES.iter().chain(&POSSIBLE_FLUSHES) {
            let statistics = format!("cmdstat_{command}:calls=1,usec=5");
            let server = info("maxmemory_policy:noeviction", &statistics).server;
            assert!(!server.unwrap().is_untouched, "{command}");
        }
    }
}
