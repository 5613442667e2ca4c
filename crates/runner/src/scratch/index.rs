//! What is known of a kept copy between runs. Without it, the copy is made anew.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;

use super::history::History;
use super::snapshot::Saved;
use super::sources::Sources;
use super::{INDEX, STORE};

#[derive(Default, Deserialize)]
pub(super) struct Index {
    pub sources: Sources,
    pub history: History,
    pub read: BTreeSet<PathBuf>,
    pub saved: BTreeMap<PathBuf, Saved>,
}

impl Index {
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// Whole or not at all. JSON cannot hold a name that is not UTF-8, so a copy with one is not kept.
    pub fn write(
        scratch: &Path,
        sources: &Sources,
        history: &History,
        read: &BTreeSet<PathBuf>,
        saved: &BTreeMap<PathBuf, Saved>,
    ) -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(scratch.join(STORE))?;
        new.write_all(&serde_json::to_vec(&(sources, history, read, saved)).unwrap_or_default())?;
        Ok(new.persist(scratch.join(INDEX)).map(drop)?)
    }
}
