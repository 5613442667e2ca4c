//! The `lab` binary, run as a user runs it.

mod built_in;
mod dequant;
mod examples;
mod matrix;
mod sandbox;
mod scratch;
mod traps;
mod usage;
