//! The journal: every result, appended as it comes and never edited. The record is a fold of this run's part, and
//! `--resume` reuses from the earlier parts.

mod conditions;
mod outline;
mod record;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use exl3_record::layout::JOURNAL;
use exl3_record::{Baseline, Mutant, Outcome, Status};
use serde::{Deserialize, Serialize};

pub(crate) use self::conditions::Conditions;
pub(crate) use self::outline::{Outline, blank_record, describe};

/// One line of the journal.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub gate: String,
    /// A hash of everything that the result depends on.
    pub key: String,
    /// A hash of less than that, which outlasts a commit that leaves the built code and the test alone.
    pub lasting_key: Option<String>,
    pub result: Finding,
    /// A broken machine would have given the same. It stands once the gate has been green again.
    pub is_provisional: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Finding {
    /// With the side files that were known to be read, and the digest of its inputs.
    Baseline(Baseline, Vec<String>, Option<String>),
    /// The baseline, run again. If it is not green, nothing that this run found of the gate stands.
    Control(Baseline),
    Mutant(Box<Mutant>),
    Floor(f64),
}

impl Entry {
    /// What it shows of whether the gate can pass.
    fn status(&self) -> Option<Status> {
        match &self.result {
            Finding::Baseline(baseline, ..) | Finding::Control(baseline) => Some(baseline.status),
            Finding::Mutant(mutant) => mutant.case.as_ref().map(|case| case.status).filter(|it| *it == Status::Green),
            Finding::Floor(_) => None,
        }
    }
}

/// A line that is no entry, and parts one run from the next. It also ends a line that a kill cut short.
const NEW_RUN: &str = "\n\"run\"\n";

pub(crate) struct Journal {
    file: File,
    reusable: HashMap<String, Entry>,
    /// This run's, those that it reused included.
    entries: Mutex<Vec<Entry>>,
}

impl Journal {
    pub fn open(folder: &Path, resume: bool) -> Result<Self> {
        let path = folder.join(JOURNAL);
        let opened = fs::create_dir_all(folder).and_then(|()| File::options().append(true).create(true).open(&path));
        let mut file = opened.with_context(|| format!("cannot write {}", path.display()))?;
        let mut reusable = HashMap::new();
        if resume {
            for run in String::from_utf8_lossy(&fs::read(&path)?).split(NEW_RUN) {
                add_standing(&Vec::from_iter(run.lines().flat_map(serde_json::from_str)), &mut reusable);
            }
        }
        file.write_all(NEW_RUN.as_bytes())?;
        Ok(Self { file, reusable, entries: Mutex::default() })
    }

    pub fn append(&self, entry: Entry) -> Result<()> {
        let (line, mut entries) = (serde_json::to_string(&entry)? + "\n", self.entries());
        entries.push(entry);
        (&self.file).write_all(line.as_bytes()).with_context(|| format!("cannot write {JOURNAL} in the run folder"))
    }

    /// Takes an earlier run's result into this one.
    pub fn reuse(&self, key: &str) -> Option<&Finding> {
        let entry = self.reusable.get(key)?;
        self.entries().push(entry.clone());
        Some(&entry.result)
    }

    pub fn len(&self) -> usize {
        self.entries().len()
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether each of one run's entries is not provisional, or is followed by a green run of its gate.
fn confirmed(run: &[Entry]) -> Vec<bool> {
    let mut green_later = HashSet::new();
    let backwards = run.iter().rev().map(|entry| {
        let is_confirmed = !entry.is_provisional || green_later.contains(&entry.gate);
        green_later.extend((entry.status() == Some(Status::Green)).then_some(&entry.gate));
        is_confirmed
    });
    Vec::from_iter(backwards).into_iter().rev().collect()
}

/// Each of one run's results replaces that of its key if it stands, and otherwise only withdraws it.
fn add_standing(run: &[Entry], reusable: &mut HashMap<String, Entry>) {
    let void: HashSet<_> = run.iter().filter(|entry| entry.status() > Some(Status::Green)).map(|it| &it.gate).collect();
    for (entry, is_confirmed) in run.iter().zip(confirmed(run)) {
        let has_run = !matches!(&entry.result, Finding::Mutant(mutant) if mutant.outcome == Outcome::NotRun);
        let stands = is_confirmed && has_run && !void.contains(&entry.gate);
        // Whether a mutant builds depends on more than the built code shows.
        let lasts = stands && matches!(&entry.result, Finding::Mutant(mutant) if mutant.outcome.was_tried());
        for (key, is_kept) in [(&entry.key, stands)].into_iter().chain(entry.lasting_key.iter().map(|key| (key, lasts)))
        {
            if !is_kept {
                reusable.remove(key);
            } else if !matches!(entry.result, Finding::Control(_)) {
                reusable.insert(key.clone(), Entry { is_provisional: false, ..entry.clone() });
            }
        }
    }
}
