//! Contention, re-entry and fences, on `memory://` or on the URL given as the first argument.

use std::process::ExitCode;

use distlock::Result;
use distlock::prelude::*;

const ORDER: &str = "quickstart:order:42";

#[tokio::main]
async fn main() -> ExitCode {
    let url = std::env::args().nth(1);
    match tour(url.as_deref().unwrap_or("memory://")).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn tour(url: &str) -> Result<()> {
    let locks = distlock::connect(url).await?;

    println!("Contention: three workers want one order, and get it in turn with rising fences.");
    let worker = async |number: u32| {
        let guard = locks.lock(ORDER).await?;
        println!("  worker {number} has it, fence {}", guard.fence());
        tokio::time::sleep(millis(100)).await;
        guard.unlock().await
    };
    tokio::try_join!(worker(1), worker(2), worker(3))?;

    println!("Re-entry: a helper takes the lock that its caller holds.");
    let handle = locks.with_lock(ORDER, async |guard| {
        println!(
            "  caller: count {}, fence {}",
            guard.hold_count(),
            guard.fence()
        );
        helper(&locks).await
    });
    handle.await??;

    println!("Fencing: a holder stalls past its lease, and the next one outranks it.");
    let stalled = locks.lock(ORDER).lease(millis(200)).renew(false).await?;
    let next = locks.lock(ORDER).await?;
    for (who, guard) in [("stalled", &stalled), ("next   ", &next)] {
        println!(
            "  {who}: fence {}, held: {}",
            guard.fence(),
            guard.is_held()
        );
    }
    next.unlock().await
}

async fn helper(locks: &dyn DistributedLock) -> Result<()> {
    let guard = locks.lock(ORDER).await?;
    println!(
        "  helper: count {}, fence {}",
        guard.hold_count(),
        guard.fence()
    );
    guard.unlock().await
}
