//! `attention`: the window, the paged pool, the sinks and the turn back. Every key that no row may see is dirt.

use std::collections::BTreeSet;

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Config, Dtype};
use exl3_engine::context::View;
use exl3_engine::ops::attend::{Attend, HEAD_WIDTH, Keys};
use exl3_engine::ops::rope::Rope;
use exl3_oracle::{Rotary, Rows, attention};
use half::f16;
use rand::seq::index::sample;

use super::memory::{Dirt, Padded};
use super::sequences::{Batch, FAR, Pages, Place, PoolShape, Rings, Run};
use crate::harness::values::{normal, stacked};
use crate::harness::{Case, Gate, Result, Setup, Trial};

pub const GATE: Gate = Gate {
    name: "attention",
    about: "Attention over the sliding window and the paged pool",
    files: &["attention.cu"],
    launches: |_| [NARROW, WIDE, "attention_merge"].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases,
};

const NARROW: &str = "attention<2>";
const WIDE: &str = "attention<4>";

/// With a level, every key starts with this many channels of `SHARED_VALUE`.
const SHARED_CHANNELS: usize = 16;
const SHARED_VALUE: f64 = 4.0;

#[derive(Clone, Copy)]
struct Shape {
    heads: usize,
    window: usize,
    /// Zero in a layer with no pool.
    ratio: usize,
    top_k: Option<usize>,
    multiprocessors: usize,
    /// What all scores and sinks lie around.
    level: f64,
    place: Place,
    dirt: Dirt,
}

const WINDOW: Shape = Shape {
    heads: 2,
    window: 8,
    ratio: 0,
    top_k: None,
    multiprocessors: 1,
    level: 0.0,
    place: Place::Start,
    dirt: Dirt::Nan,
};
const POOL: Shape = Shape { window: 30, ratio: 4, ..WINDOW };
const SPLIT: Shape = Shape { multiprocessors: 132, ..POOL };

fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, shape: Shape, runs: &[Run]| {
        let runs = runs.to_vec();
        Case::new(name, move |trial| attend(trial, shape, &runs))
    };
    let split = |name: &str, shape: Shape, runs: &[Run]| case(name, shape, runs).launching([NARROW, "attention_merge"]);
    let wide = |name: &str, shape: Shape, runs: &[Run]| case(name, shape, runs).launching([WIDE]);
    let top = |top_k, shape| Shape { top_k: Some(top_k), ..shape };
    let mut cases = vec![
        case("window-edge", WINDOW, &[(1, 0..2), (0, 6..10), (2, FAR - 1..FAR + 1)]),
        case("step-longer-than-window", Shape { window: 3, dirt: Dirt::Large, ..WINDOW }, &[(3, 10..16)]),
        case("every-place-in-a-block", Shape { heads: 9, ..POOL }, &[(1, 2..8), (0, 138..140)]),
        case("pages-past-32-bits", Shape { place: Place::Past32Bits, ..POOL }, &[(1, 135..136)]),
        case("pages-8-gib-apart", Shape { place: Place::BothEnds, window: 29, ..POOL }, &[(1, 135..136)]),
        case("scores-near-100", Shape { heads: 16, level: 100.0, ..POOL }, &[(0, 160..162)]),
        split(
            "top-k-with-idle-splits",
            top(36, Shape { heads: 5, ..SPLIT }),
            &[(2, 0..1), (0, 142..144), (1, 300..302)],
        ),
        split("scores-near-minus-100", Shape { heads: 16, level: -100.0, ..SPLIT }, &[(0, 160..162)]),
        split("far-window", Shape { window: 33, ratio: 0, ..SPLIT }, &[(1, FAR..FAR + 1), (0, 31..33)]),
        split("32-splits", Shape { heads: 1, window: 128, ..SPLIT }, &[(1, 3700..3701)]),
        case("ten-tiles-in-a-block", top(270, POOL), &[(1, 1200..1201)]),
        case("17-heads-narrow", Shape { heads: 17, multiprocessors: 3, ..POOL }, &[(0, 20..22)]).launching([NARROW]),
        wide("17-heads", top(40, Shape { heads: 17, dirt: Dirt::Large, ..POOL }), &[(1, 9..10), (0, 200..202)]),
        wide("57-heads", Shape { heads: 57, multiprocessors: 2, ..POOL }, &[(1, 430..431)]),
        split(
            "41-heads-ratio-128",
            Shape { heads: 41, window: 128, ratio: 128, multiprocessors: 18, dirt: Dirt::Large, ..POOL },
            &[(0, 126..128), (1, 383..384)],
        ),
    ];
    if setup.full_size {
        let flash = Shape { heads: 64, window: 128, ..SPLIT };
        let (decode, prefill) = ([(1, FAR - 1..FAR), (0, 4096..4097)], [(1, FAR - 34..FAR)]);
        for (kind, shape) in [("ratio-4", top(512, flash)), ("ratio-128", Shape { ratio: 128, ..flash })] {
            cases.push(split(&format!("v4-flash-{kind}-decode"), shape, &decode).gpu_only());
            cases.push(case(&format!("v4-flash-{kind}-prefill"), shape, &prefill).gpu_only());
            cases.push(wide(&format!("v4-flash-{kind}-wide-prefill"), shape, &[(1, FAR - 66..FAR)]).gpu_only());
        }
    }
    Ok(cases)
}

/// What one run's rows hold and attend to.
struct Inputs {
    queries: Rows,
    /// From the first position that the run's first row sees.
    window: Rows,
    /// The entries that some row takes, and their numbers in the pool.
    entries: Rows,
    numbers: Vec<usize>,
    /// For each row, its rows of `entries`.
    chosen: Vec<Vec<usize>>,
}

impl Inputs {
    fn draw(trial: &mut Trial, shape: Shape, (_, span): &Run) -> Self {
        let choose = |position: usize| {
            let visible = (position + 1).checked_div(shape.ratio).unwrap_or(0);
            sample(&mut trial.rng, visible, shape.top_k.unwrap_or(visible).min(visible)).into_vec()
        };
        let taken: Vec<Vec<usize>> = span.clone().map(choose).collect();
        let numbers: Vec<usize> = taken.iter().flatten().copied().collect::<BTreeSet<_>>().into_iter().collect();
        let row_of = |number: &usize| numbers.partition_point(|other| other < number);
        let chosen = taken.iter().map(|taken| taken.iter().map(row_of).collect()).collect();

        let mut vectors = |count, deviation, shared: f64| {
            let shared_channels = if shape.level == 0.0 { 0 } else { SHARED_CHANNELS };
            let shared = f16::from_f64(shared).to_f64();
            normal(&mut trial.rng, count, HEAD_WIDTH, deviation).map_rows(|_, row| row[..shared_channels].fill(shared))
        };
        let raising = shape.level * (HEAD_WIDTH as f64).sqrt() / (SHARED_CHANNELS as f64 * SHARED_VALUE);
        let queries = vectors(span.len() * shape.heads, 1.5, raising);
        Self {
            queries: Rows::new(shape.heads * HEAD_WIDTH, queries.values().to_vec()),
            window: vectors(span.start.min(shape.window - 1) + span.len(), 1.0, SHARED_VALUE),
            entries: vectors(numbers.len(), 1.0, SHARED_VALUE),
            numbers,
            chosen,
        }
    }

    /// How many of the window's keys come from earlier steps.
    fn earlier(&self) -> usize {
        self.window.count() - self.queries.count()
    }

    /// Each row's entries in order. A short row is filled up with the first entry that it cannot see.
    fn choices(&self, top_k: usize) -> impl Iterator<Item = u32> {
        self.chosen.iter().flat_map(move |rows| {
            let mut numbers: Vec<u32> = rows.iter().map(|&row| self.numbers[row] as u32).collect();
            numbers.sort_unstable();
            numbers.resize(top_k, rows.len() as u32);
            numbers
        })
    }
}

fn attend(trial: &mut Trial, shape: Shape, runs: &[Run]) -> Result<()> {
    let Shape { heads, window, ratio, place, dirt, .. } = shape;
    let (device, width) = (trial.device.clone(), heads * HEAD_WIDTH);
    let config = Config { sliding_window: window, ..Config::v4_flash().with_layers(&[ratio]) };
    let sinks = Random::new(trial.seed).floats("sinks", Dtype::F32, &[heads], shape.level as f32 + 3.0, 1.0);
    let inputs: Vec<Inputs> = runs.iter().map(|run| Inputs::draw(trial, shape, run)).collect();

    let rings = Rings::<f16>::new(&device, window, HEAD_WIDTH, dirt)?;
    let histories = runs.iter().map(|(sequence, span)| (*sequence, 0..span.end));
    let pool = PoolShape { ratio, width: HEAD_WIDTH, place, dirt };
    let pages = (ratio > 0).then(|| Pages::new(trial, pool, histories)).transpose()?;
    for ((sequence, span), inputs) in runs.iter().zip(&inputs) {
        for (position, key) in (span.start - inputs.earlier()..span.start).zip(inputs.window.iter()) {
            rings.write(*sequence, position, key)?;
        }
        for (&number, entry) in inputs.numbers.iter().zip(inputs.entries.iter()) {
            pages.iter().try_for_each(|pages| pages.write(*sequence, number, entry))?;
        }
        trial.keep(&format!("queries.{sequence}"), &inputs.queries);
        trial.keep(&format!("window.{sequence}"), &inputs.window);
        trial.keep(&format!("entries.{sequence}"), &inputs.entries);
    }
    let new_keys = stacked(HEAD_WIDTH, inputs.iter().map(|it| it.window.select(it.earlier()..it.window.count())));
    let new_keys = Padded::<f16>::upload(&device, &new_keys, dirt)?;
    let queries = Padded::<f16>::upload(&device, &stacked(width, inputs.iter().map(|it| it.queries.clone())), dirt)?;
    let choices = |top_k| device.upload(&inputs.iter().flat_map(|it| it.choices(top_k)).collect::<Vec<_>>());
    let chosen = shape.top_k.map(choices).transpose()?;
    let keys = Keys {
        window: rings.with_step(new_keys.view()),
        pool: pages.as_ref().map(Pages::pool),
        chosen: chosen.as_ref().zip(shape.top_k).map(|(chosen, top_k)| View::new(chosen.ptr(), top_k)),
    };

    let (context, batch) = (trial.context(shape.multiprocessors)?, Batch::new(&device, runs)?);
    let (operation, rope) = (Attend::load(&device, &sinks, window)?, Rope::load(&device, &config, ratio > 0)?);
    let actual = operation.forward(&context, &batch.step(), &rope, queries.view(), keys)?.read()?;

    let rotary = Rotary::for_layer(&config, 0);
    let expected = trial.expect("heads", |rounding| {
        let of_run = |((_, span), inputs): (&Run, &Inputs)| {
            let keys = attention::Keys { window: &inputs.window, entries: &inputs.entries, chosen: &inputs.chosen };
            attention::heads(&config, &rotary, &sinks, &inputs.queries, &keys, span.start, rounding)
        };
        stacked(width, runs.iter().zip(&inputs).map(of_run))
    });
    trial.compare("heads", &Rows::widen(width, &actual), &expected);
    Ok(())
}
