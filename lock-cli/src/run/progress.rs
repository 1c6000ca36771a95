//! The line that tells a person at a terminal what the wait is for.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use distlock::prelude::*;
use lock_core::Engine;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

use crate::output::{draw, say};
use crate::{duration, text};

/// A shorter wait shows nothing, and costs the server nothing.
const QUIET: Duration = millis(200);
const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be erased.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// Shows the line for as long as `call`, which asks for the lock `name`, takes.
pub async fn during<F: IntoFuture>(call: F, locks: &Engine, name: &str) -> F::Output {
    tokio::select! {
        biased;
        output = call.into_future() => output,
        never = show(locks, name) => never,
    }
}

/// Keeps the line up to date, and erases it when it is cancelled.
async fn show(locks: &Engine, name: &str) -> ! {
    if !io::stderr().is_terminal() {
        std::future::pending::<!>().await;
    }
    let (started, mut line, mut has_explained) = (Instant::now(), Line::default(), false);
    tokio::time::sleep(QUIET).await;
    loop {
        let cause = match tokio::try_join!(locks.pause(name), locks.info(name)) {
            Ok((Some(pause), _)) => {
                if !std::mem::replace(&mut has_explained, true) {
                    line.say_above(&text::pause_with_advice(&pause));
                }
                format!("the server is {}", text::pause(&pause))
            }
            Ok((None, lock)) => match lock.as_ref().and_then(text::holders) {
                Some(holders) => format!("held by {holders}"),
                None => "nobody holds it".into(),
            },
            Err(error) => error.to_string(),
        };
        let waited = duration::show(secs(started.elapsed().as_secs()));
        line.set(&format!("distlock: waited {waited} for {name:?}: {cause}"));
        tokio::time::sleep(secs(1)).await;
    }
}

/// A job in the background would draw over the shell's prompt.
fn is_in_foreground() -> bool {
    !tcgetpgrp(io::stderr()).is_ok_and(|front| front != getpgrp())
}

#[derive(Default)]
struct Line {
    is_drawn: bool,
}

impl Line {
    fn set(&mut self, text: &str) {
        self.is_drawn = is_in_foreground();
        if self.is_drawn {
            draw(&format!(
                "{ERASE_LINE}{WRAP_OFF}{}{WRAP_ON}",
                text::escape(text)
            ));
        }
    }

    /// For what is too long for the line, which is cut at the terminal's edge.
    fn say_above(&self, text: &str) {
        if is_in_foreground() {
            draw(ERASE_LINE);
            say(text);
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
