//! Internal: a record as HTML, JUnit, Markdown and terminal text. Each is a pure function of the record.
//!
//! ```no_run
//! # use std::path::Path;
//! # use exl3_reports::{Report, RunFolder, read_run};
//! let report = Report::new(read_run(Path::new("lab.out"))?);
//! RunFolder::claim(Path::new("again.out"))?.write(&report)?;
//! report.publish_to_github(Path::new("."))?;
//! print!("{}", report.terminal(exl3_reports::stdout_wants_colour()));
//! # Ok::<(), exl3_reports::Error>(())
//! ```

mod explain;
mod findings;
mod folder;
mod github;
mod html;
mod junit;
mod markdown;
mod probes;
mod reach;
mod survivors;
mod terminal;
mod test_cases;
mod text;

use exl3_record::{Run, Verdict};

pub use folder::{Error, RunFolder, read_run};
pub use terminal::stdout_wants_colour;

/// A run, ready to be shown.
pub struct Report {
    run: Run,
    earlier: Option<Run>,
}

impl Report {
    pub fn new(run: Run) -> Self {
        Self { run: run.concluded(), earlier: None }
    }

    /// Also shows what got worse since `earlier`. The verdict does not change.
    pub fn compared_with(self, earlier: impl Into<Option<Run>>) -> Self {
        Self { earlier: earlier.into(), ..self }
    }

    /// 0 if nothing got worse since the earlier run, whatever was missed then too; otherwise 2 or the run's own.
    pub fn exit_code_if_worse(&self) -> u8 {
        let is_no_worse = self.regressions().is_some_and(|worse| worse.iter().all(|it| it.verdict == Verdict::Pass));
        match self.run.verdict() {
            Verdict::Pass | Verdict::Blind if is_no_worse => 0,
            verdict => verdict.max(Verdict::Blind).exit_code(),
        }
    }

    /// The record, with its exit code and score filled in.
    pub fn run(&self) -> &Run {
        &self.run
    }
}
