use tempfile::TempDir;

use super::{Server, partition, start_many, wait_until};

const SERVERS: usize = 2;
const SENTINELS: usize = 3;

/// A primary, a replica and three Sentinels, which know the primary as `main`.
#[derive(Debug)]
pub struct SentinelSet {
    /// The Sentinels. They go first, so that they see nothing fail.
    pub sentinels: Vec<Server>,
    /// The first primary, and then its replica.
    pub servers: Vec<Server>,
}

impl SentinelSet {
    /// Starts them. The Sentinels take a server for dead after `down_after_ms` of silence.
    pub fn start(down_after_ms: u32) -> Self {
        let users = partition::users(SERVERS + SENTINELS);
        let servers = start_many(SERVERS, |index| {
            Server::start_with(&format!("{users}{}", partition::replica_login(index)))
        });
        servers[1].replicate(&servers[0]);
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds main {down_after_ms}\n\
             sentinel failover-timeout main 3000",
            servers[0].port()
        );
        let sentinels = start_many(SENTINELS, |index| {
            let login = partition::sentinel_login(SERVERS + index);
            let config = format!("{users}{config}\n{login}");
            Server::start_sentinel_in(TempDir::new().expect("a folder"), &config)
        });
        wait_until("the Sentinels know each other and the replica", || {
            let knows_all = |status: String| status.contains("slaves=1,sentinels=3");
            sentinels
                .iter()
                .all(|sentinel| sentinel.info("master0").is_some_and(knows_all))
        });
        Self { sentinels, servers }
    }

    /// Makes the first attempt at an unplanned failover succeed. The second comes seconds later.
    pub fn agree_on_a_leader(&self) {
        // A replica is passed over if its last `INFO` is 5 s old. Redis 6 has no such setting.
        for sentinel in &self.sentinels {
            let _ = sentinel.try_call::<()>("SENTINEL DEBUG INFO-PERIOD 2000");
        }
        // These still vote, and never stand for election.
        for sentinel in &self.sentinels[1..] {
            sentinel.call::<()>("SENTINEL SET main quorum 4");
        }
    }

    /// Cuts `group`, of servers and Sentinels, off from the rest until [`heal`](Self::heal).
    /// Clients still reach them all.
    pub fn isolate(&self, group: &[&Server]) {
        partition::cut(&self.all(), group);
    }

    /// Lets all of them reach each other again.
    pub fn heal(&self) {
        partition::heal(&self.all());
    }

    fn all(&self) -> Vec<&Server> {
        self.servers.iter().chain(&self.sentinels).collect()
    }

    /// The `redis-sentinel://` URL.
    pub fn url(&self) -> String {
        let addresses: Vec<_> = self
            .sentinels
            .iter()
            .map(|s| s.address().to_string())
            .collect();
        format!("redis-sentinel://{}/main", addresses.join(","))
    }

    /// Whether every Sentinel that is up names `server` as the primary.
    pub fn is_primary(&self, server: &Server) -> bool {
        self.sentinels
            .iter()
            .filter(|sentinel| sentinel.is_up())
            .all(|sentinel| {
                let (_, port): (String, u16) =
                    sentinel.call("SENTINEL GET-MASTER-ADDR-BY-NAME main");
                port == server.port()
            })
    }

    /// Asks for a planned failover, and blocks until `successor` is the primary.
    pub fn fail_over_to(&self, successor: &Server) {
        wait_until("the Sentinels accept the failover", || {
            self.sentinels[0]
                .try_call::<()>("SENTINEL FAILOVER main")
                .is_ok()
        });
        wait_until("the replica is the primary", || self.is_primary(successor));
    }
}
