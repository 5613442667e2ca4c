//! `cases.json`, and the way from each of its entries back to a problem.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use exl3_checkpoint::{Checkpoint, decode_text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::options::{Activations, Sums, arithmetic, declaration, open_gate};
use crate::problem::{Arithmetic, Inputs, Problem};

pub(super) const LIST_FILE: &str = "cases.json";

#[derive(Serialize, Deserialize)]
pub struct CaseList {
    pub gate: String,
    pub activations: Activations,
    pub sums: Sums,
    pub seed: u64,
    pub(super) cases: Vec<Entry>,
    /// The names of the cases that the options left out, by the reason.
    #[serde(default)]
    pub(super) left_out: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: String,
    pub about: String,
    #[serde(flatten)]
    pub parameters: Map<String, Value>,
    /// Of the gate, the parameters and the file. What matches it was written by the lab, and needs no other check.
    pub digest: String,
}

impl CaseList {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(LIST_FILE);
        let read = || -> Result<Self> {
            let list: Self = serde_json::from_str(&decode_text(&read_file(&path)?).map_err(anyhow::Error::msg)?)?;
            open_gate(&list.gate)?;
            ensure!(!list.cases.is_empty(), "it lists no case");
            list.cases.iter().try_for_each(|Entry { name, .. }| {
                ensure!(*name == file_stem(name), "`{}` is no case's name", name.escape_debug());
                Ok(())
            })?;
            Ok(list)
        };
        read().with_context(|| format!("cannot read {} as a list that `lab cases` wrote", path.display()))
    }

    /// The options that declared its arithmetic.
    pub fn declaration(&self) -> String {
        declaration(self.activations, self.sums)
    }

    /// The same for the same cases.
    pub fn digest(&self) -> String {
        let digests: String = self.cases.iter().map(|entry| entry.digest.as_str()).collect();
        blake3::hash(digests.as_bytes()).to_string()
    }

    pub(super) fn arithmetic(&self) -> Arithmetic {
        arithmetic(self.activations, self.sums)
    }

    /// The bytes of a case's file, provided that the case is as it was written.
    pub(super) fn unchanged_bytes(&self, folder: &Path, entry: &Entry) -> Result<Vec<u8>> {
        let path = tensor_file(folder, &entry.name);
        let bytes = read_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            digest(&self.gate, &entry.parameters, &bytes) == entry.digest,
            "{}, or its entry in {LIST_FILE}, has changed since `lab cases` wrote it",
            path.display()
        );
        Ok(bytes)
    }

    /// A case's problem, and the length of its file.
    pub(super) fn problem(&self, folder: &Path, entry: &Entry) -> Result<(Box<dyn Problem>, usize)> {
        let bytes = self.unchanged_bytes(folder, entry)?;
        let length = bytes.len();
        let read = || {
            let file = Checkpoint::from_bytes(&entry.name, bytes)?;
            let tensors = file.names().into_iter().map(|name| Ok((name.to_owned(), file.tensor(name)?)));
            let (tensors, parameters) = (tensors.collect::<Result<_>>()?, entry.parameters.clone());
            open_gate(&self.gate)?.1(&Inputs { tensors, parameters, ..Inputs::default() })
        };
        let why = || format!("cannot read the case {}; did another version of the lab write it?", entry.name);
        Ok((read().with_context(why)?, length))
    }
}

pub(super) fn digest(gate: &str, parameters: &Map<String, Value>, file: &[u8]) -> String {
    // By value and in order of name, so that the list may pass through other JSON tools.
    let mut values: Vec<_> = parameters.iter().map(|(name, value)| (name, value.as_f64())).collect();
    values.sort_by_key(|&(name, _)| name);
    blake3::Hasher::new().update(format!("{gate}{values:?}").as_bytes()).update(file).finalize().to_hex()[..32]
        .to_owned()
}

/// With no dot, which many tools would take for the start of an extension.
pub(super) fn file_stem(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

pub(super) fn tensor_file(folder: &Path, case: &str) -> PathBuf {
    folder.join(format!("{case}.safetensors"))
}

/// Reading a pipe or a device might never end.
pub(super) fn read_file(path: &Path) -> Result<Vec<u8>> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a plain file");
    Ok(fs::read(path)?)
}
