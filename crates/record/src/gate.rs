//! A gate's record: its baseline and its mutants.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Device, Measurement, Mutant, Reason, Status, figure};

/// The upper end of the search for a floor, which stands for "this or more".
pub const FLOOR_LIMIT: f64 = 1000.0;

/// How a gate came to be run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// Asked for by name: it counts even if it is a control, and needs no mutant.
    #[default]
    Gate,
    /// Part of a matrix: it needs a mutant, and does not count if it is a control.
    Matrix,
}

/// A gate's run on the unchanged source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    pub status: Status,
    pub reason: Option<Reason>,
    /// The largest ratio among the cases.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub ratio: Option<f64>,
    #[serde(default)]
    pub cases: Vec<Measurement>,
    /// How many cases the options of `lab cases` left out, by the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, usize>,
    /// The kernels that it launched.
    #[serde(default)]
    pub kernels: Vec<String>,
    /// The test cases that passed, where the test writes JUnit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub test_cases: Vec<String>,
    /// An explanation of the status.
    pub note: Option<String>,
    /// The output of its build and its run.
    #[serde(default)]
    pub log: String,
}

impl Baseline {
    /// Red if any case is red, and green only if there are cases and all are green.
    pub fn from_cases(cases: Vec<Measurement>) -> Self {
        let deciding = Measurement::deciding(&cases);
        let status = deciding.map_or(Status::NotRun, |case| case.status);
        let reason = deciding.and_then(|case| case.reason);
        // A green case's ratio beside a red status would mislead.
        let ratio = cases.iter().filter(|case| case.status == status).filter_map(|case| case.ratio).reduce(f64::max);
        Self { status, reason, ratio, cases, ..Self::default() }
    }

    pub fn not_run(why: impl Into<String>) -> Self {
        Self { note: Some(why.into()), ..Self::default() }
    }
}

/// One gate on one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Gate")]
pub struct GateResult {
    pub name: String,
    /// What it compares.
    pub about: Option<String>,
    /// Where it ran, in a record that merges several devices. Null means the run's device.
    pub device: Option<Device>,
    #[serde(default)]
    pub scope: Scope,
    /// It is known to be blind, and kept for comparison.
    #[serde(default)]
    pub control: bool,
    /// Why it cannot run on this device. It then does not count in the verdict.
    pub left_out: Option<String>,
    pub baseline: Baseline,
    /// The smallest relative error that turns it red. 1000 means that or more.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub floor: Option<f64>,
    /// The largest headroom among its missed mutants.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub headroom: Option<f64>,
    /// For a `lab.toml` gate with a metric: a tolerance that separates the baseline from every mutant, if one does.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub suggested_tolerance: Option<f64>,
    /// How many mutants it has, harmless rewrites apart, before a shard or a diff selects among them.
    #[serde(default)]
    pub mutants_available: usize,
    pub mutants: Vec<Mutant>,
}

impl GateResult {
    /// A gate that has not run yet.
    pub fn new(name: impl Into<String>, scope: Scope) -> Self {
        Self { name: name.into(), scope, ..Self::default() }
    }

    /// Whether it bears on the run's verdict.
    pub fn counts(&self) -> bool {
        !(self.control && self.scope == Scope::Matrix) && self.left_out.is_none()
    }

    /// Whether it is in a matrix with nothing that could show it able to fail.
    pub fn lacks_mutants(&self) -> bool {
        self.scope == Scope::Matrix && self.mutants_available == 0 && self.mutants.iter().all(|mutant| mutant.harmless)
    }
}
