//! Internal: source text in, patched text out. The schema of `lab.toml`, which is public, is read here too.

pub mod auto;
mod catalogue;
mod diff;
mod edit;
mod manifest;
mod mutant;
mod path;
mod scope;
mod suggest;

pub use catalogue::catalogue;
pub use diff::{DiffError, FileDiff, parse_diff};
pub use edit::{Action, Edit, Splice};
pub use manifest::{AutoTarget, Gate, Manifest, ManifestError, Pattern, ReadFile, Waiver};
pub use mutant::{Change, DOUBLING, DeviceKind, FileChange, Hazard, Mutant, Patched, Source, Stale};
pub use path::InnerPath;
pub use suggest::{closest, unknown_name};
