//! What a case of the compressors chooses. What its steps leave of each sequence is one problem for each compressor.

use std::collections::BTreeMap;

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Compressor, Config, Dtype, Tensor};
use exl3_engine::ops::attend::HEAD_WIDTH;
use exl3_engine::ops::indexer::INDEX_WIDTH;
use exl3_oracle::{Precision, Rows};

use super::engine;
use super::problem::{Parameters, Tokens};
use crate::harness::Case;
use crate::harness::values::{normal_f32, stacked};
use crate::operations::memory::Poison;
use crate::operations::sequences::{Place, Span};
use crate::problem::{Generator, RotaryTable};

#[derive(Clone, Copy)]
pub struct Scenario {
    /// At 4, the indexer's compressor runs beside the main one.
    pub ratio: usize,
    pub magnitude: f64,
    /// What the gates lie around.
    pub level: f64,
    /// Gates and their biases are whole numbers, whose sums f32 holds at any level.
    pub has_whole_gates: bool,

    // The rest concerns the engine alone.
    pub window: usize,
    pub place: Place,
    pub poison: Poison,
}

/// A span that starts before its sequence's end has rolled it back. A first step past position 0 is one block, which
/// only fills the rings.
pub type Steps = Vec<Vec<Span>>;

/// A vector for each token of each sequence, as the steps so far have left them.
#[derive(Default)]
pub struct Histories(pub BTreeMap<usize, History>);

pub struct History {
    pub origin: usize,
    pub greatest_end: usize,
    pub rows: Rows,
}

impl Histories {
    pub fn add(&mut self, spans: &[Span], step: &Rows) {
        let mut first = 0;
        for (sequence, positions) in spans {
            let empty = History { origin: positions.start, greatest_end: 0, rows: Rows::zeros(0, step.width()) };
            let history = self.0.entry(*sequence).or_insert(empty);
            let kept = history.rows.select(0..positions.start - history.origin);
            history.rows = stacked(step.width(), [kept, step.select(first..first + positions.len())]);
            history.greatest_end = history.greatest_end.max(positions.end);
            first += positions.len();
        }
    }
}

pub struct Drawn {
    pub weights: Vec<Compressor>,
    /// For each step, each compressor's values and gates, side by side.
    pub projected: Vec<Rows>,
    /// For each compressor, each sequence and its problem.
    pub problems: Vec<Vec<(usize, Tokens)>>,
}

impl Scenario {
    pub fn case(self, name: &str, steps: Steps) -> Case {
        let posed = steps.clone();
        let problems = |drawn: Drawn| drawn.problems.into_iter().flatten().map(|(_, tokens)| tokens).collect();
        Case::new(name, move |exam| engine::examine(exam, self, &steps, &self.draw(&mut exam.generator(), &steps)))
            .posing(move |generator| Ok(problems(self.draw(generator, &posed))))
    }

    fn draw(self, generator: &mut Generator, steps: &Steps) -> Drawn {
        let (ratio, mut random) = (self.ratio, Random::new(generator.seed));
        let widths: &[usize] = if ratio == 4 { &[HEAD_WIDTH, INDEX_WIDTH] } else { &[HEAD_WIDTH] };
        // The projections are never used: only their widths are.
        let weights = |&width: &usize| {
            let drawn = random.compressor("compressor", 1, ratio, width, Format::Dense(Dtype::F16));
            let ape: Vec<f32> = drawn.ape.to_f32().into_iter().map(|bias| self.gate(bias.into()) as f32).collect();
            Compressor { ape: Tensor::from_f32("ape", Dtype::F32, drawn.ape.shape(), &ape), ..drawn }
        };
        let weights: Vec<Compressor> = widths.iter().map(weights).collect();

        let (mut histories, mut projected) = (Histories::default(), Vec::new());
        for spans in steps {
            let step = self.draw_step(generator, &weights, spans.iter().map(|(_, positions)| positions.len()).sum());
            histories.add(spans, &step);
            projected.push(step);
        }
        let (norm_eps, table, mut column) = (Config::v4_flash().rms_norm_eps, RotaryTable::of_v4(true), 0);
        let of_compressor = |weights: &Compressor| {
            let (first, channels) = (column, weights.wkv.outputs);
            column += 2 * channels;
            let of_sequence = |(&sequence, history): (&usize, &History)| {
                let [values, gates] = [first, first + channels].map(|at| history.rows.columns(at..at + channels));
                let parameters = Parameters { first_position: history.origin, ratio, norm_eps, table };
                (sequence, Tokens { parameters, weights: weights.clone(), values, gates })
            };
            histories.0.iter().map(of_sequence).collect()
        };
        Drawn { problems: weights.iter().map(of_compressor).collect(), weights, projected }
    }

    fn gate(self, drawn: f64) -> f64 {
        if self.has_whole_gates { drawn.round() } else { drawn }
    }

    fn draw_step(self, generator: &mut Generator, weights: &[Compressor], count: usize) -> Rows {
        let of_one = |compressor: &Compressor| {
            let values = normal_f32(&mut generator.rng, count, compressor.wkv.outputs, self.magnitude);
            let gates = normal_f32(&mut generator.rng, count, compressor.wkv.outputs, 2.0);
            [
                values,
                Precision::F32.rows(
                    gates.map_rows(|_, row| row.iter_mut().for_each(|gate| *gate = self.level + self.gate(*gate))),
                ),
            ]
        };
        Rows::join(&weights.iter().flat_map(of_one).collect::<Vec<_>>())
    }
}
