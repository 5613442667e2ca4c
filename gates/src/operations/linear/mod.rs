//! `exl3-linear` and `dense-linear`.

mod dense_cases;
mod engine;
mod exl3_cases;
mod expanded_cases;
pub(super) mod faults;
mod problem;
mod scenario;

pub use problem::read;

use crate::harness::Gate;

pub const EXL3_LINEAR: Gate = Gate {
    name: "exl3-linear",
    about: "EXL3 linear layers against the oracle, for all 27 pairs of rate and codebook",
    files: &["linear.cu", "expand.cu"],
    launches: |_| vec!["linear".into(), "linear_transform".into(), "expand".into()],
    whole_model: false,
    checks: true,
    cases: exl3_cases::cases,
};

pub const DENSE_LINEAR: Gate = Gate {
    name: "dense-linear",
    about: "FP8, BF16, F16 and F32 linear layers against the oracle",
    launches: |_| vec!["linear<*Fp8*".into(), "linear<*Half>".into(), "linear_transform".into(), "expand".into()],
    cases: dense_cases::cases,
    ..EXL3_LINEAR
};
