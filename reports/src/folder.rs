//! The run folder.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fs, process};

use exl3_record::{ReadError, Run};

use crate::{Report, findings};

const RECORD: &str = "run.json";
const MAX_STEM: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot open {}: {cause}", path.display())]
    Record { path: PathBuf, cause: ReadError },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}

/// Reads the record of a run folder, or a record's own file.
pub fn read_run(path: &Path) -> Result<Run, Error> {
    let path = if path.is_file() { path.into() } else { path.join(RECORD) };
    let text = fs::read_to_string(&path).map_err(|cause| Error::Read { path: path.clone(), cause })?;
    Run::from_json(&text).map_err(|cause| Error::Record { path, cause })
}

/// Replaces `run.json` alone, to save progress. Begin a run with [`Report::write_folder`], or a kill would leave an
/// earlier run's pages beside this record.
pub fn write_record(folder: &Path, run: &Run) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(Error::writing(folder))?;
    replace(&folder.join(RECORD), &run.to_json())
}

impl Report {
    /// Writes `run.json`, `index.html`, `junit.xml` and `summary.md`, each whole or not at all, and the `diff` and
    /// `log` folders. Of what was there, only the diffs and logs of the record that it replaces are removed.
    pub fn write_folder(&self, folder: &Path) -> Result<(), Error> {
        let files = attachments(&self.run);
        if let Ok(replaced) = read_run(&folder.join(RECORD)) {
            for path in attachments(&replaced).keys().filter(|path| !files.contains_key(*path)) {
                // It may be gone already, and its gate's folder goes only if that is now empty.
                fs::remove_file(folder.join(path)).ok();
                path.parent().map(|parent| fs::remove_dir(folder.join(parent)));
            }
        }
        write_record(folder, &self.run)?;
        replace(&folder.join("index.html"), &self.html())?;
        replace(&folder.join("junit.xml"), &self.junit())?;
        replace(&folder.join("summary.md"), &self.markdown())?;
        for (path, text) in files {
            let path = folder.join(path);
            let parent = path.parent().unwrap_or(folder);
            fs::create_dir_all(parent).and_then(|()| fs::write(&path, text)).map_err(Error::writing(&path))?;
        }
        Ok(())
    }
}

fn replace(path: &Path, text: &str) -> Result<(), Error> {
    let partial = path.with_extension(format!("{}.partial", process::id()));
    let written = fs::File::create(&partial).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        // A machine that runs out of memory may reboot at any moment.
        file.sync_data()?;
        fs::rename(&partial, path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&partial))).map_err(Error::writing(path))
}

/// Each diff and log, by its path in the folder. A mutant has a log even when it printed nothing.
fn attachments(run: &Run) -> BTreeMap<PathBuf, &str> {
    let mut files = BTreeMap::new();
    let mut gate_stems = HashSet::new();
    for gate in &run.gates {
        let device = findings::device_label(run, gate).map(|device| format!(".{device}")).unwrap_or_default();
        let folder = unique_stem(&format!("{}{device}", gate.name), &mut gate_stems);
        let mut stems = HashSet::from(["baseline".to_string()]);
        files.insert(format!("log/{folder}/baseline.log").into(), gate.baseline.log.as_str());
        for mutant in &gate.mutants {
            let stem = unique_stem(&mutant.name, &mut stems);
            files.insert(format!("log/{folder}/{stem}.log").into(), &mutant.log);
            if !mutant.diff.is_empty() {
                files.insert(format!("diff/{folder}/{stem}.diff").into(), &mutant.diff);
            }
        }
    }
    files
}

/// A file name that stays in its folder, and that any file system or artifact store takes.
fn unique_stem(name: &str, taken: &mut HashSet<String>) -> String {
    let plain = |(index, c): (usize, char)| c.is_ascii_alphanumeric() || (index > 0 && matches!(c, '-' | '.'));
    let base: String = name.char_indices().take(MAX_STEM).map(|at| if plain(at) { at.1 } else { '_' }).collect();
    let mut stem = base.clone();
    while stem.is_empty() || !taken.insert(stem.to_lowercase()) {
        stem = if stem == base { format!("{base}-{}", taken.len()) } else { stem + "_" };
    }
    stem
}
