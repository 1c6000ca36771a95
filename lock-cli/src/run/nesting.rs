//! Re-entry from a `distlock run` inside another.
//!
//! Each run adds its process id and its fence to a variable, and an inner run asks the server
//! whether one of those holds its lock. So the variable needs no name, URL or prefix, and a run
//! that uses another server, or has outlived the outer one, finds no match and queues like anyone
//! else.

use std::fmt;

use distlock::{Access, ClientHold, DistributedLock, Holder};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::args::Run;
use crate::exit::Failure;

/// The variable that has the holds, as `PID:FENCE` with commas between.
pub const VARIABLE: &str = "DISTLOCK_HOLDS";
/// Other clients see a fence without this many of its last bits.
const HIDDEN_BITS: u32 = 10;

/// The holds of the runs that a process is inside.
pub struct Holds(Vec<Hold>);

struct Hold {
    pid: u32,
    fence: u64,
}

impl Holds {
    /// Those of this process, whose runs are still alive.
    pub fn inherited() -> Self {
        let text = std::env::var(VARIABLE).unwrap_or_default();
        Self(
            text.split(',')
                .filter_map(Hold::parse)
                .filter(Hold::is_alive)
                .collect(),
        )
    }

    /// Adds the hold that this process has.
    pub fn with(mut self, fence: u64) -> Self {
        let pid = std::process::id();
        self.0.push(Hold { pid, fence });
        self
    }

    /// The fence of the hold that `args` re-enters. It is an error if `args` would wait for it.
    pub async fn reenter(
        &self,
        locks: &dyn DistributedLock,
        args: &Run,
    ) -> Result<Option<u64>, Failure> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let holders = locks.info(&args.name).await?.map(|lock| lock.holders);
        let outer: Vec<(u64, Access)> = holders
            .iter()
            .flatten()
            .filter_map(|holder| self.find(holder))
            .collect();
        let Some(&(fence, held)) = outer.first() else {
            return Ok(None);
        };
        let problem = match (held, args.access()) {
            _ if args.once_per.is_some() => {
                "already, so --once-per cannot start a period; give it to the outer run"
            }
            (Access::Exclusive, Access::Exclusive | Access::Shared)
            | (Access::Shared, Access::Shared) => return Ok(Some(fence)),
            (Access::Permits { of, .. }, Access::Permits { .. }) if outer.len() < of as usize => {
                return Ok(None);
            }
            (Access::Permits { .. }, Access::Permits { .. }) => {
                "with every permit, so this run would wait for itself"
            }
            (Access::Shared, Access::Exclusive) => {
                "with --shared, so this run would wait for itself; drop --shared from the outer run"
            }
            _ => "in another way, so this run would wait for itself; permits go only with permits",
        };
        Err(Failure::Usage(format!(
            "an outer run holds {:?} {problem}",
            args.name
        )))
    }

    /// The whole fence and the access of `holder`, if it is one of these. What a hold leaves behind,
    /// such as a finished period, protects nothing and is not re-entered.
    fn find(&self, holder: &Holder) -> Option<(u64, Access)> {
        let Holder::Client(seen) = holder else {
            return None;
        };
        Some((self.0.iter().find(|hold| hold.is(seen))?.fence, seen.access))
    }
}

impl fmt::Display for Holds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holds = self
            .0
            .iter()
            .map(|hold| format!("{}:{}", hold.pid, hold.fence));
        f.write_str(&holds.collect::<Vec<_>>().join(","))
    }
}

impl Hold {
    fn parse(text: &str) -> Option<Self> {
        let (pid, fence) = text.split_once(':')?;
        Some(Self {
            pid: pid.parse().ok()?,
            fence: fence.parse().ok()?,
        })
    }

    /// A hold can outlast its run, after a crash or with `--once-per`, and then protects nothing.
    fn is_alive(&self) -> bool {
        let pid = self.pid.try_into().ok().and_then(Pid::from_raw);
        pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
    }

    fn is(&self, seen: &ClientHold) -> bool {
        self.pid == seen.pid && self.fence >> HIDDEN_BITS == seen.fence >> HIDDEN_BITS
    }
}
