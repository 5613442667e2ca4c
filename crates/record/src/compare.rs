//! What got worse since an earlier run.

use std::collections::HashMap;

use crate::{GateResult, Mutant, Outcome, Run, Status, Verdict};

/// Bisection finds a floor only roughly, so a smaller rise means nothing.
const FLOOR_RISE: f64 = 1.5;
/// A caught mutant's ratio must fall by this much to show that its gate got blunter.
const RATIO_FALL: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Regression<'a> {
    /// A gate of the later run.
    pub gate: &'a GateResult,
    pub change: Change<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change<'a> {
    /// The baseline was green, and no longer is.
    BaselineBroke,
    FloorRose {
        was: f64,
        now: f64,
    },
    /// The gate's mutants are still caught, but the typical one by a ratio this many times smaller.
    RatiosFell {
        by: f64,
    },
    /// `was` is `None` for a mutant that the earlier run did not have.
    NewlyMissed {
        mutant: &'a Mutant,
        was: Option<Outcome>,
    },
}

/// Sets each gate against its earlier self: on the same device if there is one, else the same kind, else any.
pub fn regressions<'a>(earlier: &Run, run: &'a Run) -> Vec<Regression<'a>> {
    let mut found = Vec::new();
    for gate in &run.gates {
        let device = run.device_of(gate);
        let mut nearest = Vec::from_iter(&earlier.gates);
        nearest.sort_by_key(|before| {
            let other = earlier.device_of(before);
            (other != device, other.kind != device.kind)
        });
        let unknown = GateResult::default();
        let before = nearest.iter().copied().find(|before| before.name == gate.name).unwrap_or(&unknown);
        // An automatic mutant is listed under whichever of its gates decided it, which may go by their speed.
        let shared = nearest.iter().rev().flat_map(|other| &other.mutants).filter(|mutant| mutant.is_automatic());
        let mutants = shared.chain(&before.mutants).map(|mutant| (mutant.name.as_str(), mutant)).collect();
        found.extend(changes(before, &mutants, gate).into_iter().map(|change| Regression { gate, change }));
    }
    found
}

fn changes<'a>(before: &GateResult, earlier: &HashMap<&str, &Mutant>, gate: &'a GateResult) -> Vec<Change<'a>> {
    let was = |mutant: &Mutant| earlier.get(mutant.name.as_str());
    let mut changes = Vec::new();
    if before.baseline.status == Status::Green && gate.baseline.status != Status::Green {
        changes.push(Change::BaselineBroke);
    }
    if let Some((was, now)) = before.floor.zip(gate.floor).filter(|&(was, now)| now > was * FLOOR_RISE) {
        changes.push(Change::FloorRose { was, now });
    }
    let caught_by = |mutant: &Mutant| mutant.ratio.filter(|x| mutant.outcome == Outcome::Caught && x.is_normal());
    let mut falls: Vec<f64> =
        gate.mutants.iter().filter_map(|now| Some(caught_by(was(now)?)? / caught_by(now)?)).collect();
    falls.sort_by(f64::total_cmp);
    if let Some(&by) = falls.get(falls.len() / 2).filter(|&&median| median >= RATIO_FALL) {
        changes.push(Change::RatiosFell { by });
    }
    for mutant in gate.mutants.iter().filter(|mutant| mutant.verdict() == Verdict::Blind) {
        if was(mutant).is_none_or(|was| was.verdict() != Verdict::Blind) {
            changes.push(Change::NewlyMissed { mutant, was: was(mutant).map(|was| was.outcome) });
        }
    }
    changes
}
