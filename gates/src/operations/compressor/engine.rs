//! Our engine as the subject of the compressors: the entries that its steps leave in the KV caches, and the rows that they
//! leave in the rings.

use bytemuck::Zeroable;
use exl3_checkpoint::{Compressor, Config};
use exl3_engine::cache::KvCache;
use exl3_engine::ops::attend::HEAD_WIDTH;
use exl3_engine::ops::compressor::Compressors;
use exl3_engine::ops::remember::remember;
use exl3_engine::ops::rope::Rope;
use exl3_oracle::Rows;
use half::f16;

use super::scenario::{Drawn, Histories, History, Scenario, Steps};
use crate::harness::values::normal;
use crate::harness::{Exam, Result};
use crate::operations::memory::{Float, Padded, Poison};
use crate::operations::sequences::{Batch, KvCacheShape, Pages, Place, Rings, Span};
use crate::problem::{self, Arithmetic, Problem};

/// The rings that the engine keeps, and the whole of each sequence to hold them to.
struct TrackedRings<T> {
    label: &'static str,
    rings: Rings<T>,
    poison: Poison,
    histories: Histories,
}

impl<T: Float> TrackedRings<T> {
    fn new(label: &'static str, rings: Rings<T>, poison: Poison) -> Self {
        Self { label, rings, poison, histories: Histories::default() }
    }

    /// Notes a step's vectors, and uploads them.
    fn add(&mut self, exam: &Exam, spans: &[Span], step: &Rows) -> Result<Padded<T>> {
        self.histories.add(spans, step);
        Padded::upload(&exam.device, step, self.poison)
    }

    fn check(&self, exam: &mut Exam) -> Result<()> {
        for (&sequence, History { origin, greatest_end, rows }) in &self.histories.0 {
            let held = greatest_end.saturating_sub(self.rings.length).max(*origin)..origin + rows.count();
            let expected = rows.select(held.start - origin..rows.count());
            exam.compare_exactly(self.label, &self.rings.read(sequence, held)?, &expected);
        }
        Ok(())
    }
}

/// A layer with no compressor keeps only its keys.
pub fn window_alone(exam: &mut Exam) -> Result<()> {
    let (context, steps) = (exam.context(1)?, [[(2, 0..12), (0, 0..3)], [(0, 3..14), (2, 4..5)]]);
    let rings = Rings::<f16>::new(&exam.device, steps.as_flattened(), 3, HEAD_WIDTH, Poison::Nan)?;
    let mut keys = TrackedRings::new("window", rings, Poison::Nan);
    for spans in steps {
        let batch = Batch::new(&exam.device, &spans)?;
        let step = normal(&mut exam.rng, batch.rows.len(), HEAD_WIDTH, 1.0);
        let step = keys.add(exam, &spans, &step)?;
        remember(&context, &batch.step(), keys.rings.with_step(step.view()), None)?;
        keys.check(exam)?;
    }
    Ok(())
}

pub fn examine(exam: &mut Exam, scenario: Scenario, steps: &Steps, drawn: &Drawn) -> Result<()> {
    let Scenario { ratio, place, poison, .. } = scenario;
    let (device, config, slots) = (exam.device.clone(), Config::v4_flash(), if ratio == 4 { 8 } else { ratio });
    let operation = Compressors::load(&device, &drawn.weights.iter().collect::<Vec<_>>(), config.rms_norm_eps as f32)?;
    let (context, rope) = (exam.context(1)?, Rope::load(&device, &config, true)?);

    let pages_of = |&Compressor { width, .. }: &Compressor| {
        // A far KV cache takes 8 GiB of a GPU, so there is only one.
        let place = if width == HEAD_WIDTH { place } else { Place::Start };
        Pages::new(exam, KvCacheShape { ratio, width, place, poison }, steps.concat())
    };
    let pages = drawn.weights.iter().map(pages_of).collect::<Result<Vec<_>>>()?;
    let kv_caches = [0, 1].map(|index| pages.get(index).map_or(KvCache::zeroed(), Pages::kv_cache));
    let keys = Rings::<f16>::new(&device, &steps.concat(), scenario.window, HEAD_WIDTH, poison)?;
    let projected = Rings::<f32>::new(&device, &steps.concat(), slots, operation.vector_width(), poison)?;
    let mut keys = TrackedRings::new("window", keys, poison);
    let mut projected = TrackedRings::new("open blocks", projected, poison);
    for (index, (spans, new_projected)) in steps.iter().zip(&drawn.projected).enumerate() {
        let batch = Batch::new(&device, spans)?;
        let new_keys = normal(&mut exam.rng, batch.rows.len(), HEAD_WIDTH, 1.0);
        let (new_keys, new_projected) = (keys.add(exam, spans, &new_keys)?, projected.add(exam, spans, new_projected)?);
        let recent = projected.rings.with_step(new_projected.view());
        if index > 0 || batch.rows[0].position == 0 {
            operation.forward(&context, &batch.step(), &rope, recent, kv_caches)?;
        }
        remember(&context, &batch.step(), keys.rings.with_step(new_keys.view()), Some(recent))?;
        keys.check(exam)?;
        projected.check(exam)?;
    }

    for (sequence, history) in &projected.histories.0 {
        exam.keep(&format!("projected.{sequence}"), &history.rows);
    }
    for (problems, pages) in drawn.problems.iter().zip(&pages) {
        for (sequence, tokens) in problems {
            let label = format!("entries of {} in sequence {sequence}", tokens.weights.width);
            let expected = problem::expect(Arithmetic::ENGINE, |arithmetic| tokens.answer(arithmetic, &[]));
            exam.compare(&label, &pages.read(*sequence, tokens.entry_numbers())?, &expected[0]);
        }
        let written: usize = problems.iter().map(|(_, tokens)| tokens.entry_numbers().len()).sum();
        exam.same("entries written", &[pages.written()?], &[written])?;
    }
    Ok(())
}
