//! Why a mutant was missed, and which tolerance would have caught it.

use crate::{Deviation, GateResult, Measurement, Mutant, Outcome};

/// A tolerance with less room than this between the baseline and a mutant would be a flaky one.
const LEAST_GAP: f64 = 2.0;

/// How far a missed mutant moved the error, beside what the gate allows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Headroom {
    pub moved: f64,
    /// The tolerance ÷ `moved`, if the tolerance is known and the error moved at all.
    pub factor: Option<f64>,
}

/// Whether another tolerance would tell a `lab.toml` gate's baseline from its mutants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separation {
    At(f64),
    /// None would: the comparison has to move.
    Impossible,
}

impl GateResult {
    /// For a missed mutant, by the measure that came closest to catching it.
    pub fn headroom_of(&self, mutant: &Mutant) -> Option<Headroom> {
        let case = mutant.case.as_ref().filter(|_| mutant.outcome == Outcome::Missed)?;
        let cases = &self.baseline.cases;
        let baseline = cases.iter().find(|other| other.name == case.name).or(Measurement::deciding(cases))?;
        let headroom = |before: Option<Deviation>, after: Option<Deviation>| {
            let moved = (after?.error? - before?.error?).abs();
            Some(Headroom { moved, factor: after?.tolerance.filter(|_| moved > 0.0).map(|allowed| allowed / moved) })
        };
        [headroom(baseline.metric, case.metric), headroom(baseline.max, case.max), headroom(baseline.rms, case.rms)]
            .into_iter()
            .flatten()
            .min_by(|a, b| a.factor.unwrap_or(f64::INFINITY).total_cmp(&b.factor.unwrap_or(f64::INFINITY)))
    }

    /// `None` unless the baseline and some mutant have a metric.
    pub fn separation(&self) -> Option<Separation> {
        self.separation_from(&self.mutants)
    }

    pub(crate) fn separation_from<'a>(&self, mutants: impl IntoIterator<Item = &'a Mutant>) -> Option<Separation> {
        let printed = |case: &Measurement| case.metric?.error;
        let rewrites = self.mutants.iter().filter(|it| matches!(it.outcome, Outcome::Harmless | Outcome::FalseAlarm));
        let usual = self.baseline.cases.iter().filter_map(printed).reduce(f64::max)?;
        let allowed = rewrites.flat_map(|rewrite| &rewrite.case).filter_map(printed).fold(usual, f64::max);
        let mut faults = Vec::new();
        for mutant in mutants {
            let error = mutant.case.as_ref().and_then(printed);
            match mutant.outcome {
                // The test does not heed its tolerance, so another would change nothing.
                Outcome::Missed if mutant.ratio.is_some_and(|ratio| ratio > 1.0) => return None,
                // A missed NaN passes under any tolerance.
                Outcome::Missed => faults.push(error.unwrap_or(0.0)),
                // One that crashed, or that another assertion caught, stays caught under any tolerance.
                Outcome::Caught if mutant.ratio.is_none_or(|ratio| ratio > 1.0) => faults.extend(error),
                _ => {}
            }
        }
        let fault = faults.into_iter().filter(|error| error.is_finite()).reduce(f64::min)?;
        Some(match allowed {
            _ if fault == 0.0 || fault < LEAST_GAP * allowed => Separation::Impossible,
            0.0 => Separation::At(fault / LEAST_GAP),
            _ => Separation::At(allowed.sqrt() * fault.sqrt()),
        })
    }

    pub(crate) fn record_headroom(&mut self) {
        for index in 0..self.mutants.len() {
            self.mutants[index].headroom = self.headroom_of(&self.mutants[index]).and_then(|headroom| headroom.factor);
        }
        self.headroom = self.mutants.iter().filter_map(|mutant| mutant.headroom).reduce(f64::max);
        self.suggested_tolerance = match self.separation() {
            Some(Separation::At(tolerance)) => Some(tolerance),
            _ => None,
        };
    }
}
