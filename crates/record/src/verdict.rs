//! From outcomes to the exit code.

use crate::{GateResult, Mutant, Outcome, Reach, Run, Scope, State, Status, Tally};

/// Ordered from best to worst; where several apply, the worst wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Baselines are green, and every mutant is caught, equivalent or waived.
    Pass,
    /// A mutant was missed or uncovered, or a gate in a matrix has none, or only tests reach a function.
    Blind,
    /// A mutant is stale, unviable, not built or not run, or none was tried, or the run did not reach its end.
    Incomplete,
    /// A baseline or a harmless rewrite is red, or a baseline did not run.
    Red,
    /// Nothing was selected.
    Empty,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Empty => 1,
            Self::Blind => 2,
            Self::Red => 4,
            Self::Incomplete => 5,
        }
    }
}

impl Mutant {
    pub fn verdict(&self) -> Verdict {
        match self.outcome {
            Outcome::Caught | Outcome::Waived | Outcome::Harmless | Outcome::Equivalent => Verdict::Pass,
            Outcome::Missed | Outcome::Uncovered => Verdict::Blind,
            Outcome::FalseAlarm => Verdict::Red,
            // An operator cannot know what compiles, so this is nobody's mistake.
            Outcome::Unviable if self.is_automatic() => Verdict::Pass,
            Outcome::NotRun if self.is_left_out() => Verdict::Pass,
            Outcome::Unviable | Outcome::Stale | Outcome::NotBuilt | Outcome::NotRun => Verdict::Incomplete,
        }
    }
}

impl GateResult {
    /// The gate's own verdict, whether or not it [counts](GateResult::counts) in the run's.
    pub fn verdict(&self) -> Verdict {
        let own = match self.baseline.status {
            Status::Red | Status::NotRun => Verdict::Red,
            Status::Green if self.lacks_mutants() => Verdict::Blind,
            Status::Green => Verdict::Pass,
        };
        self.mutants.iter().map(Mutant::verdict).fold(own, Verdict::max)
    }
}

impl Run {
    pub fn verdict(&self) -> Verdict {
        let own = match self.state {
            State::Stopped | State::Running => Verdict::Incomplete,
            // A shard may be empty, when there are more shards than mutants.
            State::Finished if self.gates.is_empty() && self.shard.is_none() && !self.untouched => Verdict::Empty,
            State::Finished if self.functions.iter().any(Reach::fails) => Verdict::Blind,
            State::Finished => Verdict::Pass,
        };
        match self.gates.iter().filter(|gate| gate.counts()).map(GateResult::verdict).fold(own, Verdict::max) {
            Verdict::Pass if self.untried().is_some() => Verdict::Incomplete,
            verdict => verdict,
        }
    }

    /// The mutants that were asked for, if not one of them was tried; or the automatic ones, if none of those was.
    /// A shard is judged once it is merged.
    pub fn untried(&self) -> Option<Tally> {
        let mutants = self.distinct_mutants();
        let (all, automatic) =
            (Tally::of(mutants.clone()), Tally::of(mutants.into_iter().filter(|it| it.is_automatic())));
        let is_untried = |tally: &Tally| !tally.outcomes.keys().any(|outcome| outcome.was_tried());
        let asks_for_mutants = !all.outcomes.is_empty() || self.gates.iter().any(|gate| gate.scope == Scope::Matrix);
        match () {
            () if self.shard.is_some() => None,
            () if asks_for_mutants && is_untried(&all) => Some(all),
            () => (automatic.count(Outcome::Unviable) > 0 && is_untried(&automatic)).then_some(automatic),
        }
    }
}
