//! `rope`: the norms and rotary positions of queries and keys, in the two launches that a layer makes.

mod cases;
mod engine;
mod faults;
mod problem;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "rope",
    about: "Norms and rotary positions, with both tables, to position 393,216",
    files: &["normalize.cu"],
    launches: |_| ["normalize_rotate<float>", "normalize_rotate<f16>"].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
