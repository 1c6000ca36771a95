//! A program with no runtime works for longer than its lease.
//!
//! It runs on `memory://`, or on the URL given as the first argument.

use distlock::{blocking, secs};

fn main() -> distlock::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = blocking::connect(&url)?.lease(secs(3));

    locks.with_lock("example:migration", |guard| {
        std::thread::sleep(secs(4));
        println!("still held: {}", guard.is_held());
        println!(
            "the thread re-enters: count {}",
            locks.lock("example:migration")?.hold_count()
        );
        Ok(())
    })?
}
