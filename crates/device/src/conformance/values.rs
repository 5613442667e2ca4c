//! The probes' seeded inputs, and the rules by which their outputs are compared.

use exl3_checker::mix;
use half::f16;

/// How to draw a lane's twelve words.
#[derive(Clone, Copy)]
pub enum Input {
    /// Any bits, with edge cases.
    Bits,
    /// Pairs of any halves, with edge cases.
    Halves,
    /// Any floats, with edge cases and the ties of narrower formats.
    Floats,
    /// Floats between two bounds, with edge cases.
    Between(f32, f32),
    /// Six pairs and four floats: integers, whose sums are exact in any order.
    WholeFragments,
    /// Six pairs and four floats, all within ±1.
    Fragments,
}

const EDGE_BITS: [u32; 8] = [0, 1, 31, 32, 33, 0x7fff_ffff, 0x8000_0000, u32::MAX];
const EDGE_HALVES: [u32; 10] = [0, 0x8000, 1, 0x03ff, 0x0400, 0x3c00, 0x3c01, 0x7bff, 0xfc00, 0x7e00];
const EDGE_FLOATS: [f32; 16] = [
    0.0,
    -0.0,
    0.5,
    1.0,
    -1.0,
    1.5,
    65504.0,
    65519.99,
    65520.0,
    1.0 / (1 << 25) as f32,
    1e-40,
    f32::MIN_POSITIVE,
    f32::MAX,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

pub fn to_f16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

pub fn pair(lo: u16, hi: u16) -> u32 {
    u32::from(lo) | u32::from(hi) << 16
}

pub fn halves(pair: u32) -> [u16; 2] {
    [pair as u16, (pair >> 16) as u16]
}

impl Input {
    pub fn draw(self, seed: u64, word: usize) -> u32 {
        let (bits, choice) = (mix(seed) as u32, mix(!seed) as usize);
        let (edge, pick) = (choice.is_multiple_of(4), choice >> 8);
        let between = |low: f32, high: f32, bits: u32| low + (high - low) * (bits & 0xffff) as f32 / 65535.0;
        let fragment = |value: &dyn Fn(u32) -> f32| match word {
            0..6 => pair(to_f16(value(bits)), to_f16(value(bits >> 16))),
            _ => value(bits).to_bits(),
        };
        match self {
            Self::Bits if edge => EDGE_BITS[pick % EDGE_BITS.len()],
            Self::Halves if edge => EDGE_HALVES[pick % 10] | EDGE_HALVES[pick / 10 % 10] << 16,
            Self::Floats | Self::Between(..) if edge => EDGE_FLOATS[pick % EDGE_FLOATS.len()].to_bits(),
            Self::Floats if choice % 4 == 1 => f16::from_bits(bits as u16).to_f32().to_bits() | 0x1000,
            Self::Floats if choice % 8 == 6 => bits & 0x8fff_ffff | 0x3000_0000,
            Self::Bits | Self::Halves | Self::Floats => bits,
            Self::Between(low, high) => between(low, high, bits).to_bits(),
            Self::WholeFragments => fragment(&|bits| (bits % 33) as f32 - 16.0),
            Self::Fragments => fragment(&|bits| between(-1.0, 1.0, bits)),
        }
    }
}

/// When two output words agree. Any NaN agrees with any other.
#[derive(Clone, Copy)]
pub enum Rule {
    Bits,
    Halves,
    Floats,
    /// The hardware's documented error, plus one for the twin's.
    Ulps(u32),
    Absolute(f32),
}

impl Rule {
    pub fn agree(self, a: u32, b: u32) -> bool {
        let (x, y) = (f32::from_bits(a), f32::from_bits(b));
        let rank = |bits: u32| i64::from(bits & 0x7fff_ffff) * if bits >> 31 == 0 { 1 } else { -1 };
        match self {
            Self::Bits => a == b,
            Self::Halves => {
                halves(a).into_iter().zip(halves(b)).all(|(a, b)| a == b || (a & 0x7fff).min(b & 0x7fff) > 0x7c00)
            }
            _ if x.is_nan() || y.is_nan() => x.is_nan() && y.is_nan(),
            Self::Floats => a == b,
            Self::Ulps(ulps) => rank(a).abs_diff(rank(b)) <= ulps.into(),
            Self::Absolute(bound) => (x - y).abs() <= bound,
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Ulps(ulps) => format!("within {ulps} ulp"),
            Self::Absolute(bound) => format!("within {bound:e}"),
            _ => "bit for bit".into(),
        }
    }
}
