//! Reorders a matrix so that each warp reads its weights as whole cache lines. `formats.cuh` gives the layout.
//!
//! A trellis keeps its size and its bits.

use exl3_checkpoint::{Dtype, Matrix, Tensor};
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::{Format, GROUP, Stored};

const SLAB_INPUTS: usize = 64;

/// The factors that were taken out of a dense matrix to fit it into fp16.
pub struct Exponents {
    pub gain: f32,
    pub block_scales: Vec<f16>,
}

impl Exponents {
    pub const NONE: Self = Self { gain: 1.0, block_scales: Vec::new() };
}

/// What a word of four warps' slabs holds.
#[derive(Clone, Copy)]
struct Place {
    warp: usize,
    /// The lane is 4g + q.
    g: usize,
    q: usize,
    word: usize,
}

impl Place {
    /// In the order of memory.
    fn all(format: Format) -> Vec<Self> {
        let words = format.lane_words();
        let vector = 1 << words.trailing_zeros().min(2);
        let place = |index: usize| {
            let (lane, within) = (index / vector % 32, index % (32 * words));
            let word = within / (32 * vector) * vector + index % vector;
            Self { warp: index / (32 * words), g: lane / 4, q: lane % 4, word }
        };
        (0..4 * 32 * words).map(place).collect()
    }

    /// Where a pair of weights lies among a slab's 128 outputs × 64 inputs.
    fn element(self, strip: usize, pair: usize, half: usize) -> usize {
        (32 * self.warp + 16 * strip + 8 * half + self.g) * SLAB_INPUTS + 16 * self.q + 2 * pair
    }
}

pub fn pack(stored: &Stored, words: &mut [u32]) -> Exponents {
    let places = Place::all(stored.format());
    match &stored.first().matrix {
        Matrix::Exl3(_) => {
            pack_trellis(stored, &places, words);
            Exponents::NONE
        }
        Matrix::Fp8 { weight, scale } => pack_fp8(stored, weight, scale, &places, words),
        Matrix::Mxfp4 { weight, scale } => pack_mxfp4(stored, weight, scale, &places, words),
        Matrix::Dense(weight) => pack_half(stored, weight, &places, words),
    }
}

fn pack_trellis(stored: &Stored, places: &[Place], words: &mut [u32]) {
    let run = stored.format().lane_words();
    let length = 8 * run;
    // The ring runs from the high half of each 32-bit word to its low half, which the file stores first.
    let source = |place: &Place, half: usize| {
        (8 * place.q + 2 * place.warp + half / run) * length + ((place.g * run + half % run) ^ 1)
    };
    let sources: Vec<[u16; 2]> =
        places.iter().map(|place| [0, 1].map(|half| source(place, 2 * place.word + half) as u16)).collect();
    words.par_chunks_mut(stored.panel_words()).enumerate().for_each(|(panel, words)| {
        let mut tiles = vec![0u16; 32 * length];
        for (slab, words) in words.chunks_mut(places.len()).enumerate() {
            for (q, row) in tiles.chunks_mut(8 * length).enumerate() {
                bytemuck::cast_slice_mut(row).copy_from_slice(stored.tiles(4 * slab + q, panel));
            }
            for (word, &[high, low]) in words.iter_mut().zip(&sources) {
                *word = u32::from(tiles[usize::from(high)]) << 16 | u32::from(tiles[usize::from(low)]);
            }
        }
    });
}

/// Packs an (outputs, inputs) matrix. `read(first, into)` copies consecutive elements; the rest is zero padding.
fn pack_dense<T: Copy + Default>(
    stored: &Stored,
    words: &mut [u32],
    read: impl Fn(usize, &mut [T]) + Sync,
    word: impl Fn(&[T], Place) -> u32 + Sync,
    places: &[Place],
) {
    let (inputs, outputs) = (stored.first().inputs, stored.first().outputs);
    let slabs = stored.panel_words() / places.len();
    words.par_chunks_mut(places.len()).enumerate().for_each(|(index, words)| {
        let (first_output, first_input) = (index / slabs * GROUP, index % slabs * SLAB_INPUTS);
        let mut block = [T::default(); GROUP * SLAB_INPUTS];
        if first_input < inputs {
            for (row, output) in block.chunks_mut(SLAB_INPUTS).zip(first_output..outputs) {
                read(output * inputs + first_input, &mut row[..SLAB_INPUTS.min(inputs - first_input)]);
            }
        }
        for (packed, &place) in words.iter_mut().zip(places) {
            *packed = word(&block, place);
        }
    });
}

/// With scales that are powers of two, blocks within 2²² of the largest stay exact, and smaller ones round at 2⁻⁴⁰ of
/// the largest weight. Other scales round to eleven bits, and so do their products.
fn pack_fp8(stored: &Stored, weight: &Tensor, scale: &Tensor, places: &[Place], words: &mut [u32]) -> Exponents {
    let bytes = weight.bytes();
    let read = |first: usize, into: &mut [u8]| into.copy_from_slice(&bytes[first..first + into.len()]);
    let word = |block: &[u8], place: Place| {
        let [low, high] = [0, 1].map(|half| place.element(place.word / 8, place.word % 8, half));
        u32::from_le_bytes([block[low], block[high], block[low + 1], block[high + 1]])
    };
    pack_dense(stored, words, read, word, places);

    let scales: Vec<f64> = match scale.dtype() {
        Dtype::F8E8M0 => scale.bytes().iter().map(|&exponent| 2f64.powi(i32::from(exponent) - 127)).collect(),
        _ => scale.to_f32().into_iter().map(f64::from).collect(),
    };
    let largest = scales.iter().fold(f64::MIN_POSITIVE, |largest, scale| scale.abs().max(largest));
    // 2⁸ undoes the widening of the bits, and 2⁷ takes 448 to the top of fp16's range.
    let block_scale = |scale: &f64| f16::from_f64(scale / largest * 2f64.powi(8 + 7));
    Exponents { gain: (largest / 2f64.powi(7)) as f32, block_scales: scales.iter().map(block_scale).collect() }
}

/// In the layout of `mxfp4.cuh`. Blocks within 2²⁴ of the largest stay exact, and those under 2⁻³¹ of it become zero.
fn pack_mxfp4(stored: &Stored, weight: &Tensor, scale: &Tensor, places: &[Place], words: &mut [u32]) -> Exponents {
    let (bytes, exponents) = (weight.bytes(), scale.bytes());
    let largest = i32::from(exponents.iter().copied().max().unwrap_or_default());
    let high_byte = |exponent: i32| (f16::from_f64(2f64.powi(15 + exponent - largest)).to_bits() >> 8) as u8;
    let scales: Vec<u8> = (0..=largest).map(high_byte).collect();
    // Each weight is read with its scale.
    let read = |first: usize, into: &mut [(u8, u8)]| {
        for (pair, at) in into.chunks_exact_mut(2).zip(first / 2..) {
            let scale = scales[usize::from(exponents[at / 16])];
            (pair[0], pair[1]) = ((bytes[at] & 15, scale), (bytes[at] >> 4, scale));
        }
    };
    let word = |block: &[(u8, u8)], place: Place| {
        if place.word == 8 {
            return u32::from_be_bytes([0, 1, 2, 3].map(|output| block[place.element(output / 2, 0, output % 2)].1));
        }
        (0..4).fold(0, |word, i| {
            let first = place.element(place.word / 4, place.word % 4 * 2 + i / 2, i % 2);
            word << 4 | u32::from(block[first].0) | u32::from(block[first + 1].0) << 16
        })
    };
    pack_dense(stored, words, read, word, places);
    // Widening loses 2¹⁴, and the largest scale is stored as 2¹⁵.
    Exponents { gain: 2f64.powi(largest - 127 - 1) as f32, block_scales: Vec::new() }
}

/// The largest weight goes to the top of fp16's range. F16 stays exact, as does BF16 within 2³¹ of that weight, and F32
/// rounds to eleven bits.
fn pack_half(stored: &Stored, weight: &Tensor, places: &[Place], words: &mut [u32]) -> Exponents {
    let size = if weight.dtype() == Dtype::F32 { 4 } else { 2 };
    let widen = |bytes: &[u8]| match *bytes {
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]),
        [a, b] if weight.dtype() == Dtype::F16 => f16::from_le_bytes([a, b]).to_f32(),
        _ => f32::from_le_bytes([0, 0, bytes[0], bytes[1]]),
    };
    let bytes = weight.bytes();
    let peak = |bytes: &[u8]| bytes.chunks_exact(size).map(|value| widen(value).abs()).fold(0.0, f32::max);
    let largest = bytes.par_chunks(1 << 16).map(peak).reduce(|| 0.0, f32::max);
    let least_shift = if weight.dtype() == Dtype::F16 { 0.0 } else { -120.0 };
    let factor = 2f32.powi((14.0 - largest.log2().floor()).clamp(least_shift, 120.0) as i32);
    let read = |first: usize, into: &mut [f16]| {
        let bytes = &bytes[first * size..][..into.len() * size];
        let mut values = [0.0; SLAB_INPUTS];
        values.iter_mut().zip(bytes.chunks_exact(size)).for_each(|(value, bytes)| *value = widen(bytes) * factor);
        into.convert_from_f32_slice(&values[..into.len()]);
    };
    let word = |block: &[f16], place: Place| {
        let first = place.element(place.word / 16, place.word / 2 % 8, place.word % 2);
        u32::from(block[first].to_bits()) | u32::from(block[first + 1].to_bits()) << 16
    };
    pack_dense(stored, words, read, word, places);
    Exponents { gain: factor.recip(), block_scales: Vec::new() }
}
