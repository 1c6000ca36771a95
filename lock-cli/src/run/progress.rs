//! The line that tells a person at a terminal what the wait is for.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use distlock::prelude::*;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

use crate::output::draw;
use crate::{duration, text};

/// A shorter wait shows nothing, and costs the server nothing.
const QUIET: Duration = millis(200);
const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be erased.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// Keeps the line up to date, and erases it when it is cancelled.
pub async fn show(locks: &dyn DistributedLock, name: &str) -> Infallible {
    if !io::stderr().is_terminal() {
        return std::future::pending().await;
    }
    let (started, mut line) = (Instant::now(), Line::default());
    tokio::time::sleep(QUIET).await;
    loop {
        let cause = match locks.info(name).await {
            Ok(lock) => match lock.as_ref().and_then(text::holders) {
                Some(holders) => format!("held by {holders}"),
                None => "nobody holds it, so the server may be recovering".into(),
            },
            Err(error) => error.to_string(),
        };
        let waited = duration::show(secs(started.elapsed().as_secs()));
        line.set(&format!("distlock: waited {waited} for {name:?}: {cause}"));
        tokio::time::sleep(secs(1)).await;
    }
}

#[derive(Default)]
struct Line {
    is_drawn: bool,
}

impl Line {
    fn set(&mut self, text: &str) {
        // A job in the background would draw over the shell's prompt.
        self.is_drawn = !tcgetpgrp(io::stderr()).is_ok_and(|front| front != getpgrp());
        if self.is_drawn {
            draw(&format!(
                "{ERASE_LINE}{WRAP_OFF}{}{WRAP_ON}",
                text::escape(text)
            ));
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.is_drawn {
            draw(ERASE_LINE);
        }
    }
}
