//! What each file of a project holds, and digests of them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use exl3_record::SideFile;
use serde::{Deserialize, Serialize};

use super::Inventory;
use super::inventory::{Entry, stamps};
use super::snapshot::{Stamp, stamp};
use crate::executor::Digests;
use crate::process::Deadline;
use crate::project::git;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Content {
    Folder,
    /// It is read again only if its stamp changes.
    File {
        hash: String,
        stamp: Stamp,
    },
    /// With the stamps of what it leads to, if that is outside the project.
    Link {
        target: PathBuf,
        beyond: Option<String>,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sources(BTreeMap<PathBuf, Content>);

/// What `lab matrix > shard0.log`, a batch job or `git diff > change.diff` drops at the top of a project looks like this. It is
/// source only once a command has opened it.
pub(super) fn is_side_file(path: &Path) -> bool {
    path.components().count() == 1
        && path.extension().is_some_and(|found| ["log", "out", "err", "diff", "json"].iter().any(|it| found == *it))
}

impl Content {
    fn of(root: &Path, inventory: &Inventory, entry: &Entry, earlier: Option<&Self>) -> std::io::Result<Self> {
        let stamp = stamp(&entry.metadata);
        Ok(match (&entry.link, earlier) {
            (Some(target), _) => {
                let depth = if inventory.is_linked(entry) { usize::MAX } else { 0 };
                let beyond =
                    target.is_absolute().then(|| blake3::hash(stamps(target, depth).concat().as_bytes()).to_string());
                Self::Link { target: target.clone(), beyond }
            }
            _ if entry.metadata.is_dir() => Self::Folder,
            (_, Some(known @ Self::File { stamp: was, .. })) if *was == stamp => known.clone(),
            _ => {
                let hash = blake3::Hasher::new().update_reader(File::open(root.join(&entry.path))?)?.finalize();
                let is_program = entry.metadata.mode() & 0o100 != 0;
                Self::File { hash: format!("{}{}", &hash.to_hex()[..32], if is_program { "x" } else { "" }), stamp }
            }
        })
    }

    /// What it is on any machine, and what more it is here.
    fn identity(&self) -> (String, Option<&String>) {
        match self {
            Self::Folder => (String::new(), None),
            Self::File { hash, .. } => (hash.clone(), None),
            Self::Link { target, beyond: None } => (format!("{target:?}"), None),
            Self::Link { beyond, .. } => ("outside".to_owned(), beyond.as_ref()),
        }
    }
}

impl Sources {
    pub fn of(root: &Path, inventory: &Inventory, earlier: &Self) -> Result<Self> {
        let content = |entry: &Entry| {
            Deadline::default().check()?;
            let content = Content::of(root, inventory, entry, earlier.0.get(&entry.path));
            Ok((
                entry.path.clone(),
                content.with_context(|| format!("cannot read {}", root.join(&entry.path).display()))?,
            ))
        };
        inventory.entries.iter().map(content).collect::<Result<_>>().map(Self)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Whether it is there, and is no folder.
    pub fn has_content(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|content| *content != Content::Folder)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.keys()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter(|(_, content)| matches!(content, Content::File { .. })).map(|(path, _)| path)
    }

    /// What is new, gone, or other than it was.
    pub fn changed_since(&self, earlier: &Self) -> BTreeSet<PathBuf> {
        let differs = |path: &&PathBuf| match (self.0.get(*path), earlier.0.get(*path)) {
            (Some(Content::File { hash: now, .. }), Some(Content::File { hash: was, .. })) => now != was,
            (now, was) => now != was,
        };
        self.paths().chain(earlier.paths()).filter(differs).cloned().collect()
    }

    /// `read` are the side files that are source.
    pub fn digests(&self, root: &Path, read: &BTreeSet<PathBuf>) -> Digests {
        let (ignored, mut side_files) = (ignored(root), BTreeMap::new());
        let (mut whole, mut shared) = (blake3::Hasher::new(), blake3::Hasher::new());
        for (path, content) in self.0.iter().filter(|(_, content)| **content != Content::Folder) {
            let (digest, here) = content.identity();
            if is_side_file(path) {
                side_files.insert(path.display().to_string(), SideFile { digest, is_read: read.contains(path) });
                continue;
            }
            whole.update(format!("{path:?} {digest} {here:?}\n").as_bytes());
            if !path.ancestors().any(|path| ignored.contains(path)) {
                shared.update(format!("{path:?} {digest}\n").as_bytes());
            }
        }
        Digests {
            shared: shared.finalize().to_string(),
            whole: whole.finalize().to_string(),
            side_files,
            ..Digests::default()
        }
    }
}

/// The files, and the whole folders, that git ignores.
fn ignored(root: &Path) -> BTreeSet<PathBuf> {
    let listed = git(root, &["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])
        .unwrap_or_default();
    // A project that lies in an ignored folder is listed as `./`.
    let names = listed.split(|&byte| byte == 0).filter(|name| !name.is_empty() && *name != b"./");
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}
