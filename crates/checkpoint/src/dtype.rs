//! The element types of safetensors.

use std::fmt;

/// An element type. Those past `I64` occur only in tensors that the model does not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dtype {
    F16,
    Bf16,
    F32,
    F8E4M3,
    F8E8M0,
    I8,
    I16,
    I32,
    I64,
    Other(safetensors::Dtype),
}

impl Dtype {
    /// The types accepted wherever a float tensor is expected.
    pub const FLOATS: [Dtype; 3] = [Dtype::F16, Dtype::Bf16, Dtype::F32];

    /// Bytes that `count` elements take, unless that overflows or ends within a byte.
    pub fn bytes_for(self, count: usize) -> Option<usize> {
        let bits = count.checked_mul(safetensors::Dtype::from(self).bitsize())?;
        bits.is_multiple_of(8).then_some(bits / 8)
    }
}

impl From<safetensors::Dtype> for Dtype {
    fn from(stored: safetensors::Dtype) -> Self {
        use Dtype::*;
        let known = [F16, Bf16, F32, F8E4M3, F8E8M0, I8, I16, I32, I64];
        known.into_iter().find(|&dtype| safetensors::Dtype::from(dtype) == stored).unwrap_or(Other(stored))
    }
}

impl From<Dtype> for safetensors::Dtype {
    fn from(dtype: Dtype) -> Self {
        match dtype {
            Dtype::F16 => Self::F16,
            Dtype::Bf16 => Self::BF16,
            Dtype::F32 => Self::F32,
            Dtype::F8E4M3 => Self::F8_E4M3,
            Dtype::F8E8M0 => Self::F8_E8M0,
            Dtype::I8 => Self::I8,
            Dtype::I16 => Self::I16,
            Dtype::I32 => Self::I32,
            Dtype::I64 => Self::I64,
            Dtype::Other(stored) => stored,
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        safetensors::Dtype::from(*self).fmt(f)
    }
}
