//! Drafting against plain decoding, on one sequence, through the scheduler.

use std::ops::ControlFlow;
use std::time::Instant;

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Drafter, Tensor, Weights};
use exl3_engine::cache::ROLLBACK_TOKENS;
use exl3_engine::{Engine, Error, Event, Request, Result, Settings, Update};

use crate::generation::{WARM_UP_STEPS, experts_visited, step_bytes};
use crate::row::Work;
use crate::timing::{kernel_times, median};
use crate::{Bench, Row};

/// What a draft pass and the context rows read, but for the trunk's head.
fn drafter_bytes(drafter: &Drafter) -> usize {
    let bytes = |tensors: Vec<Tensor>| tensors.iter().map(Tensor::byte_len).sum::<usize>();
    let experts = drafter.stages.iter().flat_map(|stage| &stage.ffn.experts).flat_map(|expert| &expert.ranks);
    let (routed, rows) = (bytes(experts.flat_map(|mlp| mlp.tensors()).collect()), drafter.dspark.block_size);
    let visited = routed * experts_visited(&drafter.config, rows) / drafter.config.n_routed_experts;
    let once = bytes(drafter.tensors()) - routed - drafter.markov_w1.byte_len();
    once + visited + (rows - 1) * bytes(drafter.markov_w2.tensors())
}

fn prompt(weights: &Weights, tokens: usize) -> Vec<u32> {
    let mut random = Random::new(3);
    (0..tokens).map(|_| random.below(weights.config.vocab_size) as u32).collect()
}

/// Whether the step generated a token.
fn step(engine: &mut Engine) -> Result<bool> {
    let mut has_generated = false;
    let ended = engine.step(|_, update| {
        has_generated |= matches!(update, Update::Token { .. });
        ControlFlow::Continue(())
    })?;
    match ended.first() {
        Some((_, output)) => Err(Error::Invalid(format!("the benchmark's request ended early: {:?}", output.end))),
        None => Ok(has_generated),
    }
}

impl Bench {
    /// The median of `steps` rounds that draft a block and check all of it, and then of as many steps with no drafter.
    pub fn round(&self, weights: &Weights, chunk: Option<usize>, context: usize, steps: usize) -> Result<[Row; 2]> {
        let drafter = weights.drafter.as_ref().ok_or_else(|| Error::Invalid("the model has no drafter".into()))?;
        let (checked, rounds) = (drafter.dspark.block_size, WARM_UP_STEPS + steps + 1);
        let mut settings = Settings::default();
        settings.chunk = chunk.unwrap_or(settings.chunk);
        (settings.context, settings.draft_tokens) = (context + (checked + 3) * rounds, Some(checked));
        let mut engine = Engine::from_weights(&self.device, weights, &settings, |_, _| {})?;

        let prompt = prompt(weights, context);
        let mut request = Request::new(&prompt, settings.context);
        request.ignores_eos = true;
        let ticket = engine.submit(&request)?;
        while !step(&mut engine)? {}

        let time = |engine: &mut Engine, kind, rows, more_bytes| {
            let mut times = Vec::new();
            for _ in 0..WARM_UP_STEPS + steps {
                let started = Instant::now();
                step(engine)?;
                times.push(started.elapsed().as_secs_f64());
            }
            let kernels = kernel_times(&self.device, 1, || step(engine).map(drop))?;
            let (name, bytes) =
                (format!("{kind}, 1 × {context} tokens"), step_bytes(engine, rows, 1, context) + more_bytes);
            let work = Work { kind, name, rows, context: Some(context), bytes };
            Ok::<_, Error>(self.row(work, median(times.split_off(WARM_UP_STEPS)), kernels))
        };
        let draft_bytes = drafter_bytes(drafter) + engine.model().head.weight_bytes();
        let round = time(&mut engine, "round", 1 + checked, draft_bytes)?;
        engine.set_drafter(None);
        let plain = time(&mut engine, "plain", 1, 0)?;

        // A block that is not finite is cut short, which would flatter the round.
        let made = engine.cancel(ticket).map(|output| output.rounds).unwrap_or_default();
        if made.iter().any(|round| round.checked < checked) {
            return Err(Error::Invalid(format!("some rounds checked fewer than {checked} tokens")));
        }
        Ok([round, plain])
    }

    /// The mean time of a token in a request of `tokens`: by the default rule, and then with no drafter. With random
    /// weights, that is what drafting costs on text that it cannot predict.
    pub fn default_rule(&self, weights: &Weights, context: usize, tokens: usize) -> Result<[Row; 2]> {
        let mut settings = Settings::default();
        settings.context = context + tokens + ROLLBACK_TOKENS;
        let mut engine = Engine::from_weights(&self.device, weights, &settings, |_, _| {})?;
        let prompt = prompt(weights, context);
        let mut request = Request::new(&prompt, tokens);
        request.ignores_eos = true;

        let time = |engine: &mut Engine, kind| {
            let mut seconds = 0.0;
            // The first request compiles the kernels and captures the graphs.
            for _ in 0..2 {
                let mut first_token = None;
                engine.generate(&[request], |event| {
                    first_token = first_token.or(matches!(event, Event::Token { .. }).then(Instant::now));
                    ControlFlow::Continue(())
                })?;
                seconds = first_token.map_or(0.0, |since| since.elapsed().as_secs_f64()) / (tokens - 1) as f64;
            }
            let (name, bytes) = (format!("{kind}, 1 × {context} tokens"), step_bytes(engine, 1, 1, context));
            Ok::<_, Error>(self.row(Work { kind, name, rows: 1, context: Some(context), bytes }, seconds, Vec::new()))
        };
        let auto = time(&mut engine, "draft auto")?;
        engine.set_drafter(None);
        Ok([auto, time(&mut engine, "draft off")?])
    }
}
