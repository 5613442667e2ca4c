//! `model.safetensors.index.json`: which files should exist. The files' own headers say what they hold.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::error::MAX_PROBLEMS;
use crate::text::{parse_json, read_file};
use crate::{Error, Problem, Result};

pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";
const MAX_INDEX_BYTES: u64 = 100_000_000;

/// The file that each listed tensor should be in, relative to the folder.
#[derive(Debug, Default, Deserialize)]
pub struct Index {
    weight_map: HashMap<Box<str>, Box<str>>,
}

impl Index {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &read_file(path, MAX_INDEX_BYTES)?)
    }

    /// `path` names the file in errors.
    pub fn parse(path: impl AsRef<Path>, bytes: &[u8]) -> Result<Self> {
        let index: Self = parse_json(path.as_ref(), bytes)?;
        let outside = index.first_tensors().into_iter().filter(|(file, _)| inside_folder(file).is_none());
        let problems = outside.take(MAX_PROBLEMS).map(|(file, tensor)| {
            Problem::in_tensor(path.as_ref(), tensor, format!("the index points outside the folder, at {file:?}"))
        });
        Error::unless_empty(problems.collect())?;
        Ok(index)
    }

    /// Each file, with one tensor that should be in it.
    pub fn files(&self) -> BTreeMap<PathBuf, &str> {
        self.first_tensors().into_iter().filter_map(|(file, tensor)| Some((inside_folder(file)?, tensor))).collect()
    }

    pub(crate) fn file_of(&self, tensor: &str) -> Option<PathBuf> {
        inside_folder(self.weight_map.get(tensor)?)
    }

    fn first_tensors(&self) -> BTreeMap<&str, &str> {
        let mut first = BTreeMap::<&str, &str>::new();
        for (tensor, file) in &self.weight_map {
            first.entry(file).and_modify(|first| *first = (*first).min(tensor)).or_insert(tensor);
        }
        first
    }
}

/// Judged by the name alone: in a Hugging Face cache every file is a link that leaves the folder.
fn inside_folder(file: &str) -> Option<PathBuf> {
    let parts = Path::new(file).components().filter(|part| *part != Component::CurDir);
    let path: Option<PathBuf> = parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect();
    path.filter(|path| path.file_name().is_some())
}
