//! What the kernels can take, and how much memory a model needs.

use std::ops::RangeInclusive;

use exl3_checkpoint::{Config, Layer, Linear, Mlp, Weights};
use exl3_device::Device;

use crate::cache::{Capacity, LayerCache, PAGE_TOKENS};
use crate::context::SCORE_BYTES;
use crate::matrix::{GROUP, Stored};
use crate::ops::attend::HEAD_WIDTH;
use crate::ops::hyper::STREAMS;
use crate::ops::indexer::INDEX_WIDTH;
use crate::ops::rope::ROPE_WIDTH;
use crate::ops::tile::Tile;
use crate::{Error, Result, Sampling, Settings};

pub const LONGEST_CHUNK: usize = 8192;
/// With fewer rows, the linear layers leave multiprocessors idle.
const SHORTEST_USEFUL_CHUNK: usize = 512;
pub const MOST_SEQUENCES: usize = 1024;
const LARGEST_POOL: usize = 1 << 30;

/// Refuses a model that the kernels cannot compute, naming every key that stands in the way.
pub fn check(config: &Config) -> Result<()> {
    let problems = exceeded(config);
    if problems.is_empty() { Ok(()) } else { Err(Error::Unsupported(format!("config.json: {}", problems.join("; ")))) }
}

/// A sentence for each limit that the model passes.
pub fn exceeded(config: &Config) -> Vec<String> {
    let limits: [(&str, usize, RangeInclusive<usize>, usize); 13] = [
        ("head_dim", config.head_dim, HEAD_WIDTH..=HEAD_WIDTH, 1),
        ("qk_rope_head_dim", config.qk_rope_head_dim, ROPE_WIDTH..=ROPE_WIDTH, 1),
        ("index_head_dim", config.index_head_dim, INDEX_WIDTH..=INDEX_WIDTH, 1),
        ("hc_mult", config.hc_mult, STREAMS..=STREAMS, 1),
        ("hidden_size", config.hidden_size, 32..=16_384, 32),
        ("q_lora_rank", config.q_lora_rank, 4..=16_384, 4),
        ("index_n_heads", config.index_n_heads, 4..=64, 4),
        ("index_topk", config.index_topk, 1..=8192, 1),
        ("n_routed_experts", config.n_routed_experts, 1..=1024, 1),
        ("num_experts_per_tok", config.num_experts_per_tok, 1..=32, 1),
        ("hc_sinkhorn_iters", config.hc_sinkhorn_iters, 1..=1000, 1),
        ("vocab_size", config.vocab_size, 1..=524_288, 1),
        ("max_position_embeddings", config.max_position_embeddings, 1..=1 << 24, 1),
    ];
    let describe = |(key, value, range, multiple): (&str, usize, RangeInclusive<usize>, usize)| {
        let (low, high) = (range.start(), range.end());
        let allowed = match (low == high, multiple) {
            (true, _) => format!("only {low}"),
            (_, 1) => format!("{low} to {high}"),
            _ => format!("multiples of {multiple} up to {high}"),
        };
        (!range.contains(&value) || value % multiple != 0)
            .then(|| format!("{key} is {value}, and the engine takes {allowed}"))
    };
    limits.into_iter().filter_map(describe).collect()
}

/// The chunk that about fills the largest tile of each expert. Four times that is about 15% faster, at four times
/// the scratch memory.
pub fn useful_chunk(config: &Config) -> usize {
    let filling = Tile::LARGEST.rows() * config.n_routed_experts / config.num_experts_per_tok;
    1 << filling.clamp(SHORTEST_USEFUL_CHUNK, Settings::default().chunk).ilog2()
}

pub(crate) fn capacity(settings: &Settings) -> Result<Capacity> {
    let Settings { context, sequences, chunk } = *settings;
    for (name, value, most) in
        [("context", context, LARGEST_POOL), ("sequences", sequences, MOST_SEQUENCES), ("chunk", chunk, LONGEST_CHUNK)]
    {
        if !(1..=most).contains(&value) {
            return Err(Error::Invalid(format!("{name} is {value}, and must be 1 to {most}")));
        }
    }
    Ok(Capacity { pages: context.div_ceil(PAGE_TOKENS), sequences })
}

/// Refuses a model that the kernels cannot compute or the device cannot hold. No tensor is read.
pub fn check_fit(device: &Device, weights: &Weights, settings: &Settings) -> Result<()> {
    check(&weights.config)?;
    let (needed, free) = (Footprint::of(weights, settings)?.total(), device.memory()?.free);
    if needed > free { Err(Error::Memory { needed, free }) } else { Ok(()) }
}

/// Whether `tokens` can follow `start` others.
pub fn check_tokens(config: &Config, start: usize, tokens: &[u32], sampling: Sampling) -> Result<()> {
    let (vocabulary, longest, length) = (config.vocab_size, config.max_position_embeddings, start + tokens.len());
    let problem = if tokens.is_empty() {
        "the prompt is empty".into()
    } else if length > longest {
        format!("a context of {length} tokens is past the model's limit of {longest} (max_position_embeddings)")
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

/// Device memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub weights: usize,
    /// Pools and rings.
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
    pub fn of(weights: &Weights, settings: &Settings) -> Result<Self> {
        let (config, capacity) = (&weights.config, capacity(settings)?);
        let slots = config.num_experts_per_tok + 1;
        let experts = slots * (8 * config.hidden_size + 10 * config.moe_intermediate_size);
        let row = 32 * config.hidden_size + experts.max(6 * config.num_attention_heads * HEAD_WIDTH);
        let rows = settings.chunk.min(settings.context);
        let scores = (rows * settings.context.next_power_of_two()).min(SCORE_BYTES);
        let layers = || weights.layers.iter();
        Ok(Self {
            weights: layers().map(layer_bytes).sum::<usize>() + linear_bytes(&weights.head) + weights.embed.byte_len(),
            state: layers().map(|layer| LayerCache::bytes(&layer.attn, config.sliding_window, capacity)).sum(),
            scratch: rows * row + scores + 8 * settings.sequences * config.vocab_size,
        })
    }

    pub fn total(&self) -> usize {
        self.weights + self.state + self.scratch
    }
}

#[test]
fn the_chunk_grows_with_the_experts() {
    let chunk = |n_routed_experts| useful_chunk(&Config { n_routed_experts, ..Config::v4_flash() });
    assert_eq!([6, 32, 64, 216, 1024].map(chunk), [512, 512, 1024, 2048, 2048]);
}
