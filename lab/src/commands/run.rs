//! `lab run`.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use exl3_checkpoint::{Checkpoint, Config, Dtype, Tensor, write_safetensors};
use exl3_engine::cache::{PAGE_TOKENS, ROLLBACK_TOKENS};
use exl3_engine::{End, Request, Sampling, Settings, limits};
use exl3_runner::DeviceChoice;
use exl3_server::Stops;
use exl3_server::reply::{Delta, Message, Reader};
use exl3_server::text::Tokenizer;
use serde_json::json;

use crate::cli::Shared;
use crate::generation::batch::{Generated, by_engine, by_oracle};
use crate::generation::options::EngineOptions;
use crate::generation::prompts::{Chat, Prompt, Prompts};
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
    #[command(flatten)]
    chat: Chat,
    /// The most tokens to generate for each prompt
    #[arg(long, default_value_t = 256, value_name = "N")]
    max_tokens: usize,
    /// End where this text would begin; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Write the first prompt's logits, one row a step, as safetensors
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Sample at this temperature [default: greedy, or 1 with --seed, --top-k or --top-p]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// The seed for sampling [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Sample only from the N likeliest tokens
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Sample only from the likeliest tokens that together hold this share of the probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Args {
    fn request<'a>(&self, prompt: &'a [u32]) -> Request<'a> {
        let mut request = Request::new(prompt, self.max_tokens);
        let asks_for_sampling = self.seed.is_some() || self.top_k.is_some() || self.top_p.is_some();
        if let Some(temperature) = self.temperature.or(asks_for_sampling.then_some(1.0)).filter(|&it| it != 0.0) {
            request.sampling = Sampling::Seeded { temperature, seed: self.seed.unwrap_or(0) };
        }
        (request.top_k, request.top_p) = (self.top_k.unwrap_or(0), self.top_p.unwrap_or(1.0));
        request
    }
}

/// Room for every request to run to its length, with a round's drafts beyond that.
fn settings_for(requests: &[Request], config: &Config) -> Settings {
    let room = |request: &Request| {
        let tokens = (request.prompt.len() + ROLLBACK_TOKENS).saturating_add(request.max_tokens);
        tokens.min(limits::longest_sequence(config)).next_multiple_of(PAGE_TOKENS)
    };
    let mut settings = Settings::default();
    (settings.context, settings.sequences) = (requests.iter().map(room).sum(), requests.len());
    settings
}

/// Shows content on standard output and reasoning on standard error. False once the reader has gone.
fn show(deltas: &[Delta]) -> bool {
    deltas.iter().all(|delta| match delta {
        Delta::Reasoning(text) => std::io::stderr().write_all(text.as_bytes()).is_ok(),
        Delta::Content(text) => stream(text),
        Delta::Call(_) | Delta::Arguments(_) => true,
    })
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    let checkpoint = args.engine.open(&args.checkpoint)?;
    let (config, tokenizer_file) = (checkpoint.config()?, checkpoint.folder().join("tokenizer.json"));
    let has_text = args.prompts.0.iter().any(Prompt::is_text) || !args.stop.is_empty() || tokenizer_file.exists();
    let tokenizer = has_text.then(|| Tokenizer::read(&tokenizer_file)).transpose()?;
    let prompts = args.prompts.0.iter().map(|prompt| prompt.encode(tokenizer.as_ref(), &config, &args.chat));
    let prompts: Vec<_> = prompts.collect::<anyhow::Result<_>>()?;
    let mut requests: Vec<Request> = prompts.iter().map(|(ids, _)| args.request(ids)).collect();
    requests[0].wants_logits = args.logits.is_some();
    limits::check_request(&config, &requests[0])?;
    args.logits.as_deref().map(|path| check_writable(path, &checkpoint)).transpose()?;

    let stops = Stops::new(args.stop.clone()).map_err(|message| anyhow!("--stop: {message}"))?;
    let mut replies = Vec::from_iter(prompts.iter().map(|(_, chat)| (Reader::new(*chat, stops.clone()), Vec::new())));
    let streams = !shared.json && prompts.len() == 1;
    let mut on_token = |index: usize, id| {
        let (reader, deltas) = &mut replies[index];
        let new = tokenizer.as_ref().map(|tokenizer| reader.push(tokenizer, id)).unwrap_or_default();
        let goes_on = (!streams || show(&new)) && !reader.is_complete();
        deltas.extend(new);
        if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let (generated, speed) = match shared.device {
        DeviceChoice::Oracle => by_oracle(&checkpoint.weights()?, &requests, &mut on_token)?,
        choice => {
            let mut engine = args.engine.load(&checkpoint, choice, settings_for(&requests, &config))?;
            by_engine(&mut engine, &requests, &mut on_token)?
        }
    };
    if let Some(path) = &args.logits {
        let rows = &generated[0].logits;
        write_safetensors(
            path,
            &[Tensor::from_f32("logits", Dtype::F32, [rows.len(), config.vocab_size], &rows.concat())],
        )?;
    }

    let (mut outputs, mut failures) = (Vec::new(), Vec::new());
    for (index, (Generated { ids, rounds, end, .. }, (reader, mut deltas))) in generated.iter().zip(replies).enumerate()
    {
        let end = match end {
            End::Failed(error) => {
                failures.push(format!("prompt {}: {error}", index + 1));
                "failed"
            }
            _ if reader.is_complete() => "stop",
            End::Eos => "eos",
            End::Length => "length",
            _ => "stopped",
        };
        let shown = if streams { deltas.len() } else { 0 };
        let rest = tokenizer.as_ref().map(|tokenizer| reader.finish(tokenizer, end == "length").0);
        deltas.extend(rest.unwrap_or_else(|| vec![Delta::Content(format!("{ids:?}"))]));
        if !shared.json {
            show(&deltas[shown..]);
            stream(if index + 1 < generated.len() { "\n\n" } else { "\n" });
        }
        let Message { reasoning, content, .. } = deltas.into_iter().collect();
        let rounds = Vec::from_iter(rounds.iter().map(|it| json!({"checked": it.checked, "accepted": it.accepted})));
        let (text, prompt_tokens) = (tokenizer.is_some().then_some(content), requests[index].prompt.len());
        outputs.push(json!({"ids": ids, "text": text, "end": end, "prompt_tokens": prompt_tokens, "rounds": rounds}));
        if prompts[index].1.is_some() {
            outputs[index]["reasoning_content"] = json!(reasoning);
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));

    let rate = |rate: Option<f64>| rate.map(|rate| format!(" at {rate:.1} tokens/s")).unwrap_or_default();
    let read: usize = requests.iter().map(|request| request.prompt.len()).sum();
    let made: usize = generated.iter().map(|it| it.ids.len()).sum();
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
