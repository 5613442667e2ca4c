//! What happens to a value when it is stored or added to a sum.

use crate::Rows;

/// A type that values are rounded to: to the nearest, with ties to even.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F64,
    /// With f64's range, so that only the last place counts.
    F32,
    /// As `F32`, but towards zero and after every four terms of a sum, as the least exact tensor cores add.
    TruncatedF32,
    /// With f64's range too.
    Bf16,
    /// To infinity past 65504.
    Fp16,
}

/// The bits of an f64's fraction that each type lacks.
const BELOW_F32: u32 = 52 - 23;
const BELOW_BF16: u32 = 52 - 7;

impl Precision {
    pub fn value(self, v: f64) -> f64 {
        match self {
            Self::F64 => v,
            _ if !v.is_finite() => v,
            Self::F32 => nearest(v, BELOW_F32),
            Self::TruncatedF32 => f64::from_bits(v.to_bits() >> BELOW_F32 << BELOW_F32),
            Self::Bf16 => nearest(v, BELOW_BF16),
            Self::Fp16 => fp16(v),
        }
    }

    pub fn apply(self, values: &mut [f64]) {
        if self != Self::F64 {
            values.iter_mut().for_each(|v| *v = self.value(*v));
        }
    }

    pub fn rows(self, mut rows: Rows) -> Rows {
        self.apply(rows.values_mut());
        rows
    }

    /// `a · b`, added up from the first term to the last in this type.
    pub(crate) fn dot(self, a: &[f64], b: &[f64]) -> f64 {
        if self == Self::TruncatedF32 {
            let of_run = |(a, b): (&[f64], &[f64])| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            return a.chunks(4).zip(b.chunks(4)).map(of_run).fold(0.0, |sum, run| self.value(sum + run));
        }
        a.iter().zip(b).fold(0.0, |sum, (a, b)| self.value(sum + a * b))
    }
}

/// A gate's tolerance is derived from the difference between the exact result and a rounded one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounding {
    /// Of the values that an engine stores between two steps.
    pub stored: Precision,
    /// Of the running sums of matrix products.
    pub sums: Precision,
    /// Whether attention's weights are stored once divided by their sum, so that the largest is rounded too.
    pub of_normalised_weights: bool,
}

impl Rounding {
    pub const EXACT: Self = Self { stored: Precision::F64, sums: Precision::F64, of_normalised_weights: false };
    /// Beside fp16's rounding, that of f32 sums does not count.
    pub const FP16: Self = Self { stored: Precision::Fp16, ..Self::EXACT };

    pub fn value(self, v: f64) -> f64 {
        self.stored.value(v)
    }

    pub fn apply(self, values: &mut [f64]) {
        self.stored.apply(values);
    }

    pub fn rows(self, rows: Rows) -> Rows {
        self.stored.rows(rows)
    }
}

fn nearest(v: f64, dropped_bits: u32) -> f64 {
    let (bits, half) = (v.to_bits(), 1 << (dropped_bits - 1));
    let is_odd = bits >> dropped_bits & 1;
    f64::from_bits((bits + half - 1 + is_odd) >> dropped_bits << dropped_bits)
}

/// Rounds once; `half` goes by way of f32, and so twice.
fn fp16(v: f64) -> f64 {
    const EXPONENT: u64 = 0x7FF << 52;
    const SMALLEST_NORMAL: f64 = 1.0 / 16384.0;
    let binade = f64::from_bits(v.to_bits() & EXPONENT).clamp(SMALLEST_NORMAL, 65536.0);
    // Beside this number, f64's own last place is fp16's.
    let large = binade * (1u64 << 42) as f64;
    let rounded = (v.abs() + large) - large;
    if rounded > 65504.0 { f64::INFINITY } else { rounded }.copysign(v)
}
