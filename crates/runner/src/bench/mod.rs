//! A bench runs one gate on one version of the source. There is one for a user's commands and one for workers.

mod artifacts;
mod commands;
mod environment;
mod heard;
mod sweep;
mod test_output;
mod workers;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use exl3_mutants::{Gate, Mutant, Patched, Source};
use exl3_record::{Baseline, Seen};

pub(crate) use self::commands::Commands;
pub(crate) use self::sweep::{Alone, Found, Round, Sweep};
pub(crate) use self::workers::Workers;
use crate::protocol::Kernel;

/// How long a build, a baseline or a compiler may take unless `lab.toml` says otherwise.
const LONG_ENOUGH: Duration = Duration::from_secs(3600);

/// A baseline, and what mutants are held against.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reference {
    pub baseline: Baseline,
    /// The launched kernels, or the artifacts.
    pub code: BTreeSet<Kernel>,
    /// The longest that a case or a command took.
    pub slowest: Duration,
    pub leaves_children: bool,
}

/// What was seen of one mutant.
#[derive(Debug)]
pub(crate) struct Trial {
    pub seen: Seen,
    pub note: Option<String>,
    pub log: String,
    pub settled_on_cpu: bool,
}

impl Trial {
    pub fn new(seen: Seen, note: impl Into<Option<String>>) -> Self {
        Self { seen, note: note.into(), log: String::new(), settled_on_cpu: false }
    }
}

pub(crate) trait Bench: Sync {
    /// The unpatched source.
    fn source(&self) -> &dyn Source;

    /// How many baselines and trials may run at once.
    fn jobs(&self) -> usize;

    /// Whether a red result might as well come from a broken machine, until a later green one rules that out.
    fn reds_need_confirming(&self) -> bool;

    /// Why this bench will not run the mutant on its device.
    fn refusal(&self, mutant: &Mutant) -> Option<&'static str>;

    fn baseline(&self, gate: &Gate) -> Result<Reference>;

    fn trial(&self, gate: &Gate, reference: &Reference, mutant: &Mutant, patched: &Patched) -> Result<Trial>;

    /// Runs the unpatched source again: at least the named case, or else all. It does not heed `--max-time`.
    fn recheck(&self, gate: &Gate, reference: &Reference, case: Option<&str>) -> Result<Baseline>;
}
