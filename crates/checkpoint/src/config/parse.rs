//! Reads `config.json` in DeepSeek's spellings or in transformers'.

use std::path::Path;

use serde_json::Value;

use super::keys::Keys;
use crate::text::parse_json;
use crate::{Config, Dspark, Error, Problem, Result, Yarn};

pub(super) const ARCHITECTURE: &str = "DeepseekV4ForCausalLM";
pub(super) const MODEL_TYPE: &str = "deepseek_v4";

const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 17;
const MAX_HEADS: usize = 1024;
pub(crate) const MAX_EXPERTS: usize = 4096;

impl Config {
    /// `file` names the file in errors.
    pub fn parse(file: impl AsRef<Path>, bytes: &[u8]) -> Result<Self> {
        Self::parse_for(file.as_ref(), bytes, true)
    }

    pub(super) fn parse_for(file: &Path, bytes: &[u8], has_drafter: bool) -> Result<Self> {
        let root: Value = parse_json(file, bytes)?;
        if !root.is_object() {
            return Err(Problem::in_file(file, "must hold a JSON object").into());
        }
        let mut keys = Keys { file, root: &root, problems: Vec::new() };
        // Another model's missing keys would bury the one fact that matters.
        check_identity(&mut keys);
        Error::unless_empty(std::mem::take(&mut keys.problems))?;
        let mut config = read(&mut keys);
        if keys.problems.is_empty() {
            check_consistency(&config, &mut keys);
        }
        if has_drafter && keys.problems.is_empty() {
            config.dspark = Dspark::read(&mut keys, &config);
        }
        Error::unless_empty(keys.problems).map(|()| config)
    }
}

fn check_identity(keys: &mut Keys) {
    let architecture = keys.get("architectures").map(|list| list.get(0).unwrap_or(list));
    let names = [(architecture, ARCHITECTURE), (keys.get("model_type"), MODEL_TYPE)];
    if let Some(other) = names.into_iter().find_map(|(name, ours)| name.filter(|&name| name != ours)) {
        keys.refuse(format!("the architecture is {other}, and only {ARCHITECTURE} is supported"));
    }
    // Some packs keep the source model's "fp8" over their EXL3 tensors.
    if let Some(method) = keys.get("quantization_config.quant_method")
        && !method.as_str().is_some_and(|method| ["exl3", "fp8"].contains(&method.to_lowercase().as_str()))
    {
        keys.refuse(format!("the quantization (`quant_method`) is {method}, and only \"exl3\" is supported"));
    }
}

/// Only constants that every published model shares have defaults.
fn read(keys: &mut Keys) -> Config {
    keys.only("scoring_func", "sqrtsoftplus");
    keys.only("topk_method", "noaux_tc");
    keys.only("norm_topk_prob", true);
    keys.only("hidden_act", "silu");
    keys.only("num_key_value_heads", 1);
    let layers = keys.count(&["num_hidden_layers"], 1..=MAX_LAYERS, None);
    let head_dim = keys.count(&["head_dim"], 1..=4096, None);
    let thetas = 1.001..=1e12;
    Config {
        vocab_size: keys.count(&["vocab_size"], 1..=1 << 24, None),
        hidden_size: keys.count(&["hidden_size"], 1..=MAX_WIDTH, None),
        num_hidden_layers: layers,
        num_attention_heads: keys.count(&["num_attention_heads"], 1..=MAX_HEADS, None),
        head_dim,
        qk_rope_head_dim: rotary_width(keys, head_dim),
        q_lora_rank: keys.count(&["q_lora_rank"], 1..=MAX_WIDTH, None),
        o_groups: keys.count(&["o_groups"], 1..=MAX_HEADS, None),
        o_lora_rank: keys.count(&["o_lora_rank"], 1..=MAX_WIDTH, None),
        sliding_window: keys.count(&["sliding_window"], 1..=1 << 16, None),
        index_n_heads: keys.count(&["index_n_heads"], 1..=MAX_HEADS, None),
        index_head_dim: keys.count(&["index_head_dim"], 1..=4096, None),
        index_topk: keys.count(&["index_topk"], 1..=1 << 16, None),
        n_routed_experts: keys.count(&["n_routed_experts", "num_local_experts"], 1..=MAX_EXPERTS, None),
        n_shared_experts: keys.count(&["n_shared_experts"], 0..=16, Some(1)),
        num_experts_per_tok: keys.count(&["num_experts_per_tok"], 1..=MAX_EXPERTS, None),
        moe_intermediate_size: keys.count(&["moe_intermediate_size", "intermediate_size"], 1..=MAX_WIDTH, None),
        num_hash_layers: hash_layers(keys).min(layers),
        hc_mult: keys.count(&["hc_mult"], 1..=16, Some(4)),
        hc_sinkhorn_iters: keys.count(&["hc_sinkhorn_iters"], 1..=1000, Some(20)),
        max_position_embeddings: keys.count(&["max_position_embeddings"], 1..=1 << 30, Some(1 << 20)),
        routed_scaling_factor: keys.real(&["routed_scaling_factor"], 0.0..=1e4, None),
        swiglu_limit: keys.real(&["swiglu_limit"], 0.0..=1e9, None),
        hc_eps: keys.real(&["hc_eps"], 0.0..=1.0, Some(1e-6)),
        rms_norm_eps: keys.real(&["rms_norm_eps"], 0.0..=1.0, Some(1e-6)),
        rope_theta: keys.real(
            &["rope_parameters.main.rope_theta", "rope_theta", "rope_parameters.rope_theta"],
            thetas.clone(),
            Some(10_000.0),
        ),
        compress_rope_theta: keys.real(
            &["rope_parameters.compress.rope_theta", "compress_rope_theta"],
            thetas,
            Some(160_000.0),
        ),
        compress_ratios: compress_ratios(keys, layers),
        bos_token_id: token_id(keys, "bos_token_id", 0),
        eos_token_id: token_id(keys, "eos_token_id", 1),
        rope_scaling: yarn(keys),
        dspark: None,
    }
}

fn rotary_width(keys: &mut Keys, head_dim: usize) -> usize {
    let fraction = [
        "partial_rotary_factor",
        "rope_parameters.main.partial_rotary_factor",
        "rope_parameters.partial_rotary_factor",
    ];
    let derived = keys.find(&fraction).map(|_| (keys.real(&fraction, 0.0..=1.0, None) * head_dim as f64) as usize);
    keys.count(&["qk_rope_head_dim"], 2..=4096, derived)
}

fn hash_layers(keys: &mut Keys) -> usize {
    let derived = keys.list("mlp_layer_types").map(|types| {
        let hashed = types.iter().take_while(|&kind| kind == "hash_moe").count();
        if let Some(other) = types[hashed..].iter().find(|&kind| kind != "moe") {
            keys.refuse(format!("`mlp_layer_types` must be some \"hash_moe\" and then \"moe\", but has {other}"));
        }
        hashed
    });
    keys.count(&["num_hash_layers"], 0..=MAX_LAYERS, derived)
}

/// Entries past the last layer describe the drafter.
fn compress_ratios(keys: &mut Keys, layers: usize) -> Vec<usize> {
    let key = if keys.get("compress_ratios").is_some() { "compress_ratios" } else { "layer_types" };
    if keys.get(key).is_none() {
        keys.refuse("`compress_ratios` is missing, and so is `layer_types`".into());
    }
    let Some(list) = keys.list(key) else { return Vec::new() };
    if list.len() < layers {
        keys.refuse(format!("`{key}` has {} entries for {layers} layers", list.len()));
    }
    keys.only("compress_rates.compressed_sparse_attention", 4);
    keys.only("compress_rates.heavily_compressed_attention", 128);
    keys.only("compress_rate_csa", 4);
    keys.only("compress_rate_hca", 128);
    let kinds = [(0, "sliding_attention"), (4, "compressed_sparse_attention"), (128, "heavily_compressed_attention")];
    let mut ratios = Vec::new();
    for (layer, value) in list.iter().take(layers).enumerate() {
        match kinds.iter().find(|&&(ratio, name)| value == name || value.as_f64() == Some(ratio as f64)) {
            Some(&(ratio, _)) => ratios.push(ratio),
            None => keys.refuse(format!("`{key}` has {value} for layer {layer}; ratios 0, 4 and 128 are supported")),
        }
    }
    ratios
}

fn token_id(keys: &mut Keys, key: &str, default: u32) -> u32 {
    let Some(value) = keys.get(key) else { return default };
    let only = value.as_array().filter(|ids| ids.len() == 1).map(|ids| &ids[0]);
    keys.whole(key, only.unwrap_or(value), 0..=1 << 24) as u32
}

fn yarn(keys: &mut Keys) -> Option<Yarn> {
    keys.only("rope_parameters.main.rope_type", "default");
    let (block, value) =
        keys.find(&["rope_parameters.compress", "rope_scaling.compress", "rope_scaling", "rope_parameters"])?;
    let key = |name: &str| format!("{block}.{name}");
    let kind = keys.get(&key("rope_type")).or(keys.get(&key("type")));
    match kind.map(Value::as_str) {
        Some(Some("yarn")) => {}
        Some(Some("default")) => return None,
        None if value.is_object() && value.get("factor").is_none() => return None,
        _ => {
            keys.refuse(format!("`{block}` must be of type \"yarn\" or \"default\", not {}", kind.unwrap_or(value)));
            return None;
        }
    }
    keys.only(&key("attention_factor"), 1);
    Some(Yarn {
        factor: keys.real(&[&key("factor")], 1.0..=1e6, None),
        original_max_position_embeddings: keys.real(&[&key("original_max_position_embeddings")], 1.0..=1e10, None),
        beta_fast: keys.real(&[&key("beta_fast")], 1e-6..=1e6, Some(32.0)),
        beta_slow: keys.real(&[&key("beta_slow")], 1e-6..=1e6, Some(1.0)),
    })
}

fn check_consistency(config: &Config, keys: &mut Keys) {
    let &Config { num_attention_heads: heads, o_groups, qk_rope_head_dim: rotary, vocab_size, .. } = config;
    if !heads.is_multiple_of(o_groups) {
        keys.refuse(format!("`o_groups` ({o_groups}) must divide `num_attention_heads` ({heads})"));
    }
    if rotary == 0 || !rotary.is_multiple_of(2) || rotary > config.head_dim.min(config.index_head_dim) {
        keys.refuse(format!("`qk_rope_head_dim` ({rotary}) must be even, and within `head_dim` and `index_head_dim`"));
    }
    let (chosen, experts) = (config.num_experts_per_tok, config.n_routed_experts);
    if chosen > experts {
        keys.refuse(format!("`num_experts_per_tok` ({chosen}) exceeds `n_routed_experts` ({experts})"));
    }
    for (key, id) in [("bos_token_id", config.bos_token_id), ("eos_token_id", config.eos_token_id)] {
        if id as usize >= vocab_size {
            keys.refuse(format!("`{key}` ({id}) is past the vocabulary of {vocab_size}"));
        }
    }
}
