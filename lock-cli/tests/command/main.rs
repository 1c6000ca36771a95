//! The `distlock` binary, end to end, against real servers.

mod doctor;
mod inspecting;
mod kinds;
mod losing;
mod nesting;
mod running;
mod support;
mod terminal;
mod topologies;
mod usage;
