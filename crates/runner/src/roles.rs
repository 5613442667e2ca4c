//! What a project's file is for, going by its name: prose, a program's source, or a test.

use std::path::Path;
use std::sync::LazyLock;

use exl3_mutants::{GateSpec, InnerPath, Language};
use regex::{Regex, bytes};

static PROSE: LazyLock<bytes::Regex> = LazyLock::new(|| {
    let notice = r"(^|/)(licen[cs]e(-\w+)?|copying|authors|readme|notice|changelog|\.gitignore)(\.txt)?$";
    bytes::Regex::new(&format!(r"(?i)\.(md|rst|adoc)$|{notice}|^docs?/.*\.(png|svg|jpg)$")).expect("a fixed pattern")
});

pub(crate) fn is_prose(path: &Path) -> bool {
    PROSE.is_match(path.as_os_str().as_encoded_bytes())
}

pub(crate) fn is_test(path: &Path) -> bool {
    static TEST: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i:(^|[^a-z])(unit|conf|g)?test)|Test").expect("a fixed pattern"));
    TEST.is_match(&path.to_string_lossy())
}

pub(crate) fn is_program(file: &InnerPath) -> bool {
    Language::of(file).is_some() || [".sh", ".rs"].iter().any(|it| file.as_str().ends_with(it))
}

/// Those of its commands, as paths.
pub(crate) fn words(gate: &GateSpec) -> impl Iterator<Item = &Path> {
    let words = gate.run.iter().flat_map(|line| line.split([' ', ':', '\'', '"', ';', '=', '<'])).map(Path::new);
    words.map(|word| word.strip_prefix(".").unwrap_or(word)).filter(|word| word.file_name().is_some())
}

/// Whether the gate's command names this source file, or a program of the same name.
pub(crate) fn runs(gate: &GateSpec, file: &InnerPath) -> bool {
    is_program(file) && words(gate).any(|word| file.as_ref() == word || word.file_name() == file.as_ref().file_stem())
}
