//! Each of one sequence's rows scores the entries that it can see, and takes the best.

use exl3_oracle::{Precision, Rounding, Rows, Selection, indexer};
use exl3_record::{Measurement, Reason};
use serde::{Deserialize, Serialize};

use crate::harness::{Expected, Result};
use crate::problem::{Arithmetic, Fault, Inputs, OutputSpec, Problem, counted, id_lists};

const FEW_SCORES: usize = 32;

#[derive(Clone)]
pub struct Search {
    pub parameters: Parameters,
    pub queries: Rows,
    pub weights: Rows,
    /// From entry 0 to the first that no row can see.
    pub keys: Rows,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parameters {
    pub first_position: usize,
    pub ratio: usize,
    pub top_k: usize,
}

pub fn read(inputs: &Inputs) -> Result<Box<dyn Problem>> {
    let (queries, weights, keys) = (inputs.rows("q")?, inputs.rows("head_weights")?, inputs.rows("keys")?);
    Ok(Box::new(Search { parameters: inputs.parameters()?, queries, weights, keys }))
}

impl Search {
    /// How many entries a row can see.
    pub fn visible(&self, row: usize) -> usize {
        (self.parameters.first_position + row + 1) / self.parameters.ratio
    }

    /// Of the entries that the row can see. A few scores may happen to round hardly at all, so of those, each is the
    /// worst of several tries.
    pub fn scores(&self, row: usize, arithmetic: Arithmetic) -> Vec<f64> {
        if self.visible(row) >= FEW_SCORES {
            return self.scores_once(row, arithmetic, 0);
        }
        let exact = self.scores_once(row, Arithmetic::EXACT, 0);
        let tries = [0, 1, 2, 3].map(|number| self.scores_once(row, arithmetic, number * FEW_SCORES));
        let worst = |(entry, &exact): (usize, &f64)| {
            let is_worse = |score: f64, worst: f64| (score - exact).abs().total_cmp(&(worst - exact).abs()).is_gt();
            tries.iter().fold(exact, |worst, scores| if is_worse(scores[entry], worst) { scores[entry] } else { worst })
        };
        exact.iter().enumerate().map(worst).collect()
    }

    fn scores_once(&self, row: usize, arithmetic: Arithmetic, first_factor: usize) -> Vec<f64> {
        let sums = if arithmetic.sums == Precision::F32 { Precision::TruncatedF32 } else { arithmetic.sums };
        let rounding = Rounding { stored: arithmetic.wide(), sums, ..Rounding::EXACT };
        // Equal keys would all round alike, and perhaps hardly at all. A factor on each, taken off again, parts them.
        let factor = |entry: usize| ((first_factor + entry) as f64 * std::f64::consts::SQRT_2).fract().exp2();
        let keys = self.keys.select(0..self.visible(row));
        let keys = keys.map_rows(|entry, key| {
            let factor = factor(entry);
            key.iter_mut().for_each(|value| *value *= factor);
        });
        let keys: Vec<&[f64]> = keys.iter().collect();
        let scores = indexer::scores(self.queries.row(row), self.weights.row(row), &keys, rounding);
        scores.into_iter().enumerate().map(|(entry, score)| score / factor(entry)).collect()
    }

    /// The scores are held to the oracle's, so a choice need only be the best by those same scores.
    fn compare_choice(&self, scores: &Rows, chosen: &Rows) -> Measurement {
        let seen = scores.iter().enumerate().map(|(row, scores)| scores[..self.visible(row)].to_vec());
        let best = Selection::top(seen.collect(), self.parameters.top_k);
        match id_lists(chosen).iter().enumerate().find(|&(row, taken)| best.shortfall(row, taken) > 0.0) {
            None => Measurement::green("chosen"),
            Some((row, _)) => {
                let (count, visible) = (best.chosen[row].len(), self.visible(row));
                let detail =
                    format!("row {row} did not take the best {count} of its {visible} entries, by its own scores");
                Measurement::red("chosen", Reason::Numeric, detail)
            }
        }
    }
}

impl Problem for Search {
    fn about(&self) -> String {
        let Parameters { first_position, top_k, .. } = self.parameters;
        let (rows, heads) = (counted(self.queries.count(), "row"), counted(self.weights.width(), "head"));
        format!("the top {top_k} for {rows} of {heads} from position {first_position}")
    }

    fn inputs(&self, arithmetic: Arithmetic) -> Inputs {
        let mut inputs = Inputs::new(self.parameters);
        inputs.add_rows("q", &self.queries, arithmetic.activations);
        inputs.add_rows("head_weights", &self.weights, Precision::F32);
        inputs.add_rows("keys", &self.keys, arithmetic.activations);
        inputs
    }

    fn outputs(&self) -> Vec<OutputSpec> {
        let rows = self.queries.count();
        vec![
            OutputSpec::floats("scores", rows, self.keys.count()),
            OutputSpec::ids("chosen", rows, self.parameters.top_k),
        ]
    }

    fn answer(&self, arithmetic: Arithmetic, _: &[Rows]) -> Vec<Rows> {
        vec![Rows::build(self.queries.count(), self.keys.count(), |row, scores| {
            scores[..self.visible(row)].copy_from_slice(&self.scores(row, arithmetic));
        })]
    }

    fn compare(&self, actual: &[Rows], expected: &[Expected]) -> Vec<Measurement> {
        vec![expected[0].compare_finely("scores", &actual[0]), self.compare_choice(&actual[0], &actual[1])]
    }

    fn faults<'a>(&'a self, actual: &'a [Rows]) -> Vec<Fault<'a>> {
        super::faults::of(self, actual)
    }
}
