//! The kept copy of a project. Only what has changed is written, so that builds stay incremental.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use exl3_mutants::{InnerPath, Patched};
use serde::{Deserialize, Serialize};

use super::confined::touch;
use super::survey::Entry;
use super::{Confined, Scratch, Survey, remove_any, resolved, write_whole};
use crate::note;
use crate::process::Deadline;
use crate::project::Tree;

const INDEX: &str = "index.json";
/// Exists while a mutant is in the copy, and holds the text that it replaced.
const UNDO: &str = "undo.json";
/// Room for a first build to start, beyond the copy itself.
const SPARE_BYTES: u64 = 64 << 20;

/// A file as it was last seen. Its content is read again only if the stamp changes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Seen {
    stamp: [i64; 3],
    hash: String,
}

/// The original and its copy, which differ only if `setup` rewrote the copy. Folders and links have neither.
type Pair = Option<(Seen, Seen)>;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// What `setup` was when it last succeeded.
    setup: Option<String>,
    /// By [`key`].
    entries: BTreeMap<String, Pair>,
}

pub(crate) struct Digests {
    /// Of everything that was copied.
    pub whole: String,
    /// Without what git ignores, and so the same on every machine.
    pub shared: String,
}

pub(crate) struct ProjectCopy {
    /// The top of the copy, canonical.
    pub root: PathBuf,
    index: Index,
    scratch: Scratch,
}

impl ProjectCopy {
    /// Brings the copy up to date.
    pub fn open(tree: &Tree, exclude: &[String], scratch: Scratch) -> Result<(Self, Digests)> {
        let survey = Survey::of(&tree.root, exclude)?;
        let index = fs::read(scratch.folder.join(INDEX)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let root = scratch.folder.join("tree");
        let index = index.filter(|_| root.is_dir() && !root.is_symlink());
        let fresh = index.is_none();
        let mut copy = Self { root, index: index.unwrap_or_default(), scratch };
        copy.check_space(&survey)?;
        if fresh {
            note(&format!("Copying the project to {}", copy.root.display()));
            for (folder, what) in survey.left_out.iter().filter(|(_, what)| *what != "a cache") {
                note(&format!("Left out {}: {what}", folder.display()));
            }
            remove_any(&copy.root)?;
            remove_any(&copy.scratch.folder.join(UNDO))?;
            fs::create_dir(&copy.root)?;
        }
        copy.restore()?;
        let digests = copy.update(tree, &survey, fresh)?;
        Ok((copy, digests))
    }

    fn check_space(&self, survey: &Survey) -> Result<()> {
        let growth = |entry: &Entry| {
            let known = self.index.entries.get(&key(&entry.path)).and_then(Option::as_ref);
            entry.metadata.len().saturating_sub(known.map_or(0, |(_, copy)| copy.stamp[0] as u64))
        };
        let needed = survey.entries.iter().map(growth).fold(SPARE_BYTES, u64::saturating_add);
        let free = free_bytes(&self.scratch.folder)?;
        let largest = survey.entries.iter().max_by_key(|entry| growth(entry)).map(|entry| entry.path.display());
        ensure!(
            needed <= free,
            "not enough free space in {}: the copy needs {} MiB and {} MiB are free; give --scratch DIR, or `exclude` \
             large files (the largest is {})",
            self.scratch.folder.display(),
            needed >> 20,
            free >> 20,
            largest.map(|path| path.to_string()).unwrap_or_default()
        );
        Ok(())
    }

    fn update(&mut self, tree: &Tree, survey: &Survey, fresh: bool) -> Result<Digests> {
        let mut before = std::mem::take(&mut self.index.entries);
        let (ignored, mut whole, mut shared) = (tree.ignored(), blake3::Hasher::new(), blake3::Hasher::new());
        for entry in &survey.entries {
            Deadline::default().check()?;
            let (from, to, key) = (tree.root.join(&entry.path), self.root.join(&entry.path), key(&entry.path));
            let known = before.remove(&key).flatten();
            let copied = if entry.metadata.is_dir() {
                make_folder(&to).map(|()| (None, None))
            } else if entry.metadata.is_symlink() {
                self.copy_link(&tree.root, &from, &to).map(|target| (None, Some(target)))
            } else {
                let pair = self.copy_file(&from, &entry.metadata, &to, known, fresh);
                pair.map(|pair| (Some(pair.clone()), Some(pair.0.hash)))
            };
            let (pair, content) =
                copied.with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
            if let Some(content) = content.filter(|_| !is_stray_output(&entry.path)) {
                let line = format!("{key}\0{content}\0");
                whole.update(line.as_bytes());
                if !entry.path.ancestors().any(|path| ignored.contains(path)) {
                    shared.update(line.as_bytes());
                }
            }
            self.index.entries.insert(key, pair);
        }
        // Contents go before their folder, and a folder stays if a build has put something in it.
        for gone in before.keys().rev().map(|key| path_of(key)) {
            let to = self.root.join(gone);
            if to.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent)) {
                let _ = fs::remove_file(&to).or_else(|_| fs::remove_dir(&to));
            }
        }
        self.save_index()?;
        Ok(Digests { whole: whole.finalize().to_string(), shared: shared.finalize().to_string() })
    }

    fn copy_file(
        &mut self,
        from: &Path,
        found: &Metadata,
        to: &Path,
        known: Pair,
        fresh: bool,
    ) -> io::Result<(Seen, Seen)> {
        let original = look(from, found, known.as_ref().map(|(original, _)| original))?;
        let permissions = Permissions::from_mode(found.mode() & 0o777 | 0o600);
        let present = to.symlink_metadata().ok().filter(Metadata::is_file);
        if let Some(((was, expected), present)) = known.zip(present) {
            let copy = look(to, &present, Some(&expected))?;
            if original.hash == was.hash && copy.hash == expected.hash {
                if original.stamp != was.stamp {
                    fs::set_permissions(to, permissions)?;
                }
                return Ok((original, copy));
            }
            if expected.hash != was.hash {
                // What `setup` did to this file is about to be lost.
                self.index.setup = None;
            }
        }
        remove_any(to)?;
        let mut file = File::create_new(to)?;
        io::copy(&mut File::open(from)?, &mut file)?;
        file.set_permissions(permissions)?;
        // A first copy keeps the order of ages that make relies on; a later one must be newer than any build.
        match found.modified()? {
            modified if fresh && modified.elapsed().is_ok() => file.set_modified(modified)?,
            _ => touch(&file)?,
        }
        let copy = Seen { stamp: stamp(&file.metadata()?), hash: original.hash.clone() };
        Ok((original, copy))
    }

    /// A link into the project is made to lead into the copy; any other leads where it did.
    fn copy_link(&self, root: &Path, from: &Path, to: &Path) -> io::Result<String> {
        let written = fs::read_link(from)?;
        let real = resolved(&from.parent().unwrap_or(root).join(&written))?;
        let inside = real.strip_prefix(root).ok();
        let target = inside.map_or_else(|| real.clone(), |inside| self.root.join(inside));
        if fs::read_link(to).ok().as_ref() != Some(&target) {
            remove_any(to)?;
            symlink(&target, to)?;
            if let Some(file) = Confined(&self.root).locate(&target).ok().filter(|file| file.is_file()) {
                // Build tools look at the age of the target, which may be older than the build.
                touch(&File::open(file)?)?;
            }
        }
        Ok(key(inside.unwrap_or(&written)))
    }

    pub fn is_set_up(&self, setup: &str) -> bool {
        self.index.setup.as_deref() == Some(setup)
    }

    /// Notes that `setup` has succeeded, and accepts what it did to the copied files.
    pub fn mark_set_up(&mut self, setup: String) -> Result<()> {
        for (key, pair) in &mut self.index.entries {
            let to = self.root.join(path_of(key));
            if let Some(((_, copy), found)) = pair.as_mut().zip(to.symlink_metadata().ok().filter(Metadata::is_file)) {
                *copy = look(&to, &found, Some(copy))?;
            }
        }
        self.index.setup = Some(setup);
        self.save_index()
    }

    fn save_index(&self) -> Result<()> {
        write_whole(&self.scratch.folder.join(INDEX), &serde_json::to_vec(&self.index)?)
    }

    /// Puts the mutant in. If the lab is killed before [`Self::restore`], the next run takes it out.
    pub fn patch(&self, patched: &Patched) -> Result<()> {
        let undo: Vec<_> = patched.files.iter().map(|change| (change.file.as_str(), &change.before)).collect();
        write_whole(&self.scratch.folder.join(UNDO), &serde_json::to_vec(&undo)?)?;
        for change in &patched.files {
            let written = Confined(&self.root).replace(&change.file, &change.after);
            written.with_context(|| format!("cannot patch {} in {}", change.file, self.root.display()))?;
        }
        Ok(())
    }

    pub fn restore(&self) -> Result<()> {
        let undo = self.scratch.folder.join(UNDO);
        let Ok(json) = fs::read(&undo) else { return Ok(()) };
        let damaged = || format!("cannot restore the scratch copy {}; run `lab clean`", self.root.display());
        for (file, bytes) in serde_json::from_slice::<Vec<(InnerPath, Vec<u8>)>>(&json).with_context(damaged)? {
            Confined(&self.root).replace(&file, &bytes).with_context(damaged)?;
        }
        Ok(fs::remove_file(undo)?)
    }
}

fn make_folder(to: &Path) -> io::Result<()> {
    if to.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    remove_any(to)?;
    fs::create_dir(to)
}

fn stamp(found: &Metadata) -> [i64; 3] {
    let nanoseconds = |seconds: i64, part: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(part);
    [found.len() as i64, nanoseconds(found.mtime(), found.mtime_nsec()), nanoseconds(found.ctime(), found.ctime_nsec())]
}

fn look(file: &Path, found: &Metadata, known: Option<&Seen>) -> io::Result<Seen> {
    let stamp = stamp(found);
    if let Some(known) = known.filter(|known| known.stamp == stamp) {
        return Ok(known.clone());
    }
    Ok(Seen {
        stamp,
        hash: blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().to_hex()[..32].to_owned(),
    })
}

/// What `lab matrix > shard0.log` or `git diff > change.diff` drops at the top of a project is not its source.
fn is_stray_output(path: &Path) -> bool {
    let is_record = || {
        path.file_stem()
            .is_some_and(|stem| ["run", "shard"].iter().any(|it| stem.as_bytes().starts_with(it.as_bytes())))
    };
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    path.components().count() == 1 && (matches!(extension, "log" | "diff") || (extension == "json" && is_record()))
}

/// A path as text with one character for each byte, since it need not be UTF-8.
fn key(path: &Path) -> String {
    path.as_os_str().as_bytes().iter().copied().map(char::from).collect()
}

fn path_of(key: &str) -> PathBuf {
    OsString::from_vec(key.chars().map(|character| character as u8).collect()).into()
}

fn free_bytes(folder: &Path) -> io::Result<u64> {
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: the structure is plain numbers, and both pointers are valid for the call.
    let (status, found) = unsafe {
        let mut found: libc::statvfs = std::mem::zeroed();
        (libc::statvfs(path.as_ptr(), &mut found), found)
    };
    if status == 0 { Ok(found.f_bavail.saturating_mul(found.f_frsize)) } else { Err(io::Error::last_os_error()) }
}
