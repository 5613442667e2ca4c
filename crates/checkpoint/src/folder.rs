//! From the path that a user gives to the files of a checkpoint.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Problem;
use crate::config::CONFIG_FILE;
use crate::index::INDEX_FILE;
use crate::text::read_file;

const MAX_SHARDS: usize = 10_000;

/// A checkpoint's folder, and the safetensors files that are there or that their numbering implies.
pub(crate) struct Folder {
    pub path: PathBuf,
    pub files: BTreeSet<PathBuf>,
}

impl Folder {
    /// Links are never resolved, since a cached shard's target lies among nameless blobs.
    pub fn find(path: &Path) -> Result<Self, Problem> {
        if path.is_dir() {
            return Self::list(snapshot(path)?.unwrap_or_else(|| path.into()));
        }
        if let Err(error) = path.symlink_metadata() {
            return Err(Problem::in_file(path, format!("cannot be opened: {error}")));
        }
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let beside_a_model = [CONFIG_FILE, INDEX_FILE].iter().any(|name| parent.join(name).symlink_metadata().is_ok());
        let is_json = path.extension().is_some_and(|extension| extension == "json");
        if is_json || is_safetensors(path) && (beside_a_model || numbering(path).is_some()) {
            return Self::list(parent.into());
        }
        Ok(Self { path: parent.into(), files: [path.into()].into() })
    }

    fn list(path: PathBuf) -> Result<Self, Problem> {
        let mut files: BTreeSet<_> = entries(&path)?.into_iter().filter(|file| is_safetensors(file)).collect();
        let series: BTreeSet<_> = files.iter().filter_map(|file| numbering(file)).collect();
        for Numbering { stem, digits, total } in series {
            let count = total.parse().unwrap_or(usize::MAX);
            if count > MAX_SHARDS || files.len() > MAX_SHARDS {
                return Err(Problem::in_file(path, format!("its shards number more than the limit of {MAX_SHARDS}")));
            }
            let shard = |number: usize| path.join(format!("{stem}-{number:0digits$}-of-{total}.safetensors"));
            // A series that counts from 0 may or may not reach its total.
            let last = if files.contains(&shard(0)) { count.saturating_sub(1) } else { count };
            files.extend((1..=last).map(shard));
        }
        Ok(Self { path, files })
    }
}

/// Leaves out hidden files, such as the `._` companions that macOS writes.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let listed: std::io::Result<Vec<_>> = fs::read_dir(folder).and_then(Iterator::collect);
    let listed = listed.map_err(|error| Problem::in_file(folder, format!("cannot be listed: {error}")))?;
    let visible = listed.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(visible.map(fs::DirEntry::path).collect())
}

fn is_safetensors(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"))
}

/// The parts of a name like `model-00002-of-00009.safetensors`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Numbering {
    stem: String,
    digits: usize,
    total: String,
}

fn numbering(path: &Path) -> Option<Numbering> {
    let (rest, total) = path.file_name()?.to_str()?.strip_suffix(".safetensors")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let numeric = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let digits = if number.starts_with('0') { number.len() } else { 1 };
    (numeric(number) && numeric(total)).then(|| Numbering { stem: stem.into(), digits, total: total.into() })
}

/// The revision to use, when `folder` is a model's root in a Hugging Face cache.
fn snapshot(folder: &Path) -> Result<Option<PathBuf>, Problem> {
    let snapshots = folder.join("snapshots");
    if !snapshots.is_dir() || folder.join(CONFIG_FILE).exists() {
        return Ok(None);
    }
    let revisions = entries(&snapshots)?;
    let main = read_file(&folder.join("refs/main"), 1000).unwrap_or_default();
    let is_main = |path: &&PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes() == main.trim_ascii());
    match (revisions.iter().find(is_main), revisions.as_slice()) {
        (Some(revision), _) | (None, [revision]) => Ok(Some(revision.clone())),
        _ => Err(Problem::in_file(snapshots, format!("holds {} revisions; give the path of one", revisions.len()))),
    }
}
