//! The bench of a `lab.toml`: its commands, run in the kept scratch copy, one mutant at a time.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use exl3_mutants::{Gate, Hazard, InnerPath, Manifest, Mutant, Patched, Source};
use exl3_record::{Baseline, Measurement, Seen, Status};

use super::artifacts::Artifacts;
use super::environment::Environment;
use super::test_output::{self, Ran};
use super::{Bench, LONG_ENOUGH, Reference, Trial};
use crate::process::{self, Deadline, Ending, Finished, Limits, abridged, memory_share};
use crate::project::Tree;
use crate::scratch::{Confined, ProjectCopy};
use crate::{Options, note};

/// Endings of files that a build names itself, and so cannot overlook.
const COMPILED_ALONE: [&str; 7] = [".c", ".cc", ".cpp", ".cxx", ".cu", ".rs", ".py"];

pub(crate) struct Commands<'a> {
    tree: &'a Tree,
    manifest: &'a Manifest,
    options: &'a Options,
    copy: ProjectCopy,
    deadline: Deadline,
    /// What every baseline is, if `setup` failed.
    failed_setup: Option<Baseline>,
    /// Each gate's artifacts as its last build left them.
    built: Mutex<HashMap<String, Artifacts>>,
    /// The files that were patched in the last build.
    last_patched: Mutex<Vec<InnerPath>>,
}

/// A series of commands, with their environment and their log.
struct Shell {
    environment: Environment,
    deadline: Deadline,
    log: String,
}

impl Shell {
    fn run(&mut self, line: &str, time: Duration, memory: Option<u64>) -> Result<Finished> {
        self.environment.clear_torch_locks();
        let limits = Limits { time, compiling: Duration::ZERO, memory, deadline: self.deadline };
        let finished = process::run(self.environment.command(line), limits, None)?;
        self.log += &format!("$ {line}\n{}", abridged(&finished.output));
        if !self.log.ends_with('\n') {
            self.log.push('\n');
        }
        Ok(finished)
    }
}

/// One run of a gate's commands.
struct Tested {
    cases: Vec<Measurement>,
    compile_error: Option<String>,
    left_children: bool,
}

impl<'a> Commands<'a> {
    pub fn new(
        tree: &'a Tree,
        manifest: &'a Manifest,
        options: &'a Options,
        copy: ProjectCopy,
        deadline: Deadline,
    ) -> Self {
        Self {
            tree,
            manifest,
            options,
            copy,
            deadline,
            failed_setup: None,
            built: Mutex::default(),
            last_patched: Mutex::default(),
        }
    }

    /// Runs `setup`, unless it has succeeded in this copy as it is now written.
    pub fn set_up(&mut self) -> Result<()> {
        let setup = format!("{:?} {:?} {}", self.manifest.setup, self.manifest.env, self.options.device.kind);
        if self.manifest.setup.is_empty() || self.copy.is_set_up(&setup) {
            return Ok(());
        }
        note("Running `setup`, once for this scratch copy");
        let environment = Environment::new(&self.tree.root, &self.copy.root, self.options, &self.manifest.env);
        let mut shell = Shell { environment, deadline: self.deadline, log: String::new() };
        match self.build(&mut shell, &self.manifest.setup)? {
            None => self.copy.mark_set_up(setup)?,
            Some(ending) => {
                self.failed_setup =
                    Some(Baseline { log: shell.log, ..Baseline::not_run(format!("`setup` {ending}.")) });
            }
        }
        Ok(())
    }

    fn shell(&self, gate: &Gate, deadline: Deadline) -> Shell {
        let environment = Environment::new(&self.tree.root, &self.copy.root, self.options, &gate.env);
        Shell { environment, deadline, log: String::new() }
    }

    /// How the first command that failed ended.
    fn build(&self, shell: &mut Shell, lines: &[String]) -> Result<Option<Ending>> {
        for line in lines {
            let ending = shell.run(line, self.manifest.build_timeout.unwrap_or(LONG_ENOUGH), None)?.ending;
            if ending != Ending::Exit(0) {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    /// Runs the test, as far as its first red command. Only a mutant is `against` a reference.
    fn test(&self, shell: &mut Shell, gate: &Gate, against: Option<&Reference>) -> Result<Tested> {
        // With no `build` the test may compile for itself, which a baseline that was cached did not have to.
        let slack = Duration::from_secs(if gate.build.is_empty() { 300 } else { 30 });
        let usual = against.map_or(LONG_ENOUGH, |reference| slack + 5 * reference.slowest);
        let time = self.options.timeout.or(gate.timeout).unwrap_or(usual);
        let (mut commands, mut left_children) = (Vec::new(), false);
        for line in &gate.run {
            let finished = shell.run(line, time, self.options.memory_limit.or_else(|| memory_share(1)))?;
            left_children |= finished.left_children;
            let strayed = finished.left_children && against.is_some_and(|reference| !reference.leaves_children);
            let ran = Ran::new(line, &finished, strayed);
            let is_red = ran.measure(gate).status == Status::Red;
            commands.push(ran);
            if is_red {
                break;
            }
        }
        let compile_error = commands.iter().find_map(|ran| ran.compile_error(gate)).map(str::to_owned);
        Ok(Tested { cases: test_output::cases(gate, &commands), compile_error, left_children })
    }

    /// The artifacts as they are now, and whether the last build touched none of them.
    fn artifacts(&self, gate: &Gate) -> Result<(Artifacts, bool), String> {
        let now = Artifacts::read(&self.copy.root, &gate.artifacts)?;
        let before = self.built.lock().unwrap_or_else(PoisonError::into_inner).insert(gate.name.clone(), now.clone());
        let untouched = before.as_ref() == Some(&now);
        Ok((now, untouched))
    }

    /// Builds the unpatched source and runs the test `times` times, for as long as it is green.
    fn unpatched(&self, gate: &Gate, deadline: Deadline, times: usize) -> Result<Reference> {
        let mut shell = self.shell(gate, deadline);
        let mut reference = Reference::default();
        self.swap_patched(Vec::new());
        if let Some(ending) = self.build(&mut shell, &gate.build)? {
            reference.baseline = Baseline::not_run(format!("The unchanged source does not build: the build {ending}."));
            reference.baseline.log = shell.log;
            return Ok(reference);
        }
        for round in 0..times {
            let tested = self.test(&mut shell, gate, None)?;
            let slowest = tested.cases.iter().map(|case| Duration::from_secs_f64(case.seconds)).max();
            reference.slowest = reference.slowest.max(slowest.unwrap_or_default());
            reference.leaves_children |= tested.left_children;
            reference.baseline = Baseline::from_cases(tested.cases);
            if reference.baseline.status != Status::Green {
                let flaky = "The baseline is flaky: it was green a moment before, with nothing changed.";
                reference.baseline.note = (round > 0).then(|| flaky.to_owned());
                break;
            }
        }
        match self.artifacts(gate) {
            Ok((artifacts, _)) => reference.code = artifacts.code,
            Err(why) if reference.baseline.status == Status::Green => reference.baseline = Baseline::not_run(why),
            Err(_) => {}
        }
        reference.baseline.log = shell.log;
        Ok(reference)
    }

    fn swap_patched(&self, files: Vec<InnerPath>) -> Vec<InnerPath> {
        std::mem::replace(&mut self.last_patched.lock().unwrap_or_else(PoisonError::into_inner), files)
    }

    /// A build that does not know of a header would still take in a mutant there while it rebuilt the last mutant's
    /// file, and would then keep it. So the last mutant is built away first.
    fn clear_before_header(&self, shell: &mut Shell, gate: &Gate, patched: &Patched) -> Result<()> {
        let last = self.swap_patched(patched.files.iter().map(|change| change.file.clone()).collect());
        let is_header = |file: &InnerPath| !COMPILED_ALONE.iter().any(|ending| file.as_str().ends_with(ending));
        let has_new_header = patched.files.iter().any(|change| is_header(&change.file) && !last.contains(&change.file));
        if has_new_header && !last.is_empty() && !gate.artifacts.is_empty() && self.build(shell, &gate.build)?.is_none()
        {
            // Whatever is wrong with them shows after the mutant's own build.
            let _ = self.artifacts(gate);
        }
        Ok(())
    }

    /// What became of a mutant that is not in the artifacts; `None` if it is, or if there are none to tell by.
    fn absence(&self, gate: &Gate, reference: &Reference) -> Option<Trial> {
        let (seen, why) = match self.artifacts(gate) {
            _ if gate.artifacts.is_empty() => return None,
            Err(why) => (Seen::BuildFailed, why),
            // They may differ from the baseline's only because they still hold the mutant before this one.
            Ok((_, true)) => {
                (Seen::SameCode, "The build did not pick the change up: it wrote none of the artifacts.".to_owned())
            }
            Ok((now, false)) if now.code == reference.code => {
                let why = "The artifacts were rebuilt with the same code: the change sits in an inactive #if, in dead \
                           code, or in a file that they do not use.";
                (Seen::SameCode, why.to_owned())
            }
            Ok(_) => return None,
        };
        Some(Trial::new(seen, why))
    }

    fn patched(&self, shell: &mut Shell, gate: &Gate, reference: &Reference) -> Result<Trial> {
        match self.build(shell, &gate.build)? {
            Some(Ending::Exit(code)) => {
                let why = format!("The build exited with code {code}, so the test was not run on the old binary.");
                return Ok(Trial::new(Seen::BuildFailed, why));
            }
            Some(ending) => return Ok(Trial::new(Seen::NotRun, format!("The build {ending}."))),
            None => {}
        }
        let builds_itself = gate.build.is_empty();
        if let Some(absent) = (!builds_itself).then(|| self.absence(gate, reference)).flatten() {
            return Ok(absent);
        }
        let tested = self.test(shell, gate, Some(reference))?;
        let absent = builds_itself.then(|| self.absence(gate, reference)).flatten();
        if let Some(line) = tested.compile_error {
            return Ok(Trial::new(Seen::BuildFailed, format!("The test failed while compiling it: {line}")));
        }
        let Some(case) = Measurement::deciding(&tested.cases) else { return Ok(Trial::new(Seen::NotRun, None)) };
        let note =
            (case.status == Status::Green).then(|| why_green(gate, reference, case)).flatten().map(str::to_owned);
        Ok(absent.unwrap_or_else(|| Trial::new(Seen::Ran(Box::new(case.clone())), note)))
    }
}

/// What may explain a test's passing with a mutant in it.
fn why_green(gate: &Gate, reference: &Reference, case: &Measurement) -> Option<&'static str> {
    let printed = |case: &Measurement| case.metric.map(|metric| metric.error);
    let had_error = reference.baseline.cases.iter().any(|before| printed(before).flatten() > Some(0.0));
    match printed(case) {
        Some(None) => Some("The test printed NaN as its error and passed: a swallowed NaN."),
        Some(Some(0.0)) if had_error => Some("The error fell to exactly 0, which is the sign of a swallowed NaN."),
        _ if gate.artifacts.is_empty() && !gate.build.is_empty() => {
            Some("The gate names no `artifacts`, so nothing shows that the mutant was built.")
        }
        _ => None,
    }
}

/// The copy, which also holds what `setup` made.
impl Source for Commands<'_> {
    fn read(&self, file: &InnerPath) -> std::io::Result<Vec<u8>> {
        Confined(&self.copy.root).read(file)
    }
}

impl Bench for Commands<'_> {
    fn source(&self) -> &dyn Source {
        self
    }

    fn jobs(&self) -> usize {
        1
    }

    fn reds_need_confirming(&self) -> bool {
        true
    }

    fn refusal(&self, mutant: &Mutant) -> Option<&'static str> {
        let would_hang_gpu = mutant.hazard == Some(Hazard::Hangs) && self.options.on_gpu();
        would_hang_gpu.then_some("it hangs, and is never launched on a GPU")
    }

    /// The test runs twice, to show a flaky one before any mutant is blamed.
    fn baseline(&self, gate: &Gate) -> Result<Reference> {
        match &self.failed_setup {
            Some(baseline) => Ok(Reference { baseline: baseline.clone(), ..Reference::default() }),
            None => self.unpatched(gate, self.deadline, 2),
        }
    }

    fn trial(&self, gate: &Gate, reference: &Reference, _: &Mutant, patched: &Patched) -> Result<Trial> {
        let mut shell = self.shell(gate, self.deadline);
        self.clear_before_header(&mut shell, gate, patched)?;
        let trial = self.copy.patch(patched).and_then(|()| self.patched(&mut shell, gate, reference));
        self.copy.restore()?;
        Ok(Trial { log: shell.log, ..trial? })
    }

    fn recheck(&self, gate: &Gate, reference: &Reference, _: Option<&str>) -> Result<Baseline> {
        let mut again = self.unpatched(gate, Deadline::default(), 1)?;
        if !again.code.is_empty() && again.code != reference.code {
            let why = "The unchanged source now builds to other code than at first: the build is not reproducible, or \
                       it misses a dependency and keeps a mutant (then run `lab clean`).";
            again.baseline.note = Some(why.to_owned());
        }
        Ok(again.baseline)
    }
}
