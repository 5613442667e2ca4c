//! The second pass: small values that would spoil a result. Matrices are not read.

use crate::{Marker, Tensor};

/// What a tensor's values must be.
#[derive(Clone, Copy)]
pub(crate) enum Values {
    Any,
    NotNan,
    FiniteScales,
    /// E8M0 has one NaN and no infinity.
    BlockScales,
    Marker(Marker),
    ExpertsBelow(usize),
}

impl Values {
    /// The first fault, as a cause.
    pub(super) fn fault(self, tensor: &Tensor) -> Option<String> {
        let fault = match self {
            Values::Any => return None,
            Values::NotNan => tensor.to_f32().iter().position(|v| v.is_nan()).map(|i| format!("element {i} is NaN")),
            Values::FiniteScales => {
                let scales = tensor.to_f32();
                scales.iter().position(|v| !v.is_finite()).map(|i| format!("scale {i} is {}", scales[i]))
            }
            Values::BlockScales => tensor.bytes().iter().position(|&b| b == 0xFF).map(|i| format!("scale {i} is NaN")),
            Values::Marker(marker) => {
                let (stored, expected) = (tensor.to_vec::<u32>()[0], marker.value());
                (stored != expected)
                    .then(|| format!("unknown codebook marker {stored:#010X}, expected {expected:#010X}"))
            }
            Values::ExpertsBelow(experts) => {
                let ids = tensor.to_vec::<i64>();
                ids.iter().position(|id| !(0..experts as i64).contains(id)).map(|i| {
                    let token = i / tensor.shape()[1];
                    format!("expert id {} for token {token} is out of range: there are {experts} experts", ids[i])
                })
            }
        };
        tensor.release();
        fault
    }
}
