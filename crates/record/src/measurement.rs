//! What one case measured, and the status that follows from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HeatMap, figure};

/// The result of a case or a baseline.
// Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Green,
    #[default]
    NotRun,
    Red,
}

/// Why a case is red.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The error is beyond the tolerance.
    Numeric,
    /// The output holds NaN or infinity.
    Nan,
    /// A guard band around a buffer was written to.
    Guard,
    /// The device or the process faulted.
    Fault,
    /// Threads raced, or the result depends on the order of blocks.
    Race,
    /// Memory was read before it was written.
    Uninit,
    /// The kernel did something that CUDA leaves undefined.
    Undefined,
    /// The time limit passed.
    Timeout,
    /// A kernel that had to run was not launched.
    NotLaunched,
    /// A test command exited with a failure.
    Exit,
}

/// An error, and how much of it is allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deviation {
    /// Null if it is NaN.
    #[serde(with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub error: Option<f64>,
    /// Zero for an exact comparison, null if none is known.
    #[serde(with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub tolerance: Option<f64>,
}

impl Deviation {
    pub fn new(error: f64, tolerance: impl Into<Option<f64>>) -> Self {
        Self { error: Some(error.abs()).filter(|x| !x.is_nan()), tolerance: tolerance.into().filter(|x| *x >= 0.0) }
    }

    /// Error ÷ tolerance. An exact comparison gives zero or infinity.
    pub fn ratio(&self) -> Option<f64> {
        let (error, tolerance) = (self.error?, self.tolerance?);
        Some(if error == 0.0 { 0.0 } else { error / tolerance.abs() }).filter(|x| !x.is_nan())
    }
}

/// The element of an output that is furthest from what was expected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Element {
    pub index: Vec<usize>,
    #[serde(with = "figure::value")]
    #[schemars(with = "figure::Value")]
    pub actual: f64,
    #[serde(with = "figure::value")]
    #[schemars(with = "figure::Value")]
    pub expected: f64,
}

/// One run of one case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Measurement {
    pub name: String,
    pub status: Status,
    pub reason: Option<Reason>,
    /// Error ÷ tolerance, the worst of the measures below.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub ratio: Option<f64>,
    /// By relative RMS.
    pub rms: Option<Deviation>,
    /// By the worst element.
    pub max: Option<Deviation>,
    /// By the error that a `lab.toml` test prints.
    pub metric: Option<Deviation>,
    pub worst: Option<Element>,
    pub heat_map: Option<HeatMap>,
    /// What happened, in words.
    pub detail: Option<String>,
    /// The known fault that explains a red case of an outside implementation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<String>,
    /// Why an outside implementation declined the case. It did not run, and decides nothing unless all are declined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined: Option<String>,
    #[serde(default)]
    pub seconds: f64,
}

impl Measurement {
    /// A numeric comparison. It is green only if every ratio is known and at most 1; with no measure it did not run.
    pub fn compared(
        name: impl Into<String>,
        rms: impl Into<Option<Deviation>>,
        max: impl Into<Option<Deviation>>,
    ) -> Self {
        let (rms, max) = (rms.into(), max.into());
        let ratio = rms.iter().chain(&max).map(|measure| measure.ratio().unwrap_or(f64::NAN)).reduce(worse);
        let overflowed = rms.iter().chain(&max).any(|measure| measure.error == Some(f64::INFINITY));
        let (status, reason, ratio) = match ratio {
            None => (Status::NotRun, None, None),
            Some(ratio) if ratio.is_nan() || overflowed => (Status::Red, Some(Reason::Nan), None),
            Some(ratio) if ratio <= 1.0 => (Status::Green, None, Some(ratio)),
            Some(ratio) => (Status::Red, Some(Reason::Numeric), Some(ratio)),
        };
        Self { name: name.into(), status, reason, ratio, rms, max, ..Self::default() }
    }

    /// A check with no figure, that held.
    pub fn green(name: impl Into<String>) -> Self {
        Self { name: name.into(), status: Status::Green, ..Self::default() }
    }

    pub fn red(name: impl Into<String>, reason: Reason, detail: impl Into<String>) -> Self {
        Self { status: Status::Red, reason: Some(reason), ..Self::not_run(name, detail) }
    }

    pub fn not_run(name: impl Into<String>, why: impl Into<String>) -> Self {
        Self { name: name.into(), detail: Some(why.into()), ..Self::default() }
    }

    pub fn declined(name: impl Into<String>, reason: &str) -> Self {
        Self { declined: Some(reason.to_owned()), ..Self::not_run(name, format!("declined: {reason}")) }
    }

    /// Adds the error that a test printed. The status stays what the test's exit code made it.
    pub fn with_metric(self, metric: Deviation) -> Self {
        Self { metric: Some(metric), ratio: metric.ratio(), ..self }
    }

    /// The case that decides for them all: the first red one, else one that did not run, else the largest ratio.
    /// A declined case comes last.
    pub fn deciding<'a>(cases: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let rank = |case: &Self| {
            let size = case.ratio.or(case.metric.and_then(|metric| metric.error));
            (case.declined.is_none(), case.status, size.filter(|_| case.status == Status::Green))
        };
        cases.into_iter().reduce(|worst, case| if rank(case) > rank(worst) { case } else { worst })
    }
}

/// The larger of two ratios. Unlike `f64::max`, it keeps NaN.
pub(crate) fn worse(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) }
}
