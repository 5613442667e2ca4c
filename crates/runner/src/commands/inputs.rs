//! A digest of what a test reads. While that stays the same, so do its results, whatever else a commit changes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::artifacts;
use crate::Services;
use crate::scratch::{CACHES, ProjectCopy, stamps};

/// Of the lab's own folder, these are not the test's doing, or hold only what was made from other files.
const IGNORED: [&str; 5] = ["board", "exec-report", "ccache", "sccache", "cuda"];

/// Everything in the copy that a test could open.
pub(super) struct Inputs {
    pub files: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

impl Inputs {
    pub fn in_copy(root: &Path) -> Self {
        let mut inputs = Self { files: Vec::new(), links: Vec::new() };
        let ignored = IGNORED.map(|name| root.join(CACHES).join(name));
        let walk = WalkDir::new(root).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !ignored.iter().any(|it| it == entry.path())).flatten() {
            let path = entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned();
            match entry.file_type() {
                kind if kind.is_file() => inputs.files.push(path),
                kind if kind.is_symlink() => inputs.links.push(path),
                _ => {}
            }
        }
        inputs
    }

    /// Links cannot be watched, so all of them count, with the stamps of what lies outside the copy.
    pub fn digest(&self, copy: &ProjectCopy, opened: &BTreeSet<PathBuf>, services: &dyn Services) -> String {
        let mut digest = blake3::Hasher::new();
        for path in opened {
            let file = copy.saved(path).unwrap_or_else(|| copy.root.join(path));
            digest.update(format!("{path:?} {:?}\n", content(&file, services).ok()).as_bytes());
        }
        for path in &self.links {
            let target = copy.root.join(path).canonicalize().unwrap_or_default();
            let within = target.strip_prefix(&copy.root).map_err(|_| stamps(&target, usize::MAX));
            digest.update(format!("{path:?} {within:?}\n").as_bytes());
        }
        digest.finalize().to_string()
    }
}

/// Of a program or a library only the code counts, since a rebuild changes the rest.
fn content(file: &Path, services: &dyn Services) -> io::Result<String> {
    let mut magic = [0; 4];
    if File::open(file)?.read(&mut magic)? == magic.len() && &magic == b"\x7fELF" {
        return Ok(artifacts::code_hash(&fs::read(file)?, services));
    }
    Ok(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().to_string())
}
