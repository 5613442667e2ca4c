//! Floating-point formats from 4 to 64 bits, and correct rounding into each.

use rustc_apfloat::{Float, Round, ieee::Double};
use std::cmp::Ordering;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Rounding {
    Nearest,
    /// To nearest, with ties away from zero.
    Away,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Self::Nearest => x.round_ties_even(),
            Self::Away => x.round(),
            Self::Zero => x.trunc(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }

    fn goes_outward(self, negative: bool) -> bool {
        self == if negative { Self::Down } else { Self::Up }
    }

    fn soft(self) -> Round {
        match self {
            Self::Nearest => Round::NearestTiesToEven,
            Self::Away => Round::NearestTiesToAway,
            Self::Zero => Round::TowardZero,
            Self::Down => Round::TowardNegative,
            Self::Up => Round::TowardPositive,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Format {
    exponent: u32,
    mantissa: u32,
    /// The bits of the largest finite value. An infinity follows if the top exponent is left free, and then NaNs.
    largest: u64,
}

impl Format {
    pub const F64: Self = Self::ieee(11, 52);
    pub const F32: Self = Self::ieee(8, 23);
    pub const TF32: Self = Self::ieee(8, 10);
    pub const F16: Self = Self::ieee(5, 10);
    pub const BF16: Self = Self::ieee(8, 7);
    pub const E5M2: Self = Self::ieee(5, 2);
    pub const E4M3: Self = Self { exponent: 4, mantissa: 3, largest: 0x7e };
    pub const E3M2: Self = Self { exponent: 3, mantissa: 2, largest: 0x1f };
    pub const E2M3: Self = Self { exponent: 2, mantissa: 3, largest: 0x1f };
    pub const E2M1: Self = Self { exponent: 2, mantissa: 1, largest: 0x7 };

    const fn ieee(exponent: u32, mantissa: u32) -> Self {
        Self { exponent, mantissa, largest: (((1 << exponent) - 1) << mantissa) - 1 }
    }

    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f64" => Self::F64,
            "f32" => Self::F32,
            "tf32" => Self::TF32,
            "f16" => Self::F16,
            "bf16" => Self::BF16,
            "e5m2" => Self::E5M2,
            "e4m3" => Self::E4M3,
            "e3m2" => Self::E3M2,
            "e2m3" => Self::E2M3,
            "e2m1" => Self::E2M1,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent + self.mantissa
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that arithmetic gives, or the largest value where there is none.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    fn has_infinity(self) -> bool {
        self == Self::ieee(self.exponent, self.mantissa)
    }

    fn least_exponent(self) -> i64 {
        2 - (1 << (self.exponent - 1))
    }

    /// Turns a subnormal into a zero of its sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        if (bits & self.nan()) >> self.mantissa == 0 { bits & self.sign() } else { bits }
    }

    /// A GPU rounds as if the exponent had no limit, and flushes what is then below the least normal number. `rounded`
    /// rounds the exact result times a factor.
    #[inline]
    pub fn flush_result(self, rounded: impl Fn(f64) -> u64) -> u64 {
        let (bits, least) = (rounded(1.0), 1 << self.mantissa);
        if bits & self.nan() == least && rounded(2.0) & self.nan() < 2 * least {
            bits & self.sign()
        } else {
            self.flush(bits)
        }
    }

    /// An f64 NaN keeps its sign and the top of its payload, and becomes quiet.
    pub fn narrow_nan(self, nan: u64) -> u64 {
        let payload = (nan << 12 | 1 << 63) >> (64 - self.mantissa);
        (nan >> 63) << (self.bits() - 1) | (self.largest + 1) | payload
    }

    /// Ignores any higher bits.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self.mantissa {
            52 => return f64::from_bits(bits),
            23 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = bits & self.nan();
        let value = if magnitude <= self.largest {
            let above_least = (magnitude >> self.mantissa).saturating_sub(1);
            let scale = above_least as i64 + self.least_exponent() - i64::from(self.mantissa);
            (magnitude - (above_least << self.mantissa)) as f64 * f64::from_bits(((scale + 1023) as u64) << 52)
        } else if magnitude == self.largest + 1 && self.has_infinity() {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    #[inline]
    pub fn encode(self, x: f64, rounding: Rounding) -> u64 {
        if self.mantissa == 52 {
            return x.to_bits();
        } else if x.is_nan() {
            return self.nan();
        }
        let (negative, magnitude) = (x.is_sign_negative(), x.abs().to_bits());
        let exponent = ((magnitude >> 52) as i64).max(1) - 1023;
        let significand = magnitude - (((exponent + 1022) as u64) << 52);
        let above_least = exponent - self.least_exponent();
        let dropped = (52 - i64::from(self.mantissa) - above_least.min(0)).min(62);
        let (kept, rest, half) = (significand >> dropped, significand & ((1 << dropped) - 1), 1 << (dropped - 1));
        let up = match rounding {
            Rounding::Nearest => rest + (kept & 1) > half,
            Rounding::Away => rest >= half,
            _ => rest != 0 && rounding.goes_outward(negative),
        };
        let rounded = ((above_least.max(0) as u64) << self.mantissa) + kept + u64::from(up);
        let may_overflow = matches!(rounding, Rounding::Nearest | Rounding::Away) || rounding.goes_outward(negative);
        let limit = self.largest + u64::from(self.has_infinity() && (may_overflow || x.is_infinite()));
        rounded.min(limit) | if negative { self.sign() } else { 0 }
    }

    /// As `encode`, but gives the largest finite value in place of an infinity.
    pub fn encode_finite(self, x: f64, rounding: Rounding) -> u64 {
        let bits = self.encode(x, rounding);
        if x.is_nan() { bits } else { (bits & self.nan()).min(self.largest) | bits & self.sign() }
    }

    /// Rounds an exact value, given the nearest f64 and the side of that on which the value lies.
    #[inline]
    fn encode_near(self, nearest: f64, side: Ordering, rounding: Rounding) -> u64 {
        let neighbour = if side.is_gt() { nearest.next_up() } else { nearest.next_down() };
        let moves = match rounding {
            _ if side.is_eq() => false,
            // Rounding to odd first makes the second rounding right.
            _ if self.mantissa < 52 => nearest.to_bits() & 1 == 0,
            Rounding::Nearest | Rounding::Away => false,
            Rounding::Zero => neighbour.abs() < nearest.abs(),
            Rounding::Down => side.is_lt(),
            Rounding::Up => side.is_gt(),
        };
        self.encode(if moves { neighbour } else { nearest }, rounding)
    }

    pub fn encode_integer(self, value: i128, rounding: Rounding) -> u64 {
        let nearest = i64::try_from(value).map_or(value as u64 as f64, |value| value as f64);
        let side = if nearest.abs() < (1u64 << 53) as f64 { Ordering::Equal } else { value.cmp(&(nearest as i128)) };
        self.encode_near(nearest, side, rounding)
    }

    /// `a × b + c`, rounded once. The operands are values of this format.
    #[inline]
    pub fn multiply_add(self, a: f64, b: f64, c: f64, rounding: Rounding) -> u64 {
        if self.mantissa == 52 {
            return match rounding {
                Rounding::Nearest => a.mul_add(b, c).to_bits(),
                _ => soft(a).mul_add_r(soft(b), soft(c), rounding.soft()).value.to_bits() as u64,
            };
        }
        let product = a * b;
        // A sum that cancels exactly is -0 when rounding down.
        let sum = if rounding == Rounding::Down { -(-product - c) } else { product + c };
        let part = sum - product;
        let error = (product - (sum - part)) + (c - part);
        self.encode_near(sum, error.partial_cmp(&0.0).unwrap_or(Ordering::Equal), rounding)
    }

    #[inline]
    pub fn multiply(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        // The zero that leaves a zero of either sign as it is.
        self.multiply_add(a, b, if rounding == Rounding::Down { 0.0 } else { -0.0 }, rounding)
    }

    pub fn divide(self, a: f64, b: f64, rounding: Rounding) -> u64 {
        if self.mantissa == 52 && rounding != Rounding::Nearest {
            return soft(a).div_r(soft(b), rounding.soft()).value.to_bits() as u64;
        }
        self.encode(a / b, rounding)
    }

    pub fn square_root(self, x: f64, rounding: Rounding) -> u64 {
        let root = x.sqrt();
        // Scaled, so that the remainder does not underflow.
        let scale = if x < 1e-200 { 2f64.powi(200) } else { 1.0 };
        let remainder = (root * scale).mul_add(-root * scale, x * scale * scale);
        self.encode_near(root, remainder.partial_cmp(&0.0).unwrap_or(Ordering::Equal), rounding)
    }
}

fn soft(x: f64) -> Double {
    Double::from_bits(x.to_bits().into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::mix;
    use rustc_apfloat::ieee::{BFloat, Half, Single};

    fn agrees_with_soft_float<F: Float>(format: Format) {
        let modes = [Rounding::Nearest, Rounding::Zero, Rounding::Down, Rounding::Up];
        for seed in 0..40_000 {
            // Every other case has few bits set, for zeros, ties and subnormals.
            let sparse = |n: u64| if seed % 2 == 0 { u64::MAX } else { mix(!n) & mix(n << 20) };
            let bits = [0, 1, 2].map(|i| (mix(3 * seed + i) & sparse(3 * seed + i)) >> (64 - format.bits()));
            let ([a, b, c], [x, y, z]) = (bits.map(|v| format.decode(v)), bits.map(|v| F::from_bits(v.into())));
            let want = |value: F| if value.is_nan() { format.nan() } else { value.to_bits() as u64 };
            for mode in modes {
                let (round, integer) = (mode.soft(), i128::from(mix(seed) as i64 >> (seed % 64)));
                assert_eq!(format.multiply_add(a, b, c, mode), want(x.mul_add_r(y, z, round).value), "{bits:x?}");
                assert_eq!(format.multiply(a, b, mode), want(x.mul_r(y, round).value), "{bits:x?}");
                assert_eq!(format.divide(a, b, mode), want(x.div_r(y, round).value), "{bits:x?}");
                assert_eq!(format.encode_integer(integer, mode), want(F::from_i128_r(integer, round).value));
            }
        }
    }

    #[test]
    fn arithmetic_is_rounded_correctly_in_every_mode() {
        agrees_with_soft_float::<Half>(Format::F16);
        agrees_with_soft_float::<BFloat>(Format::BF16);
        agrees_with_soft_float::<Single>(Format::F32);
    }

    #[test]
    fn small_formats_have_their_published_limits() {
        let formats = [Format::E5M2, Format::E4M3, Format::E3M2, Format::E2M3, Format::E2M1];
        let largest = formats.map(|format| format.decode(format.encode_finite(1e9, Rounding::Nearest)));
        assert_eq!(largest, [57344.0, 448.0, 28.0, 7.5, 6.0]);
        assert_eq!(formats.map(|format| 1.0 / format.decode(1)), [65536.0, 512.0, 16.0, 8.0, 2.0]);
    }
}
