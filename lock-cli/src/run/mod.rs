//! `run`: takes the lock, sees the command through, and releases the lock.

mod acquire;
mod countdown;
mod job;
mod nesting;
mod progress;
pub mod signals;
mod supervise;
mod terminal;
pub mod watchdog;

use std::os::unix::process::CommandExt;
use std::process::Command;

use distlock::prelude::*;
use distlock::{Error, Guard};
use lock_protocol::Target;

use self::acquire::Admission;
use self::nesting::Holds;
use self::signals::Signals;
use self::supervise::Supervisor;
use crate::args::Run;
use crate::exit::{Exit, Failure};
use crate::output::say;
use crate::server::Settings;
use crate::text;

/// Runs the command of `args` under its lock.
pub async fn run(settings: &Settings, args: &Run) -> Result<Exit, Failure> {
    if settings.url.target == Target::Memory {
        return Err(Failure::Usage(format!(
            "{}; use a `redis://` URL",
            text::MEMORY_IS_PRIVATE
        )));
    }
    let mut signals = Signals::catch().map_err(|error| Failure::System("catch signals", error))?;
    let locks = tokio::select! {
        locks = settings.connect() => locks?,
        signal = signals.fatal() => return Ok(Exit::Signal(signal.as_raw())),
    };
    let holds = Holds::inherited();
    let admission = tokio::select! {
        biased;
        signal = signals.fatal() => Err(signal),
        admission = acquire::acquire(&locks, args, &holds) => Ok(admission),
    };
    match admission {
        Ok(Ok(Admission::Held(guard))) => {
            let command = command(args, guard.fence(), &holds.with(guard.fence()));
            let lease = args.lease.unwrap_or(settings.config.lease);
            let ending = match Supervisor::start(command, &guard, lease, signals.original_mask()) {
                Ok(supervisor) => supervisor.see_through(&mut signals).await,
                Err(failure) => {
                    if args.once_per.is_some() {
                        give_period_back(&locks, &guard).await;
                    }
                    Err(failure)
                }
            };
            release(guard, ending).await
        }
        Ok(Ok(Admission::Reentered { fence })) => {
            // The outer run renews the lock and watches this process, so the command can become it.
            let mut command = command(args, fence, &holds);
            let _ = signals.original_mask().thread_set_mask();
            let error = command.exec();
            Err(job::not_started(&command, error))
        }
        Ok(Ok(Admission::Skipped(reason))) => {
            say(reason);
            Ok(Exit::SUCCESS)
        }
        Ok(Err(Failure::Lock(error))) if error.is_unreachable() => Err(error.into()),
        Ok(Err(failure)) => leave_queue(&locks, Err(failure)).await,
        Err(signal) => leave_queue(&locks, Ok(Exit::Signal(signal.as_raw()))).await,
    }
}

fn command(args: &Run, fence: u64, holds: &Holds) -> Command {
    let mut words = args.command.iter();
    let mut command = Command::new(words.next().cloned().unwrap_or_default());
    command
        .args(words)
        .env("DISTLOCK_NAME", &args.name)
        .env("DISTLOCK_FENCE", fence.to_string())
        .env(nesting::VARIABLE, holds.to_string());
    command
}

/// Without this the place would lapse by itself, and hold up the next waiter until then.
async fn leave_queue<T>(locks: &dyn DistributedLock, outcome: T) -> T {
    let _ = locks.close().await;
    outcome
}

/// The job never started, so another host may still run it.
async fn give_period_back(locks: &dyn DistributedLock, guard: &Guard) {
    if let Err(error) = locks.force_unlock_hold(guard.name(), guard.fence()).await {
        say(format_args!("the period may be used up, since {error}"));
    }
}

async fn release(guard: Guard, ending: Result<Exit, Failure>) -> Result<Exit, Failure> {
    let released = guard.unlock().await;
    let exit = ending?;
    match released {
        Ok(()) => {}
        Err(Error::Lost { name }) => {
            return Err(Failure::Lost(format!(
                "lock {name:?} was lost before the command ended"
            )));
        }
        // The work was done under the lock, so its status stands.
        Err(error) => say(format_args!(
            "the lock stays until its lease ends, since {error}"
        )),
    }
    Ok(exit)
}
