//! What the runner needs of the rest of the lab, and gets from the binary.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Debug;
use std::path::Path;

use anyhow::Result;
use exl3_record::{Baseline, Measurement};
use serde_json::{Map, Value};

/// Changes to this process's environment. `None` unsets a variable.
pub type Variables = BTreeMap<OsString, Option<OsString>>;

/// What the simulator said of the CUDA programs that a command ran.
#[derive(Clone, Debug, Default)]
pub struct Simulated {
    pub findings: Vec<String>,
    /// If there is one, a program did not run to its end.
    pub unsupported: Vec<String>,
}

pub trait Services: Debug + Sync {
    /// Hashes the wanted sections of an ELF file or an archive of them, and the whole of any other file.
    fn code_hash(&self, image: &[u8], wanted: fn(&str) -> bool) -> u64;

    /// Writes the cases that a gate's `oracle` table describes.
    fn write_cases(&self, oracle: &Map<String, Value>, folder: &Path) -> Result<()>;

    /// Holds an implementation's outputs to the oracle.
    fn judge(&self, cases: &Path, outputs: &Path) -> Result<Vec<Measurement>>;

    /// The same, and slower, with what is probably wrong with each red case.
    fn diagnose(&self, cases: &Path, outputs: &Path) -> Result<Baseline>;

    /// Adds what makes a command build and run its CUDA as under `lab exec`, and report to the file `report`.
    fn simulate(&self, variables: &mut Variables, project: &Path, report: &Path, seed: u64) -> Result<()>;

    /// `None` if no CUDA program ran.
    fn read_simulated(&self, report: &Path) -> Result<Option<Simulated>>;
}
