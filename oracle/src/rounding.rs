//! What happens to a value when it is stored.

use crate::Rows;

/// The difference between the two results is what a gate's tolerance is derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Identity,
    /// To the nearest fp16, ties to even, and to infinity past 65504.
    Fp16,
}

impl Rounding {
    pub fn value(self, v: f64) -> f64 {
        match self {
            Rounding::Identity => v,
            Rounding::Fp16 => fp16(v),
        }
    }

    pub fn apply(self, values: &mut [f64]) {
        if self == Rounding::Fp16 {
            values.iter_mut().for_each(|v| *v = fp16(*v));
        }
    }

    pub fn rows(self, mut rows: Rows) -> Rows {
        self.apply(rows.values_mut());
        rows
    }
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
