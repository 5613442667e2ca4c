//! `router`: which experts a token takes, and their weights.

mod cases;
pub(super) mod engine;
mod faults;
pub(super) mod problem;

pub use problem::read;

use crate::harness::Gate;

pub const GATE: Gate = Gate {
    name: "router",
    about: "The chosen experts and their weights against the oracle, by score and by hash table",
    files: &["router.cu"],
    launches: |_| vec!["route".into()],
    whole_model: false,
    checks: true,
    cases: cases::cases,
};
