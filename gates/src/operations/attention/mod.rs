//! `attention`: the window, the paged KV cache, the sinks and the turn back.

mod cases;
mod engine;
mod faults;
mod problem;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "attention",
    about: "Attention over the sliding window and the paged KV cache",
    files: &["attention.cu"],
    launches: |_| [engine::NARROW, engine::WIDE, engine::MERGE].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
