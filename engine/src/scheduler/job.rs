//! One request's way through the scheduler.

use super::OnUpdate;
use crate::cache::{Opened, PAGE_TOKENS, Sequence};
use crate::drafter::drafter_rings;
use crate::ops::sample::Draw;
use crate::sampling::draw_from_top;
use crate::trunk::{Predictions, Trunk};
use crate::{End, Output, Request, Result, Score, Ticket, Update, limits};

pub struct Job {
    pub ticket: Ticket,
    /// Without its prompt.
    pub request: Request<'static>,
    /// The prompt, then the output.
    pub tokens: Vec<u32>,
    pub prompt_length: usize,
    /// Its ids and its end are filled in last.
    pub output: Output,
}

impl Request<'_> {
    pub(crate) fn needs_the_model(&self) -> bool {
        self.max_tokens > 0 || self.prompt_scores.is_some()
    }
}

impl Job {
    pub fn new(ticket: Ticket, request: &Request) -> Self {
        let output = Output {
            ids: Vec::new(),
            logits: Vec::new(),
            scores: Vec::new(),
            eos_score: None,
            prompt_scores: Vec::new(),
            cached_tokens: 0,
            rounds: Vec::new(),
            end: End::Stopped,
        };
        let (tokens, prompt_length) = (request.prompt.to_vec(), request.prompt.len());
        Self { ticket, request: request.with_prompt(&[]), tokens, prompt_length, output }
    }

    /// Opens a sequence with pages for the prompt, and with as much of it as can be reused.
    pub fn open(&self, trunk: &mut Trunk) -> Result<Opened> {
        // The last token is always fed, for its logits.
        let reusable = if self.request.prompt_scores.is_some() { 0 } else { self.prompt_length - 1 };
        let room = self.prompt_length.saturating_add(self.request.reserved_tokens).min(trunk.cache.longest_sequence());
        trunk.cache.resume(&self.tokens[..reusable], room, &drafter_rings(&trunk.drafter))
    }

    pub fn remaining(&self) -> usize {
        self.request.max_tokens - (self.tokens.len() - self.prompt_length)
    }

    pub fn finish(mut self, end: End) -> (Ticket, Output) {
        (self.ticket, Output { ids: self.tokens.split_off(self.prompt_length), end, ..self.output })
    }
}

/// A job that holds a sequence.
pub struct Running {
    pub job: Job,
    pub sequence: Sequence,
    /// How many of the job's tokens the sequence holds.
    pub length: usize,
    /// The page boundary after which the prompt parts from the nearest one that is remembered.
    pub fork: usize,
    /// The last page boundary that was saved or resumed from.
    saved: usize,
    pub end: Option<End>,
}

impl Running {
    pub fn new(mut job: Job, Opened { sequence, length, fork }: Opened) -> Self {
        job.output.cached_tokens = length;
        Self { job, sequence, length, fork, saved: length, end: None }
    }

    pub fn unread(&self) -> usize {
        self.job.prompt_length.saturating_sub(self.length)
    }

    /// Adds the token that a row predicts to the output, or ends the request, or both.
    pub fn emit(&mut self, trunk: &Trunk, predicted: &Predictions, row: usize, on_update: OnUpdate) -> Result<()> {
        let Job { ticket, request, tokens, output, .. } = &mut self.job;
        let mut id = match predicted.token(row) {
            Ok(id) => id,
            Err(error) => {
                self.end = Some(End::Failed(error));
                return Ok(());
            }
        };
        let draw = Draw::at(predicted.position + row, request.sampling);
        let is_truncated = draw.temperature > 0.0 && (request.top_k > 0 || request.top_p < 1.0);
        let needs_logits = is_truncated || request.wants_logits || request.scores.is_some();
        let logits = if needs_logits { predicted.logits(row)? } else { Vec::new() };
        if is_truncated {
            id = draw_from_top(&logits, draw, request.top_k, request.top_p);
        }
        let score = request.scores.map(|alternatives| Score::of(&logits, id, alternatives));
        output.logits.extend(request.wants_logits.then_some(logits));
        if id == trunk.config.eos_token_id && !request.ignores_eos {
            (output.eos_score, self.end) = (score, Some(End::Eos));
            return Ok(());
        }

        tokens.push(id);
        let flow = on_update(*ticket, Update::Token { id, score: score.as_ref() });
        output.scores.extend(score);
        if self.job.remaining() == 0 || self.job.tokens.len() > limits::longest_sequence(&trunk.config) {
            self.end = Some(End::Length);
        } else if flow.is_break() {
            self.end = Some(End::Stopped);
        }
        Ok(())
    }

    /// Takes a snapshot if the sequence has just passed a page boundary. One that does not last gives way to the next.
    pub fn save(&mut self, trunk: &mut Trunk, lasts: bool) -> Result<()> {
        let boundary = self.length / PAGE_TOKENS * PAGE_TOKENS;
        if boundary > self.saved && !matches!(self.end, Some(End::Failed(_))) {
            self.saved = boundary;
            trunk.cache.save(self.sequence, &self.job.tokens[..boundary], lasts, &drafter_rings(&trunk.drafter))?;
        }
        Ok(())
    }

    pub fn close(self, trunk: &mut Trunk) -> (Ticket, Output) {
        trunk.cache.end(self.sequence).expect("only the scheduler can end its sequences");
        if let Some(drafter) = &mut trunk.drafter {
            drafter.forget(self.job.ticket);
        }
        self.job.finish(self.end.unwrap_or(End::Stopped))
    }
}
