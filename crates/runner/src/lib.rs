//! Internal: plans, the scheduler, scratch copies and the journal. It knows nothing of the engine.
//!
//! ```text
//! plan: [(mutant, its gates)] → scheduler ⇄ executor → journal → record
//!                                           ├ workers:  built-in gates, in worker processes
//!                                           └ commands: a lab.toml's build and tests
//! ```

mod automatic;
mod commands;
mod device;
mod executor;
mod fit;
mod in_diff;
mod journal;
mod listing;
mod options;
mod parallel;
mod plan;
mod process;
mod progress;
mod project;
pub mod protocol;
mod reach;
mod roles;
mod scheduler;
mod scratch;
mod services;
mod variables;
mod waivers;
mod workers;

pub use commands::{FoundGate, MANIFEST, Starter, starter};
pub use device::{DeviceChoice, require_arch};
pub use listing::{ListedAutomatic, ListedGate, ListedMutant, Listing};
pub use options::{Options, parse_duration, parse_size};
pub use parallel::in_parallel;
pub use plan::{Count, Plan, Selection};
pub use progress::{Progress, note};
pub use project::Project;
pub use reach::reach;
pub use scheduler::{Observer, run};
pub use scratch::{Removed, clean};
pub use services::{Services, Simulated, Variables};
pub use workers::{BuiltIn, BuiltInGate};
