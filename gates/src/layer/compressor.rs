//! `compressor`: the entries that a series of steps leaves in the pools, and the rows that it leaves in the rings.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Compressor, Config, Dtype};
use exl3_engine::cache::Pool;
use exl3_engine::ops::attend::HEAD_WIDTH;
use exl3_engine::ops::compressor::Compressors;
use exl3_engine::ops::indexer::INDEX_WIDTH;
use exl3_engine::ops::remember::remember;
use exl3_engine::ops::rope::Rope;
use exl3_oracle::{Rows, compressor};
use half::f16;

use super::memory::{Dirt, Float, Padded, normal_f32};
use super::sequences::{Batch, FAR, Pages, Place, PoolShape, Rings, Run};
use crate::harness::values::{normal, stacked};
use crate::harness::{Case, Expected, Gate, Result, Setup, Trial};

pub const GATE: Gate = Gate {
    name: "compressor",
    about: "Both compressors across steps, and the rings that carry their open blocks and the window",
    files: &["compressor.cu", "remember.cu"],
    launches: |_| ["compress", "remember"].map(String::from).into(),
    whole_model: false,
    checks: true,
    cases,
};

#[derive(Clone, Copy)]
struct Shape {
    /// At 4, the indexer's compressor runs beside the main one.
    ratio: usize,
    window: usize,
    magnitude: f64,
    /// What the gates lie around.
    level: f64,
    place: Place,
    dirt: Dirt,
}

const USUAL: Shape = Shape { ratio: 4, window: 5, magnitude: 1.0, level: 0.0, place: Place::Start, dirt: Dirt::Nan };

/// A run that starts before its sequence's end has rolled it back. A first step past position 0 is one block, which
/// only fills the rings.
type Steps = Vec<Vec<Run>>;

fn alone(runs: impl IntoIterator<Item = (usize, usize)>) -> Steps {
    runs.into_iter().map(|(start, end)| vec![(1, start..end)]).collect()
}

fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let case = |name: &str, shape: Shape, steps: Steps| Case::new(name, move |trial| compress(trial, shape, &steps));
    let large = Shape { dirt: Dirt::Large, ..USUAL };
    let before_split = (0..4).map(|sequence| (sequence, 0..4 + sequence)).collect();
    let after_split = (0..4).rev().map(|sequence| (sequence, 4 + sequence..12)).collect();
    let mut cases = vec![
        case("token-by-token", USUAL, alone((0..9).map(|position| (position, position + 1)))),
        case("gates-near-200", Shape { level: 200.0, ..large }, alone([(0, 8)])),
        case("values-past-65504", Shape { magnitude: 1e5, ..USUAL }, alone([(0, 8)])),
        case("values-near-epsilon", Shape { magnitude: 1e-3, ..USUAL }, alone([(0, 8)])),
        case("rollbacks-and-long-steps", large, alone([(0, 19), (11, 13), (13, 35), (31, 37)])),
        case("every-split-point", USUAL, vec![before_split, after_split]),
        case(
            "far-pages-past-32-bits",
            Shape { place: Place::Past32Bits, ..USUAL },
            alone([(FAR - 12, FAR - 8), (FAR - 8, FAR + 5)]),
        ),
        case("ratio-128", Shape { ratio: 128, ..large }, alone([(0, 135), (127, 128), (128, 257)])),
        Case::new("window-alone", window_alone),
    ];
    if setup.full_size {
        let ends = [(FAR - 256, FAR - 3), (FAR - 3, FAR - 2), (FAR - 2, FAR + 6), (FAR - 1, FAR + 7)];
        for ratio in [4, 128] {
            let shape = Shape { ratio, window: 128, ..USUAL };
            let steps = alone([(FAR - 256 - ratio, FAR - 256)].into_iter().chain(ends));
            cases.push(case(&format!("v4-flash-ratio-{ratio}"), shape, steps).gpu_only());
        }
    }
    Ok(cases)
}

/// A vector for each token: the rings that the engine keeps, and the whole of each sequence to hold them to.
struct Kept<T> {
    label: &'static str,
    rings: Rings<T>,
    dirt: Dirt,
    histories: BTreeMap<usize, History>,
}

struct History {
    origin: usize,
    greatest_end: usize,
    rows: Rows,
}

impl<T: Float> Kept<T> {
    fn new(trial: &Trial, label: &'static str, needed: usize, width: usize, dirt: Dirt) -> Result<Self> {
        Ok(Self { label, rings: Rings::new(&trial.device, needed, width, dirt)?, dirt, histories: BTreeMap::new() })
    }

    /// Notes a step's vectors, and uploads them.
    fn add(&mut self, trial: &Trial, runs: &[Run], step: &Rows) -> Result<Padded<T>> {
        let mut first = 0;
        for (sequence, span) in runs {
            let empty = History { origin: span.start, greatest_end: 0, rows: Rows::zeros(0, step.width()) };
            let history = self.histories.entry(*sequence).or_insert(empty);
            let parts = [history.rows.select(0..span.start - history.origin), step.select(first..first + span.len())];
            history.rows = stacked(step.width(), parts);
            history.greatest_end = history.greatest_end.max(span.end);
            first += span.len();
        }
        Padded::upload(&trial.device, step, self.dirt)
    }

    fn check_rings(&self, trial: &mut Trial) -> Result<()> {
        for (&sequence, History { origin, greatest_end, rows }) in &self.histories {
            let held = greatest_end.saturating_sub(self.rings.length).max(*origin)..origin + rows.count();
            let expected = rows.select(held.start - origin..rows.count());
            trial.compare_exactly(self.label, &self.rings.read(sequence, held)?, &expected);
        }
        Ok(())
    }
}

/// A layer with no compressor keeps only its keys.
fn window_alone(trial: &mut Trial) -> Result<()> {
    let (context, mut keys) = (trial.context(1)?, Kept::<f16>::new(trial, "window", 3, HEAD_WIDTH, Dirt::Nan)?);
    for runs in [[(2, 0..12), (0, 0..3)], [(0, 3..14), (2, 4..5)]] {
        let batch = Batch::new(&trial.device, &runs)?;
        let step = normal(&mut trial.rng, batch.rows.len(), HEAD_WIDTH, 1.0);
        let step = keys.add(trial, &runs, &step)?;
        remember(&context, &batch.step(), keys.rings.with_step(step.view()), None)?;
        keys.check_rings(trial)?;
    }
    Ok(())
}

/// Each compressor's a and g, side by side.
fn draw_projected(trial: &mut Trial, shape: Shape, weights: &[Compressor], count: usize) -> Rows {
    let of_one = |compressor: &Compressor| {
        let values = normal_f32(&mut trial.rng, count, compressor.wkv.outputs, shape.magnitude);
        let gates = normal_f32(&mut trial.rng, count, compressor.wkv.outputs, 2.0);
        [values, gates.map_rows(|_, row| row.iter_mut().for_each(|g| *g = f64::from((*g + shape.level) as f32)))]
    };
    Rows::join(&weights.iter().flat_map(of_one).collect::<Vec<_>>())
}

fn compress(trial: &mut Trial, shape: Shape, steps: &Steps) -> Result<()> {
    let Shape { ratio, place, dirt, .. } = shape;
    let (device, config, mut random) = (trial.device.clone(), Config::v4_flash(), Random::new(trial.seed));
    let (widths, slots): (&[usize], _) =
        if ratio == 4 { (&[HEAD_WIDTH, INDEX_WIDTH], 8) } else { (&[HEAD_WIDTH], ratio) };
    // The projections are never used: only their widths are.
    let weights: Vec<Compressor> = widths
        .iter()
        .map(|&width| random.compressor("compressor", 1, ratio, width, Format::Dense(Dtype::F16)))
        .collect();
    let operation = Compressors::load(&device, &weights.iter().collect::<Vec<_>>(), config.rms_norm_eps as f32)?;
    let (context, rope) = (trial.context(1)?, Rope::load(&device, &config, true)?);

    let pages_of = |&width: &usize| {
        // A far pool takes 8 GiB of a GPU, so there is only one.
        let place = if width == HEAD_WIDTH { place } else { Place::Start };
        Pages::new(trial, PoolShape { ratio, width, place, dirt }, steps.concat())
    };
    let pages = widths.iter().map(pages_of).collect::<Result<Vec<_>>>()?;
    let pools = [0, 1].map(|index| pages.get(index).map_or(Pool::zeroed(), Pages::pool));
    let mut keys = Kept::<f16>::new(trial, "window", shape.window, HEAD_WIDTH, dirt)?;
    let mut projected = Kept::<f32>::new(trial, "open blocks", slots, operation.vector_width(), dirt)?;
    for (index, runs) in steps.iter().enumerate() {
        let batch = Batch::new(&device, runs)?;
        let new_keys = normal(&mut trial.rng, batch.rows.len(), HEAD_WIDTH, 1.0);
        let new_projected = draw_projected(trial, shape, &weights, batch.rows.len());
        let (new_keys, new_projected) =
            (keys.add(trial, runs, &new_keys)?, projected.add(trial, runs, &new_projected)?);
        let recent = projected.rings.with_step(new_projected.view());
        if index > 0 || batch.rows[0].position == 0 {
            operation.forward(&context, &batch.step(), &rope, recent, pools)?;
        }
        remember(&context, &batch.step(), keys.rings.with_step(new_keys.view()), Some(recent))?;
        keys.check_rings(trial)?;
        projected.check_rings(trial)?;
    }

    let mut column = 0;
    for (weights, pages) in weights.iter().zip(&pages) {
        let mut written = 0;
        for (&sequence, history) in &projected.histories {
            trial.keep(&format!("projected.{sequence}"), &history.rows);
            let [a, g] = [0, 1].map(|part| column + part * weights.wkv.outputs);
            let [a, g] = [a, g].map(|first| history.rows.columns(first..first + weights.wkv.outputs));
            let pooled = compressor::pool(weights, &a, &compressor::add_position_bias(weights, g, history.origin));
            let skipped = usize::from(history.origin > 0);
            written += pooled.count() - skipped;
            let (first, pooled) = (history.origin / ratio + skipped, pooled.select(skipped..pooled.count()));
            let expected =
                Expected::new(|rounding| compressor::entries(&config, weights, pooled.clone(), first, rounding));
            let label = format!("entries of {} in sequence {sequence}", weights.width);
            trial.compare(&label, &pages.read(sequence, first..first + pooled.count())?, &expected);
        }
        trial.same("entries written", &[pages.written()?], &[written])?;
        column += 2 * weights.wkv.outputs;
    }
    Ok(())
}
