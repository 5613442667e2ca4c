//! `moe-fused` and `moe-arms`.

mod cases;
mod combinations;
mod engine;
mod faults;
mod problem;
mod real_weights;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

const FILES: &[&str] = &["moe_dispatch.cu", "moe_fused.cu", "moe_per_expert.cu"];

pub const MOE_FUSED: Gate = Gate {
    name: "moe-fused",
    about: "The expert block's output against the oracle, on seeded cases and on real weights",
    files: FILES,
    launches: |_| both_arms(),
    whole_model: false,
    checks: true,
    cases: cases::of_moe_fused,
};

pub const MOE_ARMS: Gate = Gate {
    name: "moe-arms",
    about: "The fused arm against the per-expert arm, on the same stream and weights",
    files: FILES,
    launches: |_| both_arms(),
    whole_model: false,
    checks: true,
    cases: cases::of_moe_arms,
};

fn both_arms() -> Vec<String> {
    ["moe_fused_gemm", "moe_fused_activate", "moe_per_expert_gemm", "moe_per_expert_activate"].map(Into::into).into()
}
