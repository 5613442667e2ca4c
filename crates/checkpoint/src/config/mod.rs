//! A DeepSeek-V4's sizes and constants, under the names that its published `config.json` uses.

mod dspark;
mod keys;
mod parse;

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

pub use self::dspark::Dspark;
pub(crate) use self::parse::MAX_EXPERTS;
use crate::Result;
use crate::text::read_file;

pub(crate) const CONFIG_FILE: &str = "config.json";
pub(crate) const MAX_CONFIG_BYTES: u64 = 16_000_000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub head_dim: usize,
    pub qk_rope_head_dim: usize,
    pub q_lora_rank: usize,
    pub o_groups: usize,
    pub o_lora_rank: usize,
    pub sliding_window: usize,
    pub index_n_heads: usize,
    pub index_head_dim: usize,
    pub index_topk: usize,
    pub n_routed_experts: usize,
    pub n_shared_experts: usize,
    pub num_experts_per_tok: usize,
    pub moe_intermediate_size: usize,
    pub num_hash_layers: usize,
    pub hc_mult: usize,
    pub hc_sinkhorn_iters: usize,
    pub max_position_embeddings: usize,
    pub routed_scaling_factor: f64,
    /// Zero means no limit.
    pub swiglu_limit: f64,
    pub hc_eps: f64,
    pub rms_norm_eps: f64,
    pub rope_theta: f64,
    pub compress_rope_theta: f64,
    /// One for each layer: 0 (window only), 4 or 128.
    pub compress_ratios: Vec<usize>,
    pub bos_token_id: u32,
    pub eos_token_id: u32,
    /// Applies to the layers that have a compressor.
    pub rope_scaling: Option<Yarn>,
    /// Only where the checkpoint has the drafter's tensors too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dspark: Option<Dspark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Yarn {
    pub factor: f64,
    pub original_max_position_embeddings: f64,
    pub beta_fast: f64,
    pub beta_slow: f64,
}

impl Config {
    /// Without `has_drafter`, the keys of a drafter are not read.
    pub(crate) fn read(path: &Path, has_drafter: bool) -> Result<Self> {
        Self::parse_for(path, &read_file(path, MAX_CONFIG_BYTES)?, has_drafter)
    }

    /// As `config.json` holds it. Its codebook is that of the layers with no marker.
    pub fn to_json(&self) -> Value {
        let mut json = json!(Self { dspark: None, ..self.clone() });
        self.dspark.iter().for_each(|dspark| dspark.write(self, &mut json));
        json["architectures"] = json!([parse::ARCHITECTURE]);
        json["model_type"] = json!(parse::MODEL_TYPE);
        json["quantization_config"] = json!({"quant_method": "exl3", "codebook": "3inst"});
        if self.rope_scaling.is_some() {
            json["rope_scaling"]["type"] = json!("yarn");
        }
        json
    }

    /// DeepSeek-V4-Flash.
    pub fn v4_flash() -> Self {
        Self {
            vocab_size: 129_280,
            hidden_size: 4096,
            num_hidden_layers: 43,
            num_attention_heads: 64,
            head_dim: 512,
            qk_rope_head_dim: 64,
            q_lora_rank: 1024,
            o_groups: 8,
            o_lora_rank: 1024,
            sliding_window: 128,
            index_n_heads: 64,
            index_head_dim: 128,
            index_topk: 512,
            n_routed_experts: 256,
            n_shared_experts: 1,
            num_experts_per_tok: 6,
            moe_intermediate_size: 2048,
            num_hash_layers: 3,
            hc_mult: 4,
            hc_sinkhorn_iters: 20,
            max_position_embeddings: 1 << 20,
            routed_scaling_factor: 1.5,
            swiglu_limit: 10.0,
            hc_eps: 1e-6,
            rms_norm_eps: 1e-6,
            rope_theta: 10_000.0,
            compress_rope_theta: 160_000.0,
            compress_ratios: [0, 0].into_iter().chain([4, 128].into_iter().cycle()).take(43).collect(),
            bos_token_id: 0,
            eos_token_id: 1,
            rope_scaling: Some(Yarn {
                factor: 16.0,
                original_max_position_embeddings: 65_536.0,
                beta_fast: 32.0,
                beta_slow: 1.0,
            }),
            dspark: None,
        }
    }

    /// The sizes of the `tiny` fixture.
    pub fn tiny() -> Self {
        Self {
            vocab_size: 768,
            hidden_size: 256,
            num_attention_heads: 8,
            q_lora_rank: 128,
            o_groups: 2,
            o_lora_rank: 128,
            index_n_heads: 16,
            index_topk: 32,
            n_routed_experts: 8,
            num_experts_per_tok: 2,
            moe_intermediate_size: 512,
            num_hash_layers: 1,
            swiglu_limit: 3.0,
            ..Self::v4_flash().with_layers(&[0, 4, 128, 4])
        }
    }

    /// The same trunk with a drafter of the published form.
    pub fn with_drafter(self) -> Self {
        Self { dspark: Some(Dspark::published(&self)), ..self }
    }

    /// The same sizes with one layer for each of `compress_ratios`.
    pub fn with_layers(self, compress_ratios: &[usize]) -> Self {
        Self {
            num_hidden_layers: compress_ratios.len(),
            num_hash_layers: self.num_hash_layers.min(compress_ratios.len()),
            compress_ratios: compress_ratios.to_vec(),
            ..self
        }
    }
}
