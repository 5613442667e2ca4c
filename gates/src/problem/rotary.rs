//! The parameters of a table of rotary frequencies.

use exl3_checkpoint::{Config, Yarn};
use exl3_oracle::Rotary;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RotaryTable {
    pub rope_dim: usize,
    pub rope_theta: f64,
    /// None without YaRN, and the three after it then mean nothing.
    pub yarn_factor: Option<f64>,
    pub yarn_original_positions: f64,
    pub yarn_beta_fast: f64,
    pub yarn_beta_slow: f64,
}

impl RotaryTable {
    /// V4-Flash's, for a layer with a compressor or without one.
    pub fn of_v4(is_compressed: bool) -> Self {
        let config = Config::v4_flash();
        let yarn = config.rope_scaling.expect("V4-Flash has YaRN");
        Self {
            rope_dim: config.qk_rope_head_dim,
            rope_theta: if is_compressed { config.compress_rope_theta } else { config.rope_theta },
            yarn_factor: is_compressed.then_some(yarn.factor),
            yarn_original_positions: yarn.original_max_position_embeddings,
            yarn_beta_fast: yarn.beta_fast,
            yarn_beta_slow: yarn.beta_slow,
        }
    }

    /// A config whose compressed layers have this table.
    pub fn config(self) -> Config {
        let yarn = |factor| Yarn {
            factor,
            original_max_position_embeddings: self.yarn_original_positions,
            beta_fast: self.yarn_beta_fast,
            beta_slow: self.yarn_beta_slow,
        };
        Config {
            qk_rope_head_dim: self.rope_dim,
            compress_rope_theta: self.rope_theta,
            rope_scaling: self.yarn_factor.map(yarn),
            ..Config::v4_flash()
        }
    }

    pub fn rotary(self) -> Rotary {
        Rotary::compressed(&self.config())
    }

    /// The tables that a subject may have taken in its place.
    pub fn mistaken(self) -> Vec<(&'static str, Self)> {
        if self.rope_dim == 0 {
            return Vec::new();
        }
        let is_compressed = self.yarn_factor.is_some();
        let mut tables = vec![
            ("it uses the rotary table of the other kind of layer", Self::of_v4(!is_compressed)),
            ("the rotation is missing", Self { rope_dim: 0, yarn_factor: None, ..self }),
        ];
        tables.extend(is_compressed.then_some(("YaRN is missing", Self { yarn_factor: None, ..self })));
        tables
    }
}
