//! What of a project belongs in its scratch copy.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::campaign::JOURNAL;

const NEVER_COPIED: [&str; 6] = [".git", ".hg", ".svn", ".jj", "__pycache__", "lab.out"];
/// What CMake leaves among the sources when it is run there.
const IN_SOURCE_BUILD: [&str; 4] = ["CMakeCache.txt", "CMakeFiles", "build.ninja", "Makefile"];

pub(crate) struct Entry {
    /// Relative to the root.
    pub path: PathBuf,
    /// Of a link itself, not of what it leads to.
    pub metadata: Metadata,
}

pub(crate) struct Survey {
    /// Folders, files and links, in a fixed order with each folder before its contents.
    pub entries: Vec<Entry>,
    /// Folders that would lead a build back to the original, each with what it is.
    pub left_out: Vec<(PathBuf, &'static str)>,
}

impl Survey {
    /// `exclude` holds patterns as in `.gitignore`.
    pub fn of(root: &Path, exclude: &[String]) -> Result<Self> {
        let mut patterns = GitignoreBuilder::new(root);
        for pattern in exclude {
            let anchored = pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern);
            patterns.add_line(None, anchored).with_context(|| format!("`exclude` has a bad pattern, `{pattern}`"))?;
        }
        let mut survey = Self { entries: Vec::new(), left_out: Vec::new() };
        survey.walk(root, Path::new(""), &patterns.build()?)?;
        Ok(survey)
    }

    fn walk(&mut self, root: &Path, folder: &Path, exclude: &Gitignore) -> Result<()> {
        let here = root.join(folder);
        let names = fs::read_dir(&here).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> =
            names.with_context(|| format!("cannot read {}; `exclude` can leave it out", here.display()))?;
        names.sort();
        let built_in_source = names.iter().any(|name| name == "CMakeCache.txt");
        for name in names {
            let (path, full) = (folder.join(&name), here.join(&name));
            // A file that vanishes meanwhile, as an editor's do, is not part of the project.
            let Ok(metadata) = full.symlink_metadata() else { continue };
            let leads_to_folder = metadata.is_dir() || (metadata.is_symlink() && full.is_dir());
            let unwanted = NEVER_COPIED.iter().any(|never| name == *never)
                || (built_in_source && IN_SOURCE_BUILD.iter().any(|made| name == *made))
                || !(metadata.is_dir() || metadata.is_file() || metadata.is_symlink())
                || exclude.matched(&path, leads_to_folder).is_ignore()
                || (leads_to_folder && is_run_folder(&full));
            if unwanted {
                continue;
            }
            if let Some(what) = leads_to_folder.then(|| generated(&full, root)).flatten() {
                self.left_out.push((path, what));
                continue;
            }
            let descend = metadata.is_dir();
            self.entries.push(Entry { path: path.clone(), metadata });
            if descend {
                self.walk(root, &path, exclude)?;
            }
        }
        Ok(())
    }
}

fn is_run_folder(folder: &Path) -> bool {
    folder.join("run.json").exists() && (folder.join(JOURNAL).exists() || folder.join("junit.xml").exists())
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
    } else if has("CACHEDIR.TAG") {
        Some("a cache")
    } else {
        None
    }
}
