//! The command, in a process group of its own so that all of it can be stopped.
//!
//! The shell knows only our group, so its job control is relayed in both directions.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_current_process_group, kill_process,
    kill_process_group, test_kill_process_group, wait,
};

use super::signals;
use super::terminal::Terminal;
use super::watchdog::Watchdog;
use crate::exit::{Exit, Failure};

/// A command that has been started.
pub struct Job {
    /// The id of the command, and of its group.
    group: Pid,
    state: State,
    terminal: Terminal,
    /// Whether the command gets the terminal whenever we are in the foreground.
    wants_terminal: bool,
    was_sent_interrupt: bool,
    was_hung_up: bool,
}

#[derive(Clone, Copy)]
enum State {
    Running,
    /// We were told to stop, and do so once the command has: it must not run on unrenewed.
    Stopping,
    Stopped {
        needs_terminal: bool,
    },
    Ended(Exit),
}

/// The failure for a `command` that could not be started.
pub fn not_started(command: &Command, error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => {
            Failure::System("start a process", error)
        }
        _ => Failure::Spawn(command.get_program().to_string_lossy().into_owned(), error),
    }
}

impl Job {
    /// Starts `command` with the signal `mask`, under the eye of `watchdog`.
    pub fn start(mut command: Command, mask: SigSet, watchdog: &Watchdog) -> Result<Self, Failure> {
        let (terminal, wants_terminal) = (Terminal::open(), Terminal::is_for_the_command());
        let lent = (wants_terminal && terminal.is_ours()).then(|| terminal.clone());
        let introduce = watchdog
            .introduction()
            .map_err(|error| Failure::System("start the watchdog", error))?;
        // The command's orphans come to us. In a container nobody else may reap them, and their
        // group would never be seen to end.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_child_subreaper(Some(getpid()));

        // Done by the parent, each of these would leave a moment in which the command runs without.
        let prepare = move || {
            #[cfg(target_os = "linux")]
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            introduce(getpid())?;
            if let Some(terminal) = &lent {
                terminal.give_to(getpid());
            }
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: `prepare` runs between fork and exec, where only async-signal-safe calls are
        // allowed. It makes plain system calls, and neither allocates nor takes a lock.
        #[expect(unsafe_code, reason = "nothing safe runs code between fork and exec")]
        unsafe {
            command.pre_exec(prepare);
        }
        match command.process_group(0).spawn() {
            Ok(child) => Ok(Self {
                group: Pid::from_child(&child),
                state: State::Running,
                terminal,
                wants_terminal,
                was_sent_interrupt: false,
                was_hung_up: false,
            }),
            Err(error) => {
                terminal.take_back(None);
                Err(not_started(&command, error))
            }
        }
    }

    /// Sends `signal` to the whole group.
    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.group, signal);
    }

    /// Whether no process is left in the group.
    pub fn is_gone(&mut self) -> bool {
        self.reap().is_some() && test_kill_process_group(self.group).is_err()
    }

    /// Takes in the news of our children, and returns how the command ended, if it has.
    pub fn reap(&mut self) -> Option<Exit> {
        while let Ok(Some((pid, status))) =
            wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED)
        {
            if pid == self.group {
                self.changed(status);
            }
        }
        match self.state {
            State::Ended(exit) => Some(exit),
            _ => None,
        }
    }

    fn changed(&mut self, status: WaitStatus) {
        if let Some(status) = status.exit_status() {
            self.state = State::Ended(Exit::Status(status));
        } else if let Some(signal) = status.terminating_signal() {
            self.state = State::Ended(Exit::Signal(signal));
        } else if let Some(signal) = status.stopping_signal() {
            self.stopped(signal);
        } else if matches!(self.state, State::Stopped { .. }) {
            self.state = State::Running;
        }
    }

    fn stopped(&mut self, signal: i32) {
        let was_asked = matches!(self.state, State::Stopping);
        let needs_terminal = [Signal::TTIN, Signal::TTOU]
            .map(Signal::as_raw)
            .contains(&signal);
        self.state = State::Stopped { needs_terminal };
        self.wants_terminal |= needs_terminal;
        let had_terminal = self.terminal.take_back(Some(self.group));
        if was_asked {
            let _ = kill_process(getpid(), Signal::TSTP);
        } else if needs_terminal && self.terminal.is_ours() {
            self.resume();
        } else if needs_terminal || had_terminal {
            // The terminal would have stopped our whole group, had the command been in it.
            let _ = kill_current_process_group(Signal::TSTP);
        }
    }

    /// Acts on a signal that this process got.
    pub fn relay(&mut self, signal: Signal) {
        match signal {
            Signal::CONT => self.resume(),
            signals::ECHO => self.go_on_without_a_shell(),
            // Another program of our pipeline, such as a pager, needs the terminal.
            Signal::TTIN | Signal::TTOU if self.terminal.take_back(Some(self.group)) => {
                self.wants_terminal = false;
                let _ = kill_current_process_group(Signal::CONT);
            }
            Signal::TSTP | Signal::TTIN | Signal::TTOU => self.suspend(),
            signal => {
                self.was_sent_interrupt |= signal == Signal::INT;
                self.signal(signal);
            }
        }
    }

    fn suspend(&mut self) {
        if !matches!(self.state, State::Stopped { .. }) {
            self.change_unless_ended(State::Stopping);
            return self.signal(Signal::TSTP);
        }
        signals::suffer(Signal::TSTP);
        // This goes by way of a signal so that the lease is looked at before the command runs again.
        let _ = kill_process(getpid(), signals::ECHO);
    }

    /// With no shell to continue us, as under cron or `ssh -t`, the system does not stop us either,
    /// and a command that stayed stopped would keep the lock for ever.
    fn go_on_without_a_shell(&mut self) {
        let State::Stopped { needs_terminal } = self.state else {
            return;
        };
        // It will never get the terminal. The system too hangs up on a stopped orphan.
        if needs_terminal && !self.terminal.is_ours() {
            let was_hung_up = std::mem::replace(&mut self.was_hung_up, true);
            self.signal(if was_hung_up {
                Signal::KILL
            } else {
                Signal::HUP
            });
        }
        self.resume();
    }

    fn resume(&mut self) {
        if self.wants_terminal && self.terminal.is_ours() {
            self.terminal.give_to(self.group);
        }
        self.change_unless_ended(State::Running);
        self.signal(Signal::CONT);
    }

    /// Signals still arrive while the children of a command that has ended are waited for.
    fn change_unless_ended(&mut self, state: State) {
        if !matches!(self.state, State::Ended(_)) {
            self.state = state;
        }
    }

    /// Takes the terminal back from a command that has ended.
    pub fn finish(self) {
        if self.terminal.take_back(Some(self.group))
            && let State::Ended(Exit::Signal(signal)) = self.state
        {
            self.terminal.restore_modes();
            // Ctrl-C reached only the command's group, and a script that runs us must hear it too.
            if signal == Signal::INT.as_raw() && !self.was_sent_interrupt {
                let _ = kill_current_process_group(Signal::INT);
            }
        }
    }
}
