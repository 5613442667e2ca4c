//! Internal: plans, scratch copies and worker processes.
//!
//! A run flows one way, for built-in gates and for a `lab.toml` alike: a [`Project`] and a [`Selection`] make a
//! plan; a bench patches scratch source and runs the gate on it; the campaign writes the record.

mod automatic;
mod bench;
mod campaign;
mod device;
mod floor;
mod in_diff;
mod init;
mod listing;
mod options;
mod parallel;
mod plan;
mod process;
mod project;
pub mod protocol;
mod scratch;

pub use campaign::run;
pub use device::{DeviceChoice, require_arch};
pub use init::starter;
pub use listing::{ListedAutomatic, ListedGate, ListedMutant, Listing};
pub use options::{DEFAULT_SAMPLE, Options, parse_duration, parse_size};
pub use parallel::in_parallel;
pub use plan::Selection;
pub use project::{BuiltIn, BuiltInGate, KERNELS, MANIFEST, Project};
pub use scratch::{Removed, clean};

/// A line of progress or a warning, on standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn note(line: &str) {
    use std::io::{IsTerminal, Write};
    let over_the_bar = if std::io::stderr().is_terminal() { "\r\x1b[K" } else { "" };
    let _ = writeln!(std::io::stderr(), "{over_the_bar}{line}");
}
