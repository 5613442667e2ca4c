//! Which files `#include` which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::{InnerPath, Language, SourceFiles};

static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^\s*#\s*include\s*["<](?:\.\.?/)*([^">]+)[">]"#).expect("a fixed pattern"));

pub struct Includes<'a> {
    pub source: &'a dyn SourceFiles,
    /// Every file of the source.
    pub files: &'a [InnerPath],
}

impl Includes<'_> {
    /// The file and all that it includes, however indirectly. The include path is not known, so an `#include`
    /// stands for every file whose path ends that way.
    pub fn of(&self, start: &InnerPath) -> BTreeSet<InnerPath> {
        self.of_all([start.clone()].into())
    }

    fn of_all(&self, starts: BTreeSet<InnerPath>) -> BTreeSet<InnerPath> {
        closure(starts, |file| {
            let names = self.names_in(file);
            self.files.iter().filter(|it| names.iter().any(|name| is_meant(it, name))).collect()
        })
    }

    /// The files and all that include them, however indirectly.
    pub fn users_of(&self, files: BTreeSet<InnerPath>) -> BTreeSet<InnerPath> {
        let sources = self.files.iter().filter(|file| Language::of(file).is_some_and(|it| it != Language::Python));
        let names: BTreeMap<_, _> = sources.map(|file| (file, self.names_in(file))).collect();
        closure(files, |file| {
            names.iter().filter(|(_, names)| names.iter().any(|name| is_meant(file, name))).map(|it| *it.0).collect()
        })
    }

    /// Every file that shares a translation unit with this one.
    pub fn compiled_with(&self, file: &InnerPath) -> BTreeSet<InnerPath> {
        self.of_all(self.users_of([file.clone()].into()))
    }

    fn names_in(&self, file: &InnerPath) -> Vec<String> {
        let text = self.source.read(file).unwrap_or_default();
        INCLUDE.captures_iter(&text).map(|include| String::from_utf8_lossy(&include[1]).into_owned()).collect()
    }
}

fn is_meant(file: &InnerPath, name: &str) -> bool {
    file.as_str().ends_with(name) && Path::new(file.as_str()).ends_with(name)
}

fn closure<'a>(mut found: BTreeSet<InnerPath>, next: impl Fn(&InnerPath) -> Vec<&'a InnerPath>) -> BTreeSet<InnerPath> {
    let mut pending = Vec::from_iter(found.iter().cloned());
    while let Some(file) = pending.pop() {
        pending.extend(next(&file).into_iter().filter(|it| found.insert((*it).clone())).cloned());
    }
    found
}
