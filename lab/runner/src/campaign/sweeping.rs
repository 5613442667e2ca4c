//! The automatic mutants of the built-in kernels, which run once every gate has its baseline.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use exl3_mutants::DOUBLING;
use exl3_record::{Mutant, Outcome, Status};

use super::gate_run::{GateRun, enter};
use super::journal::Saved;
use super::{Campaign, entry};
use crate::automatic::Candidate;
use crate::bench::{Bench, Found, Sweep, Workers};
use crate::note;
use crate::plan::Plan;

impl Campaign<'_> {
    pub(super) fn sweep(&self, plan: &Plan<'_>, runs: &[GateRun<'_>], workers: &Workers<'_>) -> Result<()> {
        let pending: Vec<_> = plan.swept.iter().filter(|candidate| !self.is_settled(candidate)).cloned().collect();
        self.progress.skip((plan.swept.len() - pending.len()) as u64);
        let (start, jobs) = (Instant::now(), workers.cpu_jobs());
        let mut sweep = Sweep::new(workers, &pending)?;
        let surveys = in_parallel(plan.gates.len(), jobs, |index| {
            let gate = plan.gates[index].gate;
            let is_green = self.recorder.edit(index, |it| it.baseline.status == Status::Green);
            if !is_green || !pending.iter().any(|candidate| candidate.has_gate(&gate.name)) {
                return Ok(None);
            }
            self.progress.doing(&format!("{}: finding the sites that each case executes", gate.name));
            // A resumed run may not have needed the baseline so far.
            let reference = runs[index].reference().map_or_else(|| workers.baseline(gate), Ok)?;
            if reference.baseline.status == Status::Green { sweep.survey(gate, reference) } else { Ok(None) }
        })?;
        sweep.surveys = surveys.into_iter().flatten().collect();
        let surveying = start.elapsed().as_secs_f64();
        let outcomes = in_parallel(pending.len(), jobs, |index| {
            let (candidate, start) = (&pending[index], Instant::now());
            self.progress.doing(candidate.name());
            let found = sweep.trial(index)?;
            let gate = found.gate.name.clone();
            let entry = self.judged(candidate, found, start);
            if entry.outcome != Outcome::NotRun {
                self.journal.save(&self.key(candidate), &Saved::Swept(gate.clone(), Box::new(entry.clone())))?;
            }
            let outcome = entry.outcome;
            self.recorder.move_to(&gate, entry);
            self.progress.advance(1);
            Ok(outcome)
        })?;
        if self.options.compare_alone {
            self.compare(&sweep, &pending, &outcomes, [surveying, start.elapsed().as_secs_f64()], jobs)?;
        }
        Ok(())
    }

    /// Builds and runs each alone, and says how the two ways differ in time and in outcomes.
    fn compare(
        &self,
        sweep: &Sweep<'_>,
        candidates: &[Candidate<'_>],
        outcomes: &[Outcome],
        [surveying, swept]: [f64; 2],
        jobs: usize,
    ) -> Result<()> {
        let start = Instant::now();
        let agreements = in_parallel(candidates.len(), jobs, |index| {
            let candidate = &candidates[index];
            self.progress.doing(&format!("alone: {}", candidate.name()));
            let alone = self.judged(candidate, sweep.alone(index)?, start).outcome;
            // Alone, nothing tells that a site was not executed.
            let passed = matches!(alone, Outcome::Missed | Outcome::Equivalent | Outcome::Waived);
            let agrees = alone == outcomes[index] || passed && outcomes[index] == Outcome::Uncovered;
            if !agrees {
                note(&format!("{}: {:?} in the sweep, and {alone:?} alone", candidate.name(), outcomes[index]));
            }
            Ok(agrees)
        })?;
        let (alone, same) = (start.elapsed().as_secs_f64(), agreements.iter().filter(|agrees| **agrees).count());
        note(&format!(
            "The sweep took {swept:.1} s, {surveying:.1} s of it to find what each case executes. Each mutant alone \
             took {alone:.1} s, {:.1} times as long. {same} of {} outcomes are the same.",
            alone / swept,
            candidates.len()
        ));
        Ok(())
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

/// The results of `work` for each index, in order. After an error, no more work starts.
fn in_parallel<T: Send>(count: usize, jobs: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take = || Some(next.fetch_add(1, Relaxed)).filter(|index| *index < count && !failed.load(Relaxed));
    let share = || -> Vec<_> {
        std::iter::from_fn(take)
            .map(|index| (index, work(index).inspect_err(|_| failed.store(true, Relaxed))))
            .collect()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.min(count)).map(|_| scope.spawn(share)).collect();
        threads.into_iter().flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
