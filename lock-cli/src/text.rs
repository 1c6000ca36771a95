//! Words for holders and pauses, and text from other people made safe for a terminal.

use distlock::{ClientHold, Holder, LockInfo};
use lock_core::recovery::Pause;

use crate::duration;

/// What is wrong with `memory://` as the command's server.
pub const MEMORY_IS_PRIVATE: &str = "`memory://` is private to one process, so it excludes nobody";
/// What goes with the news of a [`pause`].
pub const PAUSE_ADVICE: &str =
    "a test can skip the pause with --recovery-grace 0, or `?recovery_grace=0` in the URL";

/// Whether a terminal would act on `c`, or reorder the line for it, instead of showing it.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_active(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) {
            shown.push_str(&escape(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Writes control characters as `\n` or `\u{1b}`.
pub fn escape(text: &str) -> String {
    replace_active(text, |c| c.escape_default().to_string())
}

/// One line of JSON, which also escapes the control characters that JSON itself allows.
pub fn json(value: &impl serde::Serialize) -> std::io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(replace_active(&json, |c| {
        format!("\\u{:04x}", u32::from(c))
    }))
}

/// Such as `web-1 pid 4120 (nightly) and 2 more`. `None` if there are only waiters.
pub fn holders(lock: &LockInfo) -> Option<String> {
    let (first, others) = lock.holders.split_first()?;
    Some(match others.len() {
        0 => holder(first),
        more => format!("{} and {more} more", holder(first)),
    })
}

/// Such as `web-1 pid 4120 (nightly)`.
pub fn holder(holder: &Holder) -> String {
    match hold(holder).and_then(|hold| hold.label.as_ref()) {
        Some(label) => format!("{} ({label})", unlabelled(holder)),
        None => unlabelled(holder),
    }
}

/// Such as `web-1 pid 4120`, or `a ticket of web-1 pid 4120`.
pub fn unlabelled(holder: &Holder) -> String {
    let (kind, hold) = match holder {
        Holder::Client(hold) => ("", hold),
        Holder::FinishedPeriod(hold) => ("a finished period of ", hold),
        Holder::Reserved(hold) => ("a reservation of ", hold),
        Holder::Ticket(hold) => ("a ticket of ", hold),
        Holder::Foreign { value } => return format!("another program ({value})"),
        _ => return "another program".into(),
    };
    format!("{kind}{} pid {}", hold.host, hold.pid)
}

/// The hold that `holder` has, or has left behind. `None` if it is not a distlock client.
pub fn hold(holder: &Holder) -> Option<&ClientHold> {
    match holder {
        Holder::Client(hold)
        | Holder::FinishedPeriod(hold)
        | Holder::Reserved(hold)
        | Holder::Ticket(hold) => Some(hold),
        _ => None,
    }
}

/// Such as `paused for 7s more, since it has restarted`.
pub fn pause(pause: &Pause) -> String {
    let remaining = duration::show(pause.remaining);
    format!("paused for {remaining} more, since {}", pause.cause)
}

/// The same as a whole message.
pub fn pause_with_advice(running: &Pause) -> String {
    format!("the server is {}; {PAUSE_ADVICE}", pause(running))
}
