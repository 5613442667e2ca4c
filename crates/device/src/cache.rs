//! Compiled code on disk, named by a hash of all that went into it, and shared between processes.
//!
//! An entry is the image, a note, the note's length and a checksum. Loaders ignore what follows an ELF image.

use crate::{Error, Result};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{
    env,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

pub(crate) const MAX_BYTES: u64 = 1 << 30;
/// Listing the folder is slow, so only one store in this many does it.
const PRUNE_EVERY: u8 = 64;
/// No compilation takes this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

static COMPILING: AtomicUsize = AtomicUsize::new(0);

/// Whether this process is waiting for a compiler.
pub fn is_compiling() -> bool {
    COMPILING.load(Relaxed) > 0
}

pub(crate) struct Entry {
    pub path: PathBuf,
    pub image: Vec<u8>,
    pub note: String,
}

pub(crate) fn key<'a>(settings: impl IntoIterator<Item = &'a str>, files: &BTreeMap<&'a str, &'a str>) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for part in settings.into_iter().chain(files.iter().flat_map(|(name, text)| [*name, *text])) {
        hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize()
}

/// The entry for `key`. If it is missing or damaged, `build` gives its image and note.
pub(crate) fn fetch(key: blake3::Hash, build: impl FnOnce() -> Result<(Vec<u8>, String)>) -> Result<Entry> {
    fetch_in(dir()?, key, build)
}

fn fetch_in(dir: &Path, key: blake3::Hash, build: impl FnOnce() -> Result<(Vec<u8>, String)>) -> Result<Entry> {
    let path = dir.join(&key.to_hex()[..32]);
    if let Some((image, note)) = read(&path) {
        return Ok(Entry { path, image, note });
    }
    COMPILING.fetch_add(1, Relaxed);
    let built = build();
    COMPILING.fetch_sub(1, Relaxed);
    let (image, note) = built?;
    write(dir, &path, &image, &note).map_err(|error| Error::io(&path, error))?;
    if key.as_bytes()[0].is_multiple_of(PRUNE_EVERY) {
        prune(dir, MAX_BYTES);
    }
    Ok(Entry { path, image, note })
}

fn read(path: &Path) -> Option<(Vec<u8>, String)> {
    // Marked as used first, so that another process does not prune it before it is loaded.
    let _ = File::open(path).ok()?.set_modified(SystemTime::now());
    let bytes = fs::read(path).ok()?;
    let (body, checksum) = bytes.split_last_chunk::<32>()?;
    if blake3::hash(body) != *checksum {
        return None;
    }
    let (body, note_len) = body.split_last_chunk::<8>()?;
    let (image, note) = body.split_at(body.len().checked_sub(u64::from_le_bytes(*note_len) as usize)?);
    Some((image.to_vec(), String::from_utf8(note.to_vec()).ok()?))
}

fn write(dir: &Path, path: &Path, image: &[u8], note: &str) -> std::io::Result<()> {
    let mut bytes = [image, note.as_bytes(), &(note.len() as u64).to_le_bytes()].concat();
    bytes.extend(blake3::hash(&bytes).as_bytes());
    fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(())
}

/// Removes the entries that have gone unused longest. Failures are harmless: another process may be doing the same.
fn prune(dir: &Path, max_bytes: u64) {
    let mut entries: Vec<_> = (fs::read_dir(dir).into_iter().flatten().flatten())
        .filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        })
        .collect();
    entries.sort();
    let mut kept = 0;
    for (_, bytes, path) in entries.iter().rev() {
        kept += bytes;
        if kept > max_bytes {
            let _ = fs::remove_file(path);
        }
    }
}

/// A folder for one compilation. Those that killed processes left behind are cleared here.
pub(crate) fn scratch() -> Result<tempfile::TempDir> {
    scratch_in(&dir()?.join("building"))
}

fn scratch_in(parent: &Path) -> Result<tempfile::TempDir> {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let age = entry.metadata().ok().and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
        if age > Some(ABANDONED_AFTER) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent)).map_err(|error| Error::io(parent, error))
}

/// The folder of this name in the lab's cache, which is `LAB_CACHE`, or else `exl3-lab` in the user's cache folder. It is
/// made if it is missing. Deleting it loses nothing but time.
pub fn cache_folder(name: &str) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
    let user = user.or_else(|| Some(env::home_dir()?.join(".cache")));
    let root = variable("LAB_CACHE").or_else(|| Some(user?.join("exl3-lab")));
    let folder =
        root.ok_or_else(|| Error::System("there is no home folder for the cache: set LAB_CACHE".into()))?.join(name);
    let writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    writable.and_then(|_| std::path::absolute(&folder)).map_err(|error| {
        Error::System(format!(
            "cannot write to the cache in {}: {error}. Set LAB_CACHE to another folder",
            folder.display()
        ))
    })
}

/// Where compiled kernels are kept.
pub(crate) fn dir() -> Result<&'static Path> {
    static DIR: OnceLock<Result<PathBuf>> = OnceLock::new();
    DIR.get_or_init(|| cache_folder("compiled-kernels")).as_deref().map_err(Error::clone)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(dir: &Path, name: &str, note: &str) -> Entry {
        fetch_in(dir, blake3::hash(name.as_bytes()), || Ok((vec![7; 1000], note.into()))).unwrap()
    }

    #[test]
    fn an_entry_is_built_once_unless_it_is_damaged() {
        let dir = tempfile::tempdir().unwrap();
        let path = store(dir.path(), "a", "first").path;
        let again = store(dir.path(), "a", "second");
        assert_eq!((again.image, again.note.as_str()), (vec![7; 1000], "first"));
        File::options().write(true).open(path).unwrap().set_len(500).unwrap();
        assert_eq!(store(dir.path(), "a", "third").note, "third");
    }

    #[test]
    fn only_abandoned_scratch_folders_are_cleared() {
        let dir = tempfile::tempdir().unwrap();
        let [abandoned, in_use] = [(); 2].map(|()| scratch_in(dir.path()).unwrap());
        File::open(&abandoned).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        scratch_in(dir.path()).unwrap();
        assert_eq!([abandoned.path().exists(), in_use.path().exists()], [false, true]);
    }

    #[test]
    fn pruning_keeps_what_was_used_last() {
        let dir = tempfile::tempdir().unwrap();
        let paths = ["a", "b", "c"].map(|name| store(dir.path(), name, "").path);
        for (seconds, path) in (1..).zip(&paths) {
            File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        store(dir.path(), "a", "");
        prune(dir.path(), 2500);
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    }
}
