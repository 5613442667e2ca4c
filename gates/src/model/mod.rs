//! The gates of the whole model, through the engine's public calls.

pub mod drafting;
mod following;
pub mod logits;
mod observed;
pub mod paged_decode;
pub mod prefix_reuse;
pub mod production_path;
mod recording;
mod transcript;

use std::ops::ControlFlow;

use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Config, Weights};
use exl3_engine::context::Tuning;
use exl3_engine::{End, Engine, Event, Output, Request, Settings};
use rand::Rng;

use crate::harness::{Exam, Result};

const EVERY_FILE: &[&str] = &[
    "attention.cu",
    "compressor.cu",
    "draft.cu",
    "embed.cu",
    "expand.cu",
    "hyper.cu",
    "indexer.cu",
    "linear.cu",
    "moe_dispatch.cu",
    "moe_fused.cu",
    "moe_per_expert.cu",
    "normalize.cu",
    "remember.cu",
    "router.cu",
    "sample.cu",
    "top_k.cu",
];

/// One format throughout, so that few kernels are compiled. It has no codebook marker, which is easily misread.
const FORMAT: Format = Format::Exl3 { bits: 2.0, marker: None };
/// Enough to split attention and the matrix products of a decode step, on every device.
const MULTIPROCESSORS: usize = 8;
const PAGES: usize = 6;
const SEQUENCES: usize = 4;

/// A layer of each kind. Top-k starts to choose at position 19, and the keys pass one tile at position 28.
fn small_config() -> Config {
    Config {
        vocab_size: 128,
        hidden_size: 128,
        num_attention_heads: 1,
        o_groups: 1,
        sliding_window: 30,
        index_n_heads: 4,
        index_topk: 4,
        n_routed_experts: 3,
        moe_intermediate_size: 128,
        // No token, so that every request runs to its length.
        eos_token_id: u32::MAX,
        ..Config::tiny().with_layers(&[0, 4, 128])
    }
}

fn formats(format: Format) -> Formats {
    Formats { experts: format, other: format, compressors: format, head: format, router: format, ranks: None }
}

fn generated(exam: &Exam, config: &Config) -> Weights {
    Random::new(exam.seed).weights(config, &formats(FORMAT))
}

fn load(exam: &Exam, weights: &Weights, chunk: usize) -> Result<Engine> {
    load_with(exam, weights, chunk, |_| {})
}

fn load_with(exam: &Exam, weights: &Weights, chunk: usize, adjust: impl FnOnce(&mut Settings)) -> Result<Engine> {
    let mut settings = Settings::default();
    (settings.context, settings.sequences, settings.chunk) =
        (PAGES * exl3_engine::cache::PAGE_TOKENS, SEQUENCES, chunk);
    adjust(&mut settings);
    let mut engine = Engine::from_weights(&exam.device, weights, &settings, |_, _| {})?;
    engine.set_tuning(tuning(exam));
    Ok(engine)
}

fn tuning(exam: &Exam) -> Tuning {
    Tuning { multiprocessors: MULTIPROCESSORS, ..Tuning::for_device(&exam.device) }
}

fn tokens(exam: &mut Exam, config: &Config, count: usize) -> Vec<u32> {
    (0..count).map(|_| exam.rng.random_range(0..config.vocab_size as u32)).collect()
}

/// Generates greedily, and fails if any request does.
fn generate(engine: &mut Engine, requests: &[Request], mut on_event: impl FnMut(Event)) -> Result<Vec<Output>> {
    let outputs = engine.generate(requests, |event| {
        on_event(event);
        ControlFlow::Continue(())
    })?;
    let checked = |output: Output| match output.end {
        End::Failed(error) => Err(error.into()),
        _ => Ok(output),
    };
    outputs.into_iter().map(checked).collect()
}
