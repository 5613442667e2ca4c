//! What a case of attention chooses. Each of its spans is one problem.

use std::collections::BTreeSet;

use exl3_checkpoint::Dtype;
use exl3_checkpoint::random::Random;
use exl3_engine::ops::attend::HEAD_WIDTH;
use exl3_oracle::{Precision, Rows};
use rand::seq::index::sample;

use super::engine;
use super::problem::{Attention, Parameters};
use crate::harness::Case;
use crate::harness::values::normal;
use crate::operations::memory::Poison;
use crate::operations::sequences::{Place, Span};
use crate::problem::{Generator, RotaryTable};

/// With a level, every key starts with this many channels of `SHARED_VALUE`.
const SHARED_CHANNELS: usize = 16;
const SHARED_VALUE: f64 = 4.0;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub heads: usize,
    pub window: usize,
    /// Zero in a layer with no KV cache.
    pub ratio: usize,
    pub top_k: Option<usize>,
    /// What all scores and sinks lie around.
    pub level: f64,
    /// Every score is exactly the level, and the sinks count for nothing. f32 then loses nothing at any level.
    pub is_flat: bool,

    // The rest concerns the engine alone.
    pub multiprocessors: usize,
    pub place: Place,
    pub poison: Poison,
}

/// A span's problem holds only the entries that some row takes.
pub struct Drawn {
    pub problem: Attention,
    /// The number that each of them has in its sequence's KV cache.
    pub numbers: Vec<usize>,
}

impl Scenario {
    pub fn case(self, name: &str, spans: &[Span]) -> Case {
        let (spans, posed) = (spans.to_vec(), spans.to_vec());
        let draw = move |generator: &mut Generator, spans: &[Span]| -> Vec<Drawn> {
            spans.iter().map(|span| self.draw(generator, span)).collect()
        };
        Case::new(name, move |exam| engine::examine(exam, self, &spans, &draw(&mut exam.generator(), &spans)))
            .posing(move |generator| Ok(draw(generator, &posed).into_iter().map(|drawn| drawn.problem).collect()))
    }

    fn draw(self, generator: &mut Generator, (_, positions): &Span) -> Drawn {
        let choose = |position: usize| {
            let visible = (position + 1).checked_div(self.ratio).unwrap_or(0);
            sample(&mut generator.rng, visible, self.top_k.unwrap_or(visible).min(visible)).into_vec()
        };
        let taken: Vec<Vec<usize>> = positions.clone().map(choose).collect();
        let numbers: Vec<usize> = taken.iter().flatten().copied().collect::<BTreeSet<_>>().into_iter().collect();
        let row_of = |number: &usize| numbers.partition_point(|other| other < number);

        let (sink_level, spread) = if self.is_flat { (0.0, 0.0) } else { (self.level as f32 + 3.0, 1.5) };
        let sinks = Random::new(generator.seed).floats("sinks", Dtype::F32, &[self.heads], sink_level, 1.0);
        let mut vectors = |count, deviation, shared: f64| {
            let shared_channels = if self.level == 0.0 { 0 } else { SHARED_CHANNELS };
            let vectors = normal(&mut generator.rng, count, HEAD_WIDTH, deviation);
            vectors.map_rows(|_, row| row[..shared_channels].fill(Precision::Fp16.value(shared)))
        };
        let raising = self.level * (HEAD_WIDTH as f64).sqrt() / (SHARED_CHANNELS as f64 * SHARED_VALUE);
        let table = RotaryTable::of_v4(self.ratio > 0);
        let queries = vectors(positions.len() * self.heads, spread, raising);
        let problem = Attention {
            parameters: Parameters { first_position: positions.start, sliding_window: self.window, table },
            sinks,
            queries: Rows::new(self.heads * HEAD_WIDTH, queries.values().to_vec()),
            window: vectors(positions.start.min(self.window) + positions.len(), 1.0, SHARED_VALUE),
            entries: vectors(numbers.len(), 1.0, SHARED_VALUE),
            chosen: taken.iter().map(|taken| taken.iter().map(row_of).collect()).collect(),
        };
        Drawn { problem, numbers }
    }
}
