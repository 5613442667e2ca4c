//! Scratch space: where it lies, who holds it, and how it is freed.

mod confined;
mod copy;
mod survey;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

pub(crate) use self::confined::Confined;
pub(crate) use self::copy::ProjectCopy;
pub(crate) use self::survey::Survey;
use crate::Project;
use crate::project::Tree;

/// Marks a folder as the lab's, holds the path of its project, and is locked while a run uses it.
const MARKER: &str = "lab-scratch.lock";
const BUILT_IN: &str = "built-in-";

/// A scratch folder, locked until this is dropped or the process dies.
pub(crate) struct Scratch {
    pub folder: PathBuf,
    temporary: bool,
    _lock: File,
}

impl Scratch {
    /// The folder that is kept for a project between runs.
    pub fn kept(tree: &Tree, given: Option<&Path>) -> Result<Self> {
        let folder = resolved(&given.map_or_else(|| default_for(&tree.folder), |given| Ok(given.to_owned()))?)?;
        let shown = folder.display();
        if folder.starts_with(&tree.root) || tree.root.starts_with(&folder) {
            bail!("the scratch folder {shown} overlaps the project, which is never written to; give --scratch DIR");
        }
        fs::create_dir_all(&folder).with_context(|| format!("cannot create the scratch folder {shown}"))?;
        let is_ours = folder.join(MARKER).exists() || fs::read_dir(&folder)?.next().is_none();
        ensure!(is_ours, "{shown} holds files that are not the lab's; give --scratch an empty or new folder");
        let lock = lock(&folder.join(MARKER))?;
        let lock = lock
            .with_context(|| format!("another run is using the scratch folder {shown}; wait, or give --scratch DIR"))?;
        let (owner, own) = (fs::read(folder.join(MARKER))?, tree.folder.as_os_str().as_bytes());
        if owner.is_empty() {
            fs::write(folder.join(MARKER), own)?;
        } else if owner != own {
            let owner = String::from_utf8_lossy(&owner);
            bail!("{shown} is the scratch folder of {owner}; give another, or free it with `lab clean --scratch`");
        }
        Ok(Self { folder, temporary: false, _lock: lock })
    }

    /// A folder for one run of the built-in gates. Those that killed runs left beside it are removed.
    pub fn temporary(given: Option<&Path>) -> Result<Self> {
        let parent = resolved(&given.map_or_else(home, |given| Ok(given.to_owned()))?)?;
        fs::create_dir_all(&parent)
            .with_context(|| format!("cannot create the scratch folder {}", parent.display()))?;
        let _turn = take_turn(&parent)?;
        for abandoned in marked_in(&parent, BUILT_IN) {
            // Whatever cannot be removed now does not hinder this run.
            let _ = remove(&abandoned);
        }
        let folder = tempfile::Builder::new().prefix(BUILT_IN).tempdir_in(&parent);
        let folder = folder.with_context(|| format!("cannot write to {}", parent.display()))?.keep();
        let lock = lock(&folder.join(MARKER))?.context("a new scratch folder is already locked")?;
        Ok(Self { folder, temporary: true, _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.temporary {
            let _ = remove_marker_last(&self.folder);
        }
    }
}

/// A scratch folder that `lab clean` removed.
#[derive(Debug, Serialize)]
pub struct Removed {
    pub folder: String,
    pub bytes: u64,
}

/// Removes the folder `given`, or else the default one of the project in `dir`, or with `all` every default one;
/// and in each case what killed runs of the built-in gates left. It needs no valid `lab.toml`.
pub fn clean(dir: Option<&Path>, given: Option<&Path>, all: bool) -> Result<Vec<Removed>> {
    let parent = given.map_or_else(home, |given| Ok(given.to_owned()))?;
    let own = match given {
        Some(given) => Some(given.to_owned()),
        None if Project::is_meant(dir) => {
            let dir = dir.unwrap_or(Path::new("."));
            Some(default_for(&dir.canonicalize().with_context(|| dir.display().to_string())?)?)
        }
        None => None,
    };
    let mut removed = Vec::new();
    if let Some(own) = own.as_ref().filter(|own| own.join(MARKER).exists()) {
        removed.push(remove(&own.canonicalize()?)?.with_context(|| format!("a run is using {}", own.display()))?);
    }
    if parent.exists() {
        let _turn = take_turn(&parent)?;
        for folder in marked_in(&parent, if all { "" } else { BUILT_IN }) {
            removed.extend(remove(&folder)?);
        }
        let is_foreign = given.is_some() && removed.is_empty() && fs::read_dir(&parent)?.next().is_some();
        ensure!(!is_foreign, "{} is not an idle scratch folder of the lab's, so nothing was removed", parent.display());
    }
    Ok(removed)
}

/// `None` if a run is using it.
fn remove(folder: &Path) -> Result<Option<Removed>> {
    let Some(_lock) = lock(&folder.join(MARKER))? else { return Ok(None) };
    let bytes = size_on_disk(folder);
    remove_marker_last(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    Ok(Some(Removed { folder: folder.to_string_lossy().into_owned(), bytes }))
}

/// If this is cut short, what is left is still known as the lab's.
fn remove_marker_last(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != MARKER) {
        remove_any(&entry.path())?;
    }
    fs::remove_dir_all(folder)
}

/// Removes a file, a folder, or a link but not what it leads to.
pub(crate) fn remove_any(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn size_on_disk(path: &Path) -> u64 {
    let Ok(found) = path.symlink_metadata() else { return 0 };
    let entries = found.is_dir().then(|| fs::read_dir(path).ok()).flatten().into_iter().flatten().flatten();
    found.blocks() * 512 + entries.map(|entry| size_on_disk(&entry.path())).sum::<u64>()
}

fn marked_in(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()));
    named.map(|entry| entry.path()).filter(|folder| !folder.is_symlink() && folder.join(MARKER).exists()).collect()
}

/// Opens the file to append, and locks it. `None` if another process holds it.
pub(crate) fn lock(file: &Path) -> Result<Option<File>> {
    let failure = || format!("cannot lock {}", file.display());
    let opened = File::options().append(true).create(true).open(file).with_context(failure)?;
    match opened.try_lock() {
        Ok(()) => Ok(Some(opened)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(failure),
    }
}

/// Keeps one run from sweeping away a folder that another has made and not yet locked.
fn take_turn(parent: &Path) -> Result<File> {
    let folder = File::open(parent).with_context(|| format!("cannot open {}", parent.display()))?;
    // Some network file systems cannot lock a folder; the race is narrow enough to go on without.
    let _ = folder.lock();
    Ok(folder)
}

fn default_for(project: &Path) -> Result<PathBuf> {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    // Build tools mishandle spaces and the like in the path of a source tree.
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    Ok(home()?.join(format!("{name}-{}", &blake3::hash(project.as_os_str().as_bytes()).to_hex()[..12])))
}

/// The folder of default scratch folders: in the user's cache, or else in a private temporary folder.
fn home() -> Result<PathBuf> {
    let absolute = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    if let Some(home) = absolute("LAB_CACHE")
        .or(cache.map(|cache| cache.join("exl3-lab")))
        .map(|cache| cache.join("scratch"))
        .filter(|home| fs::create_dir_all(home).is_ok())
    {
        return Ok(home);
    }
    // SAFETY: geteuid cannot fail.
    let user = unsafe { libc::geteuid() };
    let home = std::env::temp_dir().join(format!("exl3-lab-scratch-{user}"));
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&home);
    let is_private = made.and_then(|()| home.symlink_metadata()).is_ok_and(|found| found.uid() == user);
    ensure!(is_private, "cannot write to a cache folder or to {}; give --scratch DIR", home.display());
    Ok(home)
}

/// The absolute path with links followed, of something that need not exist.
pub(crate) fn resolved(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

/// Writes a file that is whole or absent, whenever the process is killed.
pub(crate) fn write_whole(file: &Path, bytes: &[u8]) -> Result<()> {
    let partial = file.with_extension("partial");
    let written = fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, file));
    written.with_context(|| format!("cannot write {}", file.display()))
}
