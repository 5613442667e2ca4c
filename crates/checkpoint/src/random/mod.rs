//! Seeded random weights, for gates and benchmarks.
//!
//! Unit inputs give about unit outputs. Scales are signed, vary between channels eightfold, and differ between layers.
//! Large tensors are views at differing offsets into shared pools, so a 100 GB model takes about 2 GB.

mod drafter;
mod elements;
mod model;

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::{Rng, RngCore, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::SplitMix64;

use self::elements::{Elements, Magnitude};
use crate::tensor::TensorFile;
use crate::{Dtype, Exl3, Linear, Marker, Matrix, Mlp, Scales, Tensor};

/// How to store one linear layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// `bits` is 1 to 8, or with `Mul1` also 1.5, 2.5 or 3.5.
    Exl3 {
        bits: f64,
        marker: Option<Marker>,
    },
    /// F16, BF16 or F32.
    Dense(Dtype),
    Fp8,
    /// For inputs in multiples of 32.
    Mxfp4,
}

impl Format {
    /// All 27 legal pairs of rate and codebook.
    pub fn every_exl3() -> Vec<Format> {
        let markers = [None, Some(Marker::Mcg), Some(Marker::Mul1)];
        let whole = (1..=8).flat_map(|bits| markers.map(|marker| Format::Exl3 { bits: bits.into(), marker }));
        whole.chain([1.5, 2.5, 3.5].map(|bits| Format::Exl3 { bits, marker: Some(Marker::Mul1) })).collect()
    }
}

/// How to store each kind of layer in a model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Formats {
    pub experts: Format,
    /// Attention, the indexer's queries and the shared expert.
    pub other: Format,
    pub compressors: Format,
    pub head: Format,
    /// The router and the indexer's `weights_proj`.
    pub router: Format,
    /// Into how many slices routed experts are cut; none in the converter's layout.
    pub ranks: Option<usize>,
}

impl Formats {
    /// The converter's layout, at these rates.
    pub fn converter(experts: f64, other: f64, head: f64, marker: Option<Marker>) -> Self {
        let [experts, other, head] = [experts, other, head].map(|bits| Format::Exl3 { bits, marker });
        Self { experts, other, compressors: other, head, router: Format::Dense(Dtype::F16), ranks: None }
    }

    /// The rank-sliced layout: `mcg` experts at `bits`, and FP8 and BF16 elsewhere.
    pub fn rank_sliced(bits: f64, ranks: usize) -> Self {
        let (experts, bf16) = (Format::Exl3 { bits, marker: Some(Marker::Mcg) }, Format::Dense(Dtype::Bf16));
        Self { experts, other: Format::Fp8, compressors: bf16, head: bf16, router: bf16, ranks: Some(ranks) }
    }
}

/// The generator. One seed and one sequence of calls always give the same weights.
pub struct Random {
    rng: SplitMix64,
    pools: BTreeMap<Elements, Arc<TensorFile>>,
    views: usize,
    ranks_share_scales: bool,
}

/// Matrices of this many weights or more are pooled, and their scales with them.
const POOLED_WEIGHTS: usize = 1 << 20;

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { rng: SplitMix64::seed_from_u64(seed), pools: BTreeMap::new(), views: 0, ranks_share_scales: true }
    }

    /// Gives each rank of a sliced expert its own unsliced scales. Published checkpoints have them equal.
    pub fn with_differing_ranks(self) -> Self {
        Self { ranks_share_scales: false, ..self }
    }

    pub fn bits(&mut self) -> u64 {
        self.rng.next_u64()
    }

    /// Uniform in `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count)
    }

    /// Uniform in `low..=high`.
    pub fn uniform(&mut self, low: f32, high: f32) -> f32 {
        self.rng.random_range(low..=high)
    }

    /// With mean 0 and deviation 1.
    pub fn normal(&mut self) -> f32 {
        self.rng.sample(StandardNormal)
    }

    /// A float tensor of normally distributed values.
    pub fn floats(&mut self, name: &str, dtype: Dtype, shape: &[usize], mean: f32, deviation: f32) -> Tensor {
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| mean + deviation * self.normal()).collect();
        Tensor::from_f32(name, dtype, shape, &values)
    }

    /// A layer without a bias. An EXL3 layer is stored at widths padded to 128.
    pub fn linear(&mut self, name: &str, inputs: usize, outputs: usize, format: Format) -> Linear {
        self.shifted_linear(name, inputs, outputs, format, None)
    }

    /// How much gain an EXL3 layer moves from `svh` to `suh`. Layers that share either must agree on it.
    fn shift(&mut self) -> f32 {
        2f32.powi(self.below(4) as i32 - 1)
    }

    fn shifted_linear(
        &mut self,
        name: &str,
        inputs: usize,
        outputs: usize,
        format: Format,
        shift: Option<f32>,
    ) -> Linear {
        let part = |suffix: &str| format!("{name}.{suffix}");
        let pooled = inputs * outputs >= POOLED_WEIGHTS;
        let gain = (inputs as f32).powf(-0.5);
        let matrix = match format {
            Format::Exl3 { bits, marker } => {
                let (k, n) = (inputs.next_multiple_of(128), outputs.next_multiple_of(128));
                let shape = [k / 16, n / 16, (16.0 * bits) as usize];
                let trellis = self.tensor(&part("trellis"), Elements::Trellis, &shape, pooled);
                let shift = shift.unwrap_or_else(|| self.shift());
                let codebook_rms = if marker == Some(Marker::Mul1) { 1.0 } else { 1.24 };
                let suh = self.tensor(&part("suh"), Elements::Scales(Magnitude::near(gain * shift)), &[k], pooled);
                let svh = Elements::Scales(Magnitude::near(1.0 / (shift * codebook_rms)));
                let svh = self.tensor(&part("svh"), svh, &[n], pooled);
                Matrix::Exl3(Exl3 { trellis, suh: Scales::Values(suh), svh: Scales::Values(svh), marker })
            }
            Format::Dense(dtype) => Matrix::Dense(self.matrix(&part("weight"), dtype, outputs, inputs, gain)),
            Format::Mxfp4 => {
                // E2M1's values have an RMS of 2.9.
                let scales = Elements::Exponents(Magnitude::near(gain / 2.9));
                Matrix::Mxfp4 {
                    weight: self.tensor(&part("weight"), Elements::Nibbles, &[outputs, inputs / 2], pooled),
                    scale: self.tensor(&part("scale"), scales, &[outputs, inputs / 32], pooled),
                }
            }
            Format::Fp8 => {
                let weight = self.tensor(&part("weight"), Elements::Fp8, &[outputs, inputs], pooled);
                let blocks = [outputs.div_ceil(128), inputs.div_ceil(128)];
                // The finite E4M3 values have an RMS of 100.
                let middle = (127.0 + (gain / 130.0).log2()).round() as usize;
                let exponents = (0..blocks[0] * blocks[1]).map(|_| (middle - 1 + self.below(3)) as u8).collect();
                Matrix::Fp8 { weight, scale: Tensor::new(part("scale"), Dtype::F8E8M0, blocks, exponents) }
            }
        };
        Linear { name: name.into(), inputs, outputs, matrix, bias: None }
    }

    /// Layers `{name}.w1`, `.w2` and `.w3`.
    pub fn mlp(&mut self, name: &str, hidden: usize, intermediate: usize, format: Format) -> Mlp {
        Mlp {
            w1: self.linear(&format!("{name}.w1"), hidden, intermediate, format),
            w2: self.linear(&format!("{name}.w2"), intermediate, hidden, format),
            w3: self.linear(&format!("{name}.w3"), hidden, intermediate, format),
        }
    }

    fn matrix(&mut self, name: &str, dtype: Dtype, rows: usize, columns: usize, rms: f32) -> Tensor {
        let elements = Elements::Normal(dtype, Magnitude::near(rms));
        self.tensor(name, elements, &[rows, columns], rows * columns >= POOLED_WEIGHTS)
    }
}
