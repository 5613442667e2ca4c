//! Internal: source text in, patched text out. The schema of `lab.toml`, which is public, is read here too.

pub mod auto;
mod catalogue;
mod diff;
mod edit;
mod includes;
mod manifest;
mod mutant;
mod path;
mod scope;
mod suggest;
mod tripwire;

pub use catalogue::catalogue;
pub use diff::{FileDiff, changed_paths};
pub use edit::{Action, Edit, Splice};
pub use exl3_record::DeviceKind;
pub use includes::Includes;
pub use manifest::{AutoTarget, Gate, Manifest, ManifestError, Pattern, ReadFile, Waiver};
pub use mutant::{Change, DOUBLING, FileChange, Hazard, Mutant, Patched, Source, Stale};
pub use path::InnerPath;
pub use suggest::{closest, unknown_name};
pub use tripwire::{Depth, Tripped, Tripwire};
