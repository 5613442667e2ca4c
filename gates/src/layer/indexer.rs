//! `indexer`: its scores against the oracle's, and its choice against the exact top k of those same scores.

use exl3_engine::cache::PAGE_TOKENS;
use exl3_engine::ops::indexer::{INDEX_WIDTH, Indexer};
use exl3_oracle::{Rows, Selection, indexer};
use half::f16;
use rand::Rng;

use super::memory::{Dirt, Padded, normal_f32};
use super::sequences::{Batch, FAR, Pages, Place, PoolShape, Run, SEQUENCES};
use crate::harness::values::normal;
use crate::harness::{Case, Expected, Gate, Result, Setup, Trial};

pub const GATE: Gate = Gate {
    name: "indexer",
    about: "The indexer's scores, and its exact top-k",
    files: &["indexer.cu", "top_k.cu"],
    launches: |_| {
        let scans = ["1, 1", "1, 2", "1, 4", "8, 1", "8, 2", "8, 4"].map(|shape| format!("index_scores<{shape}>"));
        [&scans[..], &["top_k".into()]].concat()
    },
    whole_model: false,
    checks: true,
    cases,
};

const RATIO: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Scores {
    Mixed,
    /// All below zero, so that an entry masked with zero would win.
    Negative,
    /// Each key is one of five.
    Tied,
    /// Distinct but only a few last places apart, and the best are last.
    Clustered,
}

#[derive(Clone, Copy)]
struct Shape {
    heads: usize,
    top_k: usize,
    scores: Scores,
    multiprocessors: usize,
    /// How many rows have room for their scores at once.
    batch: usize,
    place: Place,
    dirt: Dirt,
}

const USUAL: Shape = Shape {
    heads: 5,
    top_k: 8,
    scores: Scores::Mixed,
    multiprocessors: 1,
    batch: 1024,
    place: Place::Start,
    dirt: Dirt::Nan,
};

fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, shape: Shape, runs: &[Run]| {
        let runs = runs.to_vec();
        Case::new(name, move |trial| choose(trial, shape, &runs))
    };
    let (large, wide) = (Shape { dirt: Dirt::Large, ..USUAL }, Shape { multiprocessors: 132, ..USUAL });
    // With 8, 9 and 38 tiles.
    let two_levels = [(2, 511..512), (0, 515..516), (1, 2400..2401)];
    // Too many rows for blocks of one. The second block holds four runs, of which one has nothing to choose.
    let grouped = [(1, 1530..1541), (2, 600..602), (3, 2..3), (0, 40..93)];
    let mut cases = vec![
        case("around-top-k", USUAL, &[(0, 30..37), (2, 63..64), (1, 67..68), (3, 1..2)]),
        case("nothing-to-choose", USUAL, &[(0, 30..32)]),
        case("negative-scores", Shape { scores: Scores::Negative, ..large }, &[(1, 134..140)]),
        case("row-batches", Shape { batch: 3, ..large }, &[(1, 150..155), (0, 70..73)]),
        case("top-1-past-32-bits", Shape { top_k: 1, place: Place::Past32Bits, ..USUAL }, &[(1, 200..202)]),
        case("ends-with-its-page", Shape { place: Place::Fenced, ..USUAL }, &[(1, 255..256)]).cpu_only(),
        case("two-levels", USUAL, &two_levels),
        case("two-levels-tied", Shape { scores: Scores::Tied, ..wide }, &two_levels),
        case("two-levels-clustered", Shape { scores: Scores::Clustered, ..large }, &two_levels),
        case("ties-across-warps", Shape { top_k: 150, scores: Scores::Tied, ..USUAL }, &[(3, 1800..1801)]),
        case("more-entries-than-threads", Shape { top_k: 150, ..USUAL }, &[(3, 700..701), (0, 559..560)]),
        case(
            "8320-clustered-candidates",
            Shape { top_k: 520, scores: Scores::Clustered, ..wide },
            &[(1, 33_999..34_000)],
        ),
        case("more-tiles-than-threads", Shape { top_k: 1030, heads: 4, ..USUAL }, &[(1, 65_599..65_600)]),
        case("16-heads", Shape { heads: 16, top_k: 32, ..wide }, &[(1, 280..283), (0, 130..132)]),
        case("20-heads", Shape { heads: 20, top_k: 32, ..wide }, &[(1, 280..283), (0, 130..132)]),
        case("64-heads", Shape { heads: 64, ..USUAL }, &[(1, 600..602)]),
        case("groups", USUAL, &grouped),
        case("groups-in-batches", Shape { batch: 13, scores: Scores::Negative, ..wide }, &grouped),
        case("groups-of-20-heads", Shape { heads: 20, ..large }, &[(1, 30..95)]),
        case("groups-of-64-heads", Shape { heads: 64, ..USUAL }, &[(1, 30..95)]),
    ];
    if setup.full_size {
        let flash = Shape { heads: 64, top_k: 512, ..wide };
        let decode = [(1, FAR - 1..FAR), (0, 4096..4097)];
        cases.extend([
            case("v4-flash-decode", flash, &decode).gpu_only(),
            case("v4-flash-tied", Shape { scores: Scores::Tied, ..flash }, &decode).gpu_only(),
            case("v4-flash-prefill", Shape { batch: 9, ..flash }, &[(1, FAR - 11..FAR), (0, 2048..2053)]).gpu_only(),
            case("v4-flash-groups", Shape { batch: 48, ..flash }, &[(1, FAR - 19..FAR), (0, 2040..2100)]).gpu_only(),
        ]);
    }
    Ok(cases)
}

fn draw_keys(rng: &mut impl Rng, scores: Scores, count: usize) -> Rows {
    match scores {
        Scores::Mixed | Scores::Negative => normal(rng, count, INDEX_WIDTH, 1.0),
        Scores::Tied => normal(rng, 5, INDEX_WIDTH, 1.0).select((0..count).map(|_| rng.random_range(0..5))),
        // Against a query of ones, key j gives 1024 + j / 4096.
        Scores::Clustered => Rows::build(count, INDEX_WIDTH, |j, key| {
            key[..3].copy_from_slice(&[1024.0, (j / 64) as f64 / 64.0, (j % 64) as f64 / 4096.0]);
        }),
    }
}

/// Each row's queries and head weights.
fn draw_rows(rng: &mut impl Rng, shape: Shape, count: usize) -> (Rows, Rows) {
    let queries = normal(rng, count, shape.heads * INDEX_WIDTH, 1.0);
    let weights = normal_f32(rng, count, shape.heads, 1.0);
    let signed = |sign: f64| weights.clone().map_rows(|_, row| row.iter_mut().for_each(|it| *it = it.copysign(sign)));
    match shape.scores {
        Scores::Mixed | Scores::Tied => (queries, weights),
        Scores::Negative => (queries, signed(-1.0)),
        Scores::Clustered => (queries.map_rows(|_, row| row.fill(1.0)), signed(1.0)),
    }
}

fn choose(trial: &mut Trial, shape: Shape, runs: &[Run]) -> Result<()> {
    let Shape { heads, top_k, place, dirt, .. } = shape;
    let (device, pool) = (trial.device.clone(), PoolShape { ratio: RATIO, width: INDEX_WIDTH, place, dirt });
    let pages = Pages::new(trial, pool, runs.iter().map(|(sequence, span)| (*sequence, 0..span.end)))?;
    let mut keys = vec![Rows::zeros(0, INDEX_WIDTH); SEQUENCES];
    for (sequence, span) in runs {
        keys[*sequence] = draw_keys(&mut trial.rng, shape.scores, span.end / RATIO);
        let per_page = PAGE_TOKENS / RATIO;
        for (page, values) in keys[*sequence].values().chunks(per_page * INDEX_WIDTH).enumerate() {
            pages.write(*sequence, page * per_page, values)?;
        }
        trial.keep(&format!("keys.{sequence}"), &keys[*sequence]);
    }
    let batch = Batch::new(&device, runs)?;
    let (queries, weights) = draw_rows(&mut trial.rng, shape, batch.rows.len());
    trial.keep("queries", &queries);
    trial.keep("weights", &weights);

    let (step, operation, mut context) =
        (batch.step(), Indexer { heads, top_k }, trial.context(shape.multiprocessors)?);
    context.tuning.score_bytes = shape.batch * step.horizon / RATIO * size_of::<f32>();
    let on_device = (Padded::<f16>::upload(&device, &queries, dirt)?, Padded::<f32>::upload(&device, &weights, dirt)?);
    let chosen = operation.forward(&context, &step, on_device.0.view(), on_device.1.view(), pages.pool())?;
    let chosen = chosen.map(|chosen| chosen.read()).transpose()?;
    let scores = operation.score(&context, &step, on_device.0.view(), on_device.1.view(), pages.pool())?.values;
    let (pitch, scores) = (scores.view().pitch, scores.read()?);

    let (mut actual, mut expected, mut choices) = (Vec::new(), Vec::new(), Vec::new());
    for (index, row) in batch.rows.iter().enumerate() {
        let visible = (row.position as usize + 1) / RATIO;
        let mut best: Vec<usize> = (0..visible).collect();
        if visible > top_k {
            let own: Vec<f64> = scores[index * pitch..][..visible].iter().map(|&score| score.into()).collect();
            let keys: Vec<&[f64]> = keys[row.sequence as usize].iter().take(visible).collect();
            expected.extend(indexer::scores(queries.row(index), weights.row(index), &keys));
            actual.extend(&own);
            best = Selection::top(vec![own], top_k).chosen.remove(0);
            best.sort_unstable();
        }
        let taken: Vec<usize> = match &chosen {
            Some(chosen) => chosen[index * top_k..][..best.len()].iter().map(|&entry| entry as usize).collect(),
            None => (0..visible).collect(),
        };
        choices.push((taken, best));
    }
    if !actual.is_empty() {
        let expected = Expected::new(|_| Rows::new(expected.len(), expected.clone()));
        trial.compare("scores", &Rows::new(actual.len(), actual), &expected);
    }
    for (index, (taken, best)) in choices.iter().enumerate() {
        trial.same(&format!("the entries of row {index}"), taken, best)?;
    }
    Ok(())
}
