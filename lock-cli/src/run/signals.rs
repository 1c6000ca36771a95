//! The signals that `run` takes for itself.
//!
//! They are blocked and waited for, not handled. A handler would replace what the process
//! inherited, such as the ignored HUP of `nohup`, and the command would not inherit that in turn.

use std::io;

use nix::sys::signal::{self as masks, SigSet, SigmaskHow};
use rustix::process::Signal;
use tokio::sync::mpsc;

/// Those that end a process which does not expect them.
const FATAL: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];
const STOPPING: [Signal; 3] = [Signal::TSTP, Signal::TTIN, Signal::TTOU];
const HARMLESS: [Signal; 3] = [Signal::CONT, Signal::WINCH, ECHO];
/// What the process sends itself, to know that it has heard of any earlier CONT: its number is higher.
pub const ECHO: Signal = Signal::URG;

/// The signals that have arrived.
pub struct Signals {
    arrived: mpsc::UnboundedReceiver<Signal>,
    original_mask: SigSet,
}

impl Signals {
    /// Starts to collect them. Call it before any other thread starts, so that all inherit the
    /// mask.
    pub fn catch() -> io::Result<Self> {
        let caught = set(FATAL.into_iter().chain(STOPPING).chain(HARMLESS));
        let original_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let (sender, arrived) = mpsc::unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            while let Ok(signal) = caught.wait() {
                let _ = Signal::from_named_raw(signal as i32).map(|signal| sender.send(signal));
            }
        })?;
        Ok(Self {
            arrived,
            original_mask,
        })
    }

    /// The mask that the command is to start with.
    pub fn original_mask(&self) -> SigSet {
        self.original_mask
    }

    /// The next signal. Cancelling it loses none.
    pub async fn next(&mut self) -> Signal {
        match self.arrived.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// The next signal that would have ended the process. The others have their usual effect.
    pub async fn fatal(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if STOPPING.contains(&signal) {
                suffer(signal);
            } else if FATAL.contains(&signal) && !is_ignored(signal) {
                return signal;
            }
        }
    }
}

/// Lets `signal` have its usual effect on this process. It returns if and when the process runs on.
pub fn suffer(signal: Signal) {
    let only = set([signal]);
    for signal in &only {
        let _ = masks::raise(signal);
    }
    let _ = only.thread_unblock();
    let _ = only.thread_block();
}

fn set(signals: impl IntoIterator<Item = Signal>) -> SigSet {
    let convert = |signal: Signal| masks::Signal::try_from(signal.as_raw()).ok();
    signals.into_iter().filter_map(convert).collect()
}

/// Linux delivers a blocked signal even if it is ignored. Other systems discard it.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let bits = ignored.and_then(|hex| u128::from_str_radix(hex.trim(), 16).ok());
    bits.is_some_and(|bits| bits >> (signal.as_raw() - 1) & 1 == 1)
}
