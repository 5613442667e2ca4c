//! How many of the automatic mutants the gates catch.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mutant, Outcome, Reason, Run};

/// Mutants, counted by outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Caught ÷ caught, missed or uncovered. Null if there are none of those.
    pub share: Option<f64>,
}

impl Tally {
    pub fn of<'a>(mutants: impl IntoIterator<Item = &'a Mutant>) -> Self {
        let mut tally = Self::default();
        for mutant in mutants {
            *tally.outcomes.entry(mutant.outcome).or_default() += 1;
        }
        tally.share = (tally.judged() > 0).then(|| tally.count(Outcome::Caught) as f64 / tally.judged() as f64);
        tally
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }

    /// How many are faults that a gate had its chance to catch, and that no waiver excuses.
    pub fn judged(&self) -> usize {
        [Outcome::Caught, Outcome::Missed, Outcome::Uncovered].map(|o| self.count(o)).iter().sum()
    }
}

/// The automatic mutants of the gates that count, each once, with its worst outcome on any device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub all: Tally,
    /// Those that ran to their end without a fault, which only the numbers can catch.
    pub without_fault: Tally,
    pub by_operator: BTreeMap<String, Tally>,
    /// How many were caught, for each reason.
    pub by_reason: BTreeMap<Reason, usize>,
}

impl Score {
    /// `None` if the run has no automatic mutants.
    pub fn of(run: &Run) -> Option<Self> {
        let automatic: Vec<_> = run.distinct_mutants().into_iter().filter(|mutant| mutant.is_automatic()).collect();
        let mut by_operator = BTreeMap::<_, Vec<_>>::new();
        let mut by_reason = BTreeMap::new();
        for &mutant in &automatic {
            by_operator.entry(mutant.operator.clone().unwrap_or_default()).or_default().push(mutant);
            if let Some(reason) = mutant.reason {
                *by_reason.entry(reason).or_default() += 1;
            }
        }
        (!automatic.is_empty()).then(|| Self {
            all: Tally::of(automatic.iter().copied()),
            without_fault: Tally::of(automatic.iter().copied().filter(|mutant| ran_without_fault(mutant))),
            by_operator: by_operator.into_iter().map(|(operator, mutants)| (operator, Tally::of(mutants))).collect(),
            by_reason,
        })
    }
}

fn ran_without_fault(mutant: &Mutant) -> bool {
    match mutant.outcome {
        Outcome::Caught => matches!(mutant.reason, Some(Reason::Numeric | Reason::Nan | Reason::Exit)),
        Outcome::Waived => mutant.case.is_some(),
        outcome => outcome == Outcome::Missed,
    }
}
