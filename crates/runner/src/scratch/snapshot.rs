//! A saved state of a folder, and the way back to it. Times are restored too, so that builds stay incremental.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::inventory::is_bulk_data;
use super::remove_any;

/// The folder of the copy that holds compilers' caches. They go by content or keep their own books, and are left alone.
pub(crate) const CACHES: &str = ".lab-cache";

/// A file's size, and the times of its last write and its last change of any kind.
pub(super) type Stamp = [i64; 3];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum State {
    Folder,
    Link(PathBuf),
    File(Stamp),
    Other,
}

/// The present state of each path that is not as it was saved. `None` is absent.
pub(crate) type Changes = BTreeMap<PathBuf, Option<State>>;

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    state: State,
    /// For a file, the name of its copy in the store, and when it was written.
    copy: Option<(String, SystemTime)>,
}

pub(super) struct Snapshot {
    pub root: PathBuf,
    pub store: PathBuf,
    pub saved: BTreeMap<PathBuf, Saved>,
}

pub(super) fn stamp(found: &Metadata) -> Stamp {
    let nanoseconds = |seconds: i64, part: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(part);
    [found.len() as i64, nanoseconds(found.mtime(), found.mtime_nsec()), nanoseconds(found.ctime(), found.ctime_nsec())]
}

fn state_of(path: &Path) -> io::Result<State> {
    let found = path.symlink_metadata()?;
    Ok(match () {
        () if found.is_dir() => State::Folder,
        () if found.is_symlink() => State::Link(fs::read_link(path)?),
        () if found.is_file() => State::File(stamp(&found)),
        () => State::Other,
    })
}

impl Snapshot {
    pub fn changes(&self) -> io::Result<Changes> {
        let (mut changes, mut kept) = (Changes::new(), HashSet::new());
        let walk = WalkDir::new(&self.root).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() > 1 || entry.file_name() != CACHES) {
            let entry = entry?;
            let (path, state) =
                (entry.path().strip_prefix(&self.root).unwrap_or(entry.path()), state_of(entry.path())?);
            let saved = self.saved.get_key_value(path);
            kept.extend(saved.map(|(path, _)| path));
            if saved.is_none_or(|(_, saved)| saved.state != state) {
                changes.insert(path.to_owned(), Some(state));
            }
        }
        changes.extend(self.saved.keys().filter(|path| !kept.contains(path)).map(|path| (path.clone(), None)));
        Ok(changes)
    }

    /// Takes these changes in. What it gives back is no longer needed, once the new state is safely written down.
    pub fn save(&mut self, changes: Changes) -> io::Result<Vec<PathBuf>> {
        let mut replaced = Vec::new();
        for (path, state) in changes {
            replaced.extend(self.copy_of(&path));
            self.saved.remove(&path);
            let (from, Some(state)) = (self.root.join(&path), state) else { continue };
            let copy = matches!(state, State::File(_)).then(|| self.store(&from, &state)).transpose()?;
            // A new hard link changes the stamp.
            self.saved.insert(path, Saved { state: state_of(&from)?, copy });
        }
        Ok(replaced)
    }

    fn store(&self, file: &Path, state: &State) -> io::Result<(String, SystemTime)> {
        let name = blake3::hash(format!("{file:?} {state:?}").as_bytes()).to_hex()[..32].to_owned();
        let (to, found) = (self.store.join(&name), file.metadata()?);
        remove_any(&to)?;
        if is_bulk_data(file, &found) {
            fs::hard_link(file, &to)?;
        } else {
            fs::copy(file, &to)?;
        }
        Ok((name, found.modified()?))
    }

    /// Where the saved text of a file lies.
    pub fn copy_of(&self, path: &Path) -> Option<PathBuf> {
        Some(self.store.join(&self.saved.get(path)?.copy.as_ref()?.0))
    }

    /// Undoes these changes. A file that `is_renewed` gets the present time, so that it is newer than any build.
    pub fn undo<'a>(
        &mut self,
        changed: impl Iterator<Item = &'a PathBuf>,
        is_renewed: impl Fn(&Path) -> bool,
    ) -> io::Result<()> {
        // Each folder comes before its contents, so none is reached through a link that has taken a folder's place.
        let mut removed: Option<&Path> = None;
        for path in changed {
            let to = self.root.join(path);
            if removed.is_none_or(|folder| !path.starts_with(folder)) {
                remove_any(&to)?;
                removed = Some(path);
            }
            let Some(saved) = self.saved.get_mut(path) else { continue };
            match (&saved.state, &mut saved.copy) {
                (State::Link(target), _) => symlink(target, &to)?,
                (State::Folder, _) => fs::create_dir(&to)?,
                (_, Some((name, modified))) => {
                    let from = self.store.join(name);
                    let found = from.metadata()?;
                    if !is_bulk_data(&from, &found) {
                        fs::copy(&from, &to)?;
                        *modified = if is_renewed(path) { SystemTime::now() } else { *modified };
                        File::open(&to)?.set_modified(*modified)?;
                    } else if found.modified()? == *modified {
                        fs::hard_link(&from, &to)?;
                    } else {
                        return Err(io::Error::other(format!(
                            "a command wrote to {}, which is too large to keep a copy of",
                            path.display()
                        )));
                    }
                    saved.state = state_of(&to)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
