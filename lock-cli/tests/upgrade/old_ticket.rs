//! `old-ticket NAME exclusive|shared|PERMITS` takes a lock, and prints its fence and a ticket for it.
//!
//! This is no module of the tests: `scripts/build-0.1` compiles it against release 0.1.

use distlock::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, name, access] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("it takes a name and an access".into());
    };
    let locks = distlock::connect(&std::env::var("DISTLOCK_URL")?).await?;
    let request = match access.as_str() {
        "exclusive" => locks.lock(name),
        "shared" => locks.read(name),
        permits => locks.semaphore(name, permits.parse()?).acquire(1),
    };
    let guard = request.lease(secs(600)).await?;
    println!("{} {}", guard.fence(), guard.into_ticket().await?);
    Ok(())
}
