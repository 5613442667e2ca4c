//! What the kernels can take, and how much memory a model needs.

use exl3_checkpoint::{Config, Drafter, Layer, Linear, Mlp, Weights};
use exl3_device::Device;

use crate::cache::{Capacity, LayerCache, PAGE_TOKENS, ROLLBACK_TOKENS};
use crate::context::SCORE_BYTES;
use crate::matrix::{GROUP, Stored};
use crate::ops::attend::HEAD_WIDTH;
use crate::ops::hyper::STREAMS;
use crate::ops::indexer::INDEX_WIDTH;
use crate::ops::rope::ROPE_WIDTH;
use crate::trunk::SCORED_ROWS;
use crate::{Error, Request, Result, Sampling, Settings};

/// The most that the engine takes of one size. The gates have a case at each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// As `config.json` or the settings spell it.
    pub name: &'static str,
    pub most: usize,
    multiple: usize,
}

/// Defines each limit, and the list of them all.
macro_rules! limits {
    ($($(#[$about:meta])* $constant:ident: $name:literal, $most:expr, $multiple:literal;)*) => {
        $($(#[$about])* pub const $constant: Limit = Limit { name: $name, most: $most, multiple: $multiple };)*
        pub const LIMITS: &[Limit] = &[$($constant),*];
    };
}

limits! {
    HIDDEN: "hidden_size", 16_384, 32;
    INTERMEDIATE: "moe_intermediate_size", 16_384, 1;
    QUERY_RANK: "q_lora_rank", 16_384, 4;
    HEADS: "num_attention_heads", 256, 1;
    WINDOW: "sliding_window", 4096, 1;
    INDEX_HEADS: "index_n_heads", 64, 4;
    INDEX_TOP_K: "index_topk", 8192, 1;
    EXPERTS: "n_routed_experts", 1024, 1;
    EXPERTS_PER_TOKEN: "num_experts_per_tok", 32, 1;
    /// Experts times their ranks, where those cannot be joined.
    UNITS: "units", 4096, 1;
    SINKHORN_ROUNDS: "hc_sinkhorn_iters", 1000, 1;
    VOCABULARY: "vocab_size", 1 << 18, 1;
    /// A model that claims more is run up to this.
    POSITIONS: "max_position_embeddings", 1 << 20, 1;
    CONTEXT: "context", 1 << 30, 1;
    SEQUENCES: "sequences", 1024, 1;
    CHUNK: "chunk", 8192, 1;
}

impl Limit {
    pub(crate) fn exceeded_by(self, value: usize) -> Option<String> {
        let Self { name, most, multiple } = self;
        let allowed =
            if multiple == 1 { format!("1 to {most}") } else { format!("multiples of {multiple} up to {most}") };
        (!(1..=most).contains(&value) || !value.is_multiple_of(multiple))
            .then(|| format!("{name} is {value}, and the engine takes {allowed}"))
    }
}

/// Refuses a model that the kernels cannot compute, naming every key that stands in the way.
pub fn check(config: &Config) -> Result<()> {
    let problems = exceeded(config);
    if problems.is_empty() { Ok(()) } else { Err(Error::Unsupported(format!("config.json: {}", problems.join("; ")))) }
}

/// A sentence for each limit that the model passes.
pub fn exceeded(config: &Config) -> Vec<String> {
    let fixed = [
        ("head_dim", config.head_dim, HEAD_WIDTH),
        ("qk_rope_head_dim", config.qk_rope_head_dim, ROPE_WIDTH),
        ("index_head_dim", config.index_head_dim, INDEX_WIDTH),
        ("hc_mult", config.hc_mult, STREAMS),
    ];
    let limited = [
        (HIDDEN, config.hidden_size),
        (INTERMEDIATE, config.moe_intermediate_size),
        (QUERY_RANK, config.q_lora_rank),
        (HEADS, config.num_attention_heads),
        (WINDOW, config.sliding_window),
        (INDEX_HEADS, config.index_n_heads),
        (INDEX_TOP_K, config.index_topk),
        (EXPERTS, config.n_routed_experts),
        (EXPERTS_PER_TOKEN, config.num_experts_per_tok),
        (SINKHORN_ROUNDS, config.hc_sinkhorn_iters),
        (VOCABULARY, config.vocab_size),
    ];
    let other =
        |(key, value, only)| (value != only).then(|| format!("{key} is {value}, and the engine takes only {only}"));
    let too_large = limited.into_iter().filter_map(|(limit, value)| limit.exceeded_by(value));
    fixed.into_iter().filter_map(other).chain(too_large).collect()
}

/// The most tokens in one sequence.
pub fn longest_sequence(config: &Config) -> usize {
    config.max_position_embeddings.min(POSITIONS.most)
}

pub(crate) fn capacity(settings: &Settings) -> Result<Capacity> {
    let Settings { context, sequences, chunk, .. } = *settings;
    for (Limit { name, most, .. }, value) in [(CONTEXT, context), (SEQUENCES, sequences), (CHUNK, chunk)] {
        if !(1..=most).contains(&value) {
            return Err(Error::Invalid(format!("{name} is {value}, and must be 1 to {most}")));
        }
    }
    if let Some(tokens) = settings.draft_tokens.filter(|&tokens| tokens > ROLLBACK_TOKENS) {
        return Err(Error::Invalid(format!("draft_tokens is {tokens}, and must be 0 to {ROLLBACK_TOKENS}")));
    }
    Ok(Capacity { pages: context.div_ceil(PAGE_TOKENS), sequences })
}

/// Refuses a model that the kernels cannot compute or the device cannot hold. No tensor is read.
pub fn check_fit(device: &Device, weights: &Weights, settings: &Settings) -> Result<()> {
    check(&weights.config)?;
    settings.draft.drafter(weights).map_or(Ok(()), |drafter| check(&drafter.config))?;
    let (needed, free) = (Footprint::of(device, weights, settings)?.total(), device.memory()?.free);
    if needed > free { Err(Error::Memory { needed, free }) } else { Ok(()) }
}

/// Whether `tokens` can follow `start` others.
pub fn check_tokens(config: &Config, start: usize, tokens: &[u32], sampling: Sampling) -> Result<()> {
    let (vocabulary, longest, length) = (config.vocab_size, longest_sequence(config), start + tokens.len());
    let problem = if tokens.is_empty() {
        "the prompt is empty".into()
    } else if length > longest {
        let whose = if longest == config.max_position_embeddings { "model" } else { "engine" };
        format!("a context of {length} tokens is past the {whose}'s limit of {longest} (max_position_embeddings)")
    } else if let Some((index, token)) = tokens.iter().enumerate().find(|&(_, &token)| token as usize >= vocabulary) {
        format!("token id {token}, at position {}, is past the vocabulary of {vocabulary}", start + index)
    } else if let Sampling::Seeded { temperature, .. } = sampling
        && !(0.0..=1e6).contains(&temperature)
    {
        format!("the temperature is {temperature}, and must be 0 to 1,000,000")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem))
}

pub fn check_request(config: &Config, request: &Request) -> Result<()> {
    if !(request.top_p > 0.0 && request.top_p <= 1.0) {
        return Err(Error::Invalid(format!("top-p is {}, and must be above 0 and at most 1", request.top_p)));
    }
    check_tokens(config, 0, request.prompt, request.sampling)
}

/// Device memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub weights: usize,
    /// KV caches, rings and snapshots.
    pub state: usize,
    /// For the longest step. An estimate.
    pub scratch: usize,
}

fn linear_bytes(layer: &Linear) -> usize {
    let stored = Stored::whole(layer);
    4 * stored.words() + 2 * GROUP * (stored.groups() + stored.panels())
}

fn layer_bytes(layer: &Layer) -> usize {
    let (attention, moe) = (&layer.attn, &layer.ffn);
    let mut linears = vec![&attention.wq_a, &attention.wq_b, &attention.wkv, &attention.wo_b, &moe.gate];
    linears.extend(&attention.wo_a);
    linears.extend(attention.indexer.iter().flat_map(|indexer| [&indexer.wq_b, &indexer.weights_proj]));
    let compressors = attention.compressor.iter().chain(attention.indexer.iter().map(|indexer| &indexer.compressor));
    linears.extend(compressors.flat_map(|compressor| [&compressor.wkv, &compressor.wgate]));
    let mlps = moe.experts.iter().flat_map(|expert| &expert.ranks).chain(&moe.shared);
    linears.extend(mlps.flat_map(|Mlp { w1, w2, w3 }| [w1, w2, w3]));
    let mixers = [&layer.hc_attn, &layer.hc_ffn].map(|mixer| 4 * mixer.function.shape().iter().product::<usize>());
    linears.into_iter().map(linear_bytes).chain(mixers).sum()
}

impl Footprint {
    /// `rows` are those of the longest step, whose taps are held in f32 and in fp16.
    fn of_drafter(drafter: &Drafter, sequences: usize, rows: usize) -> Self {
        let ends =
            [&drafter.main_proj, &drafter.markov_w2].into_iter().chain(drafter.stages.iter().map(|it| &it.attn.wkv));
        let matrices = drafter.stages.iter().map(layer_bytes).chain(ends.map(linear_bytes));
        let ring = LayerCache::bytes(
            &drafter.stages[0].attn,
            drafter.config.sliding_window + 1,
            Capacity { pages: 0, sequences },
        );
        Self {
            weights: matrices.sum::<usize>() + drafter.markov_w1.byte_len(),
            state: drafter.stages.len() * ring,
            scratch: 6 * rows * drafter.main_proj.inputs,
        }
    }

    pub fn of(device: &Device, weights: &Weights, settings: &Settings) -> Result<Self> {
        let (config, capacity) = (&weights.config, capacity(settings)?);
        let slots = config.num_experts_per_tok + 1;
        let experts = slots * (8 * config.hidden_size + 10 * config.moe_intermediate_size);
        let row = 32 * config.hidden_size + experts.max(6 * config.num_attention_heads * HEAD_WIDTH);
        let rows = settings.chunk.min(settings.context);
        let scores = (rows * settings.context.next_power_of_two()).min(SCORE_BYTES);
        let layers = || weights.layers.iter();
        let caches = layers().map(|layer| LayerCache::bytes(&layer.attn, config.sliding_window, capacity));
        let drafter =
            settings.draft.drafter(weights).map(|drafter| Self::of_drafter(drafter, capacity.sequences, rows));
        let drafter = drafter.unwrap_or(Self { weights: 0, state: 0, scratch: 0 });
        let token_table = if device.info().has_own_memory() { 0 } else { weights.embed.byte_len() };
        Ok(Self {
            weights: drafter.weights
                + layers().map(layer_bytes).sum::<usize>()
                + linear_bytes(&weights.head)
                + token_table,
            state: settings.snapshot_bytes.saturating_add(drafter.state + caches.sum::<usize>()),
            scratch: drafter.scratch
                + rows * row
                + scores
                + 8 * rows.min(SCORED_ROWS + settings.sequences) * config.vocab_size,
        })
    }

    pub fn total(&self) -> usize {
        self.state.saturating_add(self.weights + self.scratch)
    }
}
