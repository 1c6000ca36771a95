//! The server's clock moves on while a script runs, which the memory store has no way to show.

use lock_core::store::{About, Approach, Event, Fence, Name, Op, Request, Role, Stake, Token};
use lock_core::time::Moment;
use lock_core::{Access, millis};
use lock_testkit::servers::Server;
use lock_testkit::{Link, eventually};

use crate::player::open;
use crate::support::{Driver, RedisRs};

/// Enough for the largest calls. With long names, one of those takes several milliseconds.
const NAMES: u64 = 1500;

fn take_and_renew(serial: u64) -> [Request; 2] {
    let stake = |count| Stake {
        access: Access::Exclusive,
        seats: None,
        reservation: None,
        about: About {
            count,
            thread: "".into(),
            label: None,
        },
    };
    let acquire = Op::Acquire {
        lease: millis(1),
        approach: Approach::Try,
        stake: stake(1),
        ballot: None,
    };
    let renew = Op::Renew {
        lease: millis(4),
        fence: Fence(0),
        stake: stake(2),
        refill: false,
    };
    [acquire, renew].map(|op| Request {
        name: Name::new(&format!("{serial:04000}")).unwrap(),
        token: Token { client: 1, serial },
        sent: Moment::START,
        tag: 0,
        op,
    })
}

#[tokio::test]
async fn a_lock_expires_though_its_renewal_came_late_in_a_long_call() {
    let server = Server::start();
    let source = RedisRs::source(&server.url(), &Link::new());
    let (store, mut events, _running) = open(&source, source.clock(), "lock:", Role::Sole).await;
    store.send(&mut (0..NAMES).flat_map(take_and_renew).collect());
    for _ in 0..2 * NAMES {
        while !matches!(events.recv().await.unwrap(), Event::Answer(..)) {}
    }
    eventually("every lock expires", async || {
        server.keys("lock:0").is_empty()
    })
    .await;
}
