//! Three jobs share four GPUs.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::prelude::*;

#[tokio::main]
async fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = distlock::connect(&url).await?;

    let gpus = locks.semaphore("example:gpu", 4);
    let job = async |name: &str, count: u32| {
        let permits = gpus.acquire(count).await?;
        println!("{name} starts on {count}");
        tokio::time::sleep(millis(100)).await;
        println!("{name} ends");
        permits.unlock().await
    };
    tokio::try_join!(job("training", 2), job("evaluation", 2), job("render", 3))?;
    Ok(())
}
