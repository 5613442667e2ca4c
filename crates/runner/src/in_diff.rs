//! `--in-diff`: which gates and mutants a change touches. A change that cannot be placed touches them all.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use exl3_mutants::{DOUBLING, FileChange, GateSpec, Includes, InnerPath, Language, Mutant, affected, changed_files};
use regex::bytes::Regex;

use crate::plan::Planned;
use crate::roles::{is_program, is_prose, is_test, runs, words};
use crate::{Project, automatic};

/// A file that holds tests bears on the mutants of other files too.
static HOLDS_TESTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"#\[test\]|\bTEST\w*\s*\(|\bdef test|\bint main\s*\(|__main__").expect("a fixed pattern")
});

pub(crate) struct Touched<'a> {
    project: &'a Project,
    /// The mutated files that have changed, or include one that has, each with the lines that this bears on.
    mutated: HashMap<InnerPath, Vec<RangeInclusive<usize>>>,
    gates: BTreeSet<&'a str>,
}

impl<'a> Touched<'a> {
    pub fn new(project: &'a Project, diff: &[u8]) -> Result<Self> {
        let (manifest, source) = (&project.manifest, project.source());
        let files = project.backend.files(manifest)?;
        let includes = Includes { source, files: &files };
        let named = manifest
            .mutants
            .iter()
            .flat_map(|mutant| mutant.apply(source, DOUBLING))
            .flat_map(|it| it.files)
            .map(|it| it.file);
        let automatic = automatic::targets(project, &manifest.gates, &[])?.into_iter().map(|(target, _)| target.file);
        let mutated: HashMap<_, _> = BTreeSet::from_iter(named.chain(automatic))
            .into_iter()
            .map(|file| (file.clone(), includes.of(&file)))
            .collect();
        let tests: Vec<_> = manifest.gates.iter().map(|gate| Tests::of(gate, &includes)).collect();

        let mut touched = Self { project, mutated: HashMap::new(), gates: BTreeSet::new() };
        for changed in changed_files(diff, &project.folder).map_err(|why| anyhow!(why))? {
            let Some(file) = locate(&changed.paths, &files).or(changed.paths.first()) else { continue };
            let including: Vec<_> = mutated.iter().filter(|(_, included)| included.contains(file)).collect();
            let text = source.read(file).unwrap_or_default();
            let change = changed.undone(&text).and_then(|(before, lines)| affected(file, &before, &text, &lines));
            // What imports a Python module is not followed.
            let is_local = change.as_ref().map_or(Language::of(file) != Some(Language::Python), |it| !it.has_check);
            let is_code = !including.is_empty() && !HOLDS_TESTS.is_match(&text) && is_local;
            let is_own_test = tests.iter().any(|tests| tests.entries.contains(file)) && !is_imported(file, &includes);
            for (gate, tests) in manifest.gates.iter().zip(&tests) {
                let may_use = match () {
                    () if is_prose(file.as_ref()) => tests.opens(file),
                    () if is_code => false,
                    () => !is_own_test || tests.files.is_empty() || tests.names(file.as_ref().file_stem()),
                };
                if may_use || tests.files.contains(file) {
                    touched.gates.insert(&gate.name);
                }
            }
            let functions = change.map(|it| it.lines);
            for (including, _) in including {
                let lines = functions.clone().filter(|_| including == file).unwrap_or(vec![1..=usize::MAX]);
                touched.mutated.entry(including.clone()).or_default().extend(lines);
            }
        }
        Ok(touched)
    }

    /// Whether the gate itself may have changed, so that all its mutants are in question.
    pub fn gate(&self, gate: &GateSpec) -> bool {
        self.gates.contains(gate.name.as_str())
    }

    /// Whether code has changed in the mutant's file. That may break the test, even where it offers no mutant.
    pub fn file_of(&self, planned: &Planned<'_>) -> bool {
        planned.automatic().and_then(|it| self.mutated.get(&it.file)).is_some_and(|lines| !lines.is_empty())
    }

    /// Whether a change to one of its gates bears on it. That of a built-in gate's kernel file does not, for a
    /// mutant elsewhere that other gates share.
    pub fn gates_of(&self, planned: &Planned<'_>) -> bool {
        planned.gates.iter().any(|gate| self.gate(gate) && gate.files.is_empty())
            || planned.gates.iter().all(|gate| self.gate(gate))
    }

    /// A named mutant goes by its file, and an automatic one by its function. One that no longer applies is kept, so
    /// that it is reported.
    pub fn mutant(&self, mutant: &Mutant) -> bool {
        let is_affected = |change: &FileChange| {
            let holds_site = |lines: &RangeInclusive<usize>| change.lines().iter().any(|line| lines.contains(line));
            self.mutated
                .get(&change.file)
                .is_some_and(|lines| mutant.operator.is_none() || lines.iter().any(holds_site))
        };
        mutant.apply(self.project.source(), DOUBLING).map_or(true, |patched| patched.files.iter().any(is_affected))
    }
}

/// The file that a diff means. Its paths may start in a folder above the project.
fn locate<'f>(meanings: &'f [InnerPath], files: &'f [InnerPath]) -> Option<&'f InnerPath> {
    meanings.iter().find(|meaning| files.contains(meaning)).or_else(|| {
        let (top, below) = meanings.first()?.as_str().split_once('/')?;
        let is_above = !files.iter().any(|file| file.as_ref().starts_with(top));
        files.iter().filter(|file| is_above && Path::new(below).ends_with(file)).max_by_key(|file| file.as_str().len())
    })
}

/// Whether another file may import, source or include it.
fn is_imported(file: &InnerPath, includes: &Includes<'_>) -> bool {
    let stem = regex::escape(&file.as_ref().file_stem().unwrap_or_default().to_string_lossy());
    let import = Regex::new(&format!(r"(?m)^\s*(#\s*include|import|from|source|\.)\s.*\b{stem}\b"));
    let mut others = includes.files.iter().filter(|other| *other != file && is_program(other));
    import.map_or(true, |import| others.any(|other| import.is_match(&includes.source.read(other).unwrap_or_default())))
}

/// What a gate is known to run. One that finds its tests by itself has no files.
struct Tests {
    /// Those that its command names, or whose programs it names.
    entries: BTreeSet<InnerPath>,
    /// Also their headers, and all else that it names, folders included.
    files: BTreeSet<InnerPath>,
    /// Of those, or else of every test.
    text: String,
}

impl Tests {
    fn of(gate: &GateSpec, includes: &Includes<'_>) -> Self {
        let is_entry = |file: &InnerPath| runs(gate, file);
        let is_named = |file: &InnerPath| is_entry(file) || words(gate).any(|word| file.as_ref().starts_with(word));
        let named = includes.files.iter().filter(|file| is_named(file)).chain(&gate.files);
        let files: BTreeSet<_> = named.flat_map(|file| includes.of(file)).collect();
        let is_read = |file: &&InnerPath| {
            is_program(file) && if files.is_empty() { is_test(file.as_ref()) } else { is_named(file) }
        };
        let text =
            includes.files.iter().filter(is_read).flat_map(|file| includes.source.read(file).unwrap_or_default());
        let text = String::from_utf8_lossy(&Vec::from_iter(text)).into_owned();
        let entries = includes.files.iter().filter(|file| is_entry(file)).chain(&gate.files).cloned().collect();
        Self { entries, files, text }
    }

    /// Its name ends a string. A comment may point at a document too.
    fn opens(&self, file: &InnerPath) -> bool {
        let name = file.as_ref().file_name().unwrap_or_default().display();
        ['"', '\''].iter().any(|quote| self.text.contains(&format!("{name}{quote}")))
    }

    /// As one that starts the file would.
    fn names(&self, name: Option<&OsStr>) -> bool {
        name.is_some_and(|name| self.text.contains(&*name.to_string_lossy()))
    }
}
