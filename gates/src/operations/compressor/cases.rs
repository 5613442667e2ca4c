//! The cases of `compressor`.

use std::ops::Range;

use exl3_engine::limits;

use super::engine::window_alone;
use super::scenario::{Scenario, Steps};
use crate::harness::{Case, Result, Setup};
use crate::operations::memory::Poison;
use crate::operations::sequences::{FAR, Place};

const USUAL: Scenario = Scenario {
    ratio: 4,
    window: 5,
    magnitude: 1.0,
    level: 0.0,
    has_whole_gates: false,
    place: Place::Start,
    poison: Poison::Nan,
};

fn alone(spans: impl IntoIterator<Item = (usize, usize)>) -> Steps {
    spans.into_iter().map(|(start, end)| vec![(1, start..end)]).collect()
}

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, scenario: Scenario, steps: Steps| scenario.case(name, steps);
    let large = Scenario { poison: Poison::Large, ..USUAL };
    let before_split = (0..4).map(|sequence| (sequence, 0..4 + sequence)).collect();
    let after_split = (0..4).rev().map(|sequence| (sequence, 4 + sequence..12)).collect();
    let mut cases = vec![
        case("token-by-token", USUAL, alone((0..9).map(|position| (position, position + 1)))),
        case("gates-near-200", Scenario { level: 200.0, ..large }, alone([(0, 8)])),
        case("gates-near-100000", Scenario { level: 1e5, has_whole_gates: true, ..USUAL }, alone([(0, 8)]))
            .engine_only(),
        case("values-past-65504", Scenario { magnitude: 1e5, ..USUAL }, alone([(0, 8)])),
        case("values-near-epsilon", Scenario { magnitude: 1e-3, ..USUAL }, alone([(0, 8)])),
        case("rollbacks-and-long-steps", large, alone([(0, 19), (11, 13), (13, 35), (31, 37)])),
        case("every-split-point", USUAL, vec![before_split, after_split]),
        case(
            "far-pages-past-32-bits",
            Scenario { place: Place::Past32Bits, ..USUAL },
            alone([(FAR - 12, FAR - 8), (FAR - 8, FAR + 5)]),
        ),
        case("ratio-128", Scenario { ratio: 128, ..large }, alone([(0, 135), (127, 128), (128, 257)])),
        Case::new("window-alone", window_alone),
        Case::at_limits([limits::SEQUENCES], |name, [sequences]| {
            let step = |positions: Range<usize>| vec![(sequences - 1, positions.clone()), (256, positions)];
            case(name, Scenario { window: 128, ..USUAL }, vec![step(0..6), step(6..9)])
        }),
        Case::at_limits([limits::POSITIONS, limits::CONTEXT], |name, [end, tokens]| {
            let steps = alone([(end - 256, end - 128), (end - 128, end)]);
            case(name, Scenario { ratio: 128, place: Place::EndOf(tokens), ..USUAL }, steps)
        }),
        Case::at_limits([limits::CHUNK, limits::WINDOW], |name, [rows, window]| {
            case(name, Scenario { ratio: 128, window, ..USUAL }, alone([(0, rows)]))
        }),
    ];
    if setup.full_size {
        let ends = [(FAR - 256, FAR - 3), (FAR - 3, FAR - 2), (FAR - 2, FAR + 6), (FAR - 1, FAR + 7)];
        for ratio in [4, 128] {
            let scenario = Scenario { ratio, window: 128, ..USUAL };
            let steps = alone([(FAR - 256 - ratio, FAR - 256)].into_iter().chain(ends));
            cases.push(case(&format!("v4-flash-ratio-{ratio}"), scenario, steps).gpu_only());
        }
    }
    Ok(cases)
}
