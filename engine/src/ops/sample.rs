//! Greedy choice and seeded sampling: `sample.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_device::{Kernel, Ptr};

use crate::context::{Context, Scratch, Shape, View};
use crate::{Result, Sampling};

/// `Draw` of `sample.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Draw {
    pub seed: [u32; 2],
    pub temperature: f32,
}

impl Draw {
    /// Each position has its own noise, so a sequence repeats whatever its chunks, batch or rollbacks.
    pub fn at(position: usize, sampling: Sampling) -> Self {
        let Sampling::Seeded { temperature, seed } = sampling else { return Self::zeroed() };
        let scramble = |value: u64| (value ^ value >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
        let mixed = scramble(scramble(scramble(seed).wrapping_add(position as u64)));
        Self { seed: [mixed as u32, (mixed >> 32) as u32], temperature }
    }

    /// `gumbel` of `sample.cu`.
    pub(crate) fn noise(&self, token: u32) -> f64 {
        let seed = u64::from(self.seed[1]) << 32 | u64::from(self.seed[0]);
        let state = seed.wrapping_add((u64::from(token) + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let state = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let state = (state ^ state >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        let uniform = (((state >> 32) as f32 + 0.5) / 2f32.powi(32)).min(1f32.next_down());
        -(-(-f64::from(uniform)).ln_1p()).ln()
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SampleArgs {
    logits: Ptr<f32>,
    draws: Ptr<Draw>,
    tokens: Ptr<u32>,
    vocabulary: u32,
    unused: u32,
}

pub(crate) fn kernel() -> Kernel {
    Kernel::new("sample.cu", "sample")
}

/// A token for each row of `logits`, whose pitch is the vocabulary; that size itself where a logit is NaN or +∞.
pub fn sample(context: &Context, logits: View<f32>, rows: usize, draws: Ptr<Draw>) -> Result<Scratch<u32>> {
    let tokens = context.scratch(rows, 1)?;
    let args =
        SampleArgs { logits: logits.start, draws, tokens: tokens.ptr(), vocabulary: logits.pitch as u32, unused: 0 };
    context.launch(&kernel(), Shape::new(rows, 1, logits.pitch.div_ceil(16).next_multiple_of(32).min(1024)), &args)?;
    Ok(tokens)
}
