//! `lab run`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use exl3_checkpoint::{Checkpoint, Dtype, Tensor, Weights, write_safetensors};
use exl3_device::{Device, Options};
use exl3_engine::cache::PAGE_TOKENS;
use exl3_engine::{End, Engine, Event, Request, Sampling, Settings, limits};
use exl3_runner::{DeviceChoice, Progress};
use serde_json::json;

use crate::built_in;
use crate::cli::Shared;
use crate::generation::prompts::{Prompt, Prompts};
use crate::generation::text::Tokenizer;
use crate::output::{Printout, note, stream};

/// Generate text from a DeepSeek-V4 checkpoint
#[derive(clap::Args)]
#[command(after_help = "Several prompts run as one batch.\n\nExample:\n  \
    lab run fixtures/tiny --prompt \"A story. On Monday, Edda hid the silver key in the kitchen\"")]
pub struct Args {
    /// The checkpoint's folder, or a file in it
    checkpoint: PathBuf,
    #[command(flatten)]
    prompts: Prompts,
    /// The most tokens to generate for each prompt
    #[arg(long, default_value_t = 256, value_name = "N")]
    max_tokens: usize,
    /// The most tokens in one forward pass [default: 512 to 2048, by the number of experts]
    #[arg(long, value_name = "N")]
    chunk: Option<usize>,
    /// Write the first prompt's logits, one row a step, as safetensors
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Sample at this temperature [default: greedy, or 1 with --seed]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// The seed for sampling [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// One prompt's continuation.
struct Generated {
    ids: Vec<u32>,
    logits: Vec<Vec<f32>>,
    end: End,
}

/// Takes a generated token, with its prompt's index.
type OnToken<'a> = &'a mut dyn FnMut(usize, u32) -> ControlFlow<()>;

#[derive(Default)]
struct Speed {
    prefill: Option<f64>,
    decode: Option<f64>,
}

impl Args {
    fn sampling(&self) -> Sampling {
        match (self.temperature, self.seed) {
            (None, None) | (Some(0.0), _) => Sampling::Greedy,
            (temperature, seed) => {
                Sampling::Seeded { temperature: temperature.unwrap_or(1.0), seed: seed.unwrap_or(0) }
            }
        }
    }
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let checkpoint = Checkpoint::open(&args.checkpoint)?;
    let (config, tokenizer_file) = (checkpoint.config()?, checkpoint.folder().join("tokenizer.json"));
    let has_text = args.prompts.0.iter().any(Prompt::is_text) || tokenizer_file.exists();
    let tokenizer = has_text.then(|| Tokenizer::read(&tokenizer_file)).transpose()?;
    let prompts = args.prompts.0.iter().map(|prompt| prompt.ids(tokenizer.as_ref(), &config));
    let prompts: Vec<Vec<u32>> = prompts.collect::<anyhow::Result<_>>()?;
    limits::check_tokens(&config, 0, &prompts[0], args.sampling())?;
    args.logits.as_deref().map(|path| check_writable(path, &checkpoint)).transpose()?;

    let streams = !shared.json && prompts.len() == 1;
    let mut streamer = tokenizer.as_ref().filter(|_| streams).map(Tokenizer::streamer);
    let mut streamed = String::new();
    let mut on_token = |_, id| {
        let piece = streamer.as_mut().map(|streamer| streamer(id)).unwrap_or_default();
        streamed.push_str(&piece);
        if stream(&piece) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let (generated, speed) = match shared.device {
        DeviceChoice::Oracle => by_oracle(&args, &checkpoint.weights()?, &prompts, &mut on_token)?,
        choice => by_engine(&args, choice, &checkpoint, &prompts, &mut on_token)?,
    };
    if let Some(path) = &args.logits {
        let rows = &generated[0].logits;
        write_safetensors(
            path,
            &[Tensor::from_f32("logits", Dtype::F32, [rows.len(), config.vocab_size], &rows.concat())],
        )?;
    }

    let (mut outputs, mut texts, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (Generated { ids, end, .. }, prompt) in generated.iter().zip(&prompts) {
        let text = tokenizer.as_ref().map(|tokenizer| tokenizer.decode(ids)).transpose()?;
        let end = match end {
            End::Eos => "eos",
            End::Length => "length",
            End::Failed(error) => {
                failures.push(format!("prompt {}: {error}", outputs.len() + 1));
                "failed"
            }
            _ => "stopped",
        };
        outputs.push(json!({"ids": ids, "text": text, "end": end, "prompt_tokens": prompt.len()}));
        texts.push(text.unwrap_or_else(|| format!("{ids:?}")));
    }
    if !shared.json {
        stream(&format!("{}\n", texts.join("\n\n").strip_prefix(&streamed).unwrap_or_default()));
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));

    let rate = |rate: Option<f64>| rate.map(|rate| format!(" at {rate:.1} tokens/s")).unwrap_or_default();
    let (read, made) = (prompts.concat().len(), generated.iter().map(|it| it.ids.len()).sum::<usize>());
    note(&format!("Read {read} tokens{}, and generated {made}{}.", rate(speed.prefill), rate(speed.decode)));
    let document = json!({"outputs": outputs, "prefill_tokens_per_second": speed.prefill, "decode_tokens_per_second": speed.decode});
    Ok(Printout::new("", document))
}

/// Refuses early what would fail only after the work, or would overwrite the model.
fn check_writable(path: &Path, checkpoint: &Checkpoint) -> anyhow::Result<()> {
    let folder = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    ensure!(folder.is_dir() && !path.is_dir(), "--logits {}: expected a file in a folder that exists", path.display());
    ensure!(!super::dequant::is_part_of(checkpoint, path), "--logits {}: is part of the checkpoint", path.display());
    Ok(())
}

fn by_engine(
    args: &Args,
    choice: DeviceChoice,
    checkpoint: &Checkpoint,
    prompts: &[Vec<u32>],
    on_token: OnToken,
) -> anyhow::Result<(Vec<Generated>, Speed)> {
    let outline = checkpoint.outline()?;
    let longest = limits::longest_sequence(&outline.config);
    let room =
        |prompt: &Vec<u32>| prompt.len().saturating_add(args.max_tokens).min(longest).next_multiple_of(PAGE_TOKENS);
    let mut settings = Settings::default();
    (settings.context, settings.sequences) = (prompts.iter().map(room).sum(), prompts.len());
    settings.chunk = args.chunk.unwrap_or_else(|| limits::useful_chunk(&outline.config));
    let device = Device::open(built_in::target(choice)?, exl3_engine::kernel_source(), Options::default())?;
    // Before any tensor is read, which takes a while in a large checkpoint.
    limits::check_fit(&device, &outline, &settings).with_context(|| args.checkpoint.display().to_string())?;
    drop(outline);
    let weights = checkpoint.weights()?;
    let loading = Progress::of("Loading layers");
    let engine = Engine::from_weights(&device, &weights, &settings, |done, total| loading.show(done, total));
    let mut engine = engine.with_context(|| args.checkpoint.display().to_string())?;

    let mut requests: Vec<Request> = prompts.iter().map(|prompt| Request::new(prompt, args.max_tokens)).collect();
    requests.iter_mut().for_each(|request| request.sampling = args.sampling());
    requests[0].wants_logits = args.logits.is_some();
    let (prefill, mut speed, mut clock) = (Progress::of("Reading the prompt"), Speed::default(), Instant::now());
    let outputs = engine.generate(&requests, |event| match event {
        Event::Token { request, id } => on_token(request, id),
        Event::Prefill { done, total } => {
            prefill.show(done, total);
            if done == total {
                (speed.prefill, clock) = (Some(total as f64 / clock.elapsed().as_secs_f64()), Instant::now());
            }
            ControlFlow::Continue(())
        }
        _ => ControlFlow::Continue(()),
    })?;
    // Each first token came with the prefill.
    let steps = |output: &exl3_engine::Output| {
        (output.ids.len() + usize::from(matches!(output.end, End::Eos))).saturating_sub(1)
    };
    let decoded: usize = outputs.iter().map(steps).sum();
    speed.decode = (decoded > 0).then(|| decoded as f64 / clock.elapsed().as_secs_f64());
    Ok((outputs.into_iter().map(|it| Generated { ids: it.ids, logits: it.logits, end: it.end }).collect(), speed))
}

fn by_oracle(
    args: &Args,
    weights: &Weights,
    prompts: &[Vec<u32>],
    on_token: OnToken,
) -> anyhow::Result<(Vec<Generated>, Speed)> {
    ensure!(args.sampling() == Sampling::Greedy, "--device oracle is greedy: leave out --temperature and --seed");
    let (clock, mut generated) = (Instant::now(), Vec::new());
    for (index, prompt) in prompts.iter().enumerate() {
        let (mut logits, mut end) = (Vec::new(), End::Length);
        let ids = exl3_oracle::model::generate(weights, prompt, args.max_tokens, |row| {
            logits.push(row.iter().map(|&logit| logit as f32).collect());
            let (id, eos) = (exl3_oracle::model::greedy(row), weights.config.eos_token_id);
            if id != eos && on_token(index, id).is_continue() {
                return id;
            }
            end = if id == eos { End::Eos } else { End::Stopped };
            eos
        })?;
        generated.push(Generated { ids, logits, end });
    }
    let steps: usize = generated.iter().map(|it| it.logits.len()).sum();
    Ok((generated, Speed { prefill: None, decode: Some(steps as f64 / clock.elapsed().as_secs_f64()) }))
}
