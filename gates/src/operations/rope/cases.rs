//! The cases of `rope`.

use exl3_engine::limits;

use super::scenario::Scenario;
use crate::harness::{Case, Result, Setup};
use crate::operations::memory::Poison;
use crate::operations::sequences::FAR;

const POSITIONS: &[usize] = &[0, 1, 127, 2051, 65_535, 65_536, FAR - 1, FAR];
const PLAIN: Scenario = Scenario { is_compressed: false, magnitude: 1.0, positions: POSITIONS, poison: Poison::Nan };
const YARN: Scenario = Scenario { is_compressed: true, poison: Poison::Large, ..PLAIN };

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let mut cases = vec![
        PLAIN.keys("keys-plain", 36),
        YARN.keys("keys-yarn", 644),
        Scenario { magnitude: 1e-3, ..YARN }.keys("keys-near-epsilon", 128),
        Scenario { magnitude: 1e5, ..PLAIN }.keys("keys-past-65504", 128),
        PLAIN.queries("queries-plain", [2, 0]),
        YARN.queries("queries-yarn", [3, 4]),
        // Three more than the warps in a block.
        PLAIN.queries("queries-11-vectors", [2, 9]),
        Scenario { is_compressed: true, magnitude: 3000.0, ..PLAIN }.queries("queries-squares-past-65504", [5, 0]),
        Case::at_limits([limits::POSITIONS, limits::QUERY_RANK], |name, [positions, rank]| {
            YARN.at([positions - 1]).keys(name, rank)
        }),
        Case::at_limits([limits::HEADS, limits::INDEX_HEADS], |name, heads| YARN.at([FAR + 1]).queries(name, heads)),
        Case::at_limits([limits::CHUNK], |name, [rows]| PLAIN.at(0..rows).queries(name, [1, 0])),
    ];
    if setup.full_size {
        cases.push(YARN.keys("v4-flash-keys", 1024).gpu_only());
        cases.push(YARN.queries("v4-flash-queries", [64, 64]).gpu_only());
    }
    Ok(cases)
}
