//! `lab bench`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::ValueEnum;
use exl3_bench::{Bench, Row};
use exl3_checkpoint::random::{Format, Formats, Random};
use exl3_checkpoint::{Checkpoint, Config, Marker, Moe, Weights};
use exl3_device::{Device, Options};
use serde_json::json;

use crate::built_in;
use crate::cli::{KernelSource, Shared};
use crate::output::{Printout, stream};

const ROW_COUNTS: [usize; 5] = [1, 6, 16, 128, 2048];
/// Enough expert blocks that their weights leave the cache between calls.
const MOE_LAYERS: usize = 3;
/// What a GB10's memory gives of its nominal 273 GB/s.
const GB10_BYTES_PER_SECOND: f64 = 240e9;
/// As published for V4-Flash on a GB10. Random weights accept nothing.
const TOKENS_A_ROUND: f64 = 2.64;

/// Time linear layers, the expert block, prefill, decoding and drafting
#[derive(clap::Args)]
#[command(after_help = "Weights are random, at DeepSeek-V4-Flash's shapes on a GPU and at a small model's on the cpu \
    device.\n\nExamples:\n  lab bench linear moe\n  lab bench decode --context 4096 393216 --profile")]
pub struct Args {
    /// What to time; everything but turn by default
    work: Vec<Work>,
    /// Take moe, decode, batch, round and turn from this checkpoint
    #[arg(long, value_name = "DIR", conflicts_with_all = ["experts", "rank_sliced"])]
    checkpoint: Option<PathBuf>,
    /// The codebook of random weights
    #[arg(long, default_value = "mcg")]
    codebook: Codebook,
    /// Routed experts in a layer of random weights [default: 216 for moe, 32 for a whole model]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(6..=1024))]
    experts: Option<u16>,
    /// Give random weights the rank-sliced layout's formats: FP8 and BF16 beside mcg experts
    #[arg(long, conflicts_with = "codebook")]
    rank_sliced: bool,
    /// Tokens to prefill before decoding [default: 4096 and 393216; 256 on the cpu device]
    #[arg(long, num_args = 1.., value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    context: Vec<u32>,
    /// The most tokens in one forward pass [default: as in `lab run`]
    #[arg(long, value_name = "N")]
    chunk: Option<usize>,
    /// How many times to run each prefill; a row gives the median
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    prefills: u8,
    /// List each row's kernels, slowest first
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    source: KernelSource,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Work {
    Linear,
    Moe,
    /// Prefill and decoding of one sequence
    Decode,
    /// Prefill and decoding of eight
    Batch,
    /// A round that drafts a block and checks it, against a plain step
    Round,
    /// The time to the first token of a conversation's second turn
    Turn,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codebook {
    Mcg,
    Mul1,
    #[value(name = "3inst")]
    ThreeInst,
}

/// What is timed: the arguments, with the defaults that depend on the device.
struct Subject {
    args: Args,
    is_gpu: bool,
    checkpoint: Option<Weights>,
}

impl Subject {
    fn wants(&self, work: Work) -> bool {
        self.args.work.is_empty() || self.args.work.contains(&work)
    }

    fn marker(&self) -> Option<Marker> {
        match self.args.codebook {
            Codebook::Mcg => Some(Marker::Mcg),
            Codebook::Mul1 => Some(Marker::Mul1),
            Codebook::ThreeInst => None,
        }
    }

    fn formats(&self) -> Formats {
        if self.args.rank_sliced {
            Formats::rank_sliced(3.0, 4)
        } else {
            Formats::converter(3.0, 5.0, 6.0, self.marker())
        }
    }

    fn config(&self, default_experts: usize) -> Config {
        let (config, experts) = if self.is_gpu { (Config::v4_flash(), default_experts) } else { (Config::tiny(), 8) };
        Config { n_routed_experts: self.args.experts.map_or(experts, usize::from), ..config }
    }

    fn row_counts(&self) -> &'static [usize] {
        if self.is_gpu { &ROW_COUNTS } else { &ROW_COUNTS[..3] }
    }

    /// Inputs, outputs and rate of an expert's gate, `wq_b`, `wo_b` and the head.
    fn linear_shapes(&self) -> [(usize, usize, f64); 4] {
        let it = self.config(32);
        [
            (it.hidden_size, it.moe_intermediate_size, 3.0),
            (it.q_lora_rank, it.num_attention_heads * it.head_dim, 5.0),
            (it.o_groups * it.o_lora_rank, it.hidden_size, 5.0),
            (it.hidden_size, it.vocab_size, 6.0),
        ]
    }

    /// The last layers, which have learned routers.
    fn expert_blocks(&self) -> Vec<Moe> {
        if let Some(weights) = &self.checkpoint {
            return weights.layers.iter().rev().take(MOE_LAYERS).map(|layer| layer.ffn.clone()).collect();
        }
        let (config, mut random) = (self.config(216), Random::new(1));
        let layers = (0..config.num_hidden_layers).rev().take(MOE_LAYERS);
        layers.map(|layer| random.moe(&config, layer, &self.formats())).collect()
    }

    fn contexts(&self) -> &[u32] {
        let defaults: &[u32] = if self.is_gpu { &[4096, 393_216] } else { &[256] };
        if self.args.context.is_empty() { defaults } else { &self.args.context }
    }

    /// Unless rounds were asked for by name, a checkpoint with no drafter has none.
    fn drafting_model(&self) -> Option<Weights> {
        match &self.checkpoint {
            _ if !self.wants(Work::Round) => None,
            Some(weights) => (weights.drafter.is_some() || !self.args.work.is_empty()).then(|| weights.clone()),
            None => Some(Random::new(1).weights(&self.config(32).with_drafter(), &self.formats())),
        }
    }

    /// (sequences, context)
    fn generations(&self) -> Vec<(usize, usize)> {
        let alone = self.contexts().iter().filter(|_| self.wants(Work::Decode)).map(|&context| (1, context as usize));
        alone.chain(self.wants(Work::Batch).then_some((8, if self.is_gpu { 1024 } else { 16 }))).collect()
    }
}

pub fn run(args: Args, shared: &Shared) -> anyhow::Result<Printout> {
    ensure!(shared.out.is_none(), "`lab bench` writes no folder; use --json and redirect it");
    let checkpoint = args.checkpoint.as_ref().map(|path| Checkpoint::open(path)?.weights()).transpose()?;
    if let Some(weights) = &checkpoint {
        exl3_engine::limits::check(&weights.config)?;
    }
    let device = Device::open(built_in::target(shared.device)?, args.source.read()?, Options::default())?;
    let subject = Subject { args, is_gpu: device.info().arch.is_some(), checkpoint };
    let bench = Bench::new(&device)?;

    let show = |text: &str| !shared.json && stream(text);
    let (name, bandwidth) = (&device.info().name, bench.copy_bandwidth);
    show(&format!("{name}: a copy moves {:.0} GB/s\n", bandwidth / 1e9));
    show(&format!("{:44} {:>5} {:>11} {:>11} {:>9} {:>7}\n", "", "rows", "µs", "tokens/s", "MB", "of copy"));
    let mut rows = Vec::new();
    let mut report = |row: Row| {
        show(&describe(&row, subject.args.profile));
        rows.push(row);
    };

    for (inputs, outputs, bits) in subject.linear_shapes().into_iter().filter(|_| subject.wants(Work::Linear)) {
        let layer = Random::new(1).linear("layer", inputs, outputs, Format::Exl3 { bits, marker: subject.marker() });
        let name = format!("linear {inputs} → {outputs}, {bits} bits");
        bench.linear(&name, &layer, subject.row_counts())?.into_iter().for_each(&mut report);
    }
    if subject.wants(Work::Moe) {
        bench.moe(&subject.expert_blocks(), subject.row_counts())?.into_iter().for_each(&mut report);
    }
    let generations = subject.generations();
    if !generations.is_empty() {
        let weights = subject.checkpoint.clone();
        let weights = weights.unwrap_or_else(|| Random::new(1).weights(&subject.config(32), &subject.formats()));
        bench.generation(
            &weights,
            subject.args.chunk,
            &generations,
            (subject.args.prefills.into(), if subject.is_gpu { 200 } else { 3 }),
            &mut report,
        )?;
    }
    if let Some(weights) = subject.drafting_model() {
        for &context in subject.contexts() {
            let timed =
                bench.round(&weights, subject.args.chunk, context as usize, if subject.is_gpu { 100 } else { 1 })?;
            let summary = describe_round(&timed);
            timed.into_iter().for_each(&mut report);
            show(&summary);
        }
        // The shorter the context, the more a draft weighs against a step.
        let context = subject.contexts().iter().fold(4096, |least, &context| least.min(context as usize));
        bench.default_rule(&weights, context, if subject.is_gpu { 256 } else { 2 })?.into_iter().for_each(&mut report);
    }
    if subject.args.work.contains(&Work::Turn) {
        let drafting = || Random::new(1).weights(&subject.config(32).with_drafter(), &subject.formats());
        let weights = subject.checkpoint.clone().unwrap_or_else(drafting);
        for &context in subject.contexts() {
            report(bench.second_turn(&weights, subject.args.chunk, context as usize)?);
        }
    }

    let peak = device.memory()?.peak;
    let document = json!({"device": name, "copy_bytes_per_second": bandwidth, "peak_bytes": peak, "rows": rows});
    Ok(Printout::new(format!("Peak memory: {:.2} GB", peak as f64 / 1e9), document))
}

fn describe_round([round, plain]: &[Row; 2]) -> String {
    let (steps, here) = (round.microseconds / plain.microseconds, TOKENS_A_ROUND * 1e6 / round.microseconds);
    let on_gb10 = TOKENS_A_ROUND * GB10_BYTES_PER_SECOND / round.bytes as f64;
    format!(
        "  A round takes {steps:.2} plain steps. At {TOKENS_A_ROUND} tokens a round, that is {here:.0} tokens/s.\n  \
         Estimate for a GB10, from bytes read at {:.0} GB/s: {on_gb10:.0} tokens/s.\n",
        GB10_BYTES_PER_SECOND / 1e9
    )
}

fn describe(row: &Row, with_kernels: bool) -> String {
    let Row { name, rows, microseconds, tokens_per_second, .. } = row;
    let (megabytes, percent) = (row.bytes as f64 / 1e6, 100.0 * row.bandwidth_share);
    let mut text =
        format!("{name:44} {rows:5} {microseconds:11.1} {tokens_per_second:11.1} {megabytes:9.1} {percent:6.1}%\n");
    if row.runs_tokens_per_second.len() > 1 {
        text += &format!("  the runs, in tokens/s: {:.1?}\n", row.runs_tokens_per_second);
    }
    for time in row.kernels.iter().filter(|_| with_kernels) {
        text += &format!("  {:11.1} µs {:4.0} × {} {:?}\n", time.microseconds, time.launches, time.kernel, time.grid);
    }
    text
}
