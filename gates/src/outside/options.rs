//! What a subject says about itself: its arithmetic, and what it supports.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use exl3_checkpoint::Marker;
use exl3_checkpoint::random::Format;
use exl3_oracle::Precision;
use serde::{Deserialize, Serialize};

use crate::harness::Gate;
use crate::operations::{OPEN_GATES, Reader, experts, linear};
use crate::problem::Arithmetic;

/// The options of `lab cases`, and the keys of an `oracle` table in `lab.toml`.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseOptions {
    /// exl3-linear, dense-linear, moe-fused, router, hyper-connection, rope, attention, compressor or indexer
    pub gate: String,
    /// The type in which the implementation takes, stores and gives activations
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    #[serde(default)]
    pub activations: Activations,
    /// The type in which it adds up matrix products
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    #[serde(default)]
    pub sums: Sums,
    /// A rate that it supports; repeat for more [default: all]
    #[arg(long, value_name = "K", value_delimiter = ',')]
    #[serde(default)]
    pub bits: Vec<f64>,
    /// A codebook that it supports; repeat for more [default: all]
    #[arg(long = "codebook", value_enum, value_name = "C", value_delimiter = ',')]
    #[serde(default, alias = "codebook")]
    pub codebooks: Vec<Codebook>,
    /// Leave out the cases with more rows than this
    #[arg(long, value_name = "N")]
    pub max_rows: Option<usize>,
    /// Leave out the cases with a wider output than this
    #[arg(long, value_name = "N")]
    pub max_width: Option<usize>,
    /// Take the real weights of exl3-linear or moe-fused from this checkpoint
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<PathBuf>,
    /// Add the cases at V4-Flash's shapes, which take gigabytes
    #[arg(long)]
    #[serde(default)]
    pub full_size: bool,
    /// The seed of the cases
    #[arg(long, default_value_t = 0, value_name = "N")]
    #[serde(default)]
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activations {
    #[default]
    Fp16,
    Bf16,
    F32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sums {
    #[default]
    F32,
    Fp16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codebook {
    #[value(name = "3inst")]
    #[serde(rename = "3inst")]
    ThreeInst,
    Mcg,
    Mul1,
}

impl Codebook {
    fn marker(self) -> Option<Marker> {
        match self {
            Self::ThreeInst => None,
            Self::Mcg => Some(Marker::Mcg),
            Self::Mul1 => Some(Marker::Mul1),
        }
    }
}

pub(super) fn arithmetic(activations: Activations, sums: Sums) -> Arithmetic {
    let activations = match activations {
        Activations::Fp16 => Precision::Fp16,
        Activations::Bf16 => Precision::Bf16,
        Activations::F32 => Precision::F32,
    };
    Arithmetic::declared(activations, if sums == Sums::Fp16 { Precision::Fp16 } else { Precision::F32 })
}

/// The options that declare an arithmetic, as they are typed.
pub(super) fn declaration(activations: Activations, sums: Sums) -> String {
    format!("--activations {activations:?} --sums {sums:?}").to_lowercase()
}

/// The gates that have cases for any subject.
pub fn open_gates() -> impl Iterator<Item = &'static Gate> {
    OPEN_GATES.iter().map(|(gate, _)| gate)
}

pub(super) fn open_gate(name: &str) -> Result<&'static (Gate, Reader)> {
    OPEN_GATES.iter().find(|(gate, _)| gate.name == name).with_context(|| {
        let names: Vec<_> = open_gates().map(|gate| gate.name).collect();
        format!("`{name}` is not a gate with cases for other implementations; those are {}", names.join(", "))
    })
}

impl CaseOptions {
    /// The defaults for a gate.
    pub fn new(gate: impl Into<String>) -> Self {
        Self { gate: gate.into(), ..Self::default() }
    }

    /// Finds what is wrong with the options themselves, and reads no file.
    pub fn check(&self) -> Result<()> {
        open_gate(&self.gate)?;
        let with_weights = [linear::EXL3_LINEAR.name, experts::MOE_FUSED.name];
        ensure!(
            self.checkpoint.is_none() || with_weights.contains(&self.gate.as_str()),
            "{} takes no weights from a checkpoint; only {} do",
            self.gate,
            with_weights.join(" and ")
        );
        for &rate in &self.bits {
            let has_rate = |format: &Format| matches!(*format, Format::Exl3 { bits, .. } if bits == rate);
            ensure!(
                Format::every_exl3().iter().any(has_rate),
                "{rate} bits is no rate: they are 1 to 8, 1.5, 2.5 and 3.5"
            );
            ensure!(self.formats().iter().any(has_rate), "{rate} bits needs the mul1 codebook");
        }
        Ok(())
    }

    /// The EXL3 formats that the subject supports.
    pub(super) fn formats(&self) -> Vec<Format> {
        Format::every_exl3().into_iter().filter(|&format| self.supports(format)).collect()
    }

    pub(super) fn supports(&self, format: Format) -> bool {
        let Format::Exl3 { bits, marker } = format else { return true };
        (self.bits.is_empty() || self.bits.contains(&bits))
            && (self.codebooks.is_empty() || self.codebooks.iter().any(|codebook| codebook.marker() == marker))
    }
}
