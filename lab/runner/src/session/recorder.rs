//! The record of the run in progress, saved often enough that a kill loses little.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use exl3_mutants::Patched;
use exl3_record::{Gate, Run, State};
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
        let report =
            Report::new(Run { state, seconds: self.start.elapsed().as_secs_f64(), ..self.draft().run.clone() });
        report.write_folder(&self.folder)?;
        Ok(report)
    }

    fn draft(&self) -> MutexGuard<'_, Draft> {
        self.draft.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
