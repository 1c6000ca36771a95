//! The conformance cases. [`conformance!`](crate::conformance) runs them all.
//!
//! A case is documented by its name.
#![allow(missing_docs)]

pub mod cancellation;
pub mod classic;
pub mod crowds;
pub mod fairness;
pub mod faults;
pub mod holding;
pub mod inspection;
pub mod leaders;
pub mod limits;
pub mod load;
pub mod many;
pub mod model;
pub mod periods;
pub mod permits;
pub mod process;
pub mod processes;
pub mod readers;
pub mod reentry;
pub mod tickets;

use std::time::Duration;

use lock_core::{
    Access, DistributedLock, DistributedLockExt, Error, Guard, Options, Result, Ticket,
};
use tokio::task::JoinHandle;

use crate::{Client, Rig, Scene, soon};

/// Has `client` wait for `name` in a task of its own.
fn wait_in_task(client: &Client, name: &str) -> JoinHandle<Result<Guard>> {
    spawn_waiter(client, name, Access::Exclusive)
}

fn spawn_waiter(client: &Client, name: &str, access: Access) -> JoinHandle<Result<Guard>> {
    let (client, name, mut options) = (client.clone(), name.to_owned(), Options::default());
    (options.access, options.wait) = (access, Some(lock_core::secs(60)));
    tokio::spawn(async move { client.acquire(&name, options).await })
}

/// Waits until the queue has `count` places, and the clients that come `next` have seen that. On a
/// quorum, only that ranks them behind it for sure.
async fn queue_is_ahead_of<R: Rig>(scene: &Scene<R>, count: usize, next: &[&Client]) {
    for client in next {
        scene.queue_reaches(&***client, count).await;
    }
}

async fn is_busy(locks: &dyn DistributedLock, name: &str) -> bool {
    !was_free(locks.try_lock(name).await).await
}

async fn can_read(locks: &dyn DistributedLock, name: &str) -> bool {
    was_free(locks.read(name).if_free().await).await
}

async fn was_free(tried: Result<Option<Guard>>) -> bool {
    let Some(guard) = tried.unwrap() else {
        return false;
    };
    guard.unlock().await.unwrap();
    true
}

/// Takes the lock as soon as it can be had, and releases it.
async fn becomes_free(locks: &dyn DistributedLock, name: &str) {
    let guard = soon("the lock is free", locks.lock(name)).await.unwrap();
    guard.unlock().await.unwrap();
}

/// What is left of the lease of a held lock, on the server.
async fn time_left(locks: &dyn DistributedLock, name: &str) -> Duration {
    let info = locks.info(name).await.unwrap().unwrap();
    info.time_left.unwrap()
}

async fn ticket_for(locks: &dyn DistributedLock, names: &[String]) -> Ticket {
    let guard = locks.lock_all(names).await.unwrap();
    guard.into_ticket().await.unwrap()
}

fn is_lost<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Lost { .. }))
}

fn is_timeout<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Timeout { .. }))
}
