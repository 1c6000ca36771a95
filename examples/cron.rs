//! Three replicas have a job due, and one of them runs it.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::prelude::*;

#[tokio::main]
async fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = distlock::connect(&url).await?;

    for replica in 1..=3 {
        let report = locks.once_per("example:report", secs(3600), async |_| "sent the report");
        let outcome = report.await?.unwrap_or("skipped this hour");
        println!("replica {replica} {outcome}");
    }
    Ok(())
}
