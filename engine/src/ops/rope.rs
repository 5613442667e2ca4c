//! Rotary frequencies, in the fixed point of `rope.cuh`.

use std::f64::consts::TAU;

use exl3_checkpoint::Config;
use exl3_device::{Buffer, Device, Ptr};

use crate::Result;

pub const ROPE_WIDTH: usize = 64;

pub struct Rope(Buffer<u64>);

impl Rope {
    /// A layer with a compressor has its own base and YaRN, for everything in it.
    pub fn load(device: &Device, config: &Config, is_compressed: bool) -> Result<Self> {
        let base = if is_compressed { config.compress_rope_theta } else { config.rope_theta };
        let width = ROPE_WIDTH as f64;
        let frequency = |pair: usize| {
            let plain = base.powf(-2.0 * pair as f64 / width);
            let Some(yarn) = config.rope_scaling.as_ref().filter(|_| is_compressed) else { return plain };
            let pair_turning =
                |turns: f64| width / 2.0 * (yarn.original_max_position_embeddings / (TAU * turns)).log(base);
            let low = pair_turning(yarn.beta_fast).floor().max(0.0);
            let high = pair_turning(yarn.beta_slow).ceil().min(width - 1.0);
            let stretched = ((pair as f64 - low) / (high - low).max(1e-3)).clamp(0.0, 1.0);
            plain * (1.0 - stretched + stretched / yarn.factor)
        };
        let fixed: Vec<u64> =
            (0..ROPE_WIDTH / 2).map(|pair| ((frequency(pair) / TAU).fract() * 2f64.powi(64)) as u64).collect();
        Ok(Self(device.upload_constant(&fixed)?))
    }

    pub(crate) fn ptr(&self) -> Ptr<u64> {
        self.0.ptr()
    }
}
