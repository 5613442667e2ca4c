//! Internal: source text in, patched text out. The schema of `lab.toml`, which is public, is read here too.

pub mod auto;
mod catalogue;
mod diff;
mod edit;
mod functions;
mod includes;
mod manifest;
pub mod marks;
mod mutant;
mod path;
mod probe;
mod scope;
mod suggest;
mod tripwire;

pub use catalogue::catalogue;
pub use diff::{Changed, FileDiff, changed_files};
pub use edit::{Action, Edit, Splice};
pub use exl3_record::DeviceKind;
pub use functions::{Affected, affected, function_lines, without_comments};
pub use includes::Includes;
pub use manifest::{AutoTarget, GateSpec, Manifest, ManifestError, Pattern, ReachSpec, ReadFile, Waiver};
pub use mutant::{Change, DOUBLING, FileChange, Hazard, Mutant, Patched, SourceFiles, Stale};
pub use path::{InnerPath, Language};
pub use probe::{Probed, probes};
pub use scope::is_defined;
pub use suggest::{closest, unknown_name};
pub use tripwire::{Depth, Tripped, Tripwire};
