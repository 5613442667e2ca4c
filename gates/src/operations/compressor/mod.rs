//! `compressor`: the entries that a series of steps leaves in the KV caches, and the rows that it leaves in the rings.

mod cases;
mod engine;
mod faults;
mod problem;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "compressor",
    about: "Both compressors across steps, and the rings that carry their open blocks and the window",
    files: &["compressor.cu", "remember.cu"],
    launches: |_| ["compress", "remember"].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
