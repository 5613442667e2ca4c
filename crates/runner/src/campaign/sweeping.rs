//! The automatic mutants of the built-in kernels, which run once every gate has its baseline.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use exl3_mutants::{DOUBLING, Gate};
use exl3_record::{Mutant, Outcome, Status};

use super::gate_run::{GateRun, enter};
use super::journal::Saved;
use super::{Campaign, entry};
use crate::automatic::Candidate;
use crate::bench::{Alone, Bench, Found, Reference, Round, Sweep, Workers};
use crate::note;
use crate::parallel::in_parallel;
use crate::plan::Plan;

/// With fewer mutants, a first round's builds cost more than they save.
const WORTH_TWO_ROUNDS: usize = 200;

impl Campaign<'_> {
    pub(super) fn sweep(&self, plan: &Plan<'_>, runs: &[GateRun<'_>], workers: &Workers<'_>) -> Result<()> {
        let pending: Vec<_> = plan.swept.iter().filter(|candidate| !self.is_settled(candidate)).cloned().collect();
        self.progress.skip((plan.swept.len() - pending.len()) as u64);
        let (start, jobs) = (Instant::now(), workers.cpu_jobs());
        let references = in_parallel(plan.gates.len(), jobs, |index| {
            let gate = plan.gates[index].gate;
            let is_green = self.recorder.edit(index, |it| it.baseline.status == Status::Green);
            if !is_green || !pending.iter().any(|candidate| candidate.has_gate(&gate.name)) {
                return Ok(None);
            }
            // A resumed run may not have needed the baseline so far.
            let reference = runs[index].reference().map_or_else(|| workers.baseline(gate), Ok)?;
            Ok((reference.baseline.status == Status::Green).then_some((gate, reference)))
        })?;
        let references: Vec<_> = references.into_iter().flatten().collect();

        let mut outcomes = HashMap::new();
        if pending.len() >= WORTH_TWO_ROUNDS {
            outcomes = self.round(&mut Sweep::new(workers, &pending, Round::FirstCases)?, &references, jobs)?;
        }
        let rest: Vec<_> = pending.iter().filter(|it| !outcomes.contains_key(it.name())).cloned().collect();
        let mut sweep = Sweep::new(workers, &rest, Round::EveryCase)?;
        outcomes.extend(self.round(&mut sweep, &references, jobs)?);
        if self.options.compare_alone {
            let swept = start.elapsed().as_secs_f64();
            note(&format!("The sweep took {swept:.1} s."));
            for (way, words) in [(Alone::Lazily, "run as a named one is"), (Alone::Plainly, "built and run whole")] {
                let (alone, same) = self.compare(&sweep, way, &pending, &outcomes, jobs)?;
                note(&format!(
                    "Each mutant alone, {words}: {alone:.1} s, {:.1} times as long. {same} of {} outcomes are the same.",
                    alone / swept,
                    pending.len()
                ));
            }
        }
        Ok(())
    }

    /// The outcome of each mutant that the round settles, by name.
    fn round<'a>(
        &self,
        sweep: &mut Sweep<'a>,
        references: &[(&'a Gate, Reference)],
        jobs: usize,
    ) -> Result<HashMap<String, Outcome>> {
        let surveys = in_parallel(references.len(), jobs, |index| {
            let (gate, reference) = &references[index];
            self.progress.doing(&format!("{}: finding the sites that each case executes", gate.name));
            sweep.survey(gate, reference.clone())
        })?;
        sweep.surveys = surveys.into_iter().flatten().collect();
        let outcomes = in_parallel(sweep.candidates.len(), jobs, |index| {
            let (candidate, start) = (&sweep.candidates[index], Instant::now());
            self.progress.doing(candidate.name());
            let Some(found) = sweep.trial(index)? else { return Ok(None) };
            let gate = found.gate.name.clone();
            let entry = self.judged(candidate, found, start);
            if entry.outcome != Outcome::NotRun {
                self.journal.save(&self.key(candidate), &Saved::Swept(gate.clone(), Box::new(entry.clone())))?;
            }
            let outcome = entry.outcome;
            self.recorder.move_to(&gate, entry);
            self.progress.advance(1);
            Ok(Some((candidate.name().to_owned(), outcome)))
        })?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Builds and runs each alone. Gives the seconds that this took, and how many outcomes were the sweep's.
    fn compare(
        &self,
        sweep: &Sweep<'_>,
        way: Alone,
        candidates: &[Candidate<'_>],
        outcomes: &HashMap<String, Outcome>,
        jobs: usize,
    ) -> Result<(f64, usize)> {
        let start = Instant::now();
        let agreements = in_parallel(candidates.len(), jobs, |index| {
            let candidate = &candidates[index];
            self.progress.doing(&format!("alone: {}", candidate.name()));
            let (outcome, alone) =
                (outcomes[candidate.name()], self.judged(candidate, sweep.alone(candidate, way)?, start).outcome);
            // Alone, nothing tells that a site was not executed.
            let passed = matches!(alone, Outcome::Missed | Outcome::Equivalent | Outcome::Waived);
            let agrees = alone == outcome || passed && outcome == Outcome::Uncovered;
            if !agrees {
                note(&format!("{}: {outcome:?} in the sweep, and {alone:?} alone", candidate.name()));
            }
            Ok(agrees)
        })?;
        Ok((start.elapsed().as_secs_f64(), agreements.iter().filter(|agrees| **agrees).count()))
    }

    /// Enters the results of an earlier run that still hold, and the text of the mutated files.
    pub(super) fn reuse_swept(&self, plan: &Plan<'_>) {
        for candidate in &plan.swept {
            if let Ok(patched) = candidate.automatic.mutant.apply(self.project, DOUBLING) {
                self.recorder.add_sources(&patched);
            }
            if let Some(Saved::Swept(gate, earlier)) = self.journal.earlier(&self.key(candidate)) {
                self.recorder.move_to(gate, *earlier.clone());
                self.progress.count_reused();
            }
        }
    }

    fn is_settled(&self, candidate: &Candidate<'_>) -> bool {
        let is_left_out = candidate.automatic.mutant.only_on.is_some() && !self.options.on_gpu();
        is_left_out || self.journal.earlier(&self.key(candidate)).is_some()
    }

    fn judged(&self, candidate: &Candidate<'_>, found: Found<'_>, start: Instant) -> Mutant {
        let mut entry = entry::swept(self.project, self.options, found.gate, candidate);
        enter(&mut entry, found.trial, start);
        entry
    }

    fn key(&self, candidate: &Candidate<'_>) -> String {
        let waiver = entry::waiver(self.project, candidate);
        self.journal.key(&(&candidate.gates, &candidate.automatic.mutant, waiver))
    }
}
