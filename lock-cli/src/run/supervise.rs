//! Lets the command run for as long as the lock is held, and no longer.

use std::process::Command;
use std::time::Duration;

use distlock::{Guard, millis, secs};
use lock_core::time::uptime;
use nix::sys::signal::SigSet;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::sleep;

use super::countdown::{Countdown, PATIENCE, Standing};
use super::job::Job;
use super::signals::Signals;
use super::watchdog::Watchdog;
use crate::exit::{Exit, Failure};

/// Nothing announces the end of a process group, so it is looked for this often.
const POLL: Duration = millis(5);
/// How long to wait for a group to die of KILL. A process that is stuck in the kernel never does.
const LAST_WAIT: Duration = secs(1);

/// A command that has started under a guard.
pub struct Supervisor<'a> {
    guard: &'a Guard,
    job: Job,
    countdown: Countdown,
    watchdog: Watchdog,
    /// Tells of changes in this process's children.
    children: unix::Signal,
}

impl<'a> Supervisor<'a> {
    /// Starts `command` with the signal `mask`. If this fails, none of the command has run.
    pub fn start(
        command: Command,
        guard: &'a Guard,
        lease: Duration,
        mask: SigSet,
    ) -> Result<Self, Failure> {
        let children = unix::signal(SignalKind::child())
            .map_err(|error| Failure::System("catch signals", error))?;
        let countdown = Countdown::start(uptime(), guard.remaining(), lease);
        let watchdog = Watchdog::start(countdown.kill_at())
            .map_err(|error| Failure::System("start the watchdog", error))?;
        if !guard.is_held() {
            return Err(lost(guard, "was lost before the command could start"));
        }
        let job = Job::start(command, mask, &watchdog)?;
        Ok(Self {
            guard,
            job,
            countdown,
            watchdog,
            children,
        })
    }

    /// Waits until the command is gone. It prints nothing, since a full pipe must not delay a KILL.
    pub async fn see_through(self, signals: &mut Signals) -> Result<Exit, Failure> {
        let Self {
            guard,
            mut job,
            mut countdown,
            watchdog,
            mut children,
        } = self;
        // When the children of a command that a signal has killed have had their time.
        let mut patience_ends = None;
        let ending = loop {
            let pause = patience_ends.map_or(countdown.pause(uptime()), |_| POLL);
            let signal = tokio::select! {
                signal = signals.next() => Some(signal),
                _ = children.recv() => None,
                () = guard.lost() => None,
                () = sleep(pause) => None,
            };
            match (countdown.update(uptime(), guard.remaining()), job.reap()) {
                (Standing::Over, _) => {
                    break Err(lost(guard, "was lost, so the command was stopped"));
                }
                (Standing::Safe, Some(Exit::Signal(_)))
                    if !job.is_gone()
                        && uptime() < *patience_ends.get_or_insert(uptime() + PATIENCE) =>
                {
                    watchdog.postpone(countdown.kill_at());
                }
                (_, Some(exit)) => break Ok(exit),
                (Standing::Ending, None) => {
                    break Err(lost(
                        guard,
                        "was lost, since it could not be renewed in time, so the command was stopped",
                    ));
                }
                (Standing::Safe, None) => watchdog.postpone(countdown.kill_at()),
            }
            if let Some(signal) = signal {
                job.relay(signal);
            }
        };

        let kill_at = countdown
            .kill_at()
            .min(patience_ends.unwrap_or(uptime() + PATIENCE));
        watchdog.postpone(kill_at);
        if ending.is_err() && uptime() < kill_at {
            job.signal(Signal::TERM);
            job.signal(Signal::CONT);
        }
        // A shell that is killed leaves its children at work, and they need the lock until they are
        // gone.
        if !matches!(ending, Ok(Exit::Status(_))) && !is_gone_by(&mut job, kill_at).await {
            job.signal(Signal::KILL);
            is_gone_by(&mut job, uptime() + LAST_WAIT).await;
        }
        job.finish();
        ending
    }
}

fn lost(guard: &Guard, how: &str) -> Failure {
    Failure::Lost(format!("lock {:?} {how}", guard.name()))
}

async fn is_gone_by(job: &mut Job, deadline: Duration) -> bool {
    while !job.is_gone() {
        let Some(left) = deadline.checked_sub(uptime()) else {
            return false;
        };
        sleep(left.min(POLL)).await;
    }
    true
}
