//! The record of the run in progress, saved often enough that a kill loses little.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use exl3_mutants::Patched;
use exl3_record::{Gate, Mutant, Outcome, Run, State};
use exl3_reports::{Report, write_record};

/// Saving may take at most one part in this many of the run's time.
const SAVING_SHARE: u32 = 50;

pub(super) struct Recorder {
    folder: PathBuf,
    start: Instant,
    draft: Mutex<Draft>,
}

struct Draft {
    run: Run,
    unsaved: bool,
    next_save: Instant,
}

impl Recorder {
    /// Replaces whatever an earlier run left in the folder.
    pub fn start(run: Run, folder: &Path) -> Result<Self> {
        Report::new(run.clone()).write_folder(folder)?;
        let start = Instant::now();
        Ok(Self {
            folder: folder.to_owned(),
            start,
            draft: Mutex::new(Draft { run, unsaved: false, next_save: start }),
        })
    }

    pub fn edit<T>(&self, gate: usize, change: impl FnOnce(&mut Gate) -> T) -> T {
        let mut draft = self.draft();
        draft.unsaved = true;
        change(&mut draft.run.gates[gate])
    }

    /// Enters an automatic mutant under this gate, and under no other.
    pub fn move_to(&self, gate: &str, entry: Mutant) {
        let mut draft = self.draft();
        draft.unsaved = true;
        let gates = &mut draft.run.gates;
        gates.iter_mut().for_each(|own| own.mutants.retain(|known| !known.is_automatic() || known.name != entry.name));
        if let Some(gate) = gates.iter_mut().find(|own| own.name == gate) {
            gate.mutants.push(entry);
        }
    }

    /// Whether a gate that counts has caught the mutant.
    pub fn has_caught(&self, name: &str) -> bool {
        let draft = self.draft();
        draft.run.mutants().any(|(gate, it)| gate.counts() && it.outcome == Outcome::Caught && it.name == name)
    }

    pub fn set_digest(&self, digest: String) {
        self.draft().run.source_digest = digest;
    }

    pub fn add_sources(&self, patched: &Patched) {
        for change in &patched.files {
            let text = || String::from_utf8_lossy(&change.before).into_owned();
            self.draft().run.sources.entry(change.file.to_string()).or_insert_with(text);
        }
    }

    pub fn save_if_due(&self) {
        let now = Instant::now();
        let mut draft = self.draft();
        if !draft.unsaved || now < draft.next_save {
            return;
        }
        draft.unsaved = false;
        let run = Run { seconds: self.start.elapsed().as_secs_f64(), ..draft.run.clone() };
        drop(draft);
        // If the folder cannot be written to, the last save says so.
        let _ = write_record(&self.folder, &run);
        self.draft().next_save = now + now.elapsed() * SAVING_SHARE;
    }

    pub fn finish(&self, state: State) -> Result<Report> {
        let mut run = Run { state, seconds: self.start.elapsed().as_secs_f64(), ..self.draft().run.clone() };
        keep_deciding_entries(&mut run);
        let report = Report::new(run);
        report.write_folder(&self.folder)?;
        Ok(report)
    }

    fn draft(&self) -> MutexGuard<'_, Draft> {
        self.draft.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An automatic mutant that several gates of a `lab.toml` share is one mutant, caught if any of them catches it.
fn keep_deciding_entries(run: &mut Run) {
    const DECIDES_FIRST: [Outcome; 4] = [Outcome::Caught, Outcome::NotRun, Outcome::Waived, Outcome::Missed];
    let mut deciding = HashMap::new();
    for (gate, mutant) in run.mutants().filter(|(_, mutant)| mutant.is_automatic()) {
        let rank = DECIDES_FIRST.iter().position(|outcome| *outcome == mutant.outcome).unwrap_or(usize::MAX);
        let own = (rank, gate.name.clone());
        deciding
            .entry(mutant.name.clone())
            .and_modify(|known| *known = own.clone().min(std::mem::take(known)))
            .or_insert(own);
    }
    for Gate { name, mutants, .. } in &mut run.gates {
        mutants.retain(|mutant| deciding.get(&mutant.name).is_none_or(|(_, gate)| gate == name));
    }
}
