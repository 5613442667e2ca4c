//! `lab reach`: production and the tests run on one build in which every function leaves a mark.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use exl3_mutants::marks::{Function, Functions, MARKS};
use exl3_mutants::{GateSpec, InnerPath, Patched, ReachSpec};
use exl3_record::{Baseline, GateResult, Reach, ReachedBy, Run, Scope, Seen, Site, Skipped, State, Status};

use crate::automatic::{is_glob, matching};
use crate::executor::{Executor, Job, Ran, Reference};
use crate::fit::{Inserted, first_error, fit};
use crate::journal::blank_record;
use crate::process::{Deadline, Stopped, catch_interrupts};
use crate::scratch::Watcher;
use crate::{Options, Project, note};

const NO_TABLE: &str = "lab reach needs a [reach] table in lab.toml, such as\n\n[reach]\n\
    files = [\"src/**/*.cu\", \"src/**/*.cpp\"]\nproduction = [\"build/server --smoke-test\"]";
const NOT_LOADED: &str = "It loaded none of the marked files, so it shows nothing of them. Its build may leave it out, \
    or it may load an installed copy.";

const ORIGINAL: &str =
    "in the project itself, and not in the scratch copy. An editable install or an absolute path may load it";

pub fn reach(project: &Project, options: &Options) -> Result<Run> {
    let (spec, start) = (project.manifest.reach.as_ref().context(NO_TABLE)?, Instant::now());
    let files = files(project, spec)?;
    catch_interrupts();
    let executor =
        project.backend.executor(&project.manifest, options, Deadline(options.max_time.map(|it| start + it)))?;
    let mut run = blank_record(project, options, &*executor);
    run.state = match Tracer::new(project, spec, &*executor, options).trace(&files, &mut run) {
        Err(error) if error.is::<Stopped>() => State::Stopped,
        traced => traced.map(|()| State::Finished)?,
    };
    Ok(Run { seconds: start.elapsed().as_secs_f64(), side_files: executor.digests().side_files, ..run })
}

fn files(project: &Project, spec: &ReachSpec) -> Result<BTreeSet<InnerPath>> {
    let (all, mut files) = (project.backend.files(&project.manifest)?, BTreeSet::new());
    // `src/**/*.cu` and `src/**/*.cpp` may stand together in a project that has only one kind.
    for written in &spec.files {
        match is_glob(project, written).then(|| matching(written, &all)) {
            Some(Ok(matched)) => files.extend(matched.into_iter().cloned()),
            Some(Err(error)) => note(&format!("warning: [reach]: {error}")),
            None => drop(files.insert(written.clone())),
        }
    }
    ensure!(!files.is_empty(), "`files` of [reach] matches nothing");
    Ok(files)
}

struct Tracer<'a> {
    /// The top of the project itself.
    original: &'a Path,
    spec: &'a ReachSpec,
    executor: &'a dyn Executor,
    options: &'a Options,
    /// Production is the last, since it may run what a gate builds.
    gates: Vec<&'a GateSpec>,
}

impl<'a> Tracer<'a> {
    fn new(project: &'a Project, spec: &'a ReachSpec, executor: &'a dyn Executor, options: &'a Options) -> Self {
        Self {
            original: &project.folder,
            spec,
            executor,
            options,
            gates: project.manifest.gates.iter().chain([&spec.production]).collect(),
        }
    }

    fn trace(&self, files: &BTreeSet<InnerPath>, run: &mut Run) -> Result<()> {
        let (functions, mut references) = (self.functions(files, run)?, Vec::new());
        for gate in &self.gates {
            let left_out = self.options.lack(gate).map(str::to_owned);
            let reference = match &left_out {
                Some(why) => {
                    Reference { baseline: Baseline::not_run(format!("left out here: {why}")), ..Reference::default() }
                }
                None => self.executor.baseline(gate)?,
            };
            let (about, baseline) = (gate.about.clone(), reference.baseline.clone());
            run.gates.push(GateResult { about, left_out, baseline, ..GateResult::new(&gate.name, Scope::Gate) });
            references.push(reference);
        }
        if references.last().is_none_or(|production| production.baseline.status != Status::Green) {
            return Ok(());
        }
        let inserted: Vec<_> = functions.iter().map(|it| Inserted { file: &it.file, lines: [&it.lines; 2] }).collect();
        let fitted = fit(&inserted, |kept| self.run_marked(&functions, kept, &references))?;
        let (kept, runs) =
            fitted.map_err(|log| anyhow::anyhow!("the marked source does not build: {}", first_error(&log)))?;
        let marks: Vec<_> = runs.into_iter().zip(&mut run.gates).map(|(ran, gate)| marks(ran?, gate)).collect();
        // Without production's marks, everything would seem to be for tests only.
        let Some((Some(production), tests)) = marks.split_last() else { return Ok(()) };
        if let Some(gate) = run.gates.last_mut().filter(|_| production.is_empty()) {
            gate.baseline = Baseline { log: std::mem::take(&mut gate.baseline.log), ..Baseline::not_run(NOT_LOADED) };
            return Ok(());
        }
        let idle = run.gates.iter_mut().zip(tests).filter(|(_, marks)| marks.as_ref().is_some_and(Vec::is_empty));
        let is_any_marked = tests.iter().flatten().any(|marks| !marks.is_empty());
        for (gate, _) in idle {
            gate.baseline.note = Some(NOT_LOADED.to_owned());
            gate.baseline.status = if is_any_marked { Status::Green } else { Status::NotRun };
        }
        for (index, function) in functions.iter().enumerate() {
            let reaches = |marks: &Vec<u16>| marks.binary_search(&mark_of(index)).is_ok();
            let tests = self.gates.iter().zip(tests).filter(|(_, marks)| marks.as_ref().is_some_and(reaches));
            if kept.binary_search(&index).is_ok() {
                run.functions.push(self.entry(
                    function,
                    reaches(production),
                    tests.map(|(gate, _)| gate.name.clone()).collect(),
                ));
            } else {
                let (line, end_line) = function.lines.clone().into_inner();
                run.skipped.push(skipped(&function.file, line, end_line, "it does not compile with a mark in it"));
            }
        }
        for allowance in self.spec.allow.iter().filter(|it| !functions.iter().any(|function| it.covers(function))) {
            note(&format!("warning: [reach] allows `{}`, which is no marked function; remove it", allowance.function));
        }
        Ok(())
    }

    fn functions(&self, files: &BTreeSet<InnerPath>, run: &mut Run) -> Result<Vec<Function>> {
        let mut functions = Vec::new();
        for file in files {
            let text = self.executor.source().read(file).with_context(|| format!("`files` of [reach]: {file}"))?;
            match Functions::of(file, &text) {
                Ok(Functions { marked, unmarked }) => {
                    functions.extend(marked);
                    run.skipped.extend(unmarked.iter().map(|it| skipped(file, it.line, it.end_line, it.why)));
                }
                Err(why) => run.skipped.push(skipped(file, 1, 1, &why)),
            }
        }
        let why = run.skipped.first().map(|it| format!(" ({}: {})", it.site.file, it.why)).unwrap_or_default();
        ensure!(!functions.is_empty(), "`files` of [reach] hold no function that can be marked{why}");
        ensure!(
            functions.len() < MARKS,
            "`files` of [reach] hold {} functions, and at most {} can be marked",
            functions.len(),
            MARKS - 1
        );
        Ok(functions)
    }

    /// A gate whose baseline is not green is not run.
    fn run_marked(
        &self,
        functions: &[Function],
        kept: &[usize],
        references: &[Reference],
    ) -> Result<crate::fit::Attempt<Vec<Option<Ran>>>> {
        note(&format!("Building with a mark in each of {} functions", kept.len()));
        let numbered = kept.iter().map(|&index| (mark_of(index), &functions[index]));
        let (source, mut runs) = (
            self.executor
                .board()
                .context("only a lab.toml can be marked")?
                .marking(self.executor.source(), numbered)?,
            Vec::new(),
        );
        let (mut watcher, originals) = (Watcher::new(), self.loadable_originals(&source));
        for (gate, reference) in self.gates.iter().zip(references) {
            let job = Job { switch: Some(0), ..Job::new(gate, reference, &source) };
            let run = || (reference.baseline.status == Status::Green).then(|| self.executor.run(&job)).transpose();
            match watcher.during(self.original, &originals, run)? {
                (Some(ran), _) if ran.seen == Seen::BuildFailed => return Ok(Err(ran.log)),
                (ran, opened) => runs.push(ran.map(|ran| unless_original(ran, &opened, functions))),
            }
        }
        Ok(Ok(runs))
    }

    /// What a command could load from the project itself in place of marked code, and so leave no marks.
    fn loadable_originals(&self, marked: &Patched) -> Vec<PathBuf> {
        let modules =
            marked.files.iter().map(|it| it.file.as_ref()).filter(|it| it.extension().is_some_and(|it| it == "py"));
        let mut paths: Vec<_> = modules.clone().map(Path::to_owned).collect();
        for module in modules {
            let cache = module.with_file_name("__pycache__");
            let compiled = self.original.join(&cache).read_dir().into_iter().flatten().flatten();
            paths.extend(
                compiled
                    .map(|it| cache.join(it.file_name()))
                    .filter(|it| it.with_extension("").file_stem() == module.file_stem()),
            );
        }
        paths.extend(self.gates.iter().flat_map(|gate| &gate.artifacts).map(|it| it.as_ref().to_owned()));
        paths.retain(|path| self.original.join(path).is_file());
        paths
    }

    fn entry(&self, function: &Function, in_production: bool, tests: Vec<String>) -> Reach {
        Reach {
            name: function.name.clone(),
            file: function.file.to_string(),
            line: *function.lines.start(),
            kernel: function.is_kernel,
            reached_by: match () {
                () if in_production => ReachedBy::Production,
                () if tests.is_empty() => ReachedBy::Nothing,
                () => ReachedBy::Tests,
            },
            tests,
            allowed: self.spec.allow.iter().find(|it| it.covers(function)).map(|it| it.reason.clone()),
        }
    }
}

/// An editor may open the project's files too, so only one that left no mark is held against the command.
fn unless_original(ran: Ran, opened: &BTreeSet<PathBuf>, functions: &[Function]) -> Ran {
    let marks = ran.marks.values().flat_map(|reached| &reached.marks);
    let marked: Vec<_> = marks.filter_map(|mark| functions.get(usize::from(*mark).checked_sub(1)?)).collect();
    let has_marked = |path: &Path| {
        let is_module = path.extension().is_some_and(|it| it == "py" || it == "pyc");
        marked.iter().any(|it| !is_module || it.file.as_ref().file_stem() == path.with_extension("").file_stem())
    };
    match opened.iter().find(|path| !has_marked(path)) {
        Some(file) => ran.recast(Seen::NotRun, format!("it opens {} {ORIGINAL}", file.display())),
        None => ran,
    }
}

/// Mark 0 says that a file was loaded.
fn mark_of(index: usize) -> u16 {
    index as u16 + 1
}

/// If they are not whole, the gate counts as not run.
fn marks(ran: Ran, gate: &mut GateResult) -> Option<Vec<u16>> {
    let why = match (&ran.seen, ran.marks.values().next()) {
        (Seen::Ran(case), Some(reached)) if case.status == Status::Green => return Some(reached.marks.clone()),
        (Seen::Ran(case), _) if case.status != Status::Green => case.detail.clone(),
        _ => ran.note.clone(),
    };
    let why = format!("It passes on the real source, but left no whole marks: {}", why.unwrap_or_default());
    gate.baseline = Baseline { log: ran.log, ..Baseline::not_run(why) };
    None
}

fn skipped(file: &InnerPath, line: usize, end_line: usize, why: &str) -> Skipped {
    Skipped { site: Site { file: file.to_string(), line, end_line }, why: why.to_owned() }
}
