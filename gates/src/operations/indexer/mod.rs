//! `indexer`: its scores against the oracle's, and its choice against the exact top k of those same scores.

mod cases;
mod engine;
mod faults;
mod problem;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "indexer",
    about: "The indexer's scores, and its exact top-k",
    files: &["indexer.cu", "top_k.cu"],
    launches: |_| {
        let scans = ["1, 1", "1, 2", "1, 4", "8, 1", "8, 2", "8, 4"].map(|shape| format!("index_scores<{shape}>"));
        [&scans[..], &["top_k".into()]].concat()
    },
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
