//! Readers share a catalog, and a writer becomes one of them.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::prelude::*;

#[tokio::main]
async fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = distlock::connect(&url).await?;

    let mut writer = locks.lock("example:catalog").await?;
    let reader = locks.read("example:catalog").if_free().await?;
    println!("can read beside a writer: {}", reader.is_some());

    writer.downgrade().await?;
    let reader = locks.read("example:catalog").await?;
    println!(
        "two readers, with fences {} and {}",
        writer.fence(),
        reader.fence()
    );
    let next = locks.try_lock("example:catalog").await?;
    println!("can write beside readers: {}", next.is_some());
    Ok(())
}
