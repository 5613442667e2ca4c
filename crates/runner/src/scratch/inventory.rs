//! What of a project belongs in its scratch copy.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use exl3_record::layout::{JOURNAL, is_written_by_lab};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::WalkDir;

use super::{MARKER, resolved};

const NEVER_COPIED: [&str; 6] = [".git", ".hg", ".svn", ".jj", "__pycache__", "lab.out"];
/// What CMake leaves among the sources when it is run there.
const IN_SOURCE_BUILD: [&str; 4] = ["CMakeCache.txt", "CMakeFiles", "build.ninja", "Makefile"];
/// From this size on, a file that is not object code is taken for weights or data, which no build writes.
const BULK: u64 = 256 << 20;

pub(crate) struct Entry {
    /// Relative to the root.
    pub path: PathBuf,
    /// Of what is copied. For a link that stays one, of the link.
    pub metadata: Metadata,
    /// Where it leads, if it is a link in the copy. The path is relative if that is within the project.
    pub link: Option<PathBuf>,
}

pub(crate) struct Inventory {
    /// Folders, files and links, in a fixed order with each folder before its contents.
    pub entries: Vec<Entry>,
    /// Folders that would lead a build back to the original, each with what it is.
    pub left_out: Vec<(PathBuf, &'static str)>,
    root: PathBuf,
    exclude: Gitignore,
    link: Gitignore,
}

impl Inventory {
    /// `exclude` and `link` hold patterns as in `.gitignore`.
    pub fn of(root: &Path, exclude: &[String], link: &[String]) -> Result<Self> {
        let (exclude, link) = (patterns(root, "exclude", exclude)?, patterns(root, "link", link)?);
        let mut inventory = Self { entries: Vec::new(), left_out: Vec::new(), root: root.to_owned(), exclude, link };
        inventory.walk(Path::new(""), None, &[root.to_owned()])?;
        Ok(inventory)
    }

    /// `run_folder` is the nearest one above. `tops` are the project and the linked folders that led here.
    fn walk(&mut self, folder: &Path, run_folder: Option<&Path>, tops: &[PathBuf]) -> Result<()> {
        let here = self.root.join(folder);
        let names = fs::read_dir(&here).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> =
            names.with_context(|| format!("cannot read {}; `exclude` can leave it out", here.display()))?;
        names.sort();
        let built_in_source = names.iter().any(|name| name == "CMakeCache.txt");
        let run_folder = if names.iter().any(|name| name == JOURNAL) { Some(folder) } else { run_folder };
        for name in names {
            let (path, full) = (folder.join(&name), here.join(&name));
            // A file that vanishes meanwhile, as an editor's do, is not part of the project.
            let Ok(own) = full.symlink_metadata() else { continue };
            let is_folder = own.is_dir() || (own.is_symlink() && full.is_dir());
            let unwanted = NEVER_COPIED.iter().any(|never| name == *never)
                || (built_in_source && IN_SOURCE_BUILD.iter().any(|made| name == *made))
                || !(own.is_dir() || own.is_file() || own.is_symlink())
                || self.exclude.matched(&path, is_folder).is_ignore()
                || run_folder.is_some_and(|above| path.strip_prefix(above).is_ok_and(is_written_by_lab));
            let is_linked = self.link.matched(&path, is_folder).is_ignore();
            let generated = (is_folder && !unwanted && !is_linked).then(|| generated(&full, &self.root)).flatten();
            self.left_out.extend(generated.map(|what| (path.clone(), what)));
            if unwanted || generated.is_some() {
                continue;
            }
            let real = if own.is_symlink() {
                resolved(&here.canonicalize()?.join(fs::read_link(&full)?))?
            } else {
                full.clone()
            };
            let is_outside = tops.len() > 1 || !real.starts_with(&self.root);
            let mut tops = tops.to_vec();
            // What lies behind a link is copied too, or a build would write mutants to it.
            let (metadata, link) = match (real.strip_prefix(&self.root), full.metadata()) {
                (Ok(inside), _) if own.is_symlink() => (own, Some(inside.to_owned())),
                (_, Err(_)) => continue,
                (_, Ok(found)) if is_linked || (is_outside && !is_copyable(&real, &found, &tops)) => (own, Some(real)),
                (_, Ok(found)) => {
                    tops.extend(own.is_symlink().then_some(real));
                    (found, None)
                }
            };
            let descend = link.is_none() && is_folder;
            self.entries.push(Entry { path: path.clone(), metadata, link });
            if descend {
                self.walk(&path, run_folder, &tops)?;
            }
        }
        Ok(())
    }

    /// Whether the user has asked for it to be linked.
    pub fn is_linked(&self, entry: &Entry) -> bool {
        self.link.matched(&entry.path, self.root.join(&entry.path).is_dir()).is_ignore()
    }
}

fn patterns(root: &Path, key: &str, lines: &[String]) -> Result<Gitignore> {
    let mut patterns = GitignoreBuilder::new(root);
    for pattern in lines {
        let anchored = pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern);
        patterns.add_line(None, anchored).with_context(|| format!("`{key}` has a bad pattern, `{pattern}`"))?;
    }
    Ok(patterns.build()?)
}

/// A folder above one that is being copied would be copied without end.
fn is_copyable(real: &Path, found: &Metadata, tops: &[PathBuf]) -> bool {
    if found.is_dir() {
        !tops.iter().any(|top| top.starts_with(real))
    } else {
        found.is_file() && !is_bulk_data(real, found)
    }
}

pub(super) fn is_bulk_data(file: &Path, found: &Metadata) -> bool {
    found.len() >= BULK && !is_object_code(file)
}

pub(super) fn is_object_code(file: &Path) -> bool {
    let mut start = [0; 4];
    File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && matches!(&start, b"\x7fELF" | b"!<ar")
}

/// What the folder is, if a tool made it and it holds paths of the original tree.
fn generated(folder: &Path, root: &Path) -> Option<&'static str> {
    let has = |name: &str| folder.join(name).exists();
    let names_root = |name: &str| {
        fs::read(folder.join(name)).is_ok_and(|text| String::from_utf8_lossy(&text).contains(&*root.to_string_lossy()))
    };
    let builds_here =
        has("CMakeCache.txt") || has("meson-private") || has(".rustc_info.json") || names_root("build.ninja");
    if builds_here && !has("CMakeLists.txt") {
        Some("a build folder that points back at the original tree")
    } else if has("pyvenv.cfg") {
        Some("a Python environment, which cannot be moved; activate it before running the lab")
    } else if has("CACHEDIR.TAG") || has(MARKER) {
        Some("a cache")
    } else {
        None
    }
}

/// For files too large or too many to read: their names, sizes and times, down to `depth`.
pub(crate) fn stamps(top: &Path, depth: usize) -> Vec<String> {
    let entries = WalkDir::new(top).max_depth(depth).sort_by_file_name().into_iter().flatten();
    let stamp = |file: &Path| {
        file.metadata().ok().filter(Metadata::is_file).map(|it| format!("{file:?} {} {:?}", it.len(), it.modified()))
    };
    entries.filter_map(|entry| stamp(entry.path())).collect()
}
