//! `moe-fused` and `moe-arms`.

mod call;
mod cases;
mod routed;
mod scenario;

use self::call::{Call, FUSED_ROWS};
use self::scenario::Scenario;
use crate::harness::{Case, Gate, Result, Setup, Trial};

const FILES: &[&str] = &["moe_dispatch.cu", "moe_fused.cu", "moe_per_expert.cu"];

pub const MOE_FUSED: Gate = Gate {
    name: "moe-fused",
    about: "The expert block's output against the oracle, on seeded cases and on real weights",
    files: FILES,
    launches: |_| both_arms(),
    whole_model: false,
    checks: true,
    cases: against_oracle,
};

pub const MOE_ARMS: Gate = Gate {
    name: "moe-arms",
    about: "The fused arm against the per-expert arm, on the same stream and weights",
    files: FILES,
    launches: |_| both_arms(),
    whole_model: false,
    checks: true,
    cases: against_each_other,
};

fn both_arms() -> Vec<String> {
    ["moe_fused_gemm", "moe_fused_activate", "moe_per_expert_gemm", "moe_per_expert_activate"].map(Into::into).into()
}

fn against_oracle(setup: &Setup) -> Result<Vec<Case>> {
    let case = |scenario: Scenario| {
        scenario.case(&[FUSED_ROWS], |trial, call| {
            let (actual, expected) = (call.run(trial, FUSED_ROWS)?, call.expect(trial));
            trial.compare("output", &actual, &expected);
            Ok(())
        })
    };
    let mut all: Vec<_> = cases::few_rows().into_iter().map(case).collect();
    all.extend(routed::cases(setup)?);
    all.extend([cases::one_gate_only(), cases::many_rows(), cases::full_size(setup)].concat().into_iter().map(case));
    Ok(all)
}

fn against_each_other(setup: &Setup) -> Result<Vec<Case>> {
    fn compare(trial: &mut Trial, call: &Call) -> Result<()> {
        let (fused, per_expert) = (call.run(trial, FUSED_ROWS)?, call.run(trial, 0)?);
        let expected = call.expect(trial);
        trial.compare_pair("output", &fused, &per_expert, &expected);
        Ok(())
    }
    let scenarios = [cases::few_rows(), cases::many_rows(), cases::full_size(setup)].concat();
    Ok(scenarios.into_iter().map(|scenario| scenario.case(&[FUSED_ROWS, 0], compare)).collect())
}
