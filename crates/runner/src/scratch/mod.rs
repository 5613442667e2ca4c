//! Scratch space: where it lies, who holds it, and how it is freed.

mod confined;
mod copy;
mod history;
mod index;
mod inventory;
mod products;
mod snapshot;
mod sources;
mod watch;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use exl3_record::layout::JOURNAL;
use serde::Serialize;
use walkdir::WalkDir;

pub(crate) use self::confined::Confined;
pub(crate) use self::copy::ProjectCopy;
pub(crate) use self::history::Recipes;
pub(crate) use self::inventory::{Inventory, stamps};
pub(crate) use self::snapshot::{CACHES, Changes};
pub(crate) use self::watch::Watcher;
use crate::Project;

/// Marks a folder as the lab's, holds the path of its project, and is locked while a run uses it.
const MARKER: &str = "lab-scratch.lock";
const BUILT_IN: &str = "built-in-";
/// All else that the lab keeps in a scratch folder. Anything beside these is the user's.
const INDEX: &str = "index.json";
const TREE: &str = "tree";
const STORE: &str = "snapshot";

/// A scratch folder, locked until this is dropped or the process dies.
pub(crate) struct Scratch {
    folder: PathBuf,
    temporary: bool,
    _lock: File,
}

impl Scratch {
    /// The folder that is kept between runs for the project with this top and this folder of `lab.toml`.
    pub fn kept(root: &Path, project: &Path, given: Option<&Path>, home: &Path) -> Result<Self> {
        let folder = resolved(&given.map_or_else(|| default_for(project, home), Path::to_owned))?;
        let shown = folder.display();
        if folder.starts_with(root) || root.starts_with(&folder) {
            bail!("the scratch folder {shown} overlaps the project, which is never written to; give --scratch DIR");
        }
        fs::create_dir_all(&folder).with_context(|| format!("cannot create the scratch folder {shown}"))?;
        let is_run_folder = |entry: fs::DirEntry| entry.path().join(JOURNAL).exists();
        let is_ours = folder.join(MARKER).exists() || fs::read_dir(&folder)?.flatten().all(is_run_folder);
        ensure!(is_ours, "{shown} holds files that are not the lab's; give --scratch an empty or new folder");
        let lock = lock(&folder.join(MARKER))?;
        let lock = lock
            .with_context(|| format!("another run is using the scratch folder {shown}; wait, or give --scratch DIR"))?;
        let (owner, own) = (fs::read(folder.join(MARKER))?, project.as_os_str().as_bytes());
        if owner.is_empty() {
            fs::write(folder.join(MARKER), own)?;
        } else if owner != own {
            let owner = String::from_utf8_lossy(&owner);
            bail!("{shown} is the scratch folder of {owner}; give another, or free it with `lab clean --scratch`");
        }
        Ok(Self { folder, temporary: false, _lock: lock })
    }

    /// A folder for one run of the built-in gates. Those that killed runs left beside it are removed.
    pub fn temporary(parent: &Path) -> Result<Self> {
        let parent = resolved(parent)?;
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

    /// Where the source goes.
    pub fn tree(&self) -> PathBuf {
        self.folder.join(TREE)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.temporary {
            let _ = remove_own(&self.folder);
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
pub fn clean(dir: Option<&Path>, given: Option<&Path>, all: bool, home: &Path) -> Result<Vec<Removed>> {
    let own = match given {
        Some(given) => Some(given.to_owned()),
        None if Project::is_meant(dir) => {
            let dir = dir.unwrap_or(Path::new("."));
            Some(default_for(&dir.canonicalize().with_context(|| dir.display().to_string())?, home))
        }
        None => None,
    };
    let mut removed = Vec::new();
    if let Some(own) = own.as_ref().filter(|own| own.join(MARKER).exists()) {
        removed.push(remove(&own.canonicalize()?)?.with_context(|| format!("a run is using {}", own.display()))?);
    }
    if home.exists() {
        let _turn = take_turn(home)?;
        for folder in marked_in(home, if all { "" } else { BUILT_IN }) {
            removed.extend(remove(&folder)?);
        }
        let is_foreign = given.is_some() && removed.is_empty() && fs::read_dir(home)?.next().is_some();
        ensure!(!is_foreign, "{} is not an idle scratch folder of the lab's, so nothing was removed", home.display());
    }
    Ok(removed)
}

/// `None` if a run is using it.
fn remove(folder: &Path) -> Result<Option<Removed>> {
    let Some(_lock) = lock(&folder.join(MARKER))? else { return Ok(None) };
    let own =
        [INDEX, TREE, STORE].into_iter().flat_map(|name| WalkDir::new(folder.join(name)).follow_root_links(false));
    let bytes = own.flatten().flat_map(|entry| entry.metadata()).map(|found| found.blocks() * 512).sum();
    remove_own(folder).with_context(|| format!("cannot remove {}", folder.display()))?;
    Ok(Some(Removed { folder: folder.to_string_lossy().into_owned(), bytes }))
}

/// If this is cut short, what is left is still known as the lab's. The folder stays if the user has put anything in it.
fn remove_own(folder: &Path) -> io::Result<()> {
    [INDEX, TREE, STORE, MARKER].iter().try_for_each(|name| remove_any(&folder.join(name)))?;
    fs::remove_dir(folder)
        .or_else(|error| if error.kind() == io::ErrorKind::DirectoryNotEmpty { Ok(()) } else { Err(error) })
}

/// Removes a file, a folder, or a link but not what it leads to.
pub(crate) fn remove_any(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn marked_in(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()));
    named.map(|entry| entry.path()).filter(|folder| !folder.is_symlink() && folder.join(MARKER).exists()).collect()
}

/// Opens the file to append, and locks it. `None` if another process holds it.
fn lock(file: &Path) -> Result<Option<File>> {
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

fn default_for(project: &Path, home: &Path) -> PathBuf {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    // Build tools mishandle spaces and the like in the path of a source tree.
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    home.join(format!("{name}-{}", &blake3::hash(project.as_os_str().as_bytes()).to_hex()[..12]))
}

/// The absolute path with links followed, of something that need not exist.
fn resolved(path: &Path) -> io::Result<PathBuf> {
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
