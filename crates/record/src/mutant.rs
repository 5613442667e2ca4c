//! A mutant's record, and the outcome that follows from what was seen of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Measurement, Reason, Status, figure};

/// What became of a mutant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It turned a green gate red.
    Caught,
    /// The gate executed it, and stayed green.
    Missed,
    /// No case executes its site.
    Uncovered,
    /// Missed or uncovered, and excused by a waiver.
    Waived,
    /// A harmless rewrite that rightly stayed green.
    Harmless,
    /// A harmless rewrite that turned the gate red.
    FalseAlarm,
    /// It did not compile.
    Unviable,
    /// Its patch did not match.
    Stale,
    /// It did not run, or its baseline is not green.
    #[default]
    NotRun,
    /// An automatic mutant whose compiled code is unchanged.
    Equivalent,
    /// The gate does not use the changed file, or a named mutant's compiled code is unchanged.
    NotBuilt,
}

impl Outcome {
    /// Of one mutant's outcomes under several gates or cases, the highest stands: it is caught if any catches it, and
    /// has got past only if all had their chance.
    pub fn precedence(self) -> u8 {
        match self {
            Self::Caught | Self::FalseAlarm => 6,
            Self::Stale | Self::Unviable => 5,
            Self::NotRun => 4,
            Self::Missed | Self::Waived | Self::Harmless => 3,
            Self::Uncovered => 2,
            Self::NotBuilt => 1,
            Self::Equivalent => 0,
        }
    }

    /// Whether a gate was run with the mutant in it.
    pub fn was_tried(self) -> bool {
        matches!(self, Self::Caught | Self::Missed | Self::Uncovered | Self::Waived | Self::Harmless | Self::FalseAlarm)
    }
}

/// How far a mutant got.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    /// The patch did not match as often as it says.
    NoMatch,
    BuildFailed,
    /// It built, and the compiled code is the baseline's.
    SameCode,
    /// The gate does not use the files that it changes.
    Unused,
    /// The code differs, but no case executes the site.
    Unreached,
    /// It ran; this is its [deciding case](Measurement::deciding).
    Ran(Box<Measurement>),
    NotRun,
}

/// Lines of a source file, counted from 1, both ends included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub file: String,
    pub line: usize,
    pub end_line: usize,
}

/// One mutant under one gate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mutant {
    pub name: String,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// Error ÷ tolerance in `case`.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub ratio: Option<f64>,
    /// For a missed mutant: the tolerance ÷ how far the error moved.
    #[serde(default, with = "figure::optional")]
    #[schemars(with = "Option<f64>")]
    pub headroom: Option<f64>,
    /// The case that caught it, or else the one that came closest.
    pub case: Option<Measurement>,
    /// The test cases that it made fail, where the test writes JUnit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caught_by: Vec<String>,
    /// What it imitates.
    pub about: Option<String>,
    /// Its fault class.
    pub class: Option<String>,
    /// The operator that made an automatic mutant. Null for a named one.
    pub operator: Option<String>,
    /// It is a rewrite that must stay green.
    #[serde(default)]
    pub harmless: bool,
    /// Why this device cannot expose it. Such a mutant is not run, and does not count in the verdict.
    pub left_out: Option<String>,
    /// It hangs or faults on the cpu device, and was not launched on the GPU.
    #[serde(default)]
    pub settled_on_cpu: bool,
    /// The reason given in its waiver.
    pub waiver: Option<String>,
    /// An explanation of the outcome.
    pub note: Option<String>,
    /// The lines that it changes.
    #[serde(default)]
    pub sites: Vec<Site>,
    /// A unified diff.
    #[serde(default)]
    pub diff: String,
    /// The output of its build and its run.
    #[serde(default)]
    pub log: String,
    /// The shell command that repeats it.
    #[serde(default)]
    pub command: String,
    #[serde(default)]
    pub seconds: f64,
}

impl Mutant {
    /// A mutant that has not run yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn is_automatic(&self) -> bool {
        self.operator.is_some()
    }

    pub fn is_left_out(&self) -> bool {
        self.outcome == Outcome::NotRun && self.left_out.is_some()
    }

    /// Sets the outcome, reason, ratio and case. Set `operator`, `harmless` and `waiver` first: they bear on it.
    pub fn judge(&mut self, baseline: Status, seen: Seen) {
        self.outcome = self.outcome_of(baseline, &seen);
        self.case = match seen {
            Seen::Ran(case) if baseline == Status::Green => Some(*case),
            _ => None,
        };
        self.caught_by.clear();
        self.reason = self.case.as_ref().and_then(|case| case.reason);
        self.ratio = self.case.as_ref().and_then(|case| case.ratio);
    }

    pub fn outcome_of(&self, baseline: Status, seen: &Seen) -> Outcome {
        let unless_waived = |outcome| if self.waiver.is_some() { Outcome::Waived } else { outcome };
        match seen {
            Seen::NoMatch => Outcome::Stale,
            // Beside a baseline that is not green, a failure says nothing of the mutant.
            _ if baseline != Status::Green => Outcome::NotRun,
            Seen::NotRun => Outcome::NotRun,
            Seen::BuildFailed => Outcome::Unviable,
            Seen::SameCode if self.is_automatic() => Outcome::Equivalent,
            Seen::SameCode | Seen::Unused => Outcome::NotBuilt,
            Seen::Unreached => unless_waived(Outcome::Uncovered),
            Seen::Ran(case) => match (case.status, self.harmless) {
                (Status::NotRun, _) => Outcome::NotRun,
                (Status::Red, false) => Outcome::Caught,
                (Status::Red, true) => Outcome::FalseAlarm,
                (Status::Green, false) => unless_waived(Outcome::Missed),
                (Status::Green, true) => Outcome::Harmless,
            },
        }
    }
}
