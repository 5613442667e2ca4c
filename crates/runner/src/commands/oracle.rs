//! The files of a gate with an `oracle`: the cases that its command reads, and the outputs that it writes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use exl3_mutants::GateSpec;

use crate::Options;
use crate::scratch::{CACHES, remove_any};

pub(super) struct OracleFiles {
    pub cases: PathBuf,
    pub outputs: PathBuf,
}

impl OracleFiles {
    pub fn of(gate: &GateSpec, copy: &Path) -> Option<Self> {
        let folder = copy.join(CACHES).join("oracle").join(&blake3::hash(gate.name.as_bytes()).to_hex()[..12]);
        gate.oracle.is_some().then(|| Self { cases: folder.join("cases"), outputs: folder.join("outputs") })
    }

    /// The run's seed and checkpoint serve unless the table names its own.
    pub fn write_cases(&self, gate: &GateSpec, options: &Options) -> Result<()> {
        let mut table = gate.oracle.clone().unwrap_or_default();
        table.entry("seed").or_insert(options.seed.into());
        table.entry("checkpoint").or_insert(serde_json::to_value(&options.checkpoint)?);
        table.entry("full_size").or_insert(options.full_size.into());
        remove_any(&self.cases)?;
        options.services.write_cases(&table, &self.cases).with_context(|| format!("`oracle` of gate `{}`", gate.name))
    }

    /// So that no run is judged by the outputs of the one before.
    pub fn clear_outputs(&self) -> Result<()> {
        Ok(remove_any(&self.outputs).and_then(|()| fs::create_dir_all(&self.outputs))?)
    }
}
