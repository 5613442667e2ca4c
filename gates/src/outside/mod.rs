//! Anyone's implementation as a subject: a gate's problems go out as files, and a folder of outputs is judged.
//! See `docs/judging.md`.

mod diagnosis;
mod judge;
mod list;
mod location;
mod options;
mod outputs;
mod write;

pub use judge::{judge, judge_without_diagnosis};
pub use list::CaseList;
pub use options::{Activations, CaseOptions, Codebook, Sums, open_gates};
pub use write::{Written, write_cases};
