//! Seeded orders for blocks, warps and lanes, since a GPU promises none.

/// A permutation of `0..len`: a start, and a step that shares no factor with `len`.
#[derive(Clone, Copy)]
pub struct Order {
    start: u64,
    step: u64,
    len: u64,
}

impl Order {
    pub fn new(seed: u64, len: u64) -> Self {
        let mut step = mix(!seed) % len;
        while gcd(step, len) != 1 {
            step += 1;
        }
        Self { start: mix(seed) % len, step, len }
    }

    /// The same permutation, back to front.
    pub fn reversed(self) -> Self {
        Self { start: self.at(self.len - 1), step: self.len - self.step, ..self }
    }

    pub fn at(&self, position: u64) -> u64 {
        ((u128::from(position) * u128::from(self.step) + u128::from(self.start)) % u128::from(self.len)) as u64
    }
}

/// SplitMix64's output function.
pub fn mix(seed: u64) -> u64 {
    let x = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
