//! `hyper-connection`: the embedding, and the mixing of the four streams around a sub-layer and before the head.

mod cases;
mod engine;
mod faults;
mod problem;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "hyper-connection",
    about: "The embedding, and the mixing of the residual streams",
    files: &["embed.cu", "hyper.cu"],
    launches: |_| {
        ["hyper_project", "hyper_collapse", "embed<bf16>", "embed<f16>", "embed<float>"].map(String::from).into()
    },
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
