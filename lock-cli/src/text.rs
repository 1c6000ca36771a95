//! Words for holders, and text from other people made safe for a terminal.

use distlock::{Holder, LockInfo};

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
    match holder {
        Holder::Client(hold) => match &hold.label {
            Some(label) => format!("{} pid {} ({label})", hold.host, hold.pid),
            None => format!("{} pid {}", hold.host, hold.pid),
        },
        Holder::Foreign { value } => format!("another program ({value})"),
        _ => "another program".into(),
    }
}
