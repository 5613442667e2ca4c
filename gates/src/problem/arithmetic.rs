//! What a subject declares of its arithmetic. Every tolerance follows from it.

use exl3_oracle::{Precision, Rounding};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arithmetic {
    /// Of the values that pass from one step to the next.
    pub activations: Precision,
    /// Of the running sums of matrix products.
    pub sums: Precision,
    /// Of the result of a problem's last matrix product.
    pub outputs: Precision,
    /// Whether attention may divide its weights by their sum before it stores them.
    pub may_normalise_first: bool,
}

impl Arithmetic {
    pub const EXACT: Self = Self { may_normalise_first: false, ..Self::declared(Precision::F64, Precision::F64) };
    /// Our engine's, which can keep a product's result in f32.
    pub const ENGINE: Self = Self {
        activations: Precision::Fp16,
        sums: Precision::F32,
        outputs: Precision::F32,
        may_normalise_first: false,
    };

    pub const fn declared(activations: Precision, sums: Precision) -> Self {
        Self { activations, sums, outputs: activations, may_normalise_first: true }
    }

    /// For the oracle's matrix products. Beside 16-bit activations, f32 sums are as good as exact, and far slower.
    pub fn rounding(self) -> Rounding {
        let is_negligible = self.sums == Precision::F32 && self.activations != Precision::F32;
        let sums = if is_negligible { Precision::F64 } else { self.sums };
        Rounding { stored: self.activations, sums, of_normalised_weights: self.may_normalise_first }
    }

    /// Of streams, scores and other values that need more range than fp16 has.
    pub fn wide(self) -> Precision {
        if self.activations == Precision::Fp16 { Precision::F32 } else { self.activations }
    }

    /// Of the steps that every subject takes in f32.
    pub fn single(self) -> Precision {
        if self == Self::EXACT { Precision::F64 } else { Precision::F32 }
    }
}
