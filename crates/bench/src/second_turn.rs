//! A conversation's second turn: the time from submitting it to its first token.

use std::ops::ControlFlow;
use std::time::Instant;

use exl3_checkpoint::Weights;
use exl3_checkpoint::random::Random;
use exl3_engine::cache::PAGE_TOKENS;
use exl3_engine::{End, Engine, Request, Result, Settings};

use crate::row::Work;
use crate::{Bench, Row};

/// The first turn's reply and the user's next message.
const NEW_TOKENS: usize = 200;
/// As `lab serve` has by default.
const SNAPSHOT_BYTES: usize = 512 << 20;

/// The seconds to a prompt's first token, and how many of its tokens had to be read.
fn first_token(engine: &mut Engine, prompt: &[u32]) -> Result<(f64, usize)> {
    let started = Instant::now();
    let output = engine.generate(&[Request::new(prompt, 1)], |_| ControlFlow::Continue(()))?.remove(0);
    match output.end {
        End::Failed(error) => Err(error),
        _ => Ok((started.elapsed().as_secs_f64(), prompt.len() - output.cached_tokens)),
    }
}

impl Bench {
    /// The first turn has `context` tokens. The second rewrites the last of them, as a chat's does, and adds more.
    /// Another request runs between the two. It is timed once, on an engine that is warmed up as the server's is.
    pub fn second_turn(&self, weights: &Weights, chunk: Option<usize>, context: usize) -> Result<Row> {
        let mut settings = Settings::default();
        settings.chunk = chunk.unwrap_or(settings.chunk);
        (settings.context, settings.snapshot_bytes) = (context + NEW_TOKENS + PAGE_TOKENS, SNAPSHOT_BYTES);
        let mut engine = Engine::from_weights(&self.device, weights, &settings, |_, _| {})?;
        engine.warm_up()?;

        let mut random = Random::new(3);
        let mut tokens = |count| Vec::from_iter((0..count).map(|_| random.below(weights.config.vocab_size) as u32));
        let first = tokens(context);
        first_token(&mut engine, &first)?;
        first_token(&mut engine, &tokens(PAGE_TOKENS / 2))?;
        let (seconds, rows) = first_token(&mut engine, &[&first[..context - 1], &tokens(NEW_TOKENS)].concat())?;
        let name = format!("second turn, after {context} tokens");
        Ok(self.row(Work { kind: "turn", name, rows, context: Some(context), bytes: 0 }, seconds, Vec::new()))
    }
}
