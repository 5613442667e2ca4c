//! The schema of `lab.toml`, the patcher and the automatic mutants.

mod automatic;
mod idiom;
mod manifest;
mod patcher;

use std::collections::BTreeMap;

use exl3_mutants::{Manifest, ManifestError, SourceFiles};

fn source(files: &[(&str, &str)]) -> BTreeMap<String, String> {
    files.iter().map(|(name, text)| ((*name).to_owned(), (*text).to_owned())).collect()
}

fn parse(text: &str, beside: &[(&str, &str)]) -> Result<Manifest, ManifestError> {
    Manifest::parse("lab.toml", text.as_bytes(), &|path| source(beside).read(path))
}
