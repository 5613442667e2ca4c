//! A gate for each file in which pytest finds tests.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use exl3_mutants::Manifest;

use super::{FoundGate, Guess, Looked, has_extension, shell_word};
use crate::commands::project::Tree;
use crate::note;
use crate::process::Deadline;
use crate::roles::is_test;

const RUN: &str = "python3 -m pytest -q -s --junitxml=junit.xml";
const NOT_THE_PACKAGE: [&str; 9] =
    ["setup.py", "bench", "benchmark", "benchmarks", "doc", "docs", "examples", "scripts", "tools"];
const COLLECTING: Duration = Duration::from_secs(120);

pub(super) fn has_tests(project: &Looked<'_>) -> bool {
    project.files.iter().any(|file| is_test(file) && has_extension(file, &["py"]))
}

pub(super) fn fits(project: &Looked<'_>) -> bool {
    has_tests(project) || ["pyproject.toml", "setup.py", "pytest.ini"].iter().any(|name| project.has(name))
}

pub(super) fn guess(project: &Looked<'_>) -> Result<Guess> {
    let path = if project.has("src") { "{scratch}/src:{scratch}" } else { "{scratch}" };
    let manifest = Manifest { env: [("PYTHONPATH".to_owned(), path.to_owned())].into(), ..Manifest::default() };
    let commands = Tree::at(&project.root).commands(&manifest, project.options, Deadline::default())?;
    note("Asking pytest for its tests");
    // A file that cannot be imported fails the command, and the others are still listed.
    let line = "python3 -m pytest --collect-only --verbosity=-1 || true";
    let listed = commands.shell(&manifest.env, Deadline::default())?.ask(line, COLLECTING)?.unwrap_or_default();
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for (file, case) in listed.lines().filter_map(|line| line.split_once("::")).filter(|(file, _)| project.has(file)) {
        files.entry(file).or_default().push(case.to_owned());
    }
    let mut sources = project.sources(&["cu", "cuh", "py"]);
    sources.retain(|file| !NOT_THE_PACKAGE.iter().any(|name| file.starts_with(name)));
    let gate = |name: &str, run: &str, test_cases| FoundGate {
        test_cases,
        sources: sources.clone(),
        ..FoundGate::new(name, run)
    };
    let of_file = |(file, cases): (&str, _)| {
        gate(&file.trim_end_matches(".py").replace('/', "-"), &format!("{RUN} {}", shell_word(file)), cases)
    };
    Ok(Guess {
        kind: "pytest",
        building: format!(
            "# build = \"python3 setup.py build_ext --inplace\"\n# artifacts = [\"my_extension.so\"]\n\n\
             # So that the tests import the scratch copy, and not an installed package.\n\
             env = {{ PYTHONPATH = \"{path}\" }}"
        ),
        gates: if files.is_empty() {
            vec![gate("tests", RUN, Vec::new())]
        } else {
            files.into_iter().map(of_file).collect()
        },
        sources: &["cu", "cuh", "py"],
    })
}
