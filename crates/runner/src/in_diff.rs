//! `--in-diff`: which gates and mutants a change touches.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use exl3_mutants::{Gate, InnerPath, Mutant, Source, parse_diff};
use regex::Regex;

use crate::project::Kind;
use crate::scratch::Survey;
use crate::{KERNELS, MANIFEST, Project};

/// Besides the kernels, what lies in these folders of the lab's repository bears on every built-in gate.
const UNDER_EVERY_GATE: [&str; 6] = ["crates", "engine", "fixtures", "gates", "mutants", "oracle"];

pub(crate) static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^\s*#\s*include\s*["<](?:\.\.?/)*([^">]+)[">]"#).expect("a fixed pattern"));

pub(crate) struct Touched<'a> {
    project: &'a Project,
    /// Paths as the diff gives them, which may start above the project.
    changed: Vec<InnerPath>,
    files: Vec<String>,
    known: RefCell<HashMap<String, bool>>,
}

impl<'a> Touched<'a> {
    pub fn new(project: &'a Project, diff: &str) -> Result<Self> {
        let changed = parse_diff(diff)?.iter().flat_map(|file| file.paths()).collect();
        let files = match &project.kind {
            Kind::BuiltIn(built_in) => built_in.kernels.keys().cloned().collect(),
            Kind::Commands(tree) => {
                let survey = Survey::of(&tree.root, &project.manifest.exclude)?;
                survey.entries.iter().map(|entry| entry.path.to_string_lossy().into_owned()).collect()
            }
        };
        Ok(Self { project, changed, files, known: RefCell::default() })
    }

    /// Whether the gate itself may have changed, so that all its mutants are in question.
    pub fn whole_gate(&self, gate: &Gate) -> bool {
        let mut changed = self.changed.iter().map(|path| Path::new(path.as_str()));
        match &self.project.kind {
            Kind::BuiltIn(built_in) => {
                let own = built_in.gates.iter().filter(|own| own.name == gate.name);
                let shared = |path: &Path| UNDER_EVERY_GATE.iter().any(|folder| path.starts_with(folder));
                changed.any(|path| shared(path) && !path.starts_with(KERNELS))
                    || own.flat_map(|own| &own.files).any(|file| self.reaches_change(file))
            }
            Kind::Commands(_) => {
                changed.any(|path| path.ends_with(MANIFEST))
                    || self.files.iter().any(|file| is_test_of(gate, file) && self.reaches_change(file))
            }
        }
    }

    pub fn mutant(&self, mutant: &Mutant) -> bool {
        mutant.paths().iter().any(|file| self.reaches_change(file.as_str()))
    }

    /// Whether the file, or one that it includes however indirectly, has changed. The include path is not known,
    /// so an `#include` stands for every file whose path ends that way.
    fn reaches_change(&self, start: &str) -> bool {
        *self.known.borrow_mut().entry(start.to_owned()).or_insert_with(|| {
            let (mut pending, mut seen) = (vec![start], HashSet::new());
            while let Some(file) = pending.pop() {
                if self.changed.iter().any(|changed| Path::new(changed.as_str()).ends_with(file)) {
                    return true;
                }
                let text = InnerPath::new(file).ok().and_then(|file| self.project.read(&file).ok()).unwrap_or_default();
                for include in INCLUDE.captures_iter(&String::from_utf8_lossy(&text)) {
                    let name = &include[1];
                    let meant =
                        self.files.iter().filter(|file| file.ends_with(name) && Path::new(file).ends_with(name));
                    pending.extend(meant.map(String::as_str).filter(|file| seen.insert(*file)));
                }
            }
            false
        })
    }
}

/// Whether the gate's command names this file, a folder above it, or a program of the same name.
fn is_test_of(gate: &Gate, file: &str) -> bool {
    let file = Path::new(file);
    let mut words = gate.run.iter().flat_map(|line| line.split([' ', ':', '\'', '"', ';'])).map(Path::new);
    words.any(|word| {
        let word = word.strip_prefix(".").unwrap_or(word);
        word.file_name().is_some() && (file.starts_with(word) || word.file_name() == file.file_stem())
    })
}
