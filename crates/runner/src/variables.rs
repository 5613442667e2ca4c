//! The environment's variables that a build or a test may heed: those that steer its tools, and those that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Regex, bytes};

use crate::process::MARK_PREFIX;

/// A longer file is data.
const LONGEST_SOURCE: u64 = 4 << 20;

fn whole(names: &str) -> Regex {
    Regex::new(&format!("^(?:{names})$")).expect("a fixed pattern")
}

static STEERS_BUILD: LazyLock<Regex> = LazyLock::new(|| {
    whole(
        "CC|CXX|CPATH|(C|CXX|CPP|LD|CUDA|RUST|NVCC_.*)FLAGS|CUDA(CXX|ARCHS|HOSTCXX|_HOME|_PATH)|CMAKE_(BUILD_TYPE|PREFIX_PATH)|\
           TORCH_CUDA_ARCH_LIST|VIRTUAL_ENV|CONDA_PREFIX",
    )
});
static STEERS_TEST: LazyLock<Regex> =
    LazyLock::new(|| whole("PATH|(LAB_|LD_|CUDA|TORCH_|TRITON_|PYTHON|OMP_|(G|C|PY|DOC|RUST_)TEST_).*"));
/// These differ in every shell or job, and a script that names one is not steered by it.
static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
    whole(&format!(
        "_|OLDPWD|PWD|SHLVL|TERM|COLUMNS|LINES|HOSTNAME|(CI|GIT|GITHUB|PBS|RUNNER|SLURM)_.*|{MARK_PREFIX}.*"
    ))
});

/// A digest of each one's value, by its name.
pub(crate) type Digested = BTreeMap<String, String>;

pub(crate) fn present() -> Digested {
    let digested = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), blake3::hash(value.as_encoded_bytes()).to_string()));
    digested.filter(|(name, _)| !INCIDENTAL.is_match(name)).collect()
}

pub(crate) fn steers_build(name: &str) -> bool {
    STEERS_BUILD.is_match(name)
}

pub(crate) fn steers_tools(name: &str) -> bool {
    steers_build(name) || STEERS_TEST.is_match(name)
}

/// Those of the names that stand as a word in one of the files.
pub(crate) fn named_in<'a>(
    names: impl Iterator<Item = &'a String>,
    files: impl Iterator<Item = PathBuf>,
) -> BTreeSet<String> {
    let names = Vec::from_iter(names.map(|name| regex::escape(name)));
    let pattern = bytes::Regex::new(&format!(r"(?-u:\b)(?:{})(?-u:\b)", names.join("|")));
    let Some(pattern) = pattern.ok().filter(|_| !names.is_empty()) else { return BTreeSet::new() };
    let texts = files.filter(|file| file.metadata().is_ok_and(|it| it.len() <= LONGEST_SOURCE)).flat_map(fs::read);
    let found = |text: Vec<u8>| {
        Vec::from_iter(pattern.find_iter(&text).map(|it| String::from_utf8_lossy(it.as_bytes()).into()))
    };
    texts.flat_map(found).collect()
}
