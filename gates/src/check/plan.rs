//! Which tokens the engine is given, and which positions and experts are compared.

use std::collections::BTreeSet;
use std::ops::Range;

use exl3_checkpoint::{Config, Drafter};
use exl3_device::Kind;
use exl3_engine::Settings;
use exl3_engine::cache::PAGE_TOKENS;
use rand::seq::index::sample;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub const MOST_TOKENS: usize = 8192;
/// Of the layers that have an indexer.
const INDEXED_RATIO: usize = 4;
/// The cpu device is too slow to take a wider model past its window.
const WIDEST_ON_CPU: usize = 512;
/// Two blocks, the second overlapping the first, and a step of decoding.
const FEW_TOKENS: usize = 2 * INDEXED_RATIO + 1;
const RANDOM_POSITIONS: usize = 8;
const SAMPLED_EXPERTS: usize = 4;

pub struct CheckPlan {
    /// BOS, then seeded ids.
    pub tokens: Vec<u32>,
    /// Where the oracle computes: on both sides of each boundary, and at random. Ascending.
    pub positions: Vec<usize>,
    /// For each layer, the experts that are compared one by one.
    pub experts: Vec<Vec<usize>>,
    /// The boundaries that the tokens are too few to cross.
    pub not_crossed: Vec<&'static str>,
}

impl CheckPlan {
    /// With no count of `tokens`, takes enough to cross every boundary if the device can afford it.
    pub fn new(config: &Config, device: Kind, tokens: Option<usize>, all_experts: bool, seed: u64) -> Self {
        let has_ratio = |ratio| config.compress_ratios.contains(&ratio);
        // Each with the first position beyond it.
        let mut boundaries = vec![("the window", config.sliding_window), ("a page", PAGE_TOKENS)];
        if has_ratio(INDEXED_RATIO) {
            boundaries.push(("a block", INDEXED_RATIO));
            boundaries.push(("the indexer's top-k", INDEXED_RATIO * (config.index_topk + 1) - 1));
        }
        let furthest = boundaries.iter().map(|&(_, position)| position).max().unwrap_or_default();
        let is_affordable = device == Kind::Cuda || config.hidden_size <= WIDEST_ON_CPU;
        let count = tokens.unwrap_or(if is_affordable { furthest + furthest / 8 } else { FEW_TOKENS });
        let count = count.clamp(1, MOST_TOKENS.min(config.max_position_embeddings));

        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let ids = (1..count).map(|_| rng.random_range(0..config.vocab_size as u32));
        let tokens = [config.bos_token_id].into_iter().chain(ids).collect();
        let edges = boundaries.iter().map(|&(_, position)| position).chain(steps(count).map(|step| step.start));
        let mut positions: BTreeSet<usize> = edges.flat_map(|edge| edge.saturating_sub(2)..=edge + 1).collect();
        positions.extend(sample(&mut rng, count, RANDOM_POSITIONS.min(count)));

        let experts = config.n_routed_experts;
        let sampled = if all_experts { experts } else { SAMPLED_EXPERTS.min(experts) };
        let mut of_layer = |_| BTreeSet::from_iter(sample(&mut rng, experts, sampled)).into_iter().collect();
        Self {
            tokens,
            positions: positions.range(..count).copied().collect(),
            experts: (0..config.num_hidden_layers).map(&mut of_layer).collect(),
            not_crossed: boundaries.into_iter().filter(|&(_, at)| at >= count).map(|(name, _)| name).collect(),
        }
    }

    /// For one block of the drafter. Its stages take the trunk's sample of experts, as far as they have them.
    pub(super) fn of_block(&self, drafter: &Drafter) -> Self {
        let (mut tokens, count) =
            (vec![drafter.dspark.noise_token_id; drafter.dspark.block_size], drafter.config.n_routed_experts);
        tokens[0] = self.tokens[self.tokens.len() / 2];
        let of_stage = |sampled: &Vec<usize>| Vec::from_iter(BTreeSet::from_iter(sampled.iter().map(|id| id % count)));
        let experts = self.experts.iter().cycle().take(drafter.stages.len()).map(of_stage).collect();
        Self { positions: (0..tokens.len()).collect(), tokens, experts, not_crossed: Vec::new() }
    }
}

/// A prefill in chunks, then the last token alone, as in decoding.
pub(super) fn steps(tokens: usize) -> impl Iterator<Item = Range<usize>> {
    let (chunk, last) = (Settings::default().chunk, tokens - 1);
    (0..last).step_by(chunk).map(move |start| start..last.min(start + chunk)).chain(std::iter::once(last..tokens))
}
