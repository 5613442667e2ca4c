//! Internal: cases, comparisons and tolerances, a subject against the oracle. See `docs/gates.md`.

pub mod check;
pub mod harness;
mod model;
mod operations;
pub mod outside;
mod problem;

use harness::Gate;

/// Every built-in gate, in the order that `lab matrix` runs them.
pub const GATES: &[Gate] = &[
    // Matrix products and experts.
    operations::linear::EXL3_LINEAR,
    operations::linear::DENSE_LINEAR,
    operations::experts::MOE_FUSED,
    operations::experts::MOE_ARMS,
    operations::router::GATE,
    // The rest of a layer.
    operations::hyper_connection::GATE,
    operations::rope::GATE,
    operations::attention::GATE,
    operations::compressor::GATE,
    operations::indexer::GATE,
    operations::sampler::GATE,
    model::drafting::DRAFTER,
    // The whole model.
    model::paged_decode::GATE,
    model::drafting::speculation::GATE,
    model::production_path::GATE,
    model::prefix_reuse::GATE,
    model::logits::GATE,
    model::logits::NARROW,
];

pub fn gate(name: &str) -> Option<&'static Gate> {
    GATES.iter().find(|gate| gate.name == name)
}
