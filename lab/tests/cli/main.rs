//! The `lab` binary, run as a user runs it.

mod examples;
mod matrix;
mod sandbox;
mod scratch;
mod traps;
mod usage;
