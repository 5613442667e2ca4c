//! What an engine was fed, and what it returned.

use std::collections::BTreeMap;

use exl3_engine::{Engine, Request};
use exl3_oracle::{Rows, model};

use crate::harness::{Exam, Result};

/// A sequence's tokens, and the logits that the engine returned for it, by position.
#[derive(Default)]
pub struct Transcript {
    pub tokens: Vec<u32>,
    pub logits: BTreeMap<usize, Vec<f32>>,
}

impl Transcript {
    /// Its tokens, then the bits of its logits.
    pub fn bits(&self) -> impl Iterator<Item = u32> {
        self.tokens.iter().copied().chain(self.logits.values().flatten().map(|logit| logit.to_bits()))
    }
}

/// One call of `generate`, with a random prompt for each (prompt's length, steps).
pub fn of_random_prompts(exam: &mut Exam, engine: &mut Engine, lengths: &[(usize, usize)]) -> Result<Vec<Transcript>> {
    let config = &engine.config().clone();
    let prompts: Vec<Vec<u32>> = lengths.iter().map(|&(length, _)| super::tokens(exam, config, length)).collect();
    let requests = prompts.iter().zip(lengths).map(|(ids, &(_, steps))| Request::new(ids, steps));
    of_requests(exam, engine, requests.collect())
}

/// One call of `generate`, whose greedy choices must follow from its logits.
pub fn of_requests(exam: &mut Exam, engine: &mut Engine, mut requests: Vec<Request>) -> Result<Vec<Transcript>> {
    let config = &engine.config().clone();
    requests.iter_mut().for_each(|request| request.wants_logits = true);
    let outputs = super::generate(engine, &requests, |_| {})?;

    let mut transcripts = Vec::new();
    for (request, output) in requests.iter().zip(outputs) {
        let best = output.logits.iter().map(|row| model::greedy(Rows::widen(row.len(), row).values()));
        let best: Vec<u32> = best.take_while(|&id| id != config.eos_token_id).collect();
        exam.same("generated ids", &output.ids, &best)?;
        let steps = request.max_tokens.min(best.len() + 1);
        exam.same("rows of logits", &[output.logits.len()], &[steps])?;
        let tokens = [request.prompt, &output.ids[..steps - 1]].concat();
        transcripts.push(Transcript { tokens, logits: (request.prompt.len() - 1..).zip(output.logits).collect() });
    }
    Ok(transcripts)
}
