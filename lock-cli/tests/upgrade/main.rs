//! A rolling upgrade from stored format 1, against the real programs of release 0.1.
//!
//! `scripts/build-0.1` builds those. They refuse a server before Redis 7.0, so leave these tests out
//! there, with `--skip upgrade::`.

mod fleet;
#[allow(dead_code, reason = "the command's own tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

/// It gives the names of all these tests one start.
#[path = "."]
mod upgrade {
    mod holds;
    mod record;
    mod tickets;
    mod topologies;
}
