//! A limit that no case reaches is only a claim.

use std::collections::BTreeSet;

use exl3_engine::limits::LIMITS;
use exl3_gates::GATES;
use exl3_gates::harness::Setup;

#[test]
fn every_limit_has_a_case_at_it_that_needs_no_gpu() {
    let cases = GATES.iter().filter(|gate| !gate.whole_model).flat_map(|gate| (gate.cases)(&Setup::default()).unwrap());
    let tested: Vec<_> = cases.flat_map(|case| case.limits().to_vec()).collect();
    assert_eq!(Vec::from_iter(LIMITS.iter().filter(|limit| !tested.contains(limit)).map(|limit| limit.name)), [""; 0]);
}

#[test]
fn the_manual_states_these_limits_and_no_others() {
    const FIXED: [&str; 4] = ["head_dim", "qk_rope_head_dim", "index_head_dim", "hc_mult"];
    let (_, section) = include_str!("../../../docs/engine.md").split_once("## Limits").unwrap();
    let first_cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
    let stated = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).filter(|&name| name != "config.json");
    assert_eq!(BTreeSet::from_iter(stated), LIMITS.iter().map(|limit| limit.name).chain(FIXED).collect());
}
