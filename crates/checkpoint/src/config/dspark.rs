//! The keys of `config.json` that describe a DSpark drafter.

use serde::Serialize;
use serde_json::{Value, json};

use super::keys::Keys;
use crate::Config;

const MAX_BLOCK: usize = 64;
const MAX_STAGES: usize = 64;
const MAX_RANK: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Dspark {
    /// The rows of a draft pass, and the tokens that it proposes.
    pub block_size: usize,
    /// Fills the block after its first row.
    pub noise_token_id: u32,
    /// The trunk's layers whose output the drafter reads. Increasing.
    pub target_layer_ids: Vec<usize>,
    pub markov_rank: usize,
    /// The entries of `compress_ratios` past the trunk's layers.
    pub stages: usize,
}

impl Dspark {
    /// The published drafters' form for a trunk of any size: five tokens, from three stages and the last three layers.
    pub fn published(trunk: &Config) -> Self {
        Self {
            block_size: 5,
            noise_token_id: 128_799.min(trunk.vocab_size as u32 - 1),
            target_layer_ids: (trunk.num_hidden_layers.saturating_sub(3)..trunk.num_hidden_layers).collect(),
            markov_rank: 256,
            stages: 3,
        }
    }

    /// The stages are window-only layers of the trunk's sizes, with a biased router over `experts`.
    pub fn config_of_stages(&self, trunk: &Config, experts: usize) -> Config {
        let config = Config { num_hash_layers: 0, n_routed_experts: experts, dspark: None, ..trunk.clone() };
        config.with_layers(&vec![0; self.stages])
    }

    pub(super) fn read(keys: &mut Keys, trunk: &Config) -> Option<Self> {
        let block_size = keys.count(&["dspark_block_size"], 0..=MAX_BLOCK, Some(0));
        (block_size > 0).then(|| Self {
            block_size,
            noise_token_id: keys.count(&["dspark_noise_token_id"], 0..=trunk.vocab_size - 1, None) as u32,
            target_layer_ids: taps(keys, trunk.num_hidden_layers),
            markov_rank: keys.count(&["dspark_markov_rank"], 1..=MAX_RANK, None),
            stages: stages(keys, trunk.num_hidden_layers),
        })
    }

    pub(super) fn write(&self, trunk: &Config, json: &mut Value) {
        json["dspark_block_size"] = json!(self.block_size);
        json["dspark_noise_token_id"] = json!(self.noise_token_id);
        json["dspark_target_layer_ids"] = json!(self.target_layer_ids);
        json["dspark_markov_rank"] = json!(self.markov_rank);
        json["compress_ratios"] = json!([trunk.compress_ratios.clone(), vec![0; self.stages]].concat());
    }
}

fn taps(keys: &mut Keys, layers: usize) -> Vec<usize> {
    const KEY: &str = "dspark_target_layer_ids";
    let known = keys.problems.len();
    let taps: Vec<_> =
        keys.list(KEY).unwrap_or_default().iter().map(|id| keys.whole(KEY, id, 0..=layers - 1)).collect();
    if keys.problems.len() == known && (taps.is_empty() || !taps.is_sorted_by(|a, b| a < b)) {
        keys.refuse(format!("`{KEY}` must list at least one layer, each once and in increasing order, not {taps:?}"));
    }
    taps
}

/// No key gives their number. Where the schedule is in transformers' spelling, it is that of the published drafters.
fn stages(keys: &mut Keys, layers: usize) -> usize {
    let Some(ratios) = keys.list("compress_ratios") else { return 3 };
    let tail = &ratios[layers..];
    if !(1..=MAX_STAGES).contains(&tail.len()) || tail.iter().any(|ratio| ratio.as_f64() != Some(0.0)) {
        keys.refuse(format!(
            "past the {layers} layers, `compress_ratios` must have a 0 for each of the drafter's 1 to {MAX_STAGES} \
             stages, and has {}",
            json!(tail)
        ));
    }
    tail.len()
}
