//! The control: `SET NX PX`, and compare-and-delete. It trusts its lease, as its users do.

use std::cell::Cell;
use std::time::{Duration, Instant};

use lock_core::{millis, secs};
use lock_protocol::Address;
use lock_testkit::history::{Access, Fact};
use lock_testkit::workload::Recorder;
use redis::{Cmd, FromRedisValue, cmd};
use tokio::time::{sleep, timeout};

use crate::client::NAMES;

const LEASE: Duration = secs(3);
/// What it counts on, with a margin as wide as anyone could ask.
const VALIDITY: Duration = millis(2700);
const RELEASE: &str =
    "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('del', KEYS[1]) end";

pub struct Recipe {
    client: redis::Client,
    random: fastrand::Rng,
}

impl Recipe {
    pub fn new(server: &Address, seed: u64) -> Self {
        Self {
            client: redis::Client::open(format!("redis://{server}")).expect("a URL"),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub async fn run(mut self, recorder: &Recorder, is_calm: &Cell<bool>) {
        while !is_calm.get() {
            let (name, token) = (self.random.choice(NAMES).unwrap(), self.random.u64(..));
            let mut set = cmd("SET");
            set.arg((name, token, "NX", "PX", LEASE.as_millis() as u64));
            let sent = Instant::now();
            if self.send(&set).await == Some(true) {
                let remaining = || VALIDITY.saturating_sub(sent.elapsed());
                let hold = recorder.acquired(vec![name.into()], Access::Exclusive, None, remaining);
                recorder.note(Fact::Read(hold));
                sleep(millis(self.random.u64(1000..2000))).await;
                recorder.note(Fact::Wrote(hold));
                recorder.note(Fact::Leaving(hold));
                let release = (RELEASE, 1, name, token);
                self.send::<()>(cmd("EVAL").arg(release)).await;
            }
            sleep(millis(100)).await;
        }
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let call = async {
            let mut connection = self.client.get_multiplexed_async_connection().await?;
            command.query_async(&mut connection).await
        };
        timeout(secs(1), call).await.ok()?.ok()
    }
}
