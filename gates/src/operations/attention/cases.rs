//! The cases of `attention`.

use exl3_engine::limits;

use super::engine::{MERGE, NARROW, WIDE};
use super::scenario::Scenario;
use crate::harness::{Case, Result, Setup};
use crate::operations::memory::Poison;
use crate::operations::sequences::{FAR, Place, Span};

const WINDOW: Scenario = Scenario {
    heads: 2,
    window: 8,
    ratio: 0,
    top_k: None,
    multiprocessors: 1,
    level: 0.0,
    is_flat: false,
    place: Place::Start,
    poison: Poison::Nan,
};
const CACHED: Scenario = Scenario { window: 30, ratio: 4, ..WINDOW };
const SPLIT_KV: Scenario = Scenario { multiprocessors: 132, ..CACHED };

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, scenario: Scenario, spans: &[Span]| scenario.case(name, spans);
    let split = |name: &str, scenario: Scenario, spans: &[Span]| case(name, scenario, spans).launching([NARROW, MERGE]);
    let wide = |name: &str, scenario: Scenario, spans: &[Span]| case(name, scenario, spans).launching([WIDE]);
    let top = |top_k, scenario| Scenario { top_k: Some(top_k), ..scenario };
    let round = [(1, 254..260), (0, 3..5)];
    let mut cases = vec![
        case("window-edge", WINDOW, &[(1, 0..2), (0, 6..10), (2, FAR - 1..FAR + 1)]),
        case("step-longer-than-window", Scenario { window: 3, poison: Poison::Large, ..WINDOW }, &[(3, 10..16)]),
        case("every-place-in-a-block", Scenario { heads: 9, ..CACHED }, &[(1, 2..8), (0, 138..140)]),
        case("pages-past-32-bits", Scenario { place: Place::Past32Bits, ..CACHED }, &[(1, 135..136)]),
        case("pages-8-gib-apart", Scenario { place: Place::BothEnds, window: 29, ..CACHED }, &[(1, 135..136)]),
        case("scores-near-100", Scenario { heads: 16, level: 100.0, ..CACHED }, &[(0, 160..162)]),
        split(
            "top-k-with-idle-splits",
            top(36, Scenario { heads: 5, ..SPLIT_KV }),
            &[(2, 0..1), (0, 142..144), (1, 300..302)],
        ),
        split("scores-near-minus-100", Scenario { heads: 16, level: -100.0, ..SPLIT_KV }, &[(0, 160..162)]),
        split("far-window", Scenario { window: 33, ratio: 0, ..SPLIT_KV }, &[(1, FAR..FAR + 1), (0, 31..33)]),
        split("32-splits", Scenario { heads: 1, window: 128, ..SPLIT_KV }, &[(1, 3700..3701)]),
        case("ten-tiles-in-a-block", top(270, CACHED), &[(1, 1200..1201)]),
        case("17-heads-narrow", Scenario { heads: 17, multiprocessors: 3, ..CACHED }, &[(0, 20..22)])
            .launching([NARROW]),
        wide(
            "17-heads",
            top(40, Scenario { heads: 17, poison: Poison::Large, ..CACHED }),
            &[(1, 9..10), (0, 200..202)],
        ),
        wide("57-heads", Scenario { heads: 57, multiprocessors: 2, ..CACHED }, &[(1, 430..431)]),
        split(
            "41-heads-ratio-128",
            Scenario { heads: 41, window: 128, ratio: 128, multiprocessors: 18, poison: Poison::Large, ..CACHED },
            &[(0, 126..128), (1, 383..384)],
        ),
        wide("57-heads-split", Scenario { heads: 57, multiprocessors: 16, ..CACHED }, &round).launching([MERGE]),
        split("65-rows", Scenario { heads: 1, ..SPLIT_KV }, &[(1, 3..68)]),
        case("260-rows", Scenario { heads: 1, ..WINDOW }, &[(1, 3..263)]),
        split(
            "31-splits-of-scores-near-100000",
            Scenario { level: 1e5, is_flat: true, ..SPLIT_KV },
            &[(1, 3847..3848)],
        )
        .engine_only(),
    ];
    cases.extend(at_the_limits());
    if setup.full_size {
        let flash = Scenario { heads: 64, window: 128, ..SPLIT_KV };
        let (decode, round) = ([(1, FAR - 1..FAR), (0, 4096..4097)], [(1, FAR - 34..FAR)]);
        for (kind, scenario) in [("ratio-4", top(512, flash)), ("ratio-128", Scenario { ratio: 128, ..flash })] {
            cases.push(split(&format!("v4-flash-{kind}-decode"), scenario, &decode).gpu_only());
            cases.push(case(&format!("v4-flash-{kind}-round"), scenario, &round).gpu_only());
            cases.push(wide(&format!("v4-flash-{kind}-wide-prefill"), scenario, &[(1, FAR - 66..FAR)]).gpu_only());
        }
    }
    Ok(cases)
}

fn at_the_limits() -> [Case; 7] {
    let last_of = |positions: usize| [(1, positions - 1..positions)];
    [
        Case::at_limits([limits::HEADS], |name, [heads]| Scenario { heads, ..WINDOW }.case(name, &[(1, 9..10)])),
        Case::at_limits([limits::SEQUENCES], |name, [sequences]| {
            Scenario { window: 128, ..CACHED }.case(name, &[(sequences - 1, 140..141), (256, 5..6)])
        }),
        Case::at_limits([limits::CONTEXT], |name, [tokens]| {
            Scenario { ratio: 128, place: Place::EndOf(tokens), ..CACHED }.case(name, &[(1, 600..601)])
        }),
        Case::at_limits([limits::POSITIONS], |name, [positions]| {
            Scenario { top_k: Some(36), ..CACHED }.case(name, &last_of(positions))
        }),
        Case::at_limits([limits::INDEX_TOP_K], |name, [top_k]| {
            Scenario { top_k: Some(top_k), ..SPLIT_KV }.case(name, &last_of(5 * top_k))
        }),
        // The most keys that one block can get.
        Case::at_limits([limits::WINDOW, limits::POSITIONS], |name, [window, positions]| {
            Scenario { window, ratio: 128, ..CACHED }.case(name, &last_of(positions))
        }),
        Case::at_limits([limits::CHUNK], |name, [rows]| {
            Scenario { heads: 1, window: 2, ..WINDOW }.case(name, &[(1, 3..3 + rows)])
        }),
    ]
}
