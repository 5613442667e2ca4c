//! The cases of `hyper-connection`.

use exl3_checkpoint::Dtype;
use exl3_engine::limits;
use exl3_engine::step::ROUND_ROWS;

use super::engine::embed;
use super::scenario::Scenario;
use crate::harness::{Case, Result, Setup};

const USUAL: Scenario = Scenario {
    hidden: 160,
    rows: 3,
    multiprocessors: 132,
    has_update: true,
    wanted: None,
    magnitude: 1.0,
    is_saturated: false,
    sinkhorn_rounds: 20,
    mix_epsilon: 1e-6,
};

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, scenario: Scenario| scenario.case(name);
    let embedding = |dtype: Dtype, hidden, vocabulary| {
        let name = format!("embedding-{dtype:?}-{hidden}").to_lowercase();
        Case::new(name, move |exam| embed(exam, dtype, hidden, vocabulary, 5))
    };
    let mut cases = vec![
        case("one-row-a-block", USUAL),
        case("several-rows-a-block", Scenario { rows: 7, multiprocessors: 1, ..USUAL }),
        case("first-sub-layer", Scenario { hidden: 32, has_update: false, ..USUAL }),
        case("head", Scenario { rows: 5, wanted: Some(&[1, 4]), ..USUAL }),
        case("two-rounds-large-epsilon", Scenario { sinkhorn_rounds: 2, mix_epsilon: 0.01, ..USUAL }),
        case("saturated-mixes", Scenario { is_saturated: true, ..USUAL }),
        case("streams-near-epsilon", Scenario { magnitude: 3e-4, ..USUAL }),
        case("streams-past-65504", Scenario { magnitude: 1e5, ..USUAL }),
        case("wider-than-256-threads", Scenario { hidden: 1056, rows: ROUND_ROWS + 1, multiprocessors: 1, ..USUAL }),
        case("wider-than-1024-threads", Scenario { hidden: 4128, rows: 1, ..USUAL }),
    ];
    cases.extend(Dtype::FLOATS.map(|dtype| embedding(dtype, 288, 300)));
    cases.extend([
        case("head-of-row-299", Scenario { hidden: 32, rows: 300, wanted: Some(&[256, 299]), ..USUAL }),
        Case::at_limits([limits::SINKHORN_ROUNDS], |name, [sinkhorn_rounds]| {
            case(name, Scenario { sinkhorn_rounds, ..USUAL })
        }),
        Case::at_limits([limits::HIDDEN], |name, [hidden]| {
            Case::new(format!("embedding-{name}"), move |exam| embed(exam, Dtype::Bf16, hidden, 3, 3))
        }),
        Case::at_limits([limits::HIDDEN], |name, [hidden]| case(name, Scenario { hidden, rows: 1, ..USUAL })),
        Case::at_limits([limits::VOCABULARY, limits::CHUNK], |name, [vocabulary, rows]| {
            Case::new(format!("embedding-{name}"), move |exam| embed(exam, Dtype::Bf16, 32, vocabulary, rows))
        }),
        Case::at_limits([limits::CHUNK], |name, [rows]| {
            case(name, Scenario { hidden: 32, rows, sinkhorn_rounds: 1, ..USUAL })
        }),
    ]);
    if setup.full_size {
        cases.extend([
            case("v4-flash-decode", Scenario { hidden: 4096, rows: 1, ..USUAL }).gpu_only(),
            case("v4-flash-prefill", Scenario { hidden: 4096, rows: 140, ..USUAL }).gpu_only(),
            case("v4-flash-head", Scenario { hidden: 4096, rows: 20, wanted: Some(&[6, 19]), ..USUAL }).gpu_only(),
            embedding(Dtype::Bf16, 4096, 1000).gpu_only(),
        ]);
    }
    Ok(cases)
}
