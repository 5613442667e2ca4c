//! What would make a test catch a mutant that got past it.

use crate::{GateResult, Measurement, Mutant, Outcome, Separation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advice {
    /// Nothing executes it.
    AddACase,
    /// The test printed an error beyond its tolerance, and still exited 0.
    FailOnTheError,
    RejectNan,
    TightenTo(f64),
    /// The test measures an error, and no tolerance tells the mutant's from the baseline's.
    MoveTheComparison,
    /// The code ran, and that is all that is known.
    CheckItsResult,
}

impl GateResult {
    /// `None` unless the mutant is missed or uncovered.
    pub fn advice(&self, mutant: &Mutant) -> Option<Advice> {
        let error = |case: &Measurement| case.metric.map(|metric| metric.error);
        let printed = mutant.case.as_ref().and_then(error);
        let usual = self.baseline.cases.iter().filter_map(error).flatten().fold(0.0, f64::max);
        let has_not_risen = printed.flatten().is_none_or(|error| error <= usual);
        let has_vanished = printed == Some(None) || (printed == Some(Some(0.0)) && usual > 0.0);
        Some(match mutant.outcome {
            Outcome::Uncovered => Advice::AddACase,
            Outcome::Missed if mutant.ratio.is_some_and(|ratio| ratio > 1.0) => Advice::FailOnTheError,
            Outcome::Missed if has_vanished || (has_not_risen && brings_in_nan(&mutant.diff)) => Advice::RejectNan,
            Outcome::Missed => match self.separation_from([mutant]) {
                Some(Separation::At(tolerance)) => Advice::TightenTo(tolerance),
                Some(Separation::Impossible) if printed.is_some() => Advice::MoveTheComparison,
                _ => Advice::CheckItsResult,
            },
            _ => return None,
        })
    }
}

fn brings_in_nan(diff: &str) -> bool {
    let is_nan = |word: &&str| word.eq_ignore_ascii_case("nan") || *word == "nanf";
    let count = |mark: char| {
        let lines = diff.lines().skip(2).filter(|line| line.starts_with(mark));
        lines.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric())).filter(is_nan).count()
    };
    count('+') > count('-')
}
