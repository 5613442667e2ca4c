//! The record, as a fold of the journal over the plan's outline.

use std::collections::HashMap;

use exl3_record::{Outcome, Run, Seen, Status};

use super::{Finding, Journal, Outline, confirmed};

const UNCONFIRMED: &str = "The run ended before the baseline was run again, to confirm its result.";

impl Outline {
    pub fn record(&self, journal: &Journal) -> Run {
        let mut run = self.run.clone();
        let gates: HashMap<_, _> = self.run.gates.iter().enumerate().map(|(index, it)| (&it.name, index)).collect();
        // An automatic mutant is listed once, under the gate that decided it.
        let identity =
            |gate: usize, mutant: &exl3_record::Mutant| (mutant.name.clone(), (!mutant.is_automatic()).then_some(gate));
        let mut mutants = self.mutants.clone();
        let mut places: HashMap<_, _> =
            mutants.iter().enumerate().map(|(place, (gate, it))| (identity(*gate, it), place)).collect();
        let mut is_void = vec![false; gates.len()];
        let entries = journal.entries();
        for (entry, is_confirmed) in entries.iter().zip(confirmed(&entries)) {
            let Some(&index) = gates.get(&entry.gate).filter(|index| !is_void[**index]) else { continue };
            let gate = &mut run.gates[index];
            match &entry.result {
                Finding::Control(again) if again.status == Status::Green => {
                    gate.baseline.note = gate.baseline.note.take().or(again.note.clone());
                }
                Finding::Baseline(baseline, ..) | Finding::Control(baseline) => {
                    (gate.baseline, is_void[index]) = (baseline.clone(), baseline.status != Status::Green);
                }
                Finding::Floor(floor) => gate.floor = Some(*floor).filter(|_| is_confirmed),
                Finding::Mutant(found) => {
                    let mut found = (**found).clone();
                    if !is_confirmed {
                        found.judge(Status::Green, Seen::NotRun);
                        found.note = Some(UNCONFIRMED.to_owned());
                    }
                    let place = *places.entry(identity(index, &found)).or_insert(mutants.len());
                    match mutants.get_mut(place) {
                        Some(known) => *known = (index, found),
                        None => mutants.push((index, found)),
                    }
                }
            }
        }
        for (index, mut mutant) in mutants {
            let gate = &mut run.gates[index];
            if is_void[index] && mutant.outcome != Outcome::Stale {
                mutant.judge(gate.baseline.status, Seen::NotRun);
                mutant.note = None;
            }
            gate.mutants.push(mutant);
        }
        run.gates.iter_mut().zip(is_void).for_each(|(gate, is_void)| gate.floor = gate.floor.filter(|_| !is_void));
        run
    }
}
