//! What this process uses.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;

pub fn resident_bytes() -> Result<usize> {
    let stats = memory_stats::memory_stats().context("this system does not tell memory use")?;
    Ok(stats.physical_mem)
}

/// Of all its threads, in the kernel too.
pub fn processor_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

/// Raises the limit on open files, which is often 1,024.
pub fn allow_open_files(count: usize) -> Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let count = count.try_into()?;
    ensure!(
        hard >= count,
        "this needs {count} open files, and `ulimit -Hn` is {hard}"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft.max(count), hard)?)
}
