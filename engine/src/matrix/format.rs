//! Which decoder a stored matrix needs.

use std::collections::BTreeSet;

use exl3_checkpoint::{Linear, Marker, Matrix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Codebook {
    ThreeInst,
    Mcg,
    Mul1,
}

/// A format of `formats.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// `length` is the 16-bit words in a tile.
    Trellis {
        length: usize,
        codebook: Codebook,
    },
    Mxfp4,
    Fp8,
    Half,
}

impl Format {
    pub fn of(layer: &Linear) -> Self {
        match &layer.matrix {
            Matrix::Exl3(exl3) => {
                let codebook = match exl3.marker {
                    None => Codebook::ThreeInst,
                    Some(Marker::Mcg) => Codebook::Mcg,
                    Some(Marker::Mul1) => Codebook::Mul1,
                };
                Self::Trellis { length: exl3.trellis.shape()[2], codebook }
            }
            Matrix::Mxfp4 { .. } => Self::Mxfp4,
            Matrix::Fp8 { .. } => Self::Fp8,
            Matrix::Dense(_) => Self::Half,
        }
    }

    pub fn every() -> Vec<Self> {
        let codebooks = [Codebook::ThreeInst, Codebook::Mcg, Codebook::Mul1];
        let whole = (1..=8).flat_map(|bits| codebooks.map(|codebook| Self::Trellis { length: 16 * bits, codebook }));
        let halves = [24, 40, 56].map(|length| Self::Trellis { length, codebook: Codebook::Mul1 });
        whole.chain(halves).chain([Self::Mxfp4, Self::Fp8, Self::Half]).collect()
    }

    pub fn id(self) -> u32 {
        match self {
            Self::Trellis { length, codebook } => length as u32 + codebook as u32,
            Self::Fp8 => 1,
            Self::Half => 2,
            Self::Mxfp4 => 3,
        }
    }

    /// The 32-bit words that hold one lane's 64 weights of a slab.
    pub fn lane_words(self) -> usize {
        match self {
            Self::Trellis { length, .. } => length / 8,
            Self::Mxfp4 => 9,
            Self::Fp8 => 16,
            Self::Half => 32,
        }
    }

    fn type_name(self) -> String {
        match self {
            Self::Trellis { length, codebook } => {
                format!("Trellis<{length}, {}>", ["THREE_INST", "MCG", "MUL1"][codebook as usize])
            }
            Self::Mxfp4 => "Mxfp4".into(),
            Self::Fp8 => "Fp8".into(),
            Self::Half => "Half".into(),
        }
    }

    /// The template arguments of a kernel that can take any of `formats`.
    pub fn type_list(formats: impl IntoIterator<Item = Self>) -> String {
        let distinct: BTreeSet<Self> = formats.into_iter().collect();
        distinct.into_iter().map(Self::type_name).collect::<Vec<_>>().join(", ")
    }
}
