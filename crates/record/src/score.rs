//! How many of the automatic mutants the gates catch.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mutant, Outcome, Reason, Run};

/// Mutants, counted by outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub outcomes: BTreeMap<Outcome, usize>,
    /// Caught or waived ÷ caught, waived, missed or uncovered. Null if there are none of those.
    pub share: Option<f64>,
}

impl Tally {
    pub fn of<'a>(mutants: impl IntoIterator<Item = &'a Mutant>) -> Self {
        let mut tally = Self::default();
        for mutant in mutants {
            *tally.outcomes.entry(mutant.outcome).or_default() += 1;
        }
        let settled = tally.count(Outcome::Caught) + tally.count(Outcome::Waived);
        tally.share = (tally.judged() > 0).then(|| settled as f64 / tally.judged() as f64);
        tally
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }

    /// How many are faults that a gate had its chance to catch.
    pub fn judged(&self) -> usize {
        [Outcome::Caught, Outcome::Waived, Outcome::Missed, Outcome::Uncovered].map(|o| self.count(o)).iter().sum()
    }
}

/// The automatic mutants of the gates that count. One that ran under several gates of a device counts once, with
/// its best outcome.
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
        let mut best = std::collections::HashMap::new();
        for (gate, mutant) in run.mutants().filter(|(gate, mutant)| gate.counts() && mutant.is_automatic()) {
            let known: &mut &Mutant = best.entry((run.device_of(gate), &mutant.name)).or_insert(mutant);
            *known = std::cmp::min_by_key(*known, mutant, |mutant| mutant.outcome);
        }
        let mut by_operator = BTreeMap::<_, Vec<_>>::new();
        let mut by_reason = BTreeMap::new();
        for &mutant in best.values() {
            by_operator.entry(mutant.operator.clone().unwrap_or_default()).or_default().push(mutant);
            if let Some(reason) = mutant.reason {
                *by_reason.entry(reason).or_default() += 1;
            }
        }
        (!best.is_empty()).then(|| Self {
            all: Tally::of(best.values().copied()),
            without_fault: Tally::of(best.values().copied().filter(|mutant| ran_without_fault(mutant))),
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
