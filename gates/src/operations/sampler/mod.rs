//! `sampler`: the greedy choice exactly, each token's noise, and the distribution of seeded draws. The noise is our own,
//! so there is no other subject.

mod cases;
mod engine;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "sampler",
    about: "The greedy choice, and seeded sampling",
    files: &["sample.cu"],
    launches: |_| vec!["sample".into()],
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
