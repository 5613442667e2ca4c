//! The run folder, in which the lab replaces and removes only what it wrote.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use exl3_record::layout::{Attachment, DIFF, JOURNAL, JUNIT, LOG, PAGE, RECORD, SUMMARY, TENSORS};
use exl3_record::{ReadError, Run, Status};

use crate::{Report, findings};

const MAX_STEM: usize = 100;

/// Whether a file of a report's name is that report, by its text.
type IsReport = fn(&str) -> bool;

const REPORTS: [(&str, IsReport); 4] = [
    (RECORD, |text| Run::from_json(text).is_ok()),
    (PAGE, |text| text.contains("<title>EXL3 Lab: ")),
    (JUNIT, |text| text.contains("<testsuites name=\"exl3-lab\"")),
    (SUMMARY, |text| text.lines().next().is_some_and(|line| line.starts_with("### ") && line.contains(" EXL3 Lab: "))),
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot open {}: {cause}", path.display())]
    Record { path: PathBuf, cause: ReadError },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} is not a report of this lab's, and would be replaced; give -o another folder", .0.display())]
    Foreign(PathBuf),
    #[error("another run is writing to {}; give -o DIR", .0.display())]
    Busy(PathBuf),
}

impl Error {
    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}

/// Reads the record of a run folder, or a record's own file.
pub fn read_run(path: &Path) -> Result<Run, Error> {
    let path = if path.is_file() { path.into() } else { path.join(RECORD) };
    let text = fs::read_to_string(&path).map_err(|cause| Error::Read { path: path.clone(), cause })?;
    Run::from_json(&text).map_err(|cause| Error::Record { path, cause })
}

/// A folder that one command may write its reports to.
pub struct RunFolder {
    path: PathBuf,
    _lock: File,
}

impl RunFolder {
    /// Changes no report that is there.
    pub fn claim(path: &Path) -> Result<Self, Error> {
        for (file, is_ours) in REPORTS.map(|(name, is_ours)| (path.join(name), is_ours)) {
            let text = file.is_file().then(|| fs::read(&file)).transpose().map_err(Error::writing(&file))?;
            if text.is_some_and(|text| !text.is_empty() && !is_ours(&String::from_utf8_lossy(&text))) {
                return Err(Error::Foreign(file));
            }
        }
        let journal =
            fs::create_dir_all(path).and_then(|()| File::options().append(true).create(true).open(path.join(JOURNAL)));
        let lock = journal.map_err(Error::writing(path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Busy(path.to_owned())),
            Err(TryLockError::Error(cause)) => Err(Error::writing(path)(cause)),
        }
    }

    /// Replaces an earlier run's reports with those of a run that has just begun, so that a kill leaves no mixture.
    pub fn begin(&self, report: &Report) -> Result<(), Error> {
        self.remove_attachments(true);
        self.write_reports(report, |file| !is_stream(file))
    }

    /// Replaces `run.json` alone, to save progress.
    pub fn save(&self, run: &Run) -> Result<(), Error> {
        let file = self.path.join(RECORD);
        if is_stream(&file) { Ok(()) } else { replace(&file, &run.to_json()) }
    }

    /// Writes each report, whole or not at all, and the `diff` and `log` folders.
    pub fn write(&self, report: &Report) -> Result<(), Error> {
        self.remove_attachments(false);
        self.write_reports(report, |_| true)?;
        for (file, text) in attachments(&report.run).into_iter().map(|(file, text)| (self.path.join(file), text)) {
            let written =
                fs::create_dir_all(file.parent().unwrap_or(&self.path)).and_then(|()| File::create_new(&file));
            match written.and_then(|mut new| new.write_all(text.as_bytes())) {
                // Someone else's file has the name. The text is in the record too.
                Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory) => {}
                written => written.map_err(Error::writing(&file))?,
            }
        }
        Ok(())
    }

    fn write_reports(&self, report: &Report, wanted: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let texts = [
            (RECORD, report.run.to_json()),
            (PAGE, report.html()),
            (JUNIT, report.junit()),
            (SUMMARY, report.markdown()),
        ];
        let files = texts.into_iter().map(|(name, text)| (self.path.join(name), text));
        files.filter(|(file, _)| wanted(file)).try_for_each(|(file, text)| replace(&file, &text))
    }

    /// Removes those that hold what the record in the folder says, and so are the lab's.
    fn remove_attachments(&self, tensors_too: bool) {
        let record = self.path.join(RECORD);
        let Some(run) = record.is_file().then(|| read_run(&record).ok()).flatten() else { return };
        let holds =
            |file: &Path, text: &str| file.is_file() && fs::read(file).is_ok_and(|found| found == text.as_bytes());
        let texts = attachments(&run).into_iter().filter(|(file, text)| holds(&self.path.join(file), text));
        let cases = run.gates.iter().flat_map(|gate| gate.baseline.cases.iter().map(move |case| (gate, case)));
        let tensors = cases.filter(|(_, case)| tensors_too && case.status == Status::Red);
        let tensors = tensors.map(|(gate, case)| attachment(TENSORS, &plain_stem(&gate.name), &plain_stem(&case.name)));
        for file in texts.map(|(file, _)| file).chain(tensors).map(|file| self.path.join(file)) {
            // Its gate's folder goes only if that is now empty.
            fs::remove_file(&file).ok().and_then(|()| fs::remove_dir(file.parent()?).ok());
        }
    }
}

/// A pipe or a device, which takes one text and cannot be replaced.
fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file()
}

/// Writes through a link, and never leaves part of a file.
fn replace(path: &Path, text: &str) -> Result<(), Error> {
    let written = || {
        if is_stream(path) || (path.is_symlink() && !path.exists()) {
            return fs::write(path, text);
        }
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut new =
            tempfile::Builder::new().make_in(real.parent().unwrap_or(path), |partial| File::create_new(partial))?;
        new.write_all(text.as_bytes())?;
        // A machine that runs out of memory may reboot at any moment.
        new.as_file().sync_data()?;
        Ok(new.persist(real).map(drop)?)
    };
    written().map_err(Error::writing(path))
}

fn attachment((folder, extension): Attachment, gate: &str, stem: &str) -> PathBuf {
    format!("{folder}/{gate}/{stem}.{extension}").into()
}

/// Each diff and log, by its path in the folder. A mutant has a log even when it printed nothing.
fn attachments(run: &Run) -> BTreeMap<PathBuf, &str> {
    let mut files = BTreeMap::new();
    let mut gate_stems = HashSet::new();
    for gate in &run.gates {
        let device = findings::device_label(run, gate).map(|device| format!(".{device}")).unwrap_or_default();
        let folder = unique_stem(&format!("{}{device}", gate.name), &mut gate_stems);
        let mut stems = HashSet::from(["baseline".to_string()]);
        files.insert(attachment(LOG, &folder, "baseline"), gate.baseline.log.as_str());
        for mutant in &gate.mutants {
            let stem = unique_stem(&mutant.name, &mut stems);
            files.insert(attachment(LOG, &folder, &stem), &mutant.log);
            if !mutant.diff.is_empty() {
                files.insert(attachment(DIFF, &folder, &stem), &mutant.diff);
            }
        }
    }
    files
}

/// A file name that stays in its folder, and that any file system or artifact store takes.
fn plain_stem(name: &str) -> String {
    let plain = |(index, c): (usize, char)| c.is_ascii_alphanumeric() || (index > 0 && matches!(c, '-' | '.'));
    name.char_indices().take(MAX_STEM).map(|at| if plain(at) { at.1 } else { '_' }).collect()
}

fn unique_stem(name: &str, taken: &mut HashSet<String>) -> String {
    let base = plain_stem(name);
    let mut stem = base.clone();
    while stem.is_empty() || !taken.insert(stem.to_lowercase()) {
        stem = if stem == base { format!("{base}-{}", taken.len()) } else { stem + "_" };
    }
    stem
}
