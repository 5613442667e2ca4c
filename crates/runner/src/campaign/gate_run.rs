//! One gate's part of a run: its baseline, each mutant, the floor, and the checks that keep a catch honest.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use exl3_mutants::{DOUBLING, Mutant};
use exl3_record::{Baseline, Outcome, Reason, Seen, Status};

use super::journal::Saved;
use super::{Campaign, entry};
use crate::bench::{Bench, Reference, Trial};
use crate::floor;
use crate::plan::{PlannedGate, PlannedMutant};

/// However well things go, unconfirmed catches wait for no longer than this, or ten times the test.
const CONFIRM_WITHIN: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Task {
    Baseline,
    Floor,
    /// By its index in the plan, which is also its index in the record.
    Mutant(usize),
    Close,
}

pub(super) struct GateRun<'a> {
    campaign: &'a Campaign<'a>,
    bench: &'a dyn Bench,
    index: usize,
    planned: &'a PlannedGate<'a>,
    /// What is not stale, left out or known from an earlier run.
    tasks: Vec<Task>,
    reference: OnceLock<Reference>,
    doubts: Mutex<Doubts>,
}

#[derive(Default)]
struct Doubts {
    /// Something ran since the unpatched source last did.
    unchecked: bool,
    /// Results that enter the journal only once the machine has been seen to work after them.
    held: Vec<(String, Saved)>,
    held_since: Option<Instant>,
    /// The baseline turned bad, and the gate's results are void.
    void: bool,
}

impl<'a> GateRun<'a> {
    /// Settles at once whatever need not run.
    pub fn new(campaign: &'a Campaign<'a>, bench: &'a dyn Bench, index: usize, planned: &'a PlannedGate<'a>) -> Self {
        let mut run = Self {
            campaign,
            bench,
            index,
            planned,
            tasks: Vec::new(),
            reference: OnceLock::new(),
            doubts: Mutex::default(),
        };
        if planned.floor.is_some() {
            match run.earlier(Task::Floor) {
                Some(&Saved::Floor(floor)) => {
                    run.edit(|gate| gate.floor = Some(floor));
                    campaign.progress.skip(floor::TRIALS);
                }
                _ => run.tasks.push(Task::Floor),
            }
        }
        for position in 0..planned.mutants.len() {
            if run.settle(position) {
                campaign.progress.skip(1);
            } else {
                run.tasks.push(Task::Mutant(position));
            }
        }
        run
    }

    /// Completes the mutant's entry, and says whether its outcome is known without running it.
    fn settle(&self, position: usize) -> bool {
        let mutant = &self.planned.mutants[position].mutant;
        let mut entry = self.edit(|gate| gate.mutants[position].clone());
        entry.left_out = entry.left_out.or(self.bench.refusal(mutant).map(str::to_owned));
        match mutant.apply(self.bench.source(), DOUBLING) {
            Ok(patched) => {
                (entry.diff, entry.sites) = (patched.diff(), entry::sites(&patched));
                self.campaign.recorder.add_sources(&patched);
            }
            Err(stale) => {
                entry.judge(Status::NotRun, Seen::NoMatch);
                entry.note = Some(stale.0);
            }
        }
        if let Some(Saved::Mutant(earlier)) = self.earlier(Task::Mutant(position)) {
            entry = exl3_record::Mutant { command: entry.command, ..*earlier.clone() };
            self.campaign.progress.count_reused();
        }
        let is_known = entry.outcome != Outcome::NotRun || entry.left_out.is_some();
        self.edit(|gate| gate.mutants[position] = entry);
        is_known
    }

    /// The green baseline, if this run made one.
    pub fn reference(&self) -> Option<Reference> {
        self.reference.get().cloned()
    }

    /// Does the task, and returns those that may now start.
    pub fn perform(&self, task: Task) -> Result<Vec<Task>> {
        match (task, self.reference.get()) {
            (Task::Baseline, _) => return self.baseline(),
            _ if self.doubts().void => self.campaign.progress.skip(steps(task)),
            (Task::Mutant(position), Some(reference)) => self.mutant(position, reference)?,
            (Task::Floor, Some(reference)) => self.floor(reference)?,
            (Task::Close, Some(reference)) if self.doubts().unchecked => self.recheck(reference, None, "at the end")?,
            _ => {}
        }
        Ok(Vec::new())
    }

    fn baseline(&self) -> Result<Vec<Task>> {
        if let Some(Saved::Baseline(earlier)) = self.earlier(Task::Baseline).filter(|_| self.tasks.is_empty()) {
            self.edit(|gate| gate.baseline = earlier.clone());
            self.campaign.progress.skip(1);
            return Ok(Vec::new());
        }
        self.announce("baseline");
        let reference = self.bench.baseline(self.planned.gate)?;
        self.campaign.progress.advance(1);
        if reference.baseline.status != Status::Green {
            self.void(reference.baseline)?;
            return Ok(self.tasks.clone());
        }
        self.edit(|gate| gate.baseline = reference.baseline.clone());
        self.campaign.journal.save(&self.key(Task::Baseline), &Saved::Baseline(reference.baseline.clone()))?;
        self.reference.get_or_init(|| reference);
        Ok(self.tasks.clone())
    }

    fn mutant(&self, position: usize, reference: &Reference) -> Result<()> {
        let mutant = &self.planned.mutants[position].mutant;
        if mutant.operator.is_some() && self.campaign.recorder.has_caught(&mutant.name) {
            self.campaign.progress.skip(1);
            return Ok(());
        }
        self.announce(&mutant.name);
        let start = Instant::now();
        let trial = self.attempt(reference, mutant, DOUBLING)?;
        self.campaign.progress.advance(1);
        let mut doubts = self.doubts();
        if doubts.void {
            return Ok(());
        }
        let entry = self.edit(|gate| {
            enter(&mut gate.mutants[position], trial, start);
            gate.mutants[position].clone()
        });
        let is_plain_red = entry.case.as_ref().is_some_and(|case| case.status == Status::Red && case.metric.is_none());
        if entry.outcome != Outcome::NotRun {
            doubts.held.push((self.key(Task::Mutant(position)), Saved::Mutant(Box::new(entry.clone()))));
        }
        // A test that got as far as passing, or as printing its error, shows a machine that works.
        if !doubts.unchecked || (entry.case.is_some() && entry.outcome != Outcome::NotRun && !is_plain_red) {
            return self.release(&mut doubts);
        }
        let waited = doubts.held_since.get_or_insert(start).elapsed();
        drop(doubts);
        if waited > CONFIRM_WITHIN.max(10 * reference.slowest) {
            self.recheck(reference, None, &format!("after `{}`", mutant.name))?;
        }
        Ok(())
    }

    fn floor(&self, reference: &Reference) -> Result<()> {
        let Some(mutant) = self.planned.floor else { return Ok(()) };
        let (start, mut trials, mut last_unbuilt) = (Instant::now(), 0, None);
        // An inner error is the trial that ended the search.
        let found = floor::bisect(|eps| -> Result<bool, Result<Trial>> {
            self.announce(&format!("floor, trying {eps:.1e}"));
            let trial = self.attempt(reference, mutant, eps).map_err(Err)?;
            self.campaign.progress.advance(1);
            trials += 1;
            last_unbuilt = None;
            match &trial.seen {
                Seen::Ran(case) if case.status != Status::NotRun && !self.doubts().void => {
                    Ok(case.status == Status::Red)
                }
                // A compiler rounds a small enough error away.
                Seen::SameCode => {
                    last_unbuilt = Some(trial);
                    Ok(false)
                }
                _ => Err(Ok(trial)),
            }
        });
        self.campaign.progress.skip(floor::TRIALS.saturating_sub(trials));
        let failed = match (found, last_unbuilt) {
            (Ok(exl3_record::FLOOR_LIMIT), Some(unbuilt)) => unbuilt,
            (Err(trial), _) => trial?,
            (Ok(floor), _) => {
                let mut doubts = self.doubts();
                self.edit(|gate| gate.floor = Some(floor).filter(|_| !doubts.void));
                doubts.held.push((self.key(Task::Floor), Saved::Floor(floor)));
                return if doubts.unchecked || doubts.void { Ok(()) } else { self.release(&mut doubts) };
            }
        };
        // A search that could not finish stands in the record as a mutant that did not run, and fails the run.
        let planned = PlannedMutant { mutant: mutant.clone(), patch: None };
        let mut entry = entry::mutant(self.campaign.project, self.campaign.options, self.planned.gate, &planned);
        (entry.name, entry.left_out) = (format!("{} (floor)", mutant.name), None);
        enter(&mut entry, failed, start);
        if !self.doubts().void {
            self.edit(|gate| gate.mutants.push(entry));
        }
        Ok(())
    }

    /// Runs the mutant. A fault or a time-out may have broken the machine, or come from one that was broken already.
    fn attempt(&self, reference: &Reference, mutant: &Mutant, eps: f64) -> Result<Trial> {
        let patched = match mutant.apply(self.bench.source(), eps) {
            Ok(patched) => patched,
            Err(stale) => return Ok(Trial::new(Seen::NoMatch, stale.0)),
        };
        let trial = self.bench.trial(self.planned.gate, reference, mutant, &patched)?;
        self.doubts().unchecked |= self.bench.reds_need_confirming();
        if let Seen::Ran(case) = &trial.seen
            && matches!(case.reason, Some(Reason::Fault | Reason::Timeout))
            && !trial.settled_on_cpu
        {
            self.recheck(reference, Some(&case.name), &format!("after `{}`", mutant.name))?;
        }
        Ok(trial)
    }

    fn recheck(&self, reference: &Reference, case: Option<&str>, when: &str) -> Result<()> {
        self.announce("baseline again");
        let again = self.bench.recheck(self.planned.gate, reference, case)?;
        if again.status != Status::Green {
            let why = format!(
                "The baseline was green at first but not {when}: the test is flaky, or the GPU or the machine broke \
                 midway. No mutant of this gate counts. {}",
                again.note.as_deref().unwrap_or_default()
            );
            return self.void(Baseline { note: Some(why.trim_end().to_owned()), ..again });
        }
        self.edit(|gate| gate.baseline.note = gate.baseline.note.take().or(again.note));
        let mut doubts = self.doubts();
        doubts.unchecked = false;
        self.release(&mut doubts)
    }

    /// Beside a baseline that is not green, no result of the gate stands, now or in a resumed run.
    fn void(&self, baseline: Baseline) -> Result<()> {
        let mut doubts = self.doubts();
        *doubts = Doubts { void: true, ..Doubts::default() };
        self.edit(|gate| {
            for entry in gate.mutants.iter_mut().filter(|entry| entry.outcome != Outcome::Stale) {
                entry.judge(baseline.status, Seen::NotRun);
                entry.note = None;
            }
            (gate.baseline, gate.floor) = (baseline, None);
        });
        let mut tasks =
            [Task::Baseline, Task::Floor].into_iter().chain((0..self.planned.mutants.len()).map(Task::Mutant));
        tasks.try_for_each(|task| self.campaign.journal.save(&self.key(task), &Saved::Withdrawn))
    }

    fn release(&self, doubts: &mut Doubts) -> Result<()> {
        doubts.held_since = None;
        doubts.held.drain(..).try_for_each(|(key, result)| self.campaign.journal.save(&key, &result))
    }

    fn key(&self, task: Task) -> String {
        let (gate, journal) = (self.planned.gate, &self.campaign.journal);
        match task {
            Task::Baseline | Task::Close => journal.key(gate),
            Task::Floor => journal.key(&(gate, self.planned.floor)),
            Task::Mutant(position) => {
                let mutant = &self.planned.mutants[position].mutant;
                let waiver = self.campaign.project.manifest.waiver(&gate.name, &mutant.name);
                journal.key(&(gate, mutant, waiver.map(|waiver| &waiver.reason)))
            }
        }
    }

    fn earlier(&self, task: Task) -> Option<&'a Saved> {
        self.campaign.journal.earlier(&self.key(task))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut exl3_record::Gate) -> T) -> T {
        self.campaign.recorder.edit(self.index, change)
    }

    fn announce(&self, what: &str) {
        self.campaign.progress.doing(&format!("{}: {what}", self.planned.gate.name));
    }

    fn doubts(&self) -> MutexGuard<'_, Doubts> {
        self.doubts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn steps(task: Task) -> u64 {
    match task {
        Task::Floor => floor::TRIALS,
        Task::Mutant(_) => 1,
        Task::Baseline | Task::Close => 0,
    }
}

/// Judges a trial that ran beside a green baseline.
pub(super) fn enter(entry: &mut exl3_record::Mutant, trial: Trial, start: Instant) {
    entry.judge(Status::Green, trial.seen);
    (entry.note, entry.log, entry.settled_on_cpu) = (trial.note, trial.log, trial.settled_on_cpu);
    entry.seconds = start.elapsed().as_secs_f64();
}
