use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;

use lock_core::secs;
use lock_protocol::Address;
use parking_lot::Mutex;
use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use super::host::Running;
use super::wait_until;

const CONFIG_FILE: &str = "server.conf";

/// A loopback port that no other test takes, even while its server is down.
#[derive(Debug)]
pub struct Port {
    /// The number.
    pub number: u16,
    /// Test processes keep out of each other's way by holding the UDP port of the same number.
    _claim: UdpSocket,
}

impl Port {
    /// Finds a free one, below the range from which the system picks clients' ports.
    pub fn reserve() -> Self {
        Self::candidates()
            .find_map(Self::claim)
            .expect("a free port")
    }

    /// Finds one for a Cluster node, and the one for its bus, which Redis 6 puts 10,000 higher.
    pub fn reserve_with_bus() -> (Self, Self) {
        let both = |number| Some((Self::claim(number)?, Self::claim(number + 10_000)?));
        let mut numbers = Self::candidates().filter(|number| *number < 22_000);
        numbers.find_map(both).expect("two free ports")
    }

    fn candidates() -> impl Iterator<Item = u16> {
        std::iter::repeat_with(|| fastrand::u16(10_000..26_000)).take(1000)
    }

    fn claim(number: u16) -> Option<Self> {
        // A client outlives its test while it owes a release, and must not find another's server.
        static TRIED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
        TRIED.lock().insert(number).then_some(())?;
        let _claim = UdpSocket::bind(("127.0.0.1", number)).ok()?;
        TcpListener::bind(("127.0.0.1", number)).ok()?;
        // A process that is just being started can keep that listener open.
        TcpStream::connect(("127.0.0.1", number)).err()?;
        Some(Self { number, _claim })
    }
}

/// One Redis or Valkey server.
#[derive(Debug)]
pub struct Server {
    running: Mutex<Option<Running>>,
    args: Vec<String>,
    first_config: String,
    port: Port,
    folder: TempDir,
}

impl Server {
    /// Starts a server that stores nothing on disk.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Starts a server with more lines in its configuration file. `{dir}` stands for its folder.
    pub fn start_with(config: &str) -> Self {
        Self::start_in(TempDir::new().expect("a folder"), config)
    }

    /// The same, in a folder that has files for it.
    pub fn start_in(folder: TempDir, config: &str) -> Self {
        Self::start_on(Port::reserve(), folder, config)
    }

    /// The same, on a port that was reserved for it.
    pub fn start_on(port: Port, folder: TempDir, config: &str) -> Self {
        let config = format!("save \"\"\nrepl-diskless-sync-delay 0\n{config}");
        Self::launch(port, folder, &config, &[])
    }

    /// Starts a Sentinel, in a folder that may have files for it.
    pub fn start_sentinel_in(folder: TempDir, config: &str) -> Self {
        Self::launch(Port::reserve(), folder, config, &["--sentinel"])
    }

    fn launch(port: Port, folder: TempDir, config: &str, flags: &[&str]) -> Self {
        let file = folder.path().join(CONFIG_FILE);
        let common = format!(
            "bind 127.0.0.1\nport {}\ndir {{dir}}\nlogfile {{dir}}/log",
            port.number
        );
        let config =
            format!("{common}\n{config}\n").replace("{dir}", &folder.path().to_string_lossy());
        std::fs::write(&file, &config).expect("a configuration file");
        let mut args = vec![file.to_string_lossy().into_owned()];
        args.extend(flags.iter().map(ToString::to_string));
        let server = Self {
            running: Mutex::default(),
            args,
            first_config: config,
            port,
            folder,
        };
        server.revive();
        server
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Its address.
    pub fn address(&self) -> Address {
        Address::Tcp("127.0.0.1".into(), self.port())
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The folder that has its configuration, its log and its data.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Kills it, with no chance to save anything.
    pub fn crash(&self) {
        *self.running.lock() = None;
    }

    /// Starts it after a [`crash`](Self::crash), on the same port and with what it had saved.
    pub fn revive(&self) {
        *self.running.lock() = Some(Running::start(self.folder(), &self.args));
        wait_until(&format!("{} answers", self.address()), || {
            let answer = self.try_call::<()>("PING");
            answer.is_ok() || answer.is_err_and(|error| error.code() == Some("NOAUTH"))
        });
    }

    /// A crash, and then a start.
    pub fn restart(&self) {
        self.crash();
        self.revive();
    }

    /// A restart that forgets what it has written to its configuration file, as in a container.
    pub fn restart_from_first_config(&self) {
        self.crash();
        std::fs::write(self.folder().join(CONFIG_FILE), &self.first_config)
            .expect("a configuration file");
        self.revive();
    }

    /// Whether it has been started and has not crashed.
    pub fn is_up(&self) -> bool {
        self.running.lock().is_some()
    }

    /// Stops it in its tracks. Its connections stay open.
    pub fn freeze(&self) {
        self.running
            .lock()
            .iter()
            .for_each(|running| running.set_frozen(true));
    }

    /// Lets it go on after a [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.running
            .lock()
            .iter()
            .for_each(|running| running.set_frozen(false));
    }

    /// Sends one command, given as words with spaces between them.
    pub fn call<T: FromRedisValue>(&self, command: &str) -> T {
        let result = self.try_call(command);
        result.unwrap_or_else(|error| panic!("{command} failed on {}: {error}", self.address()))
    }

    /// The same, for a command that may fail.
    pub fn try_call<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        self.send(command.split_whitespace().collect::<Vec<_>>())
    }

    /// Sends one command, given as its parts.
    pub fn send<T: FromRedisValue>(&self, parts: impl ToRedisArgs) -> RedisResult<T> {
        redis::Cmd::new().arg(parts).query(&mut self.connect()?)
    }

    /// Sends a command until it succeeds. A Sentinel closes a server's connections when it changes
    /// its role.
    pub fn insist<T: FromRedisValue>(&self, command: &str) -> T {
        let mut reply = None;
        wait_until(&format!("{} accepts {command}", self.address()), || {
            reply = self.try_call(command).ok();
            reply.is_some()
        });
        reply.expect("it was waited for")
    }

    /// Sends many commands in one pipeline, each as words with spaces between them.
    pub fn call_all<T: FromRedisValue>(&self, commands: impl Iterator<Item = String>) -> Vec<T> {
        let mut pipeline = redis::pipe();
        for command in commands {
            let words: Vec<_> = command.split_whitespace().collect();
            pipeline.add_command(redis::Cmd::new()).arg(words);
        }
        let replies = self.connect().and_then(|mut to| pipeline.query(&mut to));
        replies.unwrap_or_else(|error| panic!("a pipeline failed on {}: {error}", self.address()))
    }

    fn connect(&self) -> RedisResult<redis::Connection> {
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(secs(10))?;
        connection.set_read_timeout(Some(secs(10)))?;
        Ok(connection)
    }

    /// One field of `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_call("INFO all").ok()?;
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(name, _)| *name == field)
            .map(|(_, value)| value.into())
    }

    /// Its keys that contain `text`, which has no pattern characters.
    pub fn keys(&self, text: &str) -> Vec<Vec<u8>> {
        self.insist(&format!("KEYS *{text}*"))
    }

    /// The same, as text.
    pub fn traces(&self, text: &str) -> Vec<String> {
        let keys = self.keys(text);
        keys.iter()
            .map(|key| key.escape_ascii().to_string())
            .collect()
    }

    /// Makes it a replica of `primary`, and blocks until it has caught up.
    pub fn replicate(&self, primary: &Self) {
        self.call::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port()));
        self.catch_up_with(primary);
    }

    /// Whether it answers, and says that it is a primary.
    pub fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    /// Blocks until this replica has everything that `primary` has now.
    pub fn catch_up_with(&self, primary: &Self) {
        // A write that changes no key, since a new replica is sent nothing until there is one.
        primary.call::<()>("EVAL redis.call('publish','-','-') 0");
        let offset = |server: &Self| server.info("master_repl_offset")?.parse::<u64>().ok();
        let wanted = offset(primary);
        wait_until("the replica has caught up", || {
            self.info("master_link_status").as_deref() == Some("up") && offset(self) >= wanted
        });
    }
}
