//! The engine and the quorum before servers that the test plays, message by message, on paused time.

mod engine;
mod puppet;
mod quorum;
