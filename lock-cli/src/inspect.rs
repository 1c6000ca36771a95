//! `info`, `list` and `unlock`.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use distlock::prelude::*;
use distlock::{Holder, LockInfo};
use futures_util::{Stream, StreamExt, TryStreamExt};

use crate::args::{Info, List, Unlock};
use crate::exit::{Exit, Failure};
use crate::output::{print, say};
use crate::server::Settings;
use crate::table::{self, Part};
use crate::text;

/// A listing is printed this many locks at a time.
const PAGE: usize = 1000;
const WATCH_EVERY: Duration = secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const NO_LOCKS: &str = "no locks are held";

/// Shows one lock.
pub async fn info(settings: &Settings, args: &Info) -> Result<Exit, Failure> {
    let lock = settings.connect_to_look().await?.info(&args.name).await?;
    let shown = match lock {
        _ if args.json => text::json(&lock).map(|json| (json + "\n").into()),
        Some(lock) => table::render(&[lock], Part::First),
        None => Ok(format!("lock {:?} is free\n", args.name).into()),
    };
    print(shown.map_err(Failure::Output)?).await?;
    Ok(Exit::SUCCESS)
}

/// Shows the locks that are held, once or until it is interrupted.
pub async fn list(settings: &Settings, args: &List) -> Result<Exit, Failure> {
    let locks = settings.connect_to_look().await?;
    let start = args.start.as_deref().unwrap_or_default();
    loop {
        let listed = if args.json {
            print_json(&locks, start).await
        } else if args.watch && io::stdout().is_terminal() {
            print_screen(&locks, start).await
        } else {
            print_table(&locks, start).await
        };
        match listed {
            Err(Failure::Lock(error)) if args.watch && error.is_unreachable() => say(error),
            Ok(()) if args.watch => {}
            listed => return listed.map(|()| Exit::SUCCESS),
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

fn pages<'a>(
    locks: &'a dyn DistributedLock,
    start: &'a str,
) -> impl Stream<Item = distlock::Result<Vec<LockInfo>>> {
    let pages = locks.scan(start).try_chunks(PAGE);
    pages.map_err(|failed| failed.1)
}

async fn print_table(locks: &dyn DistributedLock, start: &str) -> Result<(), Failure> {
    let (mut pages, mut part) = (pin!(pages(locks, start)), Part::First);
    while let Some(page) = pages.try_next().await? {
        print(table::render(&page, part).map_err(Failure::Output)?).await?;
        part = Part::Later;
    }
    if part == Part::First {
        say(NO_LOCKS);
    }
    Ok(())
}

async fn print_json(locks: &dyn DistributedLock, start: &str) -> Result<(), Failure> {
    let (mut pages, mut before) = (pin!(pages(locks, start)), '[');
    while let Some(page) = pages.next().await {
        // With `--watch`, the next listing has to start on a line of its own.
        if page.is_err() && before == ',' {
            print("\n").await?;
        }
        let page = page?;
        let items: io::Result<Vec<_>> = page.iter().map(text::json).collect();
        print(format!(
            "{before}{}",
            items.map_err(Failure::Output)?.join(",")
        ))
        .await?;
        before = ',';
    }
    print(if before == '[' { "[]\n" } else { "]\n" }).await
}

/// Replaces what is on the terminal with as many locks as fit.
async fn print_screen(locks: &dyn DistributedLock, start: &str) -> Result<(), Failure> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
    let height = size.map(|size| size.ws_row).filter(|rows| *rows > 0);
    // The headings, the note at the end and the cursor take a line each.
    let room = usize::from(height.unwrap_or(24).saturating_sub(3).max(1));
    let mut shown: Vec<LockInfo> = locks.scan(start).take(room + 1).try_collect().await?;
    let note = match shown.len() {
        0 => format!("{NO_LOCKS}\n"),
        count if count > room => "and more; give a PREFIX to see the others\n".into(),
        _ => String::new(),
    };
    shown.truncate(room);
    let table = table::render(&shown, Part::First).map_err(Failure::Output)?;
    print([CLEAR_SCREEN.as_bytes(), &table, note.as_bytes()].concat()).await
}

/// Breaks a lock, or one hold of it, and says whose it was.
pub async fn unlock(settings: &Settings, args: &Unlock) -> Result<Exit, Failure> {
    let (locks, name) = (settings.connect_to_look().await?, &args.name);
    let broken = match args.fence {
        Some(fence) => locks.force_unlock_hold(name, fence).await?,
        None => locks.force_unlock(name).await?,
    };
    let report = match (broken, args.fence) {
        (Some(lock), _) => lock
            .holders
            .iter()
            .map(|holder| broke(name, holder))
            .collect(),
        (None, None) => format!("lock {name:?} was not held\n"),
        (None, Some(fence)) => {
            return Err(Failure::NoSuchHold(format!(
                "lock {name:?} has no hold with the fence {fence}, so nothing was broken"
            )));
        }
    };
    print(report).await?;
    Ok(Exit::SUCCESS)
}

fn broke(name: &str, holder: &Holder) -> String {
    let whose = text::escape(&text::holder(holder));
    match text::hold(holder) {
        Some(hold) => format!(
            "broke lock {name:?}, held by {whose} with the fence {}\n",
            hold.fence
        ),
        None => format!("broke lock {name:?}, held by {whose}\n"),
    }
}
