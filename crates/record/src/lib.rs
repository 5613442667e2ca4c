//! Internal: measurements, verdicts and merging. The JSON form of [`Run`], `run.json`, is public and frozen.
//!
//! Every verdict is a pure function of what was measured:
//!
//! | From | To | By |
//! |---|---|---|
//! | errors and tolerances | a case's status | [`Measurement::compared`] |
//! | cases | a baseline | [`Baseline::from_cases`] |
//! | what was seen of a mutant | its outcome | [`Mutant::judge`] |
//! | a mutant's outcomes under several gates | the one that stands | [`Outcome::precedence`] |
//! | a run | the exit code | [`Run::verdict`] |

mod advice;
mod compare;
mod figure;
mod gate;
mod headroom;
mod heat_map;
mod json;
pub mod layout;
mod measurement;
mod merge;
mod mutant;
mod reach;
mod run;
mod score;
mod verdict;

pub use advice::Advice;
pub use compare::{Change, Regression, regressions};
pub use gate::{Baseline, FLOOR_LIMIT, GateResult, Scope};
pub use headroom::{Headroom, Separation};
pub use heat_map::HeatMap;
pub use json::{ReadError, SCHEMA_VERSION, json_schema};
pub use measurement::{Deviation, Element, Measurement, Reason, Status};
pub use merge::{MergeError, merge};
pub use mutant::{Mutant, Outcome, Seen, Site};
pub use reach::{Reach, ReachedBy};
pub use run::{Device, DeviceKind, FunctionLines, Run, Sample, Shard, SideFile, Skipped, State};
pub use score::{Score, Tally};
pub use verdict::Verdict;

/// Displays an enum with the word that `run.json` uses for it.
macro_rules! display_as_json {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let word = serde_json::to_value(self).map_err(|_| std::fmt::Error)?;
                f.pad(word.as_str().ok_or(std::fmt::Error)?)
            }
        }
    )+};
}
display_as_json!(Status, Reason, Outcome, DeviceKind, State, ReachedBy);
