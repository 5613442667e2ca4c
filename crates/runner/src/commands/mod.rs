//! The executor of a `lab.toml`: its commands, run in the kept scratch copy, one at a time and each from the same tree.

mod artifacts;
mod environment;
mod init;
mod oracle;
mod project;
mod shell;
mod simulation;
mod skips;
mod test_output;
mod workspace;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use exl3_mutants::{GateSpec, InnerPath, Manifest, SourceFiles};
use exl3_record::{Baseline, Status};

use self::environment::Environment;
pub use self::init::starter;
use self::oracle::OracleFiles;
pub use self::project::MANIFEST;
use self::shell::Shell;
use self::workspace::Workspace;
use crate::executor::{Digests, Executor, Job, LONG_ENOUGH, Ran, Reference};
use crate::process::{Deadline, Stopped};
use crate::scratch::ProjectCopy;
use crate::{Options, note};

struct Commands<'a> {
    manifest: &'a Manifest,
    options: &'a Options,
    deadline: Deadline,
    original: PathBuf,
    root: PathBuf,
    /// What every baseline is, if `setup` failed.
    failed_setup: Option<Baseline>,
    workspace: Mutex<Workspace>,
    /// As of the last baseline, so that they can be had while a command runs.
    digests: Mutex<Digests>,
}

impl<'a> Commands<'a> {
    /// Runs `setup`, if the copy needs it.
    fn new(manifest: &'a Manifest, options: &'a Options, copy: ProjectCopy, deadline: Deadline) -> Result<Self> {
        let (original, root, digests) = (copy.original.clone(), copy.root.clone(), Mutex::default());
        let workspace = Mutex::new(Workspace::new(copy, options.services));
        let mut commands = Self { manifest, options, deadline, original, root, failed_setup: None, workspace, digests };
        let mut shell = commands.shell(&manifest.env, deadline)?;
        let mut ending = None;
        let outcome = commands.workspace().copy.set_up(|| {
            if !manifest.setup.is_empty() {
                note("Running `setup`");
            }
            ending = shell.build(&manifest.setup)?;
            Ok(ending.is_none())
        });
        let why = match outcome {
            Err(error) if error.is::<Stopped>() => Some("`setup` was stopped.".to_owned()),
            outcome => outcome.map(|()| ending.map(|ending| format!("`setup` {ending}.")))?,
        };
        commands.failed_setup = why.map(|why| Baseline { log: shell.log, ..Baseline::not_run(why) });
        commands.update_digests();
        Ok(commands)
    }

    fn shell(&self, env: &BTreeMap<String, String>, deadline: Deadline) -> Result<Shell<'a>> {
        Ok(Shell {
            options: self.options,
            environment: Environment::new(&self.original, &self.root, self.options, env)?,
            build_timeout: self.manifest.build_timeout.unwrap_or(LONG_ENOUGH),
            deadline,
            log: String::new(),
        })
    }

    fn workspace(&self) -> MutexGuard<'_, Workspace> {
        self.workspace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_digests(&self) {
        let digests = self.workspace().copy.digests();
        *self.digests.lock().unwrap_or_else(PoisonError::into_inner) = digests;
    }
}

/// The copy, which also holds what `setup` made.
impl SourceFiles for Commands<'_> {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>> {
        self.workspace().copy.read(file)
    }
}

impl Executor for Commands<'_> {
    fn source(&self) -> &dyn SourceFiles {
        self
    }

    fn files(&self) -> Option<Vec<InnerPath>> {
        Some(self.workspace().copy.files())
    }

    fn digests(&self) -> Digests {
        self.digests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn jobs(&self) -> usize {
        1
    }

    fn marks_folder(&self) -> PathBuf {
        self.root.join(crate::scratch::CACHES)
    }

    fn takes_switches(&self) -> bool {
        false
    }

    fn screen(&self) -> Option<&dyn Executor> {
        None
    }

    /// The test runs twice, to show a flaky one before any mutant is blamed.
    fn baseline(&self, gate: &GateSpec) -> Result<Reference> {
        self.deadline.check()?;
        if let Some(baseline) = &self.failed_setup {
            return Ok(Reference { baseline: baseline.clone(), ..Reference::default() });
        }
        OracleFiles::of(gate, &self.root).map_or(Ok(()), |files| files.write_cases(gate, self.options))?;
        let reference = self.workspace().run_unpatched(self.shell(&gate.env, self.deadline)?, gate, 2)?;
        self.update_digests();
        Ok(reference)
    }

    fn control(&self, gate: &GateSpec, reference: &Reference, _: Option<&str>) -> Result<Baseline> {
        let mut again = self.workspace().run_unpatched(self.shell(&gate.env, Deadline::default())?, gate, 1)?;
        if again.baseline.status != Status::Green && !again.code.is_empty() && again.code != reference.code {
            let why = "The unchanged source now builds to other code than at first: something outside the copy may keep a mutant.";
            again.baseline.note = Some(why.to_owned());
        }
        Ok(again.baseline)
    }

    fn run(&self, job: &Job<'_>) -> Result<Ran> {
        let mut shell = self.shell(&job.gate.env, self.deadline)?;
        let ran = self.workspace().run_patched(&mut shell, job)?;
        Ok(Ran { log: shell.log, is_doubtful: true, ..ran })
    }
}
