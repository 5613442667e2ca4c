//! An executor runs one gate on one version of the source, and says what it saw. The scheduler draws the conclusions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use exl3_mutants::auto::Runtime;
use exl3_mutants::marks::Board;
use exl3_mutants::{GateSpec, InnerPath, Patched, SourceFiles};
use exl3_record::{Baseline, Measurement, Seen, SideFile, Status};

use crate::Simulated;
use crate::protocol::{CodeHash, Reached};

/// How long a build or a baseline may take unless `lab.toml` says otherwise.
pub(crate) const LONG_ENOUGH: Duration = Duration::from_secs(3600);

pub(crate) trait Executor: Sync {
    /// The unpatched source.
    fn source(&self) -> &dyn SourceFiles;

    /// The files in which a changed constant's uses are looked for.
    fn files(&self) -> Option<Vec<InnerPath>>;

    fn digests(&self) -> Digests;

    /// How many runs may go on at once.
    fn jobs(&self) -> usize;

    /// A folder that the code under test can write to, and that no run clears.
    fn marks_folder(&self) -> PathBuf;

    /// Where the code under test leaves its marks, unless it runs on the cpu device.
    fn board(&self) -> Option<Board> {
        None
    }

    /// How it runs a source that holds many mutants behind switches, if it can.
    fn runtime(&self) -> Option<Runtime>;

    /// On a GPU, the same gates on the cpu device, where a mutant may hang or fault without harm.
    fn screen(&self) -> Option<&dyn Executor>;

    fn baseline(&self, gate: &GateSpec) -> Result<Reference>;

    /// Runs the unpatched source again: at least the named case, or else all. It does not heed `--max-time`.
    fn control(&self, gate: &GateSpec, reference: &Reference, case: Option<&str>) -> Result<Baseline>;

    /// Builds the job's source, unless that is already built, and runs it up to the first red case.
    fn run(&self, job: &Job<'_>) -> Result<Ran>;
}

/// What tells one source from another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Digests {
    /// The same on every machine.
    pub shared: String,
    /// Of everything here that a result depends on, but for the side files.
    pub whole: String,
    pub side_files: BTreeMap<String, SideFile>,
    /// Of the variables that the source names.
    pub variables: String,
}

/// A baseline, and what mutants are held against.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reference {
    pub baseline: Baseline,
    /// Of the launched kernels, or of the artifacts.
    pub code: BTreeSet<CodeHash>,
    /// The longest that a case or a command took.
    pub slowest: Duration,
    /// `None` unless it ran CUDA under `lab exec`.
    pub simulated: Option<Simulated>,
    /// A digest of the built code and of all that the test opened, if nothing else in the project bears on it.
    pub inputs: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Job<'a> {
    pub gate: &'a GateSpec,
    pub reference: &'a Reference,
    pub source: &'a Patched,
    /// For a source with switches: the mutant to switch on. 0 is none, and gathers marks.
    pub switch: Option<u16>,
    /// `None` is the whole gate, in its own order.
    pub cases: Option<Vec<String>>,
    /// Cases of a built-in gate to run ahead of the others.
    pub try_first: &'a [String],
    /// The processor time after which a case is taken to hang.
    pub processor_seconds: Option<f64>,
    /// It gets a GPU to itself.
    pub may_fault: bool,
    /// It may do anything, so a `lab.toml` tries it under the simulator before a GPU gets it.
    pub is_screened: bool,
    /// It counts even if all the code that runs is the baseline's.
    pub is_unlaunched: bool,
}

impl<'a> Job<'a> {
    pub fn new(gate: &'a GateSpec, reference: &'a Reference, source: &'a Patched) -> Self {
        Self {
            gate,
            reference,
            source,
            switch: None,
            cases: None,
            try_first: &[],
            processor_seconds: None,
            may_fault: false,
            is_screened: false,
            is_unlaunched: false,
        }
    }
}

/// What one job showed.
#[derive(Debug)]
pub(crate) struct Ran {
    pub seen: Seen,
    pub note: Option<String>,
    pub log: String,
    /// Something other than the source may have decided it.
    pub is_doubtful: bool,
    pub uptake: Uptake,
    /// With switch 0, by case.
    pub marks: HashMap<String, Reached>,
    /// Those that the build left, as a code generator does. They may bear on any gate.
    pub build_marks: Vec<u16>,
    /// The test cases that failed, going by JUnit.
    pub failed_cases: Vec<String>,
    /// It hung or faulted under the simulator, and the GPU never got it.
    pub is_screened_out: bool,
}

/// What the executor saw for itself of how far the changed files got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Uptake {
    /// Neither the build nor the test opened them.
    Unopened,
    /// The build read them, and the test opened nothing that the build wrote.
    ReadByBuild,
    /// The test opened them, or something made from them that may not load.
    Opened,
    /// The build compiled and linked them, and the test opened the result.
    Linked,
    /// Their code was loaded and launched.
    Launched,
}

impl Ran {
    pub fn new(seen: Seen, note: impl Into<Option<String>>) -> Self {
        Self {
            seen,
            note: note.into(),
            log: String::new(),
            is_doubtful: false,
            uptake: Uptake::Unopened,
            marks: HashMap::new(),
            build_marks: Vec::new(),
            failed_cases: Vec::new(),
            is_screened_out: false,
        }
    }

    /// The same run, understood otherwise.
    pub fn recast(self, seen: Seen, note: impl Into<String>) -> Self {
        Self { seen, note: Some(note.into()), ..self }
    }

    /// The deciding case, if it has this status.
    pub fn case(&self, status: Status) -> Option<&Measurement> {
        let Seen::Ran(case) = &self.seen else { return None };
        (case.status == status).then_some(case)
    }

    /// Whether it would settle the mutant, whatever other cases say.
    pub fn is_failure(&self) -> bool {
        self.seen == Seen::BuildFailed || self.case(Status::Red).is_some()
    }
}
