//! What the runner needs of the rest of the lab, and gets from the binary.

use std::fmt::Debug;
use std::path::Path;

use anyhow::Result;
use exl3_record::{Baseline, Measurement};
use serde_json::{Map, Value};

pub trait Services: Debug + Sync {
    /// Hashes the wanted sections of an ELF file or an archive of them, and the whole of any other file.
    fn code_hash(&self, image: &[u8], wanted: fn(&str) -> bool) -> u64;

    /// Writes the cases that a gate's `oracle` table describes.
    fn write_cases(&self, oracle: &Map<String, Value>, folder: &Path) -> Result<()>;

    /// Holds an implementation's outputs to the oracle.
    fn judge(&self, cases: &Path, outputs: &Path) -> Result<Vec<Measurement>>;

    /// The same, and slower, with what is probably wrong with each red case.
    fn diagnose(&self, cases: &Path, outputs: &Path) -> Result<Baseline>;
}
