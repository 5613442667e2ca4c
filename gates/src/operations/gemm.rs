//! The paths through the GEMM body, at which cases aim.

use std::collections::BTreeMap;

use exl3_checkpoint::Marker;
use exl3_checkpoint::random::Format;
use exl3_device::{Kernel, LogEntry};
use exl3_engine::context::Context;
use exl3_record::Reason;

use crate::harness::{Exam, Result, require};

/// The format of most cases, since each set of formats is compiled anew for each tile.
pub const MCG_3: Format = mcg(3.0);

pub const fn mcg(bits: f64) -> Format {
    Format::Exl3 { bits, marker: Some(Marker::Mcg) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tile {
    Resident,
    Streamed(usize),
}

impl Tile {
    /// The instantiation of `function` that has this tile and a decoder for each of `formats`.
    pub fn kernel(self, file: &'static str, function: &str, formats: &[Format]) -> Kernel {
        let input = match self {
            Self::Resident => "ResidentInput".to_owned(),
            Self::Streamed(rows) => format!("StreamedInput<{rows}>"),
        };
        Kernel::new(file, format!("{function}<{input}, {}>", decoders(formats)))
    }
}

/// The template arguments that stand for these formats.
pub fn decoders(formats: &[Format]) -> String {
    let decoders = BTreeMap::from_iter(formats.iter().map(decoder));
    Vec::from_iter(decoders.into_values()).join(", ")
}

/// Its place among template arguments, and its name.
fn decoder(format: &Format) -> (usize, String) {
    match *format {
        Format::Exl3 { bits, marker } => {
            let (length, codebook) = ((16.0 * bits) as usize, marker.map_or(0, |marker| 1 + marker as usize));
            (length + codebook, format!("Trellis<{length}, {}>", ["THREE_INST", "MCG", "MUL1"][codebook]))
        }
        Format::Mxfp4 => (usize::MAX - 2, "Mxfp4".to_owned()),
        Format::Fp8 => (usize::MAX - 1, "Fp8".to_owned()),
        Format::Dense(_) => (usize::MAX, "Half".to_owned()),
    }
}

/// Whether blocks share out the inputs of a product.
#[derive(Clone, Copy, PartialEq)]
pub enum SplitK {
    Never,
    /// As for a card of this many multiprocessors.
    For(usize),
    /// As `lab run` would on this device.
    Native,
}

/// Enough multiprocessors to split every small product as far as it goes.
pub const SPLIT_K: SplitK = SplitK::For(132);

impl SplitK {
    pub fn context(self, exam: &Exam) -> Result<Context> {
        match self {
            Self::Never => exam.context(1),
            Self::For(multiprocessors) => exam.context(multiprocessors),
            Self::Native => Ok(Context::new(&exam.device)?),
        }
    }

    /// Requires the launches since the last call to have been what the case aims at.
    pub fn check(self, exam: &mut Exam) -> Result<()> {
        let is_split = |event: &LogEntry| matches!(event, LogEntry::Launch { grid: [_, _, splits], .. } if *splits > 1);
        let (found, wanted) = (exam.take_log().iter().any(is_split), self != Self::Never);
        require(self == Self::Native || found == wanted, Reason::NotLaunched, || {
            format!("the case aims at {} products, and ran others", if wanted { "split" } else { "unsplit" })
        })
    }
}

/// The rows to compare: all, or where the oracle would take minutes, some from the first to the last.
pub fn compared_rows(rows: usize, sampled: bool) -> Vec<usize> {
    const SAMPLE: usize = 12;
    let count = if sampled { rows.min(SAMPLE) } else { rows };
    (0..count).map(|index| index * (rows - 1) / (count - 1).max(1)).collect()
}
