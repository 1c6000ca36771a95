//! What the engine asks, and when, given what it is told.

mod exits;
mod grants;
mod passing;
mod renewals;
mod trust;
mod waiters;

use std::time::Duration;

use futures_util::FutureExt;
use lock_core::store::{
    Approach, Event, Fence, Name, Notice, Op, Outcome, Request, Snapshot, Stored, Token,
};
use lock_core::time::SimulatedTime;
use lock_core::{
    Config, DistributedLock, DistributedLockExt, Engine, Error, Guard, Result, Retry, millis, secs,
};

use crate::puppet::{CLIENT, Call, Puppet, RIVAL, busy, outage, pass, settle};

const GRANTED: Outcome = Outcome::Granted(Fence(1));

async fn connect() -> (Puppet, Engine) {
    let server = Puppet::new("the server");
    let locks = Engine::connect(&server, Config::default()).await.unwrap();
    // No real request is made at the very start of its clock.
    pass(secs(1)).await;
    (server, locks)
}

/// Grants the one request of `call`.
async fn granted(server: &Puppet, call: impl IntoFuture<Output = Result<Guard>>) -> Guard {
    let call = Call::start(call);
    let [asked] = server.gets();
    server.answer(&asked, GRANTED).await;
    call.result().unwrap()
}

/// Turns down the one request that there is.
async fn turned_down(server: &Puppet) -> Request {
    let [asked] = server.gets();
    server.answer(&asked, busy()).await;
    asked
}

/// Hands the lock to the place that `refresh` refreshed.
async fn hand_over(server: &Puppet, refresh: &Request, lease: Duration) {
    let (fence, sent) = (Fence(1), refresh.sent);
    let notice = Notice::Granted { fence, lease, sent };
    let event = Event::Notice(refresh.name.clone(), refresh.token, notice);
    server.tell(event).await;
}

fn is_release(request: &Request) -> bool {
    matches!(request.op, Op::Release(None))
}

fn is_acquisition(request: &Request) -> bool {
    matches!(request.op, Op::Acquire { .. })
}

fn is_timeout<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Timeout { .. }))
}
