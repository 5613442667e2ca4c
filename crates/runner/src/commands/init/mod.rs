//! `lab init`: a commented `lab.toml`, from what the project's build and test tools say and else from what it looks like.

mod cmake;
mod frameworks;
mod pytest;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use exl3_mutants::{AutoTarget, InnerPath};
use regex::Regex;
use serde::Serialize;

use crate::Options;
use crate::roles::is_test;
use crate::scratch::Inventory;

const TEMPLATE: &str = include_str!("template.toml");
/// A file this large is data, and is suggested for `exclude`.
const LARGE: u64 = 256 << 20;
/// How many names a comment lists.
const LISTED: usize = 6;
const COMPILED: &[&str] = &["cu", "cuh", "cpp", "cc", "c", "h"];

#[derive(Serialize)]
pub struct Starter {
    pub kind: &'static str,
    pub gates: Vec<FoundGate>,
    /// Those that probes would go into.
    pub kernels: Vec<String>,
    /// The command to try first.
    pub start: String,
    #[serde(skip)]
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct FoundGate {
    pub name: String,
    pub run: String,
    pub artifacts: Vec<String>,
    pub test_cases: Vec<String>,
    /// The code that it may test.
    #[serde(skip)]
    sources: Vec<PathBuf>,
}

/// The project's top, which is canonical, and its files, the shallowest first.
struct Looked<'a> {
    root: PathBuf,
    files: Vec<PathBuf>,
    options: &'a Options,
}

/// What differs between kinds of project.
struct Guess {
    kind: &'static str,
    /// Lines for the top of the file.
    building: String,
    gates: Vec<FoundGate>,
    /// Extensions of the files worth mutating, best first.
    sources: &'static [&'static str],
}

/// It runs the project's tools in the scratch copy, which later runs then find built.
pub fn starter(folder: &Path, options: &Options) -> Result<Starter> {
    let root = folder.canonicalize()?;
    let inventory = Inventory::of(&root, &[], &[])?;
    let mut files: Vec<_> = inventory.entries.iter().filter(|entry| entry.metadata.is_file()).collect();
    files.sort_by_key(|entry| entry.path.components().count());
    let large = files.iter().filter(|entry| entry.metadata.len() >= LARGE).take(8);
    let large: Vec<_> = large.map(|entry| entry.path.to_string_lossy().into_owned()).collect();
    let project = Looked { root, files: files.into_iter().map(|entry| entry.path.clone()).collect(), options };

    let Guess { kind, building, gates, sources } = match () {
        () if project.has("CMakeLists.txt") && (cmake::has_tests(&project) || !pytest::has_tests(&project)) => {
            cmake::guess(&project)?
        }
        () if project.has("Cargo.toml") => cargo(),
        () if pytest::fits(&project) => pytest::guess(&project)?,
        () => other(&project),
    };
    let source = sources.iter().find_map(|wanted| project.sources(&[*wanted]).into_iter().next());
    let source = source.unwrap_or("src/kernel.cu".into());
    let kernels = project.kernels();
    let start = match &gates[..] {
        _ if !kernels.is_empty() => "lab matrix --probe".to_owned(),
        [first, ..] if gates.iter().all(|gate| gate.sources.is_empty()) => {
            format!("lab gate {}", shell_word(&first.name))
        }
        _ => "lab matrix --auto --sample 20".to_owned(),
    };
    let text = Regex::new("<([a-z]+)>")?.replace_all(TEMPLATE, |found: &regex::Captures<'_>| match &found[1] {
        "start" => start.clone(),
        "kernels" => comment("Kernels to probe", &kernels),
        "building" => building.clone(),
        "exclude" => {
            format!("# exclude = {}", if large.is_empty() { list(&["models/".to_owned()]) } else { list(&large) })
        }
        "gates" => gates.iter().map(FoundGate::table).collect::<Vec<_>>().join("\n").trim_end().to_owned(),
        _ => quoted(&source.to_string_lossy()),
    });
    Ok(Starter { kind, kernels, start, text: text.into_owned(), gates })
}

impl Looked<'_> {
    fn has(&self, name: &str) -> bool {
        self.root.join(name).exists()
    }

    /// The files with these extensions that are not tests.
    fn sources(&self, extensions: &[&str]) -> Vec<PathBuf> {
        self.files.iter().filter(|file| has_extension(file, extensions) && !is_test(file)).cloned().collect()
    }

    fn kernels(&self) -> Vec<String> {
        let probed = |file: PathBuf| {
            let target = AutoTarget::whole(InnerPath::new(file.to_str()?).ok()?);
            exl3_mutants::probes(&target, &fs::read(self.root.join(file)).ok()?).ok()
        };
        let kernels = self.sources(&["cu", "cuh"]).into_iter().filter_map(probed).flatten();
        kernels.filter(|it| !it.mutants.is_empty()).map(|it| it.kernel).collect()
    }
}

fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|found| extensions.iter().any(|it| found == *it))
}

impl FoundGate {
    fn new(name: &str, run: &str) -> Self {
        Self { name: name.to_owned(), run: run.to_owned(), ..Self::default() }
    }

    fn table(&self) -> String {
        let mut table = format!("[gates.{}]\n", toml_edit::Key::new(&self.name));
        table += &comment("Test cases", &self.test_cases);
        table += &format!("run = {}\n", quoted(&self.run));
        if !self.artifacts.is_empty() {
            table += &format!("artifacts = {}\n", list(&self.artifacts));
        }
        let targets: Vec<_> =
            globs(&self.sources).iter().map(|glob| format!("{{ file = {} }}", quoted(glob))).collect();
        if !targets.is_empty() {
            table += &format!("auto = [{}]\n", targets.join(", "));
        }
        table
    }
}

/// A few files are named. More are given by their folders, and many folders by the topmost.
fn globs(files: &[PathBuf]) -> BTreeSet<String> {
    let glob = |file: &Path, level: usize| {
        let (folder, extension) = (file.parent()?, file.extension()?.display());
        let top = folder.iter().next().filter(|_| level > 0)?.display();
        Some(if level == 1 { format!("{}/*.{extension}", folder.display()) } else { format!("{top}/**/*.{extension}") })
    };
    let at =
        |level| BTreeSet::from_iter(files.iter().map(|file| glob(file, level).unwrap_or(file.display().to_string())));
    (0..2).map(at).find(|globs| globs.len() <= LISTED).unwrap_or_else(|| at(2))
}

fn cargo() -> Guess {
    Guess {
        kind: "cargo",
        building: "build = \"cargo test --no-run\"\n# artifacts = [\"target/debug/my-program\"]".to_owned(),
        gates: vec![FoundGate::new("tests", "cargo test -- --nocapture")],
        sources: &["cu", "rs"],
    }
}

fn other(project: &Looked<'_>) -> Guess {
    let (kind, comment, run) =
        if project.has("Makefile") { ("make", "", "make test") } else { ("unknown", "# ", "./my_test") };
    let building = format!("{comment}build = \"make\"\n# artifacts = [\"my_test\"]");
    let gate = FoundGate { sources: project.sources(&["cu", "cuh", "cpp", "cc"]), ..FoundGate::new("tests", run) };
    Guess { kind, building, gates: vec![gate], sources: COMPILED }
}

fn comment(title: &str, names: &[String]) -> String {
    let listed = names[..names.len().min(LISTED)].join(", ").replace(char::is_control, " ");
    match names.len() {
        0 => String::new(),
        count => format!("# {title} ({count}): {listed}{}\n", if count > LISTED { ", …" } else { "" }),
    }
}

fn quoted(text: &str) -> String {
    // JSON's strings are TOML's too.
    serde_json::Value::from(text).to_string()
}

fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "))
}

fn shell_word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}
