//! `--in-diff`: which gates and mutants a change touches. A change that cannot be placed touches them all.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use exl3_mutants::{DOUBLING, FileChange, GateSpec, Includes, InnerPath, Mutant, changed_files, lines_affected};
use regex::bytes::Regex;

use crate::plan::Planned;
use crate::{Project, automatic};

static PROSE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\.(md|rst|adoc)$|(^|/)(licen[cs]e|copying|authors|\.gitignore)$|^docs?/.*\.(png|svg|jpg|txt)$")
        .expect("a fixed pattern")
});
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
            let is_code = !including.is_empty() && !HOLDS_TESTS.is_match(&text);
            let is_named = tests.iter().any(|tests| tests.files.contains(file));
            let is_placed = is_code || PROSE.is_match(file.as_str().as_bytes());
            for (gate, tests) in manifest.gates.iter().zip(&tests) {
                let may_use = !is_named || tests.files.is_empty() || tests.mention(file);
                if tests.files.contains(file) || (!is_placed && may_use) {
                    touched.gates.insert(&gate.name);
                }
            }
            let functions = changed.lines(&text).and_then(|lines| lines_affected(file, &text, &lines));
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

/// The files that a gate is known to run, with their headers. A gate that finds its tests by itself has none.
struct Tests {
    files: BTreeSet<InnerPath>,
    text: String,
}

impl Tests {
    fn of(gate: &GateSpec, includes: &Includes<'_>) -> Self {
        let words = gate.run.iter().flat_map(|line| line.split([' ', ':', '\'', '"', ';', '=', '<'])).map(Path::new);
        let words: Vec<_> =
            words.map(|word| word.strip_prefix(".").unwrap_or(word)).filter(|it| it.file_name().is_some()).collect();
        // The command names the file, a folder above it, or a program of the same name.
        let is_named =
            |file: &Path| words.iter().any(|word| file.starts_with(word) || word.file_name() == file.file_stem());
        let named: Vec<_> = includes.files.iter().filter(|file| is_named(file.as_ref())).collect();
        let text = named.iter().flat_map(|file| includes.source.read(file).unwrap_or_default()).collect::<Vec<_>>();
        let files = named.into_iter().chain(&gate.files).flat_map(|file| includes.of(file)).collect();
        Self { files, text: String::from_utf8_lossy(&text).into_owned() }
    }

    /// As one that imports, sources or opens the file would.
    fn mention(&self, file: &InnerPath) -> bool {
        file.as_ref().file_stem().is_some_and(|stem| self.text.contains(&*stem.to_string_lossy()))
    }
}
