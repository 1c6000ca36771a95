//! Very many locks, held for some leases. The turn's window is the lease.
//!
//! A process of its own holds them, since this one has freed memory that they would reuse unseen.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use distlock::{Config, DistributedLockExt, Error, Guard, secs};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Turn;
use crate::metric::{Metric, Sample};
use crate::process::resident_bytes;

const LEASES: u32 = 3;
/// distlock renews after a third of the lease.
const RENEWALS_PER_LEASE: u32 = 3;
/// The locks and the lease of a quick run. A shorter lease would not ride out a busy machine.
const QUICK: (usize, Duration) = (5000, secs(1));
/// Few enough that the calls themselves take no memory to speak of.
const CALLS_AT_ONCE: usize = 256;

/// What the holding process is told, as JSON after `--hold`.
#[derive(Serialize, Deserialize)]
struct Order {
    url: String,
    stem: String,
    locks: usize,
    lease: Duration,
}

/// What it prints last.
#[derive(Serialize, Deserialize)]
struct Outcome {
    lost: usize,
    bytes: usize,
}

impl Turn<'_> {
    pub(super) fn held(&self, locks: usize) -> Result<Sample> {
        let (locks, lease) = if self.is_quick {
            QUICK
        } else {
            (locks, self.window)
        };
        let order = Order {
            url: self.subject.distlock_url(self.site),
            stem: self.stem.clone(),
            locks,
            lease,
        };
        let mut holder = Command::new(std::env::current_exe()?)
            .args(["--hold", &serde_json::to_string(&order)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(holder.stdout.take().context("no pipe")?).lines();
        lines.next().context("the holder did not get its locks")??;

        let calls_before = self.site.script_calls()?;
        std::thread::sleep(LEASES * lease);
        let calls = self.site.script_calls()? - calls_before;

        // Waiting closes its input, which tells it to let go.
        ensure!(holder.wait()?.success(), "the holder failed");
        let outcome: Outcome = serde_json::from_str(&lines.next().context("no outcome")??)?;
        Ok(vec![
            (Metric::Locks, locks as f64),
            (Metric::Lease, lease.as_secs_f64()),
            (Metric::Lost, outcome.lost as f64),
            (Metric::BytesPerLock, outcome.bytes as f64 / locks as f64),
            (
                Metric::CallsPerRound,
                calls as f64 / f64::from(LEASES * RENEWALS_PER_LEASE),
            ),
        ])
    }
}

/// The holding process. It prints a line when it has the locks, and keeps them until its input ends.
#[tokio::main]
pub async fn hold(order: &str) -> Result<()> {
    let order: Order = serde_json::from_str(order)?;
    let locks = distlock::connect_with(&order.url, Config::default().lease(order.lease)).await?;
    locks.lock(&order.stem).await?.unlock().await?;

    let bytes_before = resident_bytes()?;
    let guards: Vec<Guard> = stream::iter(0..order.locks)
        .map(async |index| locks.lock(&format!("{}-{index}", order.stem)).await)
        .buffer_unordered(CALLS_AT_ONCE)
        .try_collect()
        .await?;
    println!("held");
    tokio::task::spawn_blocking(|| io::read_to_string(io::stdin())).await??;
    let bytes = resident_bytes()?.saturating_sub(bytes_before);

    // A release has the server confirm that the hold was still there.
    let mut releases = stream::iter(guards)
        .map(Guard::unlock)
        .buffer_unordered(CALLS_AT_ONCE);
    let mut lost = 0;
    while let Some(release) = releases.next().await {
        match release {
            Err(Error::Lost { .. }) => lost += 1,
            release => release?,
        }
    }
    println!("{}", serde_json::to_string(&Outcome { lost, bytes })?);
    Ok(())
}
