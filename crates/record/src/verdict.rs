//! From outcomes to the exit code.

use crate::{Gate, Mutant, Outcome, Run, State, Status};

/// Ordered from best to worst; where several apply, the worst wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Baselines are green, and every mutant is caught, equivalent or waived.
    Pass,
    /// A mutant was missed or uncovered, or a gate in a matrix has none.
    Blind,
    /// A mutant is stale, unviable, not built or not run, or the run did not reach its end.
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

impl Gate {
    /// The gate's own verdict, whether or not it [counts](Gate::counts) in the run's.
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
            State::Finished if self.gates.is_empty() && self.shard.is_none() => Verdict::Empty,
            State::Finished => Verdict::Pass,
        };
        self.gates.iter().filter(|gate| gate.counts()).map(Gate::verdict).fold(own, Verdict::max)
    }
}
