//! Kernel source as a value: a flat map from file name to text.

use crate::{Error, Kernel, Result};
use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    files: Arc<BTreeMap<String, String>>,
}

impl Source {
    pub fn new(files: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { files: Arc::new(files.into_iter().collect()) }
    }

    /// Reads the `.cu`, `.cuh` and `.h` files that lie directly in `dir`.
    pub fn from_dir(dir: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for entry in fs::read_dir(dir).map_err(|error| Error::io(dir, error))? {
            let entry = entry.map_err(|error| Error::io(dir, error))?;
            let path = entry.path();
            if path.extension().is_some_and(|end| end == "cu" || end == "cuh" || end == "h") && path.is_file() {
                let text = fs::read_to_string(&path).map_err(|error| Error::io(&path, error))?;
                files.push((entry.file_name().to_string_lossy().into_owned(), text));
            }
        }
        Ok(Self::new(files))
    }

    pub fn files(&self) -> &BTreeMap<String, String> {
        &self.files
    }

    /// `file` and all that it includes, directly or not. Conditionals are ignored, which can only add files.
    pub fn reachable_from<'a>(&'a self, file: &'a str) -> BTreeMap<&'a str, &'a str> {
        let mut found = BTreeMap::new();
        let mut pending = vec![file];
        while let Some(name) = pending.pop() {
            if let Some(text) = self.files.get(name)
                && found.insert(name, text.as_str()).is_none()
            {
                pending.extend(text.lines().filter_map(included));
            }
        }
        found
    }

    /// The files that a compiler needs for `kernel`.
    pub(crate) fn unit(&self, kernel: &Kernel) -> Result<BTreeMap<&str, &str>> {
        let refuse = |log| Err(Error::Compile { kernel: kernel.clone(), log });
        let files = self.reachable_from(kernel.file);
        if files.is_empty() {
            return refuse(format!("the source has no file {}", kernel.file));
        }
        for (name, text) in &files {
            if name.contains(['/', '\0']) || text.contains('\0') {
                return refuse(format!("{name:?} must be a plain file name, with no NUL in its text"));
            }
        }
        Ok(files)
    }
}

fn included(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    rest.trim_start().strip_prefix('"')?.split('"').next()
}
