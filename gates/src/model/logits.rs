//! `logits`, on a trained model, and its control `logits-narrow`, a test of logits that cannot see the experts.

use std::path::{Path, PathBuf};

use anyhow::Context;
use exl3_checkpoint::{Checkpoint, Config};
use exl3_engine::{Engine, Request, Sampling};
use exl3_oracle::{Rounding, Rows, model};
use rand::Rng;

use super::observed::{Depth, Observed};
use super::{generate, generated, load, small_config, tokens, transcript};
use crate::harness::{Case, Exam, Gate, Result, Setup};

pub const GATE: Gate = Gate {
    name: "logits",
    about: "The whole model's logits, on `tiny`",
    files: super::EVERY_FILE,
    launches: |_| vec!["moe_fused_activate".into()],
    whole_model: true,
    checks: false,
    cases,
};

pub const NARROW: Gate = Gate {
    name: "logits-narrow",
    about: "A control: max |diff| < 1e-2 on the logits of a model whose experts hardly count",
    cases: |_| Ok(vec![Case::new("three-tokens", narrow)]),
    ..GATE
};

const TINY: &str = "fixtures/tiny";

/// `tiny` in the checkout that we stand in, or else in the one that this was built from.
fn find_tiny() -> Option<PathBuf> {
    let starts = std::env::current_dir().into_iter().chain([PathBuf::from(env!("CARGO_MANIFEST_DIR"))]);
    let in_ancestors =
        |start: PathBuf| start.ancestors().map(|it| it.join(TINY)).find(|it| it.join("config.json").is_file());
    starts.filter_map(in_ancestors).next()
}

fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let folder = setup.checkpoint.clone().or_else(find_tiny);
    let case = |name: &str, lengths: (usize, usize)| {
        let folder = folder.clone();
        Case::new(name, move |exam| trained(exam, folder.as_deref(), lengths))
    };
    // The error of a row of logits varies so much that a tolerance needs many.
    Ok(vec![case("short-prompt", (8, 80)), case("past-window-and-top-k", (140, 96)).gpu_only()])
}

fn trained(exam: &mut Exam, folder: Option<&Path>, lengths: (usize, usize)) -> Result<()> {
    let folder = folder.with_context(|| {
        format!("{TINY} was not found. Run this in a checkout of the lab, or name a model with --checkpoint DIR")
    })?;
    let weights = Checkpoint::open(folder)?.weights()?;
    let mut observed = Observed::load(exam, &weights, 512)?;
    let prompt = own_text(exam, &mut observed.engine, lengths.0)?;
    let transcripts = transcript::of_requests(exam, &mut observed.engine, vec![Request::new(&prompt, lengths.1)])?;
    observed.check(exam, &transcripts, Depth::Logits)
}

/// Text that the model itself samples, unless it keeps ending too soon. After random tokens, a trained model
/// magnifies the rounding of a few rows fiftyfold, and one rounded pass of the oracle then says little about another.
fn own_text(exam: &mut Exam, engine: &mut Engine, length: usize) -> Result<Vec<u32>> {
    const ATTEMPTS: usize = 8;
    let start = [engine.config().bos_token_id];
    for _ in 0..ATTEMPTS {
        let mut request = Request::new(&start, length - 1);
        request.sampling = Sampling::Seeded { temperature: 1.0, seed: exam.rng.random() };
        let text = [&start[..], &generate(engine, &[request], |_| {})?[0].ids].concat();
        if text.len() == length {
            return Ok(text);
        }
    }
    Ok(tokens(exam, engine.config(), length))
}

/// Everything that makes a test blind: a distant output, a faint signal, and a tolerance picked by hand.
fn narrow(exam: &mut Exam) -> Result<()> {
    let config = Config {
        hidden_size: 256,
        moe_intermediate_size: 512,
        n_routed_experts: 2,
        n_shared_experts: 0,
        num_experts_per_tok: 1,
        routed_scaling_factor: 5e-4,
        ..small_config().with_layers(&[0])
    };
    let (weights, prompt) = (generated(exam, &config), tokens(exam, &config, 3));
    let mut request = Request::new(&prompt, 1);
    request.wants_logits = true;
    let actual = generate(&mut load(exam, &weights, 4)?, &[request], |_| {})?[0].logits.concat();
    let expected = model::forward(&weights, &prompt, 2, Rounding::EXACT, &mut ())?;
    exam.compare_within("logits", &Rows::widen(config.vocab_size, &actual), &expected, 1e-2);
    Ok(())
}
