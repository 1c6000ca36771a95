//! The ways in which the process ends. The statuses are those of `sysexits.h` and of the shell.

use std::io;

use distlock::Error;
use rustix::process::Signal;

use crate::output;
use crate::run::signals;

/// How to end, when there is nothing more to say.
#[derive(Debug, Clone, Copy)]
pub enum Exit {
    /// With this status.
    Status(i32),
    /// As a process that this signal killed.
    Signal(i32),
}

impl Exit {
    /// All is well.
    pub const SUCCESS: Self = Self::Status(0);
}

/// Why the work was not done.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The arguments make no sense together.
    #[error("{0}")]
    Usage(String),
    /// The library's own errors.
    #[error("{}", in_our_words(.0))]
    Lock(#[from] Error),
    /// Somebody else has the lock, or the server is paused.
    #[error("{0}")]
    Busy(String),
    /// The lock did not last as long as the command.
    #[error("{0}")]
    Lost(String),
    /// `unlock --fence` named none of the lock's holds.
    #[error("{0}")]
    NoSuchHold(String),
    /// `doctor` found this many faults.
    #[error("{0} of the checks failed")]
    Unhealthy(usize),
    /// The program with this name did not start.
    #[error("cannot run {0:?}: {1}")]
    Spawn(String, io::Error),
    /// Standard output takes no more.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    /// The operating system did not let us do this.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

impl Failure {
    fn status(&self) -> i32 {
        match self {
            Self::NoSuchHold(_) => 1,
            Self::Usage(_) | Self::Lock(Error::Invalid(_)) => 2,
            Self::Lost(_) | Self::Lock(Error::Lost { .. }) => 74,
            Self::Busy(_) | Self::Lock(Error::Timeout { .. } | Error::Recovering { .. }) => 75,
            Self::Lock(_) | Self::Unhealthy(_) => 69,
            Self::Output(_) | Self::System(..) => 71,
            Self::Spawn(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Spawn(..) => 126,
        }
    }
}

/// The library names its settings, where a user of the command needs the options.
fn in_our_words(error: &Error) -> String {
    error
        .to_string()
        .replace("`allow_eviction`", "--allow-eviction")
        .replace("`allow_unverified`", "--allow-unverified")
}

/// Ends the process, with a message if it failed.
pub fn with(result: Result<Exit, Failure>) -> ! {
    std::process::exit(match result {
        Ok(Exit::Status(status)) => status,
        Ok(Exit::Signal(signal)) => {
            // A shell goes on with its script after Ctrl-C, unless the program really died of it.
            if signal == Signal::INT.as_raw() {
                signals::suffer(Signal::INT);
            }
            128 + signal
        }
        // The reader has what it wanted, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => 0,
        Err(failure) => {
            output::say(&failure);
            failure.status()
        }
    })
}
