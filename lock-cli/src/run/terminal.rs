//! The controlling terminal, which only one process group can read at a time.
//!
//! The calls here work from the background too, because TTOU is blocked.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, getpgrp, test_kill_process_group};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

/// The terminal, if there is one. Without one, no group has it and nothing changes.
#[derive(Clone)]
pub struct Terminal(Option<Arc<(File, Termios)>>);

impl Terminal {
    /// Opens it, and notes its modes.
    pub fn open() -> Self {
        let file = File::open("/dev/tty").ok();
        Self(file.and_then(|file| tcgetattr(&file).ok().map(|modes| Arc::new((file, modes)))))
    }

    /// Whether the command should have it from the start. In a pipeline, another program may need
    /// it.
    pub fn is_for_the_command() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.0.as_ref()?.0).ok()
    }

    /// Whether this process is in the foreground.
    pub fn is_ours(&self) -> bool {
        self.foreground() == Some(getpgrp())
    }

    /// Puts `group` in the foreground. It neither allocates nor locks.
    pub fn give_to(&self, group: Pid) {
        if let Some((file, _)) = self.0.as_deref() {
            let _ = tcsetpgrp(file, group);
        }
    }

    /// Takes it from `group`, or from a group that is gone, and returns whether either had it.
    pub fn take_back(&self, group: Option<Pid>) -> bool {
        let is_lent = self.foreground().is_some_and(|front| {
            Some(front) == group || test_kill_process_group(front) == Err(Errno::SRCH)
        });
        if is_lent {
            self.give_to(getpgrp());
        }
        is_lent
    }

    /// Undoes the modes of a program that was killed before it could, such as an editor's.
    pub fn restore_modes(&self) {
        if let Some((file, modes)) = self.0.as_deref() {
            let _ = tcsetattr(file, OptionalActions::Now, modes);
        }
    }
}
