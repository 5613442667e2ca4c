//! Rotary positions: the last values of a head turn, as adjacent pairs.

use std::f64::consts::TAU;

use exl3_checkpoint::Config;

#[derive(Clone, Debug)]
pub struct Rotary {
    /// Radians a position, for each pair.
    pub frequencies: Vec<f64>,
}

impl Rotary {
    /// A layer with a compressor uses the compressed frequencies for everything in it.
    pub fn for_layer(config: &Config, layer: usize) -> Self {
        if config.compress_ratios[layer] == 0 { Self::window_only(config) } else { Self::compressed(config) }
    }

    pub fn window_only(config: &Config) -> Self {
        Self::geometric(config.rope_theta, config.qk_rope_head_dim)
    }

    /// With YaRN, which applies at every length and has no magnitude factor.
    pub fn compressed(config: &Config) -> Self {
        let (theta, width) = (config.compress_rope_theta, config.qk_rope_head_dim as f64);
        let mut rotary = Self::geometric(theta, config.qk_rope_head_dim);
        let Some(yarn) = config.rope_scaling else { return rotary };
        let pair_making =
            |turns: f64| width * (yarn.original_max_position_embeddings / (TAU * turns)).ln() / (2.0 * theta.ln());
        let low = pair_making(yarn.beta_fast).floor().max(0.0);
        let high = pair_making(yarn.beta_slow).ceil().min(width - 1.0);
        let span = if high == low { 0.001 } else { high - low };
        for (i, frequency) in rotary.frequencies.iter_mut().enumerate() {
            let ramp = ((i as f64 - low) / span).clamp(0.0, 1.0);
            *frequency *= 1.0 - ramp + ramp / yarn.factor;
        }
        rotary
    }

    fn geometric(theta: f64, width: usize) -> Self {
        let pairs = width / 2;
        Self { frequencies: (0..pairs).map(|i| theta.powf(-(i as f64) / pairs as f64)).collect() }
    }

    /// `R_position` on each run of `head_width` values. A negative position turns back.
    pub fn rotate(&self, heads: &mut [f64], head_width: usize, position: i64) {
        let first = head_width - 2 * self.frequencies.len();
        for (i, frequency) in self.frequencies.iter().enumerate() {
            let (sin, cos) = (position as f64 * frequency).sin_cos();
            for head in heads.chunks_mut(head_width) {
                let (a, b) = (head[first + 2 * i], head[first + 2 * i + 1]);
                head[first + 2 * i] = a * cos - b * sin;
                head[first + 2 * i + 1] = a * sin + b * cos;
            }
        }
    }
}
