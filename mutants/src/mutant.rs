//! A mutant, and the text that results from applying it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use similar::{ChangeTag, TextDiff};

use crate::{DeviceKind, Edit, FileDiff, InnerPath, Splice};

/// The `{eps}` of a mutant that is not being bisected: `1 + {eps}` then doubles.
pub const DOUBLING: f64 = 1.0;

const EPS: &str = "{eps}";

/// The files that mutants apply to.
pub trait SourceFiles {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>>;
}

impl SourceFiles for BTreeMap<String, String> {
    fn read(&self, file: &InnerPath) -> io::Result<Vec<u8>> {
        let text = self.get(file.as_str()).ok_or(io::ErrorKind::NotFound)?;
        Ok(text.clone().into_bytes())
    }
}

/// What a mutant is known to do to its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// It runs on a GPU only while nothing else of ours does.
    Faults,
    /// It never runs on a GPU.
    Hangs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Applied in order, each to the result of the last.
    Edits(Vec<Edit>),
    Diff(Vec<FileDiff>),
    Splice(Splice),
}

/// A deliberate change to source text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutant {
    pub name: String,
    pub change: Change,
    pub about: Option<String>,
    pub class: Option<String>,
    /// What made an automatic mutant; `None` for a named one.
    pub operator: Option<String>,
    /// A rewrite that gates must not mind.
    pub harmless: bool,
    /// The only device that can expose it.
    pub only_on: Option<DeviceKind>,
    /// The only GPU architecture for which its code is compiled, such as `sm_90`.
    pub arch: Option<String>,
    pub hazard: Option<Hazard>,
    /// Its fault is code that nothing launches, so no launched kernel can prove that it was built.
    pub unlaunched: bool,
    /// The cases of built-in gates that are expected to catch it, which spares compiling for the cases before.
    pub try_first: Vec<String>,
}

/// Why a mutant does not apply to the source.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Stale(pub String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub file: InnerPath,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

/// The files that a mutant changes; never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patched {
    pub files: Vec<FileChange>,
}

impl Mutant {
    pub fn new(name: impl Into<String>, change: Change) -> Self {
        let name = name.into();
        Self {
            name,
            change,
            about: None,
            class: None,
            operator: None,
            harmless: false,
            only_on: None,
            arch: None,
            hazard: None,
            unlaunched: false,
            try_first: Vec::new(),
        }
    }

    /// A mutant from a unified diff of the project in `folder`, or why it cannot be one.
    pub fn from_diff(name: impl Into<String>, diff: &[u8], folder: &Path) -> Result<Self, String> {
        Ok(Self::new(name, Change::Diff(FileDiff::parse(diff, folder)?)))
    }

    pub fn has_eps(&self) -> bool {
        match &self.change {
            Change::Edits(edits) => edits.iter().any(|edit| edit.new_text().contains(EPS)),
            Change::Diff(files) => files.iter().flat_map(FileDiff::new_lines).any(|line| line.contains(EPS)),
            Change::Splice(_) => false,
        }
    }

    /// Applies the change in memory. `{eps}` becomes a literal that C, Rust and Python all read.
    pub fn apply(&self, source: &dyn SourceFiles, eps: f64) -> Result<Patched, Stale> {
        let fill = |text: &str| text.replace(EPS, &format!("{eps:.6e}"));
        let mut patched = Patched { files: Vec::new() };
        match &self.change {
            Change::Edits(edits) => {
                for edit in edits {
                    patched.rewrite(source, &edit.file, |text| edit.apply(text, &fill))?;
                }
            }
            Change::Splice(splice) => patched.rewrite(source, &splice.file, |text| splice.apply(text))?,
            Change::Diff(files) => {
                for diff in files {
                    patched.rewrite(source, diff.target(source), |text| diff.apply(text, &fill))?;
                }
            }
        }
        patched.files.retain(|change| change.before != change.after);
        if patched.files.is_empty() {
            Err(Stale("the patch leaves the text as it was".to_owned()))
        } else {
            Ok(patched)
        }
    }
}

impl Patched {
    fn rewrite(
        &mut self,
        source: &dyn SourceFiles,
        file: &InnerPath,
        change: impl FnOnce(&[u8]) -> Result<Vec<u8>, String>,
    ) -> Result<(), Stale> {
        let index = self.files.iter().position(|known| known.file == *file).unwrap_or(self.files.len());
        if index == self.files.len() {
            let before = source.read(file).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => Stale(format!("{file}: no such file")),
                _ => Stale(format!("{file}: {error}")),
            })?;
            self.files.push(FileChange { file: file.clone(), after: before.clone(), before });
        }
        self.files[index].after = change(&self.files[index].after).map_err(|why| Stale(format!("{file}: {why}")))?;
        Ok(())
    }

    /// The change as a unified diff, which `--patch` and `git apply` take.
    pub fn diff(&self) -> String {
        self.files.iter().map(FileChange::diff).collect()
    }
}

impl FileChange {
    /// The first line of each changed stretch of the original, counting from 1.
    pub fn lines(&self) -> Vec<usize> {
        let (mut lines, mut line, mut last) = (Vec::new(), 1, ChangeTag::Equal);
        for (tag, _) in self.tagged_lines() {
            if tag != ChangeTag::Equal && last == ChangeTag::Equal {
                lines.push(line);
            }
            line += usize::from(tag != ChangeTag::Insert);
            last = tag;
        }
        lines
    }

    fn tagged_lines(&self) -> Vec<(ChangeTag, String)> {
        let (before, after) = (String::from_utf8_lossy(&self.before), String::from_utf8_lossy(&self.after));
        let (old, new): (Vec<_>, Vec<_>) =
            (before.split_inclusive('\n').collect(), after.split_inclusive('\n').collect());
        let diff = TextDiff::from_slices(&old, &new);
        diff.iter_all_changes().map(|change| (change.tag(), change.value().to_owned())).collect()
    }

    /// The headers are counted here because `similar` miscounts some next to repeated lines.
    fn diff(&self) -> String {
        const CONTEXT: usize = 3;
        let lines = self.tagged_lines();
        let mut hunks: Vec<Range<usize>> = Vec::new();
        for at in (0..lines.len()).filter(|&at| lines[at].0 != ChangeTag::Equal) {
            let around = at.saturating_sub(CONTEXT)..lines.len().min(at + CONTEXT + 1);
            match hunks.last_mut() {
                Some(last) if last.end >= around.start => last.end = around.end,
                _ => hunks.push(around),
            }
        }
        let mut text = format!("--- a/{0}\n+++ b/{0}\n", self.file);
        for hunk in hunks {
            let side = |other: ChangeTag| {
                let count = |part: &[(ChangeTag, String)]| part.iter().filter(|(tag, _)| *tag != other).count();
                let length = count(&lines[hunk.clone()]);
                format!("{},{length}", count(&lines[..hunk.start]) + usize::from(length > 0))
            };
            text += &format!("@@ -{} +{} @@\n", side(ChangeTag::Insert), side(ChangeTag::Delete));
            for (tag, line) in &lines[hunk] {
                let unended = if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
                text += &format!("{tag}{line}{unended}");
            }
        }
        text
    }
}
