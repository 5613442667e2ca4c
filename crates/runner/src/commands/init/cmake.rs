//! A gate for each program that CTest runs, with the libraries and the sources that CMake says it is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use exl3_mutants::Manifest;
use regex::Regex;
use serde_json::Value;

use super::frameworks::Framework;
use super::{COMPILED, FoundGate, Guess, Looked, has_extension, quoted, shell_word};
use crate::commands::project::Tree;
use crate::commands::shell::Shell;
use crate::commands::spelled;
use crate::note;
use crate::process::Deadline;
use crate::roles::is_test;

/// The project's own build type, since `Release` would switch off the `assert`s of its tests.
const SETUP: &str = "cmake -B build";
const BUILD: &str = "cmake --build build --parallel $(nproc)";
/// CMake describes its targets in `reply` once this file exists.
const DESCRIBE: &str = "mkdir -p build/.cmake/api/v1/query && : >build/.cmake/api/v1/query/codemodel-v2 && cmake build";
const REPLY: &str = "build/.cmake/api/v1/reply";
/// Past this, the tests are known by CTest's names alone.
const BUILDING: Duration = Duration::from_secs(60);
const ASKING: Duration = Duration::from_secs(120);

struct Target {
    name: String,
    kind: String,
    /// From the top of the copy.
    artifact: String,
    sources: Vec<PathBuf>,
    dependencies: Vec<String>,
}

/// One of CTest's.
struct Test {
    name: String,
    arguments: Vec<String>,
    folder: Option<String>,
    /// It has properties that only CTest would heed.
    needs_ctest: bool,
}

/// A Python package may use CMake only to build its extension.
pub(super) fn has_tests(project: &Looked<'_>) -> bool {
    let lists = project.files.iter().filter(|file| file.ends_with("CMakeLists.txt"));
    let mut texts = lists.filter_map(|file| fs::read(project.root.join(file)).ok());
    texts.any(|text| String::from_utf8_lossy(&text).to_lowercase().contains("test"))
}

pub(super) fn guess(project: &Looked<'_>) -> Result<Guess> {
    let mut gates = ask(project)?;
    if gates.is_empty() {
        gates = from_lists(project)?;
    }
    // Those that may launch a kernel come first.
    gates.sort_by_key(|gate| !gate.sources.iter().any(|file| has_extension(file, &["cu"])));
    Ok(Guess {
        kind: "CMake",
        building: format!("setup = {}\nbuild = {}", quoted(SETUP), quoted(BUILD)),
        gates,
        sources: COMPILED,
    })
}

fn ask(project: &Looked<'_>) -> Result<Vec<FoundGate>> {
    let manifest = Manifest { setup: vec![SETUP.to_owned()], ..Manifest::default() };
    let commands = Tree::at(&project.root).commands(&manifest, project.options, Deadline::default())?;
    let mut shell = commands.shell(&manifest.env, Deadline::default())?;
    if commands.failed_setup.is_some() || shell.ask(DESCRIBE, ASKING)?.is_none() {
        note(&format!("warning: `{SETUP}` fails, so the tests are guessed from CMakeLists.txt; correct `setup`"));
        return Ok(Vec::new());
    }
    note("Building for up to a minute, to ask the test programs for their cases");
    let recipe = spelled(&[BUILD.to_owned()], &manifest.env);
    let built = commands.workspace().copy.building(recipe, || shell.ask(BUILD, BUILDING))?;
    if built.is_some() {
        commands.workspace().copy.save()?;
    } else {
        note(
            "The build failed or takes longer, so the tests that it has not made yet are known by CTest's names alone",
        );
    }
    let (targets, root) = (targets(&commands.root), &commands.root);
    let listed = shell.ask("cd build && ctest --show-only=json-v1 2>/dev/null", ASKING)?.unwrap_or_default();
    let listed: Value = serde_json::from_str(&listed).unwrap_or_default();
    let programs = || targets.values().filter(|target| target.kind == "EXECUTABLE");
    let (mut by_program, mut gates) = (BTreeMap::<&str, Vec<Test>>::new(), Vec::new());
    for entry in items(&listed["tests"]) {
        let test = Test::of(entry, root);
        // A program that is not built yet has no command, and a placeholder stands for the cases to be discovered in it.
        let is_run = |it: &&Target| match entry["command"][0].as_str() {
            Some(program) => root.join(&it.artifact) == Path::new(program),
            None => test.name.split("_NOT_BUILT").next() == Some(&it.name),
        };
        match programs().find(is_run) {
            Some(program) => by_program.entry(&program.name).or_default().push(test),
            None => gates.push(FoundGate {
                sources: sources(project, &Vec::from_iter(targets.values())),
                ..FoundGate::new(&test.name, &through_ctest(&[&test]))
            }),
        }
    }
    let has_none = by_program.is_empty() && gates.is_empty();
    for program in
        programs().filter(|it| by_program.contains_key(&*it.name) || has_none && is_test(it.artifact.as_ref()))
    {
        let parts = parts(program, &targets);
        let shared = parts.iter().filter(|it| matches!(&*it.kind, "SHARED_LIBRARY" | "MODULE_LIBRARY"));
        let artifacts = [program].into_iter().chain(shared.copied()).map(|it| it.artifact.clone()).collect();
        let tests = by_program.get(&*program.name).map_or(&[][..], Vec::as_slice);
        gates.push(FoundGate {
            artifacts,
            sources: sources(project, &parts),
            ..gate(program, tests, root, &mut shell)?
        });
    }
    let mut names = BTreeSet::new();
    gates.retain(|gate| names.insert(gate.name.clone()));
    Ok(gates)
}

/// A program is run directly where that tells its cases apart and loses nothing that CTest would add.
fn gate(program: &Target, tests: &[Test], root: &Path, shell: &mut Shell<'_>) -> Result<FoundGate> {
    let framework = fs::read(root.join(&program.artifact)).ok().and_then(|image| Framework::of(&image));
    let tests: Vec<_> = tests.iter().filter(|test| !test.name.contains("_NOT_BUILT")).collect();
    // Discovery makes a test of each case, and gives it only the arguments that select that case.
    let is_selector = |word: &String| tests.len() > 1 && framework.is_some_and(|it| (it.selects)(word));
    let is_plain = tests
        .iter()
        .all(|test| !test.needs_ctest && test.folder == tests[0].folder && test.arguments.iter().all(is_selector));
    let direct = match tests.first().and_then(|test| test.folder.as_ref()) {
        Some(folder) => format!("cd {} && {{scratch}}/{}", shell_word(folder), shell_word(&program.artifact)),
        None => shell_word(&program.artifact),
    };
    let (run, test_cases) = match framework.filter(|_| is_plain) {
        Some(framework) => {
            let listed = shell.ask(&format!("{direct} {} 2>/dev/null || true", framework.listing), ASKING)?;
            (format!("{direct} {}", framework.reporting), (framework.cases)(&listed.unwrap_or_default()))
        }
        None if tests.is_empty() => (direct, Vec::new()),
        None => (through_ctest(&tests), tests.iter().map(|test| test.name.clone()).collect()),
    };
    Ok(FoundGate { test_cases, ..FoundGate::new(&program.name, &run) })
}

fn through_ctest(tests: &[&Test]) -> String {
    let names: Vec<_> = tests.iter().map(|test| regex::escape(&test.name).replace(r"\-", "-")).collect();
    let pattern = names.join("|").replace('\'', r"'\''");
    format!("ctest --test-dir build --output-on-failure --output-junit junit.xml -R '^({pattern})$'")
}

impl Test {
    fn of(entry: &Value, root: &Path) -> Self {
        let harmless = [
            "WORKING_DIRECTORY",
            "LABELS",
            "TIMEOUT",
            "SKIP_REGULAR_EXPRESSION",
            "SKIP_RETURN_CODE",
            "DEF_SOURCE_LINE",
        ];
        let folder = items(&entry["properties"]).find(|property| property["name"] == harmless[0]);
        Self {
            name: text(&entry["name"]),
            arguments: items(&entry["command"]).skip(1).map(text).collect(),
            folder: folder
                .and_then(|it| Some(Path::new(it["value"].as_str()?).strip_prefix(root).ok()?.to_str()?.to_owned()))
                .filter(|it| !it.is_empty()),
            needs_ctest: items(&entry["properties"])
                .any(|property| !harmless.iter().any(|name| property["name"] == *name)),
        }
    }
}

/// By their ids.
fn targets(root: &Path) -> BTreeMap<String, Target> {
    let files = fs::read_dir(root.join(REPLY)).into_iter().flatten().flatten();
    let described = files.filter(|file| file.file_name().to_string_lossy().starts_with("target-"));
    let target = |json: Value| {
        let artifact = Path::new("build").join(json["artifacts"][0]["path"].as_str().unwrap_or_default());
        let target = Target {
            name: text(&json["name"]),
            kind: text(&json["type"]),
            artifact: artifact.strip_prefix(root).unwrap_or(&artifact).display().to_string(),
            sources: items(&json["sources"]).map(|source| text(&source["path"]).into()).collect(),
            dependencies: items(&json["dependencies"]).map(|dependency| text(&dependency["id"])).collect(),
        };
        (text(&json["id"]), target)
    };
    described.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok()).map(target).collect()
}

/// The program, and every library that goes into it.
fn parts<'t>(program: &'t Target, targets: &'t BTreeMap<String, Target>) -> Vec<&'t Target> {
    let (mut parts, mut seen, mut done) = (vec![program], BTreeSet::new(), 0usize);
    while let Some(&part) = parts.get(done) {
        let new = part.dependencies.iter().filter(|id| seen.insert(*id)).filter_map(|id| targets.get(id));
        parts.extend(new.filter(|target| target.kind.ends_with("LIBRARY")));
        done += 1;
    }
    parts
}

/// Their CUDA files and the headers beside those; or if they have none, their C++.
fn sources(project: &Looked<'_>, parts: &[&Target]) -> Vec<PathBuf> {
    let used: BTreeSet<_> = parts.iter().flat_map(|part| &part.sources).collect();
    let with = |extensions: &[&str]| {
        Vec::from_iter(project.sources(extensions).into_iter().filter(|file| used.contains(file)))
    };
    let kernels = with(&["cu"]);
    let headers =
        project.sources(&["cuh"]).into_iter().filter(|it| kernels.iter().any(|file| file.parent() == it.parent()));
    if kernels.is_empty() { with(&["cpp", "cc", "cxx", "c"]) } else { headers.chain(kernels.clone()).collect() }
}

/// Every program that looks like a test, or else the first.
fn from_lists(project: &Looked<'_>) -> Result<Vec<FoundGate>> {
    let (executable, mut programs) =
        (Regex::new(r"(?mi)^\s*add_executable\s*\(\s*([\w-]+)[\s)]")?, BTreeMap::<String, PathBuf>::new());
    for list in project.files.iter().filter(|file| file.ends_with("CMakeLists.txt")) {
        let text = fs::read_to_string(project.root.join(list)).unwrap_or_default();
        programs
            .extend(executable.captures_iter(&text).map(|found| (found[1].to_owned(), list.with_file_name(&found[1]))));
    }
    let first =
        programs.first_key_value().map_or(("my_test".into(), "my_test".into()), |(a, b)| (a.clone(), b.clone()));
    programs.retain(|_, path| is_test(path));
    if programs.is_empty() {
        programs.extend([first]);
    }
    let gate = |(name, path): (String, PathBuf)| {
        let program = format!("build/{}", path.display());
        FoundGate {
            sources: project.sources(&["cu", "cuh"]),
            artifacts: vec![program.clone()],
            ..FoundGate::new(&name, &shell_word(&program))
        }
    };
    Ok(programs.into_iter().map(gate).collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
