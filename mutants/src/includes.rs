//! Which files `#include` which.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::{InnerPath, SourceFiles};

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
        let (mut pending, mut found) = (vec![start], BTreeSet::from([start.clone()]));
        while let Some(file) = pending.pop() {
            for include in INCLUDE.captures_iter(&self.source.read(file).unwrap_or_default()) {
                let name = String::from_utf8_lossy(&include[1]);
                let is_meant = |file: &str| file.ends_with(&*name) && Path::new(file).ends_with(&*name);
                pending.extend(self.files.iter().filter(|it| is_meant(it.as_str()) && found.insert((*it).clone())));
            }
        }
        found
    }
}
