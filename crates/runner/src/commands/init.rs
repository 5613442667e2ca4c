//! `lab init`: a commented `lab.toml` that fits what the project looks like.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::Regex;

use crate::automatic::is_test;
use crate::scratch::Inventory;

const TEMPLATE: &str = include_str!("init.toml");
/// A file this large is data, and is suggested for `exclude`.
const LARGE: u64 = 256 << 20;

/// What differs between kinds of project.
struct Guess {
    kind: &'static str,
    /// Lines for the top of the file.
    building: String,
    gate: String,
    run: String,
    /// Extensions of the files worth mutating, best first.
    sources: &'static [&'static str],
}

/// The kind of project found in `folder`, and a `lab.toml` for it.
pub fn starter(folder: &Path) -> Result<(&'static str, String)> {
    let root = folder.canonicalize()?;
    let inventory = Inventory::of(&root, &[], &[])?;
    let mut files: Vec<_> = inventory.entries.iter().filter(|entry| entry.metadata.is_file()).collect();
    files.sort_by_key(|entry| entry.path.components().count());
    let large = files.iter().filter(|entry| entry.metadata.len() >= LARGE).take(8);
    let large: Vec<_> = large.map(|entry| quoted(&entry.path.to_string_lossy())).collect();
    let files: Vec<_> = files.into_iter().map(|entry| entry.path.clone()).collect();

    let guess =
        cmake(&root, &files).or_else(|| cargo(&root)).or_else(|| pytest(&root, &files)).unwrap_or_else(|| other(&root));
    let with_extension = |wanted: &&str| {
        files.iter().find(|file| file.extension().is_some_and(|found| found == *wanted) && !is_test(file))
    };
    let source =
        guess.sources.iter().find_map(with_extension).map_or("src/kernel.cu".into(), |it| it.to_string_lossy());
    let exclude = format!("# exclude = [{}]", if large.is_empty() { quoted("models/") } else { large.join(", ") });
    let text = Regex::new("<([a-z]+)>")?.replace_all(TEMPLATE, |found: &regex::Captures<'_>| match &found[1] {
        "building" => guess.building.clone(),
        "exclude" => exclude.clone(),
        "gate" => guess.gate.clone(),
        "run" => quoted(&guess.run),
        _ => quoted(&source),
    });
    Ok((guess.kind, text.into_owned()))
}

const COMPILED: &[&str] = &["cu", "cuh", "cpp", "cc", "c", "h"];

fn cmake(root: &Path, files: &[PathBuf]) -> Option<Guess> {
    let executable = Regex::new(r"(?mi)^\s*add_executable\s*\(\s*([\w-]+)[\s)]").ok()?;
    let mut targets = Vec::new();
    for list in files.iter().filter(|file| file.ends_with("CMakeLists.txt")) {
        let text = fs::read_to_string(root.join(list)).unwrap_or_default();
        targets.extend(executable.captures_iter(&text).map(|found| list.with_file_name(&found[1])));
    }
    let program =
        targets.iter().find(|target| is_test(target)).or(targets.first()).cloned().unwrap_or("my_test".into());
    let (target, program) = (program.file_name()?.to_str()?, format!("build/{}", program.display()));
    root.join("CMakeLists.txt").exists().then(|| Guess {
        kind: "CMake",
        building: format!(
            "setup = \"cmake -B build -DCMAKE_BUILD_TYPE=Release\"\nbuild = \"cmake --build build --target {target}\"\nartifacts = [{}]",
            quoted(&program)
        ),
        gate: target.to_owned(),
        run: shlex::try_quote(&program).unwrap_or_default().into_owned(),
        sources: COMPILED,
    })
}

fn cargo(root: &Path) -> Option<Guess> {
    root.join("Cargo.toml").exists().then(|| Guess {
        kind: "cargo",
        building: "build = \"cargo test --no-run\"\n# artifacts = [\"target/debug/my-program\"]".to_owned(),
        gate: "tests".to_owned(),
        run: "cargo test -- --nocapture".to_owned(),
        sources: &["cu", "rs"],
    })
}

fn pytest(root: &Path, files: &[PathBuf]) -> Option<Guess> {
    let has_tests = files.iter().any(|file| is_test(file) && file.extension().is_some_and(|found| found == "py"));
    let is_python =
        has_tests || ["pyproject.toml", "setup.py", "pytest.ini"].iter().any(|name| root.join(name).exists());
    let path = if root.join("src").is_dir() { "{scratch}/src:{scratch}" } else { "{scratch}" };
    is_python.then(|| Guess {
        kind: "pytest",
        building: format!(
            "# build = \"python3 setup.py build_ext --inplace\"\n# artifacts = [\"my_extension.so\"]\n\n\
             # So that the tests import the scratch copy, and not an installed package.\n\
             env = {{ PYTHONPATH = \"{path}\" }}"
        ),
        gate: "tests".to_owned(),
        run: "python3 -m pytest -x -q -s".to_owned(),
        sources: &["cu", "cuh", "py"],
    })
}

fn other(root: &Path) -> Guess {
    let (kind, comment, run) =
        if root.join("Makefile").exists() { ("make", "", "make test") } else { ("unknown", "# ", "./my_test") };
    let building = format!("{comment}build = \"make\"\n# artifacts = [\"my_test\"]");
    Guess { kind, building, gate: "tests".to_owned(), run: run.to_owned(), sources: COMPILED }
}

/// JSON's strings are TOML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
