//! A pass of the oracle that follows the engine's choices of entries and experts.

use std::collections::BTreeMap;

use exl3_checkpoint::Weights;
use exl3_engine::observer::Stage as EngineStage;
use exl3_oracle::{Decision, Observer, Rows, Selection, Stage, Trace, model};

use super::recording::Token;
use crate::harness::{Exam, Expected};

/// What the oracle made of one sequence.
pub struct Followed {
    pub logits: Expected,
    /// In the order that they were asked for.
    pub stages: Vec<Expected>,
    pub choices: Vec<Choices>,
}

/// One decision of one layer, at every position.
pub struct Choices {
    pub label: String,
    /// Every candidate's, in one column.
    pub scores: Expected,
    /// How far each of the engine's choices was from being right.
    pub shortfalls: Rows,
}

impl Followed {
    /// Keeps the logits at `positions`, and these stages of these layers.
    pub fn new(
        exam: &Exam,
        weights: &Weights,
        recorded: &[Token],
        positions: &[usize],
        stages: &[(usize, Stage)],
    ) -> Self {
        let (ids, decisions) = (Vec::from_iter(recorded.iter().map(|token| token.id)), decisions(weights));
        let taken = recorded.iter().flat_map(|token| decisions.iter().map(|&key| shown(token, key)));
        let label = format!("{ids:?} {positions:?} {:?}", Vec::from_iter(taken));
        let first = positions.iter().copied().min().unwrap_or_default();
        let mut results = exam.expect_all(&label, |rounding| {
            let mut pass = Following { recorded, trace: Trace::default(), shortfalls: BTreeMap::new() };
            let logits = model::forward(weights, &ids, first, rounding, &mut pass).expect("the engine took these ids");
            let mut results = vec![logits.select(positions.iter().map(|position| position - first))];
            results.extend(stages.iter().map(|key| pass.trace.stages[key].clone()));
            for key in &decisions {
                let columns = [pass.trace.decisions[key].scores.concat(), pass.shortfalls[key].clone()];
                results.extend(columns.map(|column| Rows::new(1, column)));
            }
            results
        });
        let columns = results.split_off(1 + stages.len());
        let choices = decisions.iter().zip(columns.chunks(2)).map(|((layer, decision), pair)| Choices {
            label: format!("{decision:?} in layer {layer}"),
            scores: pair[0].clone(),
            shortfalls: pair[1].exact.clone(),
        });
        Self { logits: results.remove(0), stages: results, choices: choices.collect() }
    }
}

fn decisions(weights: &Weights) -> Vec<(usize, Decision)> {
    let indexed = (0..weights.layers.len()).filter(|&layer| weights.layers[layer].attn.indexer.is_some());
    let experts = (0..weights.layers.len()).map(|layer| (layer, Decision::Experts));
    indexed.map(|layer| (layer, Decision::Entries)).chain(experts).collect()
}

fn shown(token: &Token, (layer, decision): (usize, Decision)) -> Option<&Vec<f64>> {
    token.rows.get(&(layer, if decision == Decision::Entries { EngineStage::Chosen } else { EngineStage::ExpertIds }))
}

struct Following<'a> {
    recorded: &'a [Token],
    /// Its decisions are the oracle's own, before it gave way.
    trace: Trace,
    shortfalls: BTreeMap<(usize, Decision), Vec<f64>>,
}

impl Observer for Following<'_> {
    fn stage(&mut self, layer: usize, stage: Stage, values: &Rows) {
        self.trace.stage(layer, stage, values);
    }

    fn decide(&mut self, layer: usize, decision: Decision, selection: &mut Selection) {
        self.trace.decide(layer, decision, selection);
        let shortfalls = self.shortfalls.entry((layer, decision)).or_default();
        for (position, token) in self.recorded.iter().enumerate() {
            let choice: Vec<usize> = match shown(token, (layer, decision)) {
                Some(ids) => ids.iter().take(selection.chosen[position].len()).map(|&id| id as usize).collect(),
                // A step that shows no choice has taken every candidate.
                None => (0..selection.scores[position].len()).collect(),
            };
            let shortfall = selection.shortfall(position, &choice);
            // What is no choice at all cannot be followed. The check for ties reports it.
            if shortfall.is_finite() {
                selection.chosen[position] = choice;
            }
            shortfalls.push(shortfall);
        }
    }
}
