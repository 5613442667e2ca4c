//! A pass of the oracle that follows the engine's choices of entries and experts.

use std::collections::BTreeMap;

use exl3_checkpoint::Weights;
use exl3_engine::observer::Stage as EngineStage;
use exl3_oracle::{Decision, Observer, Rounding, Rows, Selection, Stage, Trace, model};

use super::recording::Token;
use crate::harness::Result;

pub struct Following<'a> {
    pub recorded: &'a [Token],
    pub logits: Rows,
    /// Its decisions are the oracle's own, before it gave way.
    pub trace: Trace,
    /// The engine's choices, by layer.
    pub taken: BTreeMap<(usize, Decision), Vec<Vec<usize>>>,
}

impl<'a> Following<'a> {
    /// Keeps the logits at `positions`.
    pub fn run(weights: &Weights, recorded: &'a [Token], positions: &[usize], rounding: Rounding) -> Result<Self> {
        let ids: Vec<u32> = recorded.iter().map(|token| token.id).collect();
        let first = positions.iter().copied().min().unwrap_or_default();
        let mut pass = Self { recorded, trace: Trace::default(), taken: BTreeMap::new(), logits: Rows::zeros(0, 1) };
        let logits = model::forward(weights, &ids, first, rounding, &mut pass)?;
        Ok(Self { logits: logits.select(positions.iter().map(|position| position - first)), ..pass })
    }
}

impl Observer for Following<'_> {
    fn stage(&mut self, layer: usize, stage: Stage, values: &Rows) {
        self.trace.stage(layer, stage, values);
    }

    fn decide(&mut self, layer: usize, decision: Decision, selection: &mut Selection) {
        self.trace.decide(layer, decision, selection);
        let stage = if decision == Decision::Entries { EngineStage::Chosen } else { EngineStage::ExpertIds };
        let mut taken = Vec::new();
        for (position, token) in self.recorded.iter().enumerate() {
            let choice: Vec<usize> = match token.rows.get(&(layer, stage)) {
                Some(ids) => ids.iter().take(selection.chosen[position].len()).map(|&id| id as usize).collect(),
                // A step that shows no choice has taken every candidate.
                None => (0..selection.scores[position].len()).collect(),
            };
            // What is no choice at all cannot be followed. The check for ties reports it.
            if selection.shortfall(position, &choice).is_finite() {
                selection.chosen[position] = choice.clone();
            }
            taken.push(choice);
        }
        self.taken.insert((layer, decision), taken);
    }
}
