//! The executor of a `lab.toml`: its commands, run in the kept scratch copy, one at a time and each from the same tree.

mod artifacts;
mod board;
mod environment;
mod init;
mod inputs;
mod junit;
mod oracle;
mod project;
mod screen;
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
use exl3_mutants::auto::Runtime;
use exl3_mutants::marks::Board;
use exl3_mutants::{GateSpec, InnerPath, Manifest, SourceFiles};
use exl3_record::{Baseline, Status};

use self::environment::Environment;
pub use self::init::{FoundGate, Starter, starter};
use self::oracle::OracleFiles;
pub use self::project::MANIFEST;
use self::shell::Shell;
use self::workspace::Workspace;
use crate::executor::{Digests, Executor, Job, LONG_ENOUGH, Ran, Reference};
use crate::process::{Deadline, Stopped};
use crate::protocol::Reached;
use crate::scratch::ProjectCopy;
use crate::{Options, note};

const MARKS_LOST: &str = "a process was killed, or reset its GPU, before the marks of its kernels could be read";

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

/// Commands with their `env`, as a kept copy remembers them.
fn spelled(lines: &[String], env: &BTreeMap<String, String>) -> String {
    format!("{lines:?} {env:?}")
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
            processor_seconds: None,
        })
    }

    fn run_until(&self, job: &Job<'_>, deadline: Deadline) -> Result<Ran> {
        let mut shell = self.shell(&job.gate.env, deadline)?;
        if job.switch.is_some() {
            // A process that waits for a GPU uses processor time too, however busy that is.
            let is_free = !self.options.on_gpu() && self.options.timeout.or(job.gate.timeout).is_none();
            shell.processor_seconds = job.processor_seconds.filter(|_| is_free);
        }
        let mut workspace = self.workspace();
        let mut ran = workspace.run_patched(&mut shell, job)?;
        if job.switch == Some(0) && ran.case(Status::Green).is_some() {
            // A gate's commands may depend on each other, so they always run together.
            match board::marks(&self.root) {
                Some(marks) => {
                    let (reached, cases) =
                        (Reached { marks, seconds: workspace.last_cost }, &job.reference.baseline.cases);
                    ran.marks = cases.iter().map(|case| (case.name.clone(), reached.clone())).collect();
                }
                None => ran.note = Some(MARKS_LOST.to_owned()),
            }
        }
        Ok(Ran { log: shell.log, is_doubtful: true, ..ran })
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

    fn board(&self) -> Option<Board> {
        Some(board::of(&self.root))
    }

    fn runtime(&self) -> Option<Runtime> {
        self.manifest.switches.then(|| Runtime::Board(board::of(&self.root)))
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
        let mut reference = self.workspace().run_unpatched(self.shell(&gate.env, self.deadline)?, gate, 2)?;
        self.update_digests();
        // Without artifacts, a build may put what the test runs where the lab does not see it.
        let is_seen = !gate.artifacts.is_empty() || gate.build.is_empty() && self.manifest.setup.is_empty();
        let code = Vec::from_iter(reference.code.iter().map(|artifact| &artifact.code_hash));
        reference.inputs = reference.inputs.filter(|_| is_seen).map(|opened| format!("{opened} {code:?}"));
        if self.options.on_gpu() && reference.baseline.status == Status::Green && !gate.auto.is_empty() {
            self.workspace().try_screen(&self.shell(&gate.env, self.deadline)?, gate)?;
        }
        Ok(reference)
    }

    /// While the schemata are built, they are the real code with every switch off, and save two builds.
    fn control(&self, gate: &GateSpec, reference: &Reference, _: Option<&str>) -> Result<Baseline> {
        let schemata = self.workspace().schemata();
        if let Some(source) = &schemata {
            let ran =
                self.run_until(&Job { switch: Some(0), ..Job::new(gate, reference, source) }, Deadline::default())?;
            if let Some(case) = ran.case(Status::Green) {
                return Ok(Baseline::from_cases(vec![case.clone()]));
            }
        }
        let mut again = self.workspace().run_unpatched(self.shell(&gate.env, Deadline::default())?, gate, 1)?;
        if again.baseline.status != Status::Green && !again.code.is_empty() && again.code != reference.code {
            let why = "The unchanged source now builds to other code than at first: something outside the copy may keep a mutant.";
            again.baseline.note = Some(why.to_owned());
        }
        Ok(again.baseline)
    }

    fn run(&self, job: &Job<'_>) -> Result<Ran> {
        let (ran, mut workspace) = (self.run_until(job, self.deadline)?, self.workspace());
        if job.switch == Some(0) && ran.case(Status::Green).is_some() && workspace.is_screened(job.gate) {
            workspace.try_screen(&self.shell(&job.gate.env, self.deadline)?, job.gate)?;
        }
        Ok(ran)
    }
}
