//! A request handler passes its lock to a worker, as a word in a message.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::Ticket;
use distlock::prelude::*;

#[tokio::main]
async fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = distlock::connect(&url).await?;

    let guard = locks.lock("example:order:42").await?;
    let message = guard.into_ticket().await?.to_string();

    // The rest could be another process.
    let ticket: Ticket = message.parse()?;
    let guard = locks.redeem(&ticket).await?;
    println!(
        "the worker has {}, with fence {}",
        guard.name(),
        guard.fence()
    );
    if let Err(error) = locks.redeem(&ticket).await {
        println!("a second worker is told: {error}");
    }
    guard.unlock().await
}
