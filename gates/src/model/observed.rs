//! An engine under observation, whose sequences are then held to the oracle.

use std::sync::{Arc, Mutex, PoisonError};

use exl3_checkpoint::Weights;
use exl3_engine::Engine;
use exl3_engine::observer::Stage as EngineStage;
use exl3_oracle::{Rows, Stage};
use exl3_record::Reason;

use super::following::{Choices, Followed};
use super::recording::Recording;
use super::transcript::Transcript;
use crate::harness::values::stacked;
use crate::harness::{Exam, Expected, Result, require};

/// What is compared.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Logits,
    /// Also each layer's heads and experts, at every position.
    Layers,
}

pub struct Observed<'a> {
    pub engine: Engine,
    weights: &'a Weights,
    recording: Arc<Mutex<Recording>>,
}

impl<'a> Observed<'a> {
    pub fn load(exam: &Exam, weights: &'a Weights, chunk: usize) -> Result<Self> {
        let (mut engine, recording) = (super::load(exam, weights, chunk)?, Arc::new(Mutex::new(Recording::default())));
        let shared = recording.clone();
        let observer = move |observation| shared.lock().unwrap_or_else(PoisonError::into_inner).take(observation);
        engine.set_observer(Some(Arc::new(Mutex::new(observer))));
        Ok(Self { engine, weights, recording })
    }

    /// Compares with an oracle that follows the engine's choices, and requires that those were near ties.
    pub fn check(&self, exam: &mut Exam, transcripts: &[Transcript], depth: Depth) -> Result<()> {
        let recording = self.recording.lock().unwrap_or_else(PoisonError::into_inner);
        let layers = (0..self.weights.layers.len()).filter(|_| depth == Depth::Layers);
        let pairs = [(EngineStage::Heads, Stage::Heads), (EngineStage::ExpertsOut, Stage::FfnOut)];
        let (shown, stages): (Vec<_>, Vec<_>) =
            layers.flat_map(|layer| pairs.map(|(shown, stage)| ((layer, shown), (layer, stage)))).unzip();
        let (mut passes, mut tokens, mut logits) = (Vec::new(), Vec::new(), Vec::new());
        for transcript in transcripts {
            let recorded = recording.find(&transcript.tokens).unwrap_or_default();
            require(!recorded.is_empty(), Reason::Numeric, || "no sequence was fed the tokens that were given".into())?;
            exam.keep(&format!("ids.{}", passes.len()), &Rows::widen(transcript.tokens.len(), &transcript.tokens));
            let positions: Vec<usize> = transcript.logits.keys().copied().collect();
            passes.push(Followed::new(exam, self.weights, recorded, &positions, &stages));
            tokens.extend(recorded);
            logits.extend(transcript.logits.values().flatten().map(|&logit| f64::from(logit)));
        }

        // All transcripts are compared as one, since a few tokens say too little about the size of rounding errors.
        let mut compare = |label: &str, actual: Vec<f64>, parts: Vec<&Expected>| {
            let width = parts[0].exact.width();
            let exact = stacked(width, parts.iter().map(|part| part.exact.clone()));
            let rounded = stacked(width, parts.iter().map(|part| part.rounded.clone()));
            exam.compare(label, &Rows::new(width, actual), &Expected { exact, rounded });
        };
        for (index, key @ (layer, stage)) in shown.iter().enumerate() {
            let actual = tokens.iter().filter_map(|token| token.rows.get(key)).flatten().copied().collect();
            let parts = passes.iter().map(|pass| &pass.stages[index]).collect();
            compare(&format!("{stage:?} in layer {layer}"), actual, parts);
        }
        compare("logits", logits, passes.iter().map(|pass| &pass.logits).collect());

        for (sequence, pass) in passes.iter().enumerate() {
            for Choices { label, scores, shortfalls } in &pass.choices {
                exam.near_tie_throughout(&format!("{label} of sequence {sequence}"), scores, shortfalls.values())?;
            }
        }
        Ok(())
    }
}
