//! The cases of `indexer`.

use exl3_engine::limits;

use super::scenario::{Scenario, Scores};
use crate::harness::{Case, Result, Setup};
use crate::operations::memory::Poison;
use crate::operations::sequences::{FAR, Place, Span};

const USUAL: Scenario = Scenario {
    heads: 5,
    top_k: 8,
    scores: Scores::Mixed,
    multiprocessors: 1,
    batch: 1024,
    place: Place::Start,
    poison: Poison::Nan,
};

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, scenario: Scenario, spans: &[Span]| scenario.case(name, spans);
    let (large, wide) = (Scenario { poison: Poison::Large, ..USUAL }, Scenario { multiprocessors: 132, ..USUAL });
    // With 8, 9 and 38 tiles.
    let two_levels = [(2, 511..512), (0, 515..516), (1, 2400..2401)];
    // Too many rows for blocks of one. The second block holds four spans, of which one has nothing to choose.
    let grouped = [(1, 1530..1541), (2, 600..602), (3, 2..3), (0, 40..93)];
    let overflow =
        |name, scores| case(name, Scenario { scores, batch: 3, ..USUAL }, &[(1, 1197..1202), (0, 2..4)]).engine_only();
    let mut cases = vec![
        case("around-top-k", USUAL, &[(0, 30..37), (2, 63..64), (1, 67..68), (3, 1..2)]),
        case("nothing-to-choose", USUAL, &[(0, 30..32)]),
        case("negative-scores", Scenario { scores: Scores::Negative, ..large }, &[(1, 134..140)]),
        case("row-batches", Scenario { batch: 3, ..large }, &[(1, 150..155), (0, 70..73)]),
        case("top-1-past-32-bits", Scenario { top_k: 1, place: Place::Past32Bits, ..USUAL }, &[(1, 200..202)]),
        case("ends-with-its-page", Scenario { place: Place::Fenced, ..USUAL }, &[(1, 255..256)]).cpu_only(),
        case("ends-within-a-tile", Scenario { place: Place::Fenced, ..USUAL }, &[(1, 200..201)]).cpu_only(),
        case("two-levels", USUAL, &two_levels),
        case("two-levels-tied", Scenario { scores: Scores::Tied, ..wide }, &two_levels),
        case("two-levels-clustered", Scenario { scores: Scores::Clustered, ..large }, &two_levels),
        overflow("query-is-nan", Scores::QueryOf(f64::NAN)),
        overflow("query-is-infinite", Scores::QueryOf(f64::INFINITY)),
        overflow("query-is-minus-infinity", Scores::QueryOf(f64::NEG_INFINITY)),
        overflow("key-is-nan", Scores::KeyOf(f64::NAN)),
        case("ties-across-warps", Scenario { top_k: 150, scores: Scores::Tied, ..USUAL }, &[(3, 1800..1801)]),
        case("more-entries-than-threads", Scenario { top_k: 150, ..USUAL }, &[(3, 700..701), (0, 559..560)]),
        case(
            "8320-clustered-candidates",
            Scenario { top_k: 520, scores: Scores::Clustered, ..wide },
            &[(1, 33_999..34_000)],
        ),
        case("more-tiles-than-threads", Scenario { top_k: 1030, heads: 4, ..USUAL }, &[(1, 65_599..65_600)]),
        case("16-heads", Scenario { heads: 16, top_k: 32, ..wide }, &[(1, 280..283), (0, 130..132)]),
        case("20-heads", Scenario { heads: 20, top_k: 32, ..wide }, &[(1, 280..283), (0, 130..132)]),
        case("64-heads", Scenario { heads: 64, ..USUAL }, &[(1, 600..602)]),
        case("groups", USUAL, &grouped),
        case("groups-in-batches", Scenario { batch: 13, scores: Scores::Negative, ..wide }, &grouped),
        case("groups-of-20-heads", Scenario { heads: 20, ..large }, &[(1, 30..95)]),
        case("groups-of-64-heads", Scenario { heads: 64, ..USUAL }, &[(1, 30..95)]),
        Case::at_limits([limits::INDEX_HEADS], |name, [heads]| {
            case(name, Scenario { heads, ..wide }, &[(1, 600..601)])
        }),
        // Only the last few sequences have more entries than they take.
        Case::at_limits([limits::SEQUENCES, limits::CHUNK], |name, [sequences, rows]| {
            let start = |sequence: usize| if sequence + 3 < sequences { 0 } else { 40 };
            let span = |sequence| (sequence, start(sequence)..start(sequence) + rows / sequences);
            case(name, Scenario { heads: 4, batch: rows, ..USUAL }, &Vec::from_iter((0..sequences).map(span)))
        }),
        Case::at_limits([limits::POSITIONS, limits::INDEX_TOP_K], |name, [end, top_k]| {
            case(name, Scenario { heads: 4, top_k, ..USUAL }, &[(1, end - 1..end)])
        }),
    ];
    if setup.full_size {
        let flash = Scenario { heads: 64, top_k: 512, ..wide };
        let decode = [(1, FAR - 1..FAR), (0, 4096..4097)];
        cases.extend([
            case("v4-flash-decode", flash, &decode).gpu_only(),
            case("v4-flash-tied", Scenario { scores: Scores::Tied, ..flash }, &decode).gpu_only(),
            case("v4-flash-prefill", Scenario { batch: 9, ..flash }, &[(1, FAR - 11..FAR), (0, 2048..2053)]).gpu_only(),
            case("v4-flash-groups", Scenario { batch: 48, ..flash }, &[(1, FAR - 19..FAR), (0, 2040..2100)]).gpu_only(),
        ]);
    }
    Ok(cases)
}
