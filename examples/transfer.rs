//! Two transfers name their accounts in opposite orders, and do not deadlock.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::prelude::*;

#[tokio::main]
async fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = distlock::connect(&url).await?;

    let transfer = async |from: u32, to: u32| {
        let accounts = [from, to].map(|number| format!("example:account:{number}"));
        let moved = locks.lock_all(accounts).run(async |guard| {
            println!("from {from} to {to}, with fence {}", guard.fence());
        });
        moved.await
    };
    tokio::try_join!(transfer(1, 2), transfer(2, 1))?;
    Ok(())
}
