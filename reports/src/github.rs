//! Annotations and the job summary on GitHub Actions.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use exl3_record::Verdict;

use crate::text::one_line;
use crate::{Error, Report};

/// GitHub keeps no more errors than this for a step.
const MAX_ANNOTATIONS: usize = 10;

impl Report {
    /// On GitHub Actions, prints the annotations to standard error and adds to the job summary; elsewhere, does nothing.
    /// `project` is the folder to which the record's file names are relative.
    pub fn publish_to_github(&self, project: &Path) -> Result<(), Error> {
        if std::env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
            return Ok(());
        }
        eprint!("{}", self.annotations(&within_workspace(project).unwrap_or_default()));
        let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return Ok(()) };
        let summary = OpenOptions::new().create(true).append(true).open(&path);
        summary.and_then(|mut file| writeln!(file, "{}", self.markdown())).map_err(Error::writing(path.as_ref()))
    }

    /// A workflow command for each finding that fails the run. `project` is relative to the repository's root.
    pub fn annotations(&self, project: &Path) -> String {
        let failing = self.findings().into_iter().filter(|finding| finding.verdict != Verdict::Pass);
        let commands = failing.take(MAX_ANNOTATIONS).map(|finding| {
            let place = finding.mutant().and_then(|mutant| mutant.sites.first()).map(|site| {
                let file = property(&project.join(&site.file).to_string_lossy());
                format!("file={file},line={},endLine={},", site.line, site.end_line)
            });
            let title = property(&format!("{}: {}", finding.label, finding.subject(&self.run)));
            let command = finding.mutant().map(|mutant| &mutant.command).filter(|command| !command.is_empty());
            let repeat = command.map(|command| format!("%0ARepeat with: {}", message(command))).unwrap_or_default();
            format!("::error {}title={title}::{}{repeat}\n", place.unwrap_or_default(), message(&finding.text))
        });
        commands.collect()
    }
}

fn within_workspace(project: &Path) -> Option<PathBuf> {
    let workspace = PathBuf::from(std::env::var_os("GITHUB_WORKSPACE")?).canonicalize().ok()?;
    Some(project.canonicalize().ok()?.strip_prefix(workspace).ok()?.into())
}

fn message(text: &str) -> String {
    one_line(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    message(text).replace(':', "%3A").replace(',', "%2C")
}
