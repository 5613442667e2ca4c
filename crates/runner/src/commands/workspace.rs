//! Takes the scratch copy from one version of the source to the next, so that nothing of one reaches another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use exl3_mutants::{GateSpec, Patched};
use exl3_record::{Baseline, Measurement, Seen, Status};

use super::inputs::Inputs;
use super::shell::Shell;
use super::{artifacts, board, spelled};
use crate::executor::{Job, Ran, Reference, Uptake};
use crate::process::{Ending, children_seconds};
use crate::scratch::{Changes, ProjectCopy};
use crate::{Services, note};

/// A gate's `build` and `env`. Gates that have the same share their builds.
type Recipe = (Vec<String>, BTreeMap<String, String>);

pub(super) struct Workspace {
    pub copy: ProjectCopy,
    services: &'static dyn Services,
    /// The mutant that is in the copy and built.
    built: Option<Built>,
    /// For each recipe, the files that have been patched since it last built the real source.
    unsettled: BTreeMap<Recipe, BTreeSet<PathBuf>>,
    /// On a GPU, the gates that also pass under the simulator, with the time that they take there.
    screened: BTreeMap<String, Duration>,
    /// The seconds of the last test: processor time, or that of the clock if it was more.
    pub last_cost: f64,
}

struct Built {
    source: Patched,
    recipe: Recipe,
    has_switches: bool,
    /// Where the patched files lie.
    files: Vec<PathBuf>,
    /// How the patch and the build changed the copy.
    changes: Changes,
    has_read_source: bool,
    /// What the build itself ran of a source with switches.
    marks: Vec<u16>,
    log: String,
}

fn recipe(gate: &GateSpec) -> Recipe {
    (gate.build.clone(), gate.env.clone())
}

impl Workspace {
    pub fn new(copy: ProjectCopy, services: &'static dyn Services) -> Self {
        Self { copy, services, built: None, unsettled: BTreeMap::new(), screened: BTreeMap::new(), last_cost: 0.0 }
    }

    /// The schemata, if they are what is built.
    pub fn schemata(&self) -> Option<Patched> {
        self.built.as_ref().filter(|built| built.has_switches).map(|built| built.source.clone())
    }

    /// Finds out whether the real code, as it is built now, passes under the simulator.
    pub fn try_screen(&mut self, shell: &Shell<'_>, gate: &GateSpec) -> Result<()> {
        self.copy.roll_back(self.built.as_ref().map_or(&Changes::new(), |built| &built.changes))?;
        match shell.try_screen(gate)? {
            Ok(time) => drop(self.screened.insert(gate.name.clone(), time)),
            Err(why) => {
                self.screened.remove(&gate.name);
                note(&format!(
                    "{}: mutants are not tried under `lab exec` first, so some may fault or hang the GPU: {why}",
                    gate.name
                ));
            }
        }
        Ok(())
    }

    pub fn is_screened(&self, gate: &GateSpec) -> bool {
        self.screened.contains_key(&gate.name)
    }

    /// Builds the real source, and makes that the tree that later runs start from.
    fn settle(&mut self, shell: &mut Shell<'_>, gate: &GateSpec) -> Result<Option<Ending>> {
        self.built = None;
        self.copy.roll_back(&Changes::new())?;
        let failure = self.copy.building(spelled(&gate.build, &gate.env), || shell.build(&gate.build))?;
        if failure.is_none() {
            self.copy.save()?;
            self.unsettled.insert(recipe(gate), BTreeSet::new());
        }
        Ok(failure)
    }

    /// Runs the test `times` times, for as long as it is green.
    pub fn run_unpatched(&mut self, mut shell: Shell<'_>, gate: &GateSpec, times: usize) -> Result<Reference> {
        if let Some(ending) = self.settle(&mut shell, gate)? {
            let baseline = Baseline::not_run(format!("The unchanged source does not build: the build {ending}."));
            return Ok(Reference { baseline: Baseline { log: shell.log, ..baseline }, ..Reference::default() });
        }
        let (mut reference, mut products) = (Reference::default(), Changes::new());
        for round in 0..times {
            if round > 0 {
                self.copy.roll_back(&products)?;
            }
            let (inputs, time) = (Inputs::in_copy(&self.copy.root), shell.time_limit(gate, None));
            let (mut tested, opened) = self.copy.noting(&inputs.files, || shell.test_within(gate, None, time))?;
            reference.inputs = Some(inputs.digest(&self.copy, &opened, self.services));
            tested.cases.read_files(&self.copy.root, self.copy.changes()?.keys());
            (reference.baseline, reference.slowest) = (tested.result, reference.slowest.max(tested.slowest));
            (reference.simulated, reference.baseline.test_cases) =
                (tested.simulated, Vec::from_iter(tested.cases.passed));
            if reference.baseline.status != Status::Green {
                let flaky = "The baseline is flaky: it was green a moment before, with nothing changed.";
                reference.baseline.note = (round > 0).then(|| flaky.to_owned()).or(reference.baseline.note);
                break;
            }
            products = self.copy.products()?;
            if !products.is_empty() {
                self.copy.note_build(spelled(&gate.run, &gate.env), opened);
            }
        }
        match artifacts::code(&self.copy.root, &gate.artifacts, self.services) {
            Ok(code) => reference.code = code,
            Err(why) if reference.baseline.status == Status::Green => reference.baseline = Baseline::not_run(why),
            Err(_) => {}
        }
        // What a test leaves is dropped, except what it has compiled, which would otherwise be compiled in full each time.
        if !products.is_empty() && reference.baseline.status == Status::Green {
            self.copy.roll_back(&products)?;
            self.copy.save()?;
        }
        if let Some(simulated) = reference.simulated.as_ref().filter(|_| reference.baseline.status != Status::NotRun) {
            let earlier = reference.baseline.note.take().map(|note| note + " ").unwrap_or_default();
            reference.baseline.note = Some(earlier + &simulated.baseline_note());
        }
        reference.baseline.log = shell.log;
        Ok(reference)
    }

    pub fn run_patched(&mut self, shell: &mut Shell<'_>, job: &Job<'_>) -> Result<Ran> {
        let builds_itself = job.gate.build.is_empty();
        let built = match self.build(shell, job)? {
            Ok(built) => built,
            Err(failed) => return Ok(failed),
        };
        job.switch.map_or(Ok(()), |switch| board::set(&self.copy.root, switch))?;
        let absent = (!builds_itself).then(|| self.absence(job, &built.changes)).flatten();
        let ran = match absent.map_or_else(|| self.screen(shell, job, &built), |absent| Ok(Some(absent)))? {
            Some(ran) => ran,
            None => self.test(shell, job, &built)?,
        };
        let build_marks = built.marks.clone();
        self.built = Some(built);
        Ok(Ran { build_marks, ..ran })
    }

    fn screen(&mut self, shell: &mut Shell<'_>, job: &Job<'_>, built: &Built) -> Result<Option<Ran>> {
        let Some(&usual) = self.screened.get(&job.gate.name).filter(|_| job.is_screened) else { return Ok(None) };
        let harm = shell.screen(job.gate, usual)?;
        if harm.is_none() && !self.copy.roll_back(&built.changes)? {
            return Ok(Some(Ran::new(Seen::NotRun, "The test overwrites what the build made.".to_owned())));
        }
        Ok(harm.map(|case| Ran {
            is_screened_out: true,
            uptake: Uptake::Linked,
            ..Ran::new(Seen::Ran(case.into()), None)
        }))
    }

    /// The inner error is a build that failed.
    fn build(&mut self, shell: &mut Shell<'_>, job: &Job<'_>) -> Result<Result<Built, Ran>> {
        let (gate, source, has_switches) = (job.gate, job.source, job.switch.is_some());
        let earlier =
            self.built.take().filter(|it| it.source == *source && (has_switches || it.recipe == recipe(gate)));
        let earlier = match earlier {
            Some(built) if self.copy.roll_back(&built.changes)? => Some(built),
            _ => None,
        };
        // The gates' builds of the schemata go on top of each other, as those of the real source do.
        let files = match earlier {
            Some(built) if built.recipe == recipe(gate) => {
                shell.log += if has_switches { "" } else { &built.log };
                return Ok(Ok(built));
            }
            Some(built) => built.files,
            None => match self.patch(shell, gate, source)? {
                Ok(files) => files,
                Err(failed) => return Ok(Err(failed)),
            },
        };
        shell.log.clear();
        if has_switches {
            // A build may run what it has compiled, and must not keep one mutant's results for the next.
            board::set(&self.copy.root, 0)?;
        }
        let mut users = self.copy.untracked_users(source.files.iter().map(|change| change.file.clone()).collect());
        let (mut failure, opened) = self.copy.watching(&[&files[..], &users].concat(), || shell.build(&gate.build))?;
        let has_read_source = files.iter().any(|file| opened.contains(file));
        // A Makefile may know that one object depends on a header, and not that another does.
        users.retain(|user| !opened.contains(user));
        if failure.is_none() && (has_read_source || gate.build.is_empty()) && !users.is_empty() {
            self.copy.touch(&users)?;
            failure = shell.build(&gate.build)?;
        }
        let (changes, log) = (self.copy.changes()?, shell.log.clone());
        Ok(match failure {
            None => Ok(Built {
                source: source.clone(),
                recipe: recipe(gate),
                has_switches,
                files,
                changes,
                marks: has_switches.then(|| board::marks(&self.copy.root)).flatten().unwrap_or_default(),
                has_read_source,
                log,
            }),
            Some(Ending::Exit(code)) => Err(Ran::new(
                Seen::BuildFailed,
                format!("The build exited with code {code}, so the test was not run on the old binary."),
            )),
            Some(ending) => Err(Ran::new(Seen::NotRun, format!("The build {ending}."))),
        })
    }

    /// Gives the patched files. The inner error is a build of the real source that failed.
    fn patch(&mut self, shell: &mut Shell<'_>, gate: &GateSpec, source: &Patched) -> Result<Result<Vec<PathBuf>, Ran>> {
        let files = self.copy.locate(source)?;
        // A restored file is rebuilt, in case the build writes outside the copy. Doing that together with this mutant
        // could carry it into code that its own build would overlook.
        let is_unsettled =
            self.unsettled.get(&recipe(gate)).is_some_and(|left| left.iter().any(|file| !files.contains(file)));
        if is_unsettled
            && !gate.build.is_empty()
            && let Some(ending) = self.settle(shell, gate)?
        {
            return Ok(Err(Ran::new(
                Seen::NotRun,
                format!("The unchanged source no longer builds: the build {ending}."),
            )));
        }
        self.copy.roll_back(&Changes::new())?;
        self.unsettled.values_mut().for_each(|left| left.extend(files.iter().cloned()));
        self.copy.patch(source)?;
        Ok(Ok(files))
    }

    fn test(&mut self, shell: &mut Shell<'_>, job: &Job<'_>, built: &Built) -> Result<Ran> {
        let watched: Vec<_> =
            built.changes.keys().filter(|path| self.copy.root.join(path).is_file()).cloned().collect();
        let usual = shell.time_limit(job.gate, Some(job.reference));
        // Switches slow the code down, by as much as the run with all of them off has shown.
        let time = match (job.switch, job.processor_seconds) {
            (None, _) => usual,
            (Some(_), None) => usual + 50 * job.reference.slowest,
            (Some(_), Some(seconds)) => usual + Duration::from_secs_f64(seconds),
        };
        let before = children_seconds();
        let (mut tested, opened) =
            self.copy.watching(&watched, || shell.test_within(job.gate, Some(job.reference), time))?;
        self.last_cost = (children_seconds() - before).max(tested.slowest.as_secs_f64());
        if tested.result.status == Status::Red && !job.reference.baseline.test_cases.is_empty() {
            tested
                .cases
                .read_files(&self.copy.root, self.copy.changes()?.keys().filter(|it| !built.changes.contains_key(*it)));
        }
        if let Some(line) = tested.compile_errors.iter().find(|line| !job.reference.baseline.log.contains(*line)) {
            return Ok(Ran::new(Seen::BuildFailed, format!("The test failed while compiling or importing it: {line}")));
        }
        let Some(case) = Measurement::deciding(&tested.result.cases) else { return Ok(Ran::new(Seen::NotRun, None)) };
        if job.gate.build.is_empty()
            && case.status == Status::Green
            && let Some(absent) = self.absence(job, &self.copy.changes()?)
        {
            return Ok(absent);
        }
        let may_not_load =
            |path: &PathBuf| artifacts::needs_new_symbol(&self.copy.root.join(path), self.copy.saved(path).as_deref());
        let uptake = match (built.files.iter().any(|file| opened.contains(file)), built.has_read_source) {
            (true, _) => Uptake::Opened,
            (false, false) => Uptake::Unopened,
            (false, true) if opened.is_empty() => Uptake::ReadByBuild,
            (false, true) if job.switch.is_none() && opened.iter().any(may_not_load) => Uptake::Opened,
            (false, true) => Uptake::Linked,
        };
        let passed = tested.simulated.filter(|_| case.status == Status::Green);
        let note = passed.and_then(|simulated| simulated.miss_note(job.reference.simulated.as_ref()));
        Ok(Ran {
            uptake,
            failed_cases: Vec::from_iter(tested.cases.failed),
            ..Ran::new(Seen::Ran(Box::new(case.clone())), note)
        })
    }

    /// What became of a mutant that is not in the artifacts; `None` if it is, or if there are none to tell by.
    fn absence(&self, job: &Job<'_>, changes: &Changes) -> Option<Ran> {
        if job.switch.is_some() {
            return None;
        }
        let is_written = |name: &str| changes.keys().any(|path| self.copy.root.join(path).as_os_str() == name);
        match artifacts::code(&self.copy.root, &job.gate.artifacts, self.services) {
            Err(why) => Some(Ran::new(Seen::BuildFailed, why)),
            Ok(code) if code.is_empty() || code != job.reference.code => None,
            Ok(code) if code.iter().any(|artifact| is_written(&artifact.name)) => {
                let why = "The artifacts were rebuilt with the same code: the change sits in an inactive #if, in dead \
                           code, or in a file that they do not use.";
                Some(Ran::new(Seen::SameCode, why.to_owned()))
            }
            // Some builds leave an artifact alone if its inputs compiled to the same code.
            Ok(_) => Some(Ran::new(
                Seen::SameCode,
                "The build did not pick the change up: it wrote none of the artifacts.".to_owned(),
            )),
        }
    }
}
