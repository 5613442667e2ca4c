//! Internal: cases, comparisons and tolerances, engine against oracle. See `docs/gates.md`.

pub mod check;
pub mod harness;
mod layer;
mod model;
mod products;

use harness::Gate;

/// Every built-in gate, in the order that `lab matrix` runs them.
pub const GATES: &[Gate] = &[
    // Matrix products and experts.
    products::EXL3_LINEAR,
    products::DENSE_LINEAR,
    products::MOE_FUSED,
    products::MOE_ARMS,
    products::ROUTER,
    // The rest of a layer.
    layer::hyper_connection::GATE,
    layer::rope::GATE,
    layer::attention::GATE,
    layer::compressor::GATE,
    layer::indexer::GATE,
    layer::sampler::GATE,
    // The whole model.
    model::paged_decode::GATE,
    model::production_path::GATE,
    model::logits::GATE,
    model::logits::NARROW,
];

pub fn gate(name: &str) -> Option<&'static Gate> {
    GATES.iter().find(|gate| gate.name == name)
}
