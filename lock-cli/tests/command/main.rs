//! The `distlock` binary, end to end, against real servers.

mod doctor;
mod inspecting;
mod kinds;
mod losing;
mod nesting;
mod periods;
mod recovery;
mod running;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod topologies;
mod usage;
