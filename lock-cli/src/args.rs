//! The command line. The doc comments here are the text of `--help`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Parser, Subcommand};
use distlock::Access;
use lock_protocol::parse_duration;

use crate::server::Server;
use crate::text;

const STATUSES: &str = "\
Exit status: the command's own, or
    2  bad usage or an invalid value
   69  the server is unreachable, or refuses
   71  this machine refused something, such as a new process
   74  the lock was lost, and the command was stopped
   75  not acquired: busy, or --wait ran out while the server was paused
  126  the command cannot be run
  127  the command was not found";

/// Run commands under a distributed lock on Redis, and see who holds what
#[derive(Parser)]
#[command(name = "distlock", version)]
pub struct Args {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    #[command(after_help = STATUSES)]
    Run(Run),
    /// Show who holds a lock
    Info(Info),
    /// Show every lock that is held
    List(List),
    /// Break a lock, whoever holds it
    Unlock(Unlock),
    /// Check a deployment, and give the fix for each finding
    Doctor,
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete in
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub struct Run {
    /// Give up at once if the lock is busy; a paused server is still waited for
    #[arg(short = 'n', long, conflicts_with = "wait")]
    pub no_wait: bool,
    /// Give up after this long, such as 500ms, 90s or 5m [default: never]
    #[arg(short, long, value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    pub wait: Option<Duration>,
    /// How long the lock outlives a crash; it is renewed while the command runs
    /// [default: 30s, or a shorter period]
    #[arg(long, value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    pub lease: Option<Duration>,
    /// Share the lock with other --shared runs
    #[arg(short, long, conflicts_with = "permits")]
    pub shared: bool,
    /// Take one of N permits
    #[arg(long, value_name = "N")]
    pub permits: Option<u32>,
    /// Run at most once in each period, such as each 1h or 1d of UTC; otherwise exit 0
    #[arg(long, value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["wait", "shared", "permits"])]
    pub once_per: Option<Duration>,
    /// A note that info and list show
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// The name of the lock
    pub name: String,
    /// The program and its arguments, which pass through no shell
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Info {
    /// The name of the lock
    pub name: String,
    /// Print a JSON object, or null if the lock is free
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct List {
    /// Only the names that start with this plain text
    #[arg(value_name = "PREFIX")]
    pub start: Option<String>,
    /// List again every second
    #[arg(long)]
    pub watch: bool,
    /// Print a JSON array, on one line
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Unlock {
    /// Confirm it: the holder may be in the middle of its work
    #[arg(long, required = true)]
    pub force: bool,
    /// The name of the lock
    pub name: String,
    /// Break only the hold with this fence
    #[arg(long, value_name = "N")]
    pub fence: Option<u64>,
}

impl Run {
    /// How much of the lock to take.
    pub fn access(&self) -> Access {
        match self.permits {
            Some(of) => Access::Permits { count: 1, of },
            None if self.shared => Access::Shared,
            None => Access::Exclusive,
        }
    }
}

impl Args {
    /// Parses this process's arguments, or exits with help or a usage error.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            // clap quotes what it rejects, so it words the error from arguments that are fit to
            // show.
            let shown = std::env::args_os().map(|arg| fit_to_show(&arg.to_string_lossy()));
            Self::try_parse_from(shown).err().unwrap_or(error).exit()
        })
    }
}

/// Escapes `arg`, and leaves out the parts of a URL that can hold a password.
fn fit_to_show(arg: &str) -> OsString {
    let public = arg
        .split_once("://")
        .map(|(scheme, _)| format!("{scheme}://..."));
    text::escape(public.as_deref().unwrap_or(arg)).into()
}
