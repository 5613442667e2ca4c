//! Random elements of each kind, fresh or from a pool.

use super::Random;
use crate::tensor::TensorFile;
use crate::{Dtype, Tensor};

/// A pool is this much longer than its longest view, which leaves 16,384 places for a view to start.
const SLACK_BYTES: usize = 1 << 18;
/// An odd number of 16-byte steps, so that views visit every start before they repeat one.
const STRIDE_BYTES: usize = 16 * 6263;
/// Long runs of floats are drawn from this many, which is far quicker than making each.
const PALETTE: usize = 1 << 16;

/// An RMS, as a power of √2, so that layers of like size share a pool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Magnitude(i32);

impl Magnitude {
    pub fn near(rms: f32) -> Self {
        Self((2.0 * rms.log2()).round() as i32)
    }

    fn rms(self) -> f32 {
        std::f32::consts::SQRT_2.powi(self.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Elements {
    Trellis,
    /// Every finite value is as likely as any other.
    Fp8,
    /// Pairs of E2M1.
    Nibbles,
    /// E8M0, over four powers of two.
    Exponents(Magnitude),
    Scales(Magnitude),
    Normal(Dtype, Magnitude),
}

impl Elements {
    fn dtype(self) -> Dtype {
        match self {
            Elements::Trellis => Dtype::I16,
            Elements::Fp8 => Dtype::F8E4M3,
            Elements::Nibbles => Dtype::I8,
            Elements::Exponents(_) => Dtype::F8E8M0,
            Elements::Scales(_) => Dtype::F16,
            Elements::Normal(dtype, _) => dtype,
        }
    }
}

impl Random {
    pub(super) fn tensor(&mut self, name: &str, elements: Elements, shape: &[usize], pooled: bool) -> Tensor {
        let dtype = elements.dtype();
        let length = dtype.bytes_for(shape.iter().product()).expect("the shape fits in memory");
        if !pooled {
            return Tensor::new(name, dtype, shape, self.bytes(elements, length));
        }
        if self.pools.get(&elements).is_none_or(|pool| pool.bytes().len() < length + SLACK_BYTES) {
            let pool = TensorFile::memory("(random)", self.bytes(elements, length + SLACK_BYTES));
            self.pools.insert(elements, pool);
        }
        self.views += 1;
        let start = self.views * STRIDE_BYTES % SLACK_BYTES;
        Tensor::view(name, dtype, shape, self.pools[&elements].clone(), start..start + length)
    }

    fn bytes(&mut self, elements: Elements, length: usize) -> Vec<u8> {
        match elements {
            Elements::Trellis | Elements::Nibbles => self.words(length, |bits| bits),
            Elements::Exponents(magnitude) => {
                let lowest = u64::from_le_bytes([(125 + magnitude.0 / 2) as u8; 8]);
                self.words(length, |bits| lowest + (bits & u64::from_le_bytes([3; 8])))
            }
            Elements::Fp8 => {
                let mut bytes = self.words(length, |bits| bits);
                bytes.iter_mut().filter(|byte| **byte & 0x7F == 0x7F).for_each(|nan| *nan &= 0x80);
                bytes
            }
            Elements::Scales(magnitude) => self.float_bytes(Dtype::F16, length, |random| {
                // 2^u has an RMS of 1.376 for u uniform in ±1.5.
                let sign = if random.bits() & 1 == 0 { 1.0 } else { -1.0 };
                sign * random.uniform(-1.5, 1.5).exp2() * magnitude.rms() / 1.376
            }),
            Elements::Normal(dtype, magnitude) => self.float_bytes(dtype, length, |r| r.normal() * magnitude.rms()),
        }
    }

    fn float_bytes(&mut self, dtype: Dtype, length: usize, draw: impl Fn(&mut Self) -> f32) -> Vec<u8> {
        let count = length / if dtype == Dtype::F32 { 4 } else { 2 };
        let values: Vec<f32> = (0..count.min(PALETTE)).map(|_| draw(self)).collect();
        let palette = Tensor::from_f32("", dtype, [values.len()], &values);
        if count <= PALETTE {
            return palette.to_vec();
        }
        if dtype == Dtype::F32 {
            let palette = palette.to_vec::<u32>();
            let pick = |bits: u64, at: u32| u64::from(palette[usize::from((bits >> at) as u16)]) << at;
            return self.words(length, |bits| pick(bits, 0) | pick(bits, 32));
        }
        let palette = palette.to_vec::<u16>();
        let pick = |bits: u64, at: u32| u64::from(palette[usize::from((bits >> at) as u16)]) << at;
        self.words(length, |bits| pick(bits, 0) | pick(bits, 16) | pick(bits, 32) | pick(bits, 48))
    }

    /// `length` bytes, each eight of them made from 64 random bits.
    fn words(&mut self, length: usize, word: impl Fn(u64) -> u64) -> Vec<u8> {
        let mut bytes = vec![0; length.next_multiple_of(8)];
        for chunk in bytes.as_chunks_mut().0 {
            *chunk = word(self.bits()).to_le_bytes();
        }
        bytes.truncate(length);
        bytes
    }
}
