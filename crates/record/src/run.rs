//! The record of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GateResult, Mutant, Reach, SCHEMA_VERSION, Score, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceKind {
    Cpu,
    Cuda,
}

/// What ran the kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub kind: DeviceKind,
    pub name: String,
    /// Such as `sm_110` or `x86_64`.
    pub arch: Option<String>,
}

impl Device {
    /// Of `lab judge`, whose files do not say what computed them.
    pub fn files() -> Self {
        Self { kind: DeviceKind::Cpu, name: "outputs in files".to_owned(), arch: None }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.arch {
            Some(arch) => write!(f, "{} ({}, {arch})", self.kind, self.name),
            None => write!(f, "{} ({})", self.kind, self.name),
        }
    }
}

/// One part of a matrix that was split with `--shard`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Counts from 0.
    pub index: usize,
    pub count: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split_once('/')
            .and_then(|(index, count)| Some(Self { index: index.parse().ok()?, count: count.parse().ok()? }))
            .filter(|shard| shard.index < shard.count)
            .ok_or_else(|| "a shard is K/N, with K from 0 to N - 1".into())
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// How many of the selected automatic mutants `--sample` took, before any split into shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub taken: usize,
    pub of: usize,
}

/// A log, diff or JSON file at the top of a project, which may be source or only some command's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SideFile {
    pub digest: String,
    /// A command of the project has opened it, so it is source.
    pub is_read: bool,
}

/// Whether the run reached its end.
// Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Finished,
    /// It stopped cleanly before its end, at `--max-time` or on Ctrl-C.
    Stopped,
    /// It is still going, or was killed.
    Running,
}

/// Source that was left without automatic mutants or without a mark, or a store that was not doubled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub site: Site,
    pub why: String,
}

/// Where a function is defined. Lines count from 1, both ends included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionLines {
    pub name: String,
    pub line: usize,
    pub end_line: usize,
}

/// A run of EXL3 Lab, or several merged. JSON has no infinity, so the largest double stands for it in figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "run.json")]
pub struct Run {
    /// The version of this format.
    #[schemars(extend("const" = SCHEMA_VERSION))]
    pub schema: u32,
    /// The version of the lab that wrote it.
    #[serde(default)]
    pub lab_version: String,
    /// The verdict, as the lab's exit code.
    #[serde(default)]
    pub exit_code: u8,
    #[serde(default)]
    pub state: State,
    /// The command that was run. Null in a merged record.
    pub command: Option<String>,
    /// The name of a `lab.toml` project. Null for the built-in gates.
    pub project: Option<String>,
    /// In a record that merges several devices, the first of them; each gate then names its own.
    pub device: Device,
    /// It ends in `-dirty` if there were uncommitted edits. In a merged record, each run's, joined by ` + `.
    pub commit: Option<String>,
    /// A digest of the source under test, the same on every device. Only runs that agree on it are merged.
    #[serde(default)]
    pub source_digest: String,
    /// By name. They are not in `source_digest`; only runs that agree on those that any of them read are merged.
    #[serde(default)]
    pub side_files: BTreeMap<String, SideFile>,
    #[serde(default)]
    pub seed: u64,
    pub shard: Option<Shard>,
    /// In a shard, a digest of all that was selected before the split. Only shards that agree on it are merged.
    pub selection_digest: Option<String>,
    /// `--in-diff` found that the change touches no gate or mutant, so an empty run passes.
    #[serde(default)]
    pub untouched: bool,
    /// Null unless some of the selected automatic mutants were passed over.
    pub sample: Option<Sample>,
    /// When it began, in seconds since 1970 UTC.
    #[serde(default)]
    pub started: u64,
    /// How long it took. In a merged record, the sum.
    #[serde(default)]
    pub seconds: f64,
    /// Of the automatic mutants. Null if there are none.
    pub score: Option<Score>,
    /// One entry for each gate and device.
    pub gates: Vec<GateResult>,
    /// What `lab reach` found. Empty in any other run.
    #[serde(default)]
    pub functions: Vec<Reach>,
    #[serde(default)]
    pub skipped: Vec<Skipped>,
    /// The text of the mutated files, by the names that sites use.
    #[serde(default)]
    pub sources: BTreeMap<String, String>,
    /// The functions in those files, outer ones before those in them.
    #[serde(default)]
    pub source_functions: BTreeMap<String, Vec<FunctionLines>>,
}

impl Run {
    /// A run that has just begun. It cannot pass until its state is set to [`State::Finished`].
    pub fn new(device: Device, source_digest: impl Into<String>) -> Self {
        Self {
            schema: SCHEMA_VERSION,
            lab_version: env!("CARGO_PKG_VERSION").into(),
            exit_code: 0,
            state: State::Running,
            command: None,
            project: None,
            device,
            commit: None,
            source_digest: source_digest.into(),
            side_files: BTreeMap::new(),
            seed: 0,
            shard: None,
            selection_digest: None,
            untouched: false,
            sample: None,
            started: 0,
            seconds: 0.0,
            score: None,
            gates: Vec::new(),
            functions: Vec::new(),
            skipped: Vec::new(),
            sources: BTreeMap::new(),
            source_functions: BTreeMap::new(),
        }
    }

    /// The innermost function that holds the site.
    pub fn function_at(&self, site: &Site) -> Option<&str> {
        let mut functions = self.source_functions.get(&site.file)?.iter();
        functions.rfind(|it| (it.line..=it.end_line).contains(&site.line)).map(|it| it.name.as_str())
    }

    pub fn device_of<'a>(&'a self, gate: &'a GateResult) -> &'a Device {
        gate.device.as_ref().unwrap_or(&self.device)
    }

    /// Every device, once, the run's own first.
    pub fn devices(&self) -> Vec<&Device> {
        let mut devices = vec![&self.device];
        for device in self.gates.iter().filter_map(|gate| gate.device.as_ref()) {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
        devices
    }

    pub fn mutants(&self) -> impl Iterator<Item = (&GateResult, &Mutant)> {
        self.gates.iter().flat_map(|gate| gate.mutants.iter().map(move |mutant| (gate, mutant)))
    }

    /// Each mutant of the gates that count, once, in its worst entry on any gate and device that could run it.
    pub fn distinct_mutants(&self) -> Vec<&Mutant> {
        let rank = |mutant: &Mutant| (mutant.verdict(), !mutant.is_left_out(), mutant.outcome);
        let mut worst = BTreeMap::new();
        for (_, mutant) in self.mutants().filter(|(gate, _)| gate.counts()) {
            let known: &mut &Mutant = worst.entry(&mutant.name).or_insert(mutant);
            *known = std::cmp::max_by_key(mutant, *known, |mutant| rank(mutant));
        }
        worst.into_values().collect()
    }

    /// This run with its derived fields filled in: exit code, score, headrooms and suggested tolerances.
    /// Writing, reading and merging all do this, so nobody else need set them.
    pub fn concluded(mut self) -> Self {
        self.gates.iter_mut().for_each(GateResult::record_headroom);
        self.score = Score::of(&self);
        self.exit_code = self.verdict().exit_code();
        self
    }
}
