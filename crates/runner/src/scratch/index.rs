//! What is known of a kept copy between runs. Without it, the copy is made anew.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::snapshot::Saved;
use super::sources::Sources;
use super::{INDEX, STORE};

#[derive(Default, Deserialize)]
pub(super) struct Index {
    pub sources: Sources,
    pub setup: Setup,
    pub read: BTreeSet<PathBuf>,
    pub saved: BTreeMap<PathBuf, Saved>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Setup {
    /// The commands and all that they are given. `None` if there are none.
    pub recipe: Option<String>,
    /// The files that they opened, and the folders that they listed.
    pub inputs: BTreeSet<PathBuf>,
}

impl Index {
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// Whole or not at all. JSON cannot hold a name that is not UTF-8, so a copy with one is not kept.
    pub fn write(
        scratch: &Path,
        sources: &Sources,
        setup: &Setup,
        read: &BTreeSet<PathBuf>,
        saved: &BTreeMap<PathBuf, Saved>,
    ) -> io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(scratch.join(STORE))?;
        new.write_all(&serde_json::to_vec(&(sources, setup, read, saved)).unwrap_or_default())?;
        Ok(new.persist(scratch.join(INDEX)).map(drop)?)
    }
}
