//! The kept copy of a project. Only what has changed is written, so that builds stay incremental, and whatever a
//! command does to it can be taken back, after a kill too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use exl3_mutants::{Includes, InnerPath, Patched, SourceFiles};

use super::confined::touch;
use super::history::{History, Recipes};
use super::index::Index;
use super::inventory::{Entry, is_bulk_data};
use super::products::{is_build_tools_own, products};
use super::snapshot::Snapshot;
use super::sources::{Sources, is_side_file};
use super::{CACHES, Changes, Confined, INDEX, Inventory, STORE, Scratch, Watcher, remove_any};
use crate::executor::Digests;
use crate::process::Deadline;
use crate::roles::is_prose;
use crate::{note, variables};

/// Room for a first build to start, beyond the copy itself.
const SPARE_BYTES: u64 = 64 << 20;

pub(crate) struct ProjectCopy {
    /// The top of the project, and of its copy. Both are canonical.
    pub original: PathBuf,
    pub root: PathBuf,
    sources: Sources,
    history: History,
    named_variables: String,
    /// The side files that a command has opened.
    read: BTreeSet<PathBuf>,
    /// It is empty until `setup` has succeeded.
    snapshot: Snapshot,
    /// The files that hold a mutant.
    patched: Vec<PathBuf>,
    watcher: Watcher,
    scratch: Scratch,
}

impl ProjectCopy {
    /// Brings the copy up to date. It is made anew if what commands have made in it may be out of date.
    pub fn open(original: &Path, inventory: Inventory, recipes: Recipes, scratch: Scratch) -> Result<Self> {
        let (root, store) = (scratch.tree(), scratch.folder.join(STORE));
        let earlier = Index::read(&scratch.folder.join(INDEX)).filter(|_| root.is_dir() && !root.is_symlink());
        let earlier = earlier.unwrap_or_default();
        check_space(&scratch.folder, original, inventory.entries.iter().filter(|it| !earlier.sources.has(&it.path)))?;
        let sources = Sources::of(original, &inventory, &earlier.sources)?;
        let changed = sources.changed_since(&earlier.sources);
        let made = earlier.saved.keys().filter(|path| !earlier.sources.has(path));
        let cause = earlier.history.outdated_by(&root, &recipes, (&earlier.sources, &sources), made);
        let is_there = !earlier.saved.is_empty();
        let is_kept = is_there && cause.is_none();
        let Index { history, read, saved, .. } = if is_kept { earlier } else { Index::default() };
        let mut copy = Self {
            original: original.to_owned(),
            snapshot: Snapshot { root: root.clone(), store, saved },
            history: History { setup: recipes.setup, variables: variables::present(), ..history },
            named_variables: named_variables(original, &sources),
            root,
            sources,
            read,
            patched: Vec::new(),
            watcher: Watcher::new(),
            scratch,
        };
        if is_kept {
            copy.update(&inventory, &changed)?;
        } else {
            let cause = cause.filter(|_| is_there).map(|cause| format!(", since {cause}"));
            note(&format!("Copying the project to {}{}", copy.root.display(), cause.unwrap_or_default()));
            copy.copy_all(&inventory)?;
        }
        fs::create_dir_all(copy.root.join(CACHES))?;
        Ok(copy)
    }

    fn copy_all(&mut self, inventory: &Inventory) -> Result<()> {
        for (folder, what) in inventory.left_out.iter().filter(|(_, what)| *what != "a cache") {
            note(&format!("Left out {}: {what}", folder.display()));
        }
        [&self.scratch.folder.join(INDEX), &self.root, &self.snapshot.store]
            .into_iter()
            .try_for_each(|it| remove_any(it))?;
        [&self.root, &self.snapshot.store].into_iter().try_for_each(fs::create_dir)?;
        inventory.entries.iter().try_for_each(|entry| self.copy(entry, true))
    }

    fn update(&mut self, inventory: &Inventory, changed: &BTreeSet<PathBuf>) -> Result<()> {
        // A killed run may have left a mutant in any source file.
        let (left, sources) = (self.changes()?, &self.sources);
        self.snapshot.undo(left.keys(), |path| sources.has(path)).with_context(|| damaged(&self.root))?;
        // Contents go before their folder, and a folder stays if a build has put something in it.
        for gone in changed.iter().rev().filter(|path| !self.sources.has(path)).map(|path| self.root.join(path)) {
            if gone.parent().is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent)) {
                let _ = fs::remove_file(&gone).or_else(|_| fs::remove_dir(&gone));
            }
        }
        inventory
            .entries
            .iter()
            .filter(|entry| changed.contains(&entry.path))
            .try_for_each(|entry| self.copy(entry, false))?;
        self.save()?;
        let users =
            self.untracked_users(changed.iter().filter_map(|path| InnerPath::new(path.to_str()?).ok()).collect());
        self.touch(&users)?;
        if users.is_empty() { Ok(()) } else { self.save() }
    }

    /// A first copy keeps the order of ages that make relies on; a later one must be newer than any build.
    fn copy(&self, entry: &Entry, is_first: bool) -> Result<()> {
        Deadline::default().check()?;
        let (from, to) = (self.original.join(&entry.path), self.root.join(&entry.path));
        let copy = || {
            if entry.link.is_none()
                && entry.metadata.is_dir()
                && to.symlink_metadata().is_ok_and(|found| found.is_dir())
            {
                return Ok(());
            }
            remove_any(&to)?;
            if let Some(target) = &entry.link {
                symlink(self.root.join(target), &to)?;
                // Build tools look at the age of the target, which may be older than the build.
                let file = Confined(&self.root).locate(target).ok().filter(|file| file.is_file() && !is_first);
                return file.map_or(Ok(()), |file| touch(&File::open(file)?));
            } else if entry.metadata.is_dir() {
                return fs::create_dir(&to);
            }
            let mut file = File::create_new(&to)?;
            io::copy(&mut File::open(&from)?, &mut file)?;
            file.set_permissions(Permissions::from_mode(entry.metadata.mode() & 0o777 | 0o600))?;
            match entry.metadata.modified()? {
                modified if is_first && modified.elapsed().is_ok() => file.set_modified(modified),
                _ => touch(&file),
            }
        };
        copy().with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
    }

    /// Completes a new copy. `run` is `setup`, and says whether it succeeded; if not, the next run starts afresh.
    pub fn set_up(&mut self, run: impl FnOnce() -> Result<bool>) -> Result<()> {
        if !self.snapshot.saved.is_empty() {
            return Ok(());
        }
        let paths: Vec<_> = self.sources.paths().cloned().chain([PathBuf::new()]).collect();
        let (has_succeeded, inputs) = self.noting(&paths, run)?;
        self.history.setup_inputs = inputs;
        if has_succeeded { self.save() } else { Ok(()) }
    }

    /// Runs a build of the real source, whose products are then to be saved.
    pub fn building<T>(&mut self, recipe: String, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let unknown =
            Vec::from_iter(self.sources.files().filter(|it| !self.history.build_inputs.contains(*it)).cloned());
        let (result, opened) = self.noting(&unknown, work)?;
        self.note_build(recipe, opened);
        Ok(result)
    }

    pub fn note_build(&mut self, recipe: String, opened: BTreeSet<PathBuf>) {
        self.history.builds.insert(recipe);
        self.history.build_inputs.extend(opened.into_iter().filter(|path| self.sources.has(path)));
    }

    /// Links are left out, since what they lead to is listed by its own name.
    pub fn files(&self) -> Vec<InnerPath> {
        self.sources.files().filter_map(|path| InnerPath::new(path.to_str()?).ok()).collect()
    }

    pub fn digests(&self) -> Digests {
        Digests { variables: self.named_variables.clone(), ..self.sources.digests(&self.original, &self.read) }
    }

    /// The path with its links followed. A test may have removed the file since it was saved.
    fn inside(&self, file: &InnerPath) -> io::Result<PathBuf> {
        if self.saved(file.as_ref()).is_some() {
            return Ok(file.as_ref().to_owned());
        }
        Ok(Confined(&self.root).locate(file.as_ref())?.strip_prefix(&self.root).map_err(io::Error::other)?.to_owned())
    }

    /// Where a mutant's files lie, relative to the top.
    pub fn locate(&self, patched: &Patched) -> Result<Vec<PathBuf>> {
        patched.files.iter().map(|change| Ok(self.inside(&change.file)?)).collect()
    }

    pub fn saved(&self, path: &Path) -> Option<PathBuf> {
        self.snapshot.copy_of(path)
    }

    pub fn patch(&mut self, patched: &Patched) -> Result<()> {
        self.patched = self.locate(patched)?;
        for change in &patched.files {
            let written = Confined(&self.root).replace(&change.file, &change.after);
            written.with_context(|| format!("cannot patch {} in {}", change.file, self.root.display()))?;
        }
        Ok(())
    }

    /// Since the copy was last saved.
    pub fn changes(&self) -> Result<Changes> {
        self.snapshot.changes().with_context(|| damaged(&self.root))
    }

    /// Those of the changes that a compiler has made.
    pub fn products(&self) -> Result<Changes> {
        Ok(products(&self.root, &self.sources, self.changes()?))
    }

    /// The other files that include these. There are none if the build tool tracks every header by itself.
    pub fn untracked_users(&self, files: BTreeSet<InnerPath>) -> Vec<PathBuf> {
        if files.is_empty()
            || self.snapshot.saved.keys().any(|path| is_build_tools_own(path) && !self.sources.has(path))
        {
            return Vec::new();
        }
        let users = Includes { source: self, files: &self.files() }.users_of(files.clone());
        users.difference(&files).map(|user| user.as_ref().to_owned()).collect()
    }

    /// Makes these files newer than any build.
    pub fn touch(&self, files: &[PathBuf]) -> io::Result<()> {
        files.iter().try_for_each(|file| touch(&File::open(self.root.join(file))?))
    }

    /// Makes the present state the one to go back to.
    pub fn save(&mut self) -> Result<()> {
        let failure = || format!("cannot save the state of the scratch copy in {}", self.scratch.folder.display());
        let replaced = self.snapshot.save(self.changes()?).with_context(failure)?;
        Index::write(&self.scratch.folder, &self.sources, &self.history, &self.read, &self.snapshot.saved)
            .with_context(failure)?;
        replaced.iter().try_for_each(|file| remove_any(file)).with_context(failure)
    }

    /// Undoes every change but those `kept`. False if some of those have been overwritten, and are gone too.
    pub fn roll_back(&mut self, kept: &Changes) -> Result<bool> {
        let mut changes = self.changes()?;
        let is_whole = kept.iter().all(|(path, state)| changes.get(path) == Some(state));
        changes.retain(|path, _| !is_whole || !kept.contains_key(path));
        let patched = &self.patched;
        self.snapshot
            .undo(changes.keys(), |path| patched.iter().any(|it| it == path))
            .with_context(|| damaged(&self.root))?;
        Ok(is_whole)
    }

    pub fn watching<T>(
        &mut self,
        paths: &[PathBuf],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, BTreeSet<PathBuf>)> {
        self.watcher.during(&self.root, paths, work)
    }

    /// As [`Self::watching`], and any side file that was opened is source from now on.
    pub fn noting<T>(&mut self, paths: &[PathBuf], work: impl FnOnce() -> Result<T>) -> Result<(T, BTreeSet<PathBuf>)> {
        let (result, opened) = self.watching(paths, work)?;
        self.read.extend(opened.iter().filter(|path| is_side_file(path) && self.sources.has(path)).cloned());
        Ok((result, opened))
    }
}

/// The unpatched text.
impl SourceFiles for ProjectCopy {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>> {
        let real = self.inside(file)?;
        // What lies behind a link was copied, but is not the project's to mutate.
        Confined(&self.original)
            .locate(&real)
            .map(drop)
            .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })?;
        match self.saved(&real) {
            Some(saved) => fs::read(saved),
            None => Confined(&self.root).read(file),
        }
    }
}

impl Drop for ProjectCopy {
    fn drop(&mut self) {
        if !self.snapshot.saved.is_empty() {
            // If this fails, the next run does it.
            let _ = self.roll_back(&BTreeMap::new()).and_then(|_| self.save());
        }
    }
}

fn named_variables(original: &Path, sources: &Sources) -> String {
    let mut present = variables::present();
    let files = sources.files().filter(|path| !is_prose(path) && !is_side_file(path));
    let named = variables::named_in(present.keys(), files.map(|path| original.join(path)));
    present.retain(|name, _| named.contains(name));
    format!("{present:?}")
}

fn damaged(root: &Path) -> String {
    format!("cannot restore the scratch copy {}; run `lab clean`", root.display())
}

/// Each new file takes its room twice, in the copy and in its saved state.
fn check_space<'a>(folder: &Path, original: &Path, new: impl Iterator<Item = &'a Entry> + Clone) -> Result<()> {
    let size = |entry: &Entry| if entry.link.is_some() { 0 } else { entry.metadata.len() };
    let room = |entry: &Entry| {
        size(entry).saturating_mul(if is_bulk_data(&original.join(&entry.path), &entry.metadata) { 1 } else { 2 })
    };
    let needed = new.clone().map(room).fold(SPARE_BYTES, u64::saturating_add);
    let found = rustix::fs::statvfs(folder).with_context(|| format!("cannot look at {}", folder.display()))?;
    let free = found.f_bavail.saturating_mul(found.f_frsize);
    ensure!(
        needed <= free,
        "not enough free space in {}: the copy needs {} MiB and {} MiB are free; give --scratch DIR, or `exclude` or \
         `link` large files (the largest is {})",
        folder.display(),
        needed >> 20,
        free >> 20,
        new.max_by_key(|entry| size(entry)).map(|entry| entry.path.display().to_string()).unwrap_or_default()
    );
    Ok(())
}
