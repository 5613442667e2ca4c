//! The rule of evidence: a catch needs proof that the mutant caused it, and a miss that the mutant ran.

use anyhow::{Context, Result};
use exl3_mutants::{Depth, FileChange, Includes, InnerPath, Patched, Tripped, Tripwire};
use exl3_record::{Reason, Seen, Status};
use regex::Regex;

use super::baselines::{Baselines, Place};
use crate::executor::{Job, Ran, Uptake};
use crate::roles::{is_test, runs};

const FLAKY: &str =
    "The test failed with this mutant once, and not when that was repeated: it is flaky, or failed for another reason.";
const NOT_LOADED: &str = "With this change the file could not be compiled or loaded, so no test ran.";
const ONLY_LOADED: &str = "No line of it could be traced: what is known is that the test loaded the changed file.";
const ONLY_OPENED: &str =
    "No line of it could be traced: what is known is that the test read the changed file, or what was built from it.";
const BY_NAME: &str = "It runs nowhere by itself: what is known is that a statement ran which names it.";
const IGNORED: &str = "Compiled together with the test, it gives the same code, so the test may not use its result.";
const INACTIVE: &str = "The change sits in an inactive #if.";

/// Runs one job, and as many more as it takes to believe it.
pub(super) struct Witness<'a> {
    pub baselines: &'a Baselines<'a>,
    pub place: Place,
    pub mutant: &'a str,
    pub job: Job<'a>,
}

/// A tripwire, and the folder that it leaves its marks in.
struct Laid {
    wire: Tripwire,
    _marks: tempfile::TempDir,
}

impl Witness<'_> {
    /// A doubtful failure counts only if it comes again.
    pub fn run(&self) -> Result<Ran> {
        let mut first = self.once(self.job.source)?;
        if first.is_doubtful && first.seen == Seen::BuildFailed {
            first = self.once(self.job.source)?;
        }
        if !first.is_doubtful || first.case(Status::Red).is_none() {
            return Ok(first);
        }
        Ok(match self.repeat(&first)? {
            None => first.recast(Seen::BuildFailed, NOT_LOADED),
            Some(second) if second.case(Status::Red).is_some() => first,
            Some(second) => Ran { log: first.log + &second.log, ..second }.recast(Seen::NotRun, FLAKY),
        })
    }

    /// Runs a red job again. `None` if the mutant keeps its file from loading.
    fn repeat(&self, first: &Ran) -> Result<Option<Ran>> {
        // Schemata have loaded already, with every switch off.
        if self.job.switch.is_some() {
            return self.once(self.job.source).map(Some);
        }
        let has_tested = first.case(Status::Red).is_some_and(|it| {
            it.metric.is_some() || it.reason == Some(Reason::Numeric) || it.reason == Some(Reason::Timeout)
        });
        if !has_tested && first.uptake == Uptake::Opened && self.is_refused_by_compiler(&first.log) {
            return Ok(None);
        }
        let is_needed = |laid: &Laid| !has_tested && (first.uptake < Uptake::Linked || !laid.wire.is_compiled);
        if let Some(laid) = self.lay(self.job.source, Depth::File, None)?.filter(is_needed) {
            let second = self.once(&laid.wire.source)?;
            if laid.wire.tripped(&second.log) > Tripped::Nothing {
                return Ok(Some(second));
            }
            if self.real_files_leave_marks()? {
                let third = self.once(&laid.wire.source)?;
                return Ok((laid.wire.tripped(&third.log) > Tripped::Nothing).then_some(third));
            }
        }
        self.once(self.job.source).map(Some)
    }

    /// A test that compiles for itself may load the file in one program, and fail to compile it for the next.
    fn is_refused_by_compiler(&self, log: &str) -> bool {
        let is_error_in = |change: &FileChange| {
            let name = regex::escape(&change.file.as_ref().file_name().unwrap_or_default().to_string_lossy());
            // Boost.Test reports a failure as `error: in "case"`.
            Regex::new(&format!(r#"(?m)(^|/){name}(:\d+:\d+|\(\d+\)): (fatal )?error(: [^"\n]{{4}}| #)"#))
                .is_ok_and(|error| error.is_match(log) && !error.is_match(&self.job.reference.baseline.log))
        };
        self.job.gate.fail_if.is_none() && self.job.source.files.iter().any(is_error_in)
    }

    /// They do not if they are compiled for a device alone, or read as text.
    fn real_files_leave_marks(&self) -> Result<bool> {
        let unchanged = |change: &FileChange| FileChange { after: change.before.clone(), ..change.clone() };
        let real = Patched { files: self.job.source.files.iter().map(unchanged).collect() };
        let Some(laid) = self.lay(&real, Depth::File, None)? else { return Ok(false) };
        Ok(laid.wire.tripped(&self.steadily(&laid)?.log) > Tripped::Nothing)
    }

    /// A compiler also leaves the code unchanged if nothing uses it, or nothing uses its result.
    fn prove_equivalence(&self, ran: Ran) -> Result<Ran> {
        let executor = self.baselines.executor(self.place);
        let Some(laid) = self.lay(self.job.source, Depth::Line, None)? else { return Ok(ran) };
        let (wired, files) = (self.steadily(&laid)?, executor.files().unwrap_or_default());
        let is_beside_test = |change: &FileChange| {
            let users = Includes { source: executor.source(), files: &files }.users_of([change.file.clone()].into());
            users.iter().any(|user| is_test(user.as_ref()) || runs(self.job.gate, user))
        };
        Ok(match laid.wire.tripped(&wired.log) {
            _ if matches!(wired.seen, Seen::SameCode | Seen::Unused) => {
                ran.recast(Seen::Unused, "No code of this file is in the artifacts.")
            }
            _ if wired.case(Status::Green).is_none() => ran,
            Tripped::Loaded if laid.wire.marks_lines => Ran { seen: Seen::Unreached, note: None, ..ran },
            Tripped::Executed if self.job.source.files.iter().any(is_beside_test) => ran.recast(wired.seen, IGNORED),
            _ => ran,
        })
    }

    /// A pass stands as a miss only if the changed code ran.
    pub fn prove_pass(&self, ran: Ran, is_automatic: bool) -> Result<Ran> {
        if ran.seen == Seen::SameCode && is_automatic && ran.uptake < Uptake::Launched {
            return self.prove_equivalence(ran);
        }
        if ran.case(Status::Green).is_none() {
            return Ok(ran);
        }
        let is_launched = ran.uptake == Uptake::Launched;
        // Marking other files rebuilds them, which would carry in a header that the build overlooks.
        let files = self.baselines.executor(self.place).files().filter(|_| ran.uptake > Uptake::Unopened);
        for depth in [Depth::Line, Depth::File] {
            let Some(laid) = self.lay(self.job.source, depth, files.as_deref())? else { break };
            if laid.wire.is_in_comments {
                return Ok(ran.recast(Seen::SameCode, "The change sits in a comment."));
            }
            if is_launched && !laid.wire.marks_lines {
                return Ok(ran);
            }
            let wired = self.steadily(&laid)?;
            let least = if is_launched { Tripped::Loaded } else { Tripped::Nothing };
            let has_passed = wired.case(Status::Green).is_some() || matches!(wired.seen, Seen::SameCode | Seen::Unused);
            return Ok(match laid.wire.tripped(&wired.log).max(least) {
                // The pass may have been the accident, as in a test that skipped itself once.
                Tripped::Executed if wired.case(Status::Red).is_some() && !laid.wire.may_fail => {
                    let again = self.once(self.job.source)?;
                    if again.case(Status::Green).is_some() { ran } else { again.recast(Seen::NotRun, FLAKY) }
                }
                Tripped::Executed if laid.wire.marks_uses => noting(ran, BY_NAME),
                Tripped::Executed => ran,
                Tripped::Inactive => ran.recast(Seen::SameCode, INACTIVE),
                Tripped::Loaded if laid.wire.may_fail && !has_passed && matches!(wired.seen, Seen::Ran(_)) => ran,
                // Unless the machine has broken, the tripwire itself broke the build or the test.
                _ if !has_passed => {
                    self.baselines.control(self.job.gate, None, &format!("after `{}`", self.mutant))?;
                    continue;
                }
                Tripped::Loaded if laid.wire.marks_lines => Ran { seen: Seen::Unreached, note: None, ..ran },
                Tripped::Loaded => noting(ran, ONLY_LOADED),
                Tripped::Nothing => unused(ran, laid.wire.is_compiled),
            });
        }
        Ok(if ran.uptake >= Uptake::Opened { noting(ran, ONLY_OPENED) } else { unused(ran, false) })
    }

    fn lay(&self, source: &Patched, depth: Depth, files: Option<&[InnerPath]>) -> Result<Option<Laid>> {
        let executor = self.baselines.executor(self.place);
        let (scratch, project) =
            (executor.marks_folder(), files.map(|files| Includes { source: executor.source(), files }));
        let marks = tempfile::tempdir_in(&scratch).with_context(|| format!("cannot write to {}", scratch.display()))?;
        Ok(Tripwire::new(source, depth, marks.path(), project.as_ref()).map(|wire| Laid { wire, _marks: marks }))
    }

    /// Runs a tripwire, and again if it fails without tripping, since that may have had another cause.
    fn steadily(&self, laid: &Laid) -> Result<Ran> {
        let ran = self.once(&laid.wire.source)?;
        let is_settled = ran.case(Status::Green).is_some() || laid.wire.tripped(&ran.log) == Tripped::Executed;
        if is_settled || !ran.is_doubtful { Ok(ran) } else { self.once(&laid.wire.source) }
    }

    /// A fault or a time-out may have broken the machine, or come from one that was broken already.
    fn once(&self, source: &Patched) -> Result<Ran> {
        let (executor, gate) = (self.baselines.executor(self.place), self.job.gate);
        if self.baselines.reference(gate, self.place)?.is_none() {
            return Ok(Ran::new(Seen::NotRun, None));
        }
        let ran = executor.run(&Job { source, ..self.job.clone() })?;
        if ran.is_doubtful && std::ptr::addr_eq(executor, self.baselines.executor(Place::Device)) {
            self.baselines.doubt(gate);
            if let Some(case) =
                ran.case(Status::Red).filter(|it| matches!(it.reason, Some(Reason::Fault | Reason::Timeout)))
            {
                self.baselines.control(gate, Some(&case.name), &format!("after `{}`", self.mutant))?;
            }
        }
        Ok(ran)
    }
}

fn noting(ran: Ran, note: &str) -> Ran {
    Ran { note: Some(ran.note.map_or(note.to_owned(), |known| format!("{known} {note}"))), ..ran }
}

fn unused(ran: Ran, is_compiled: bool) -> Ran {
    let cause = match (ran.uptake, is_compiled) {
        (Uptake::Unopened, true) => {
            "the build does not read it. It may lack a dependency on it, or take it from the original tree"
        }
        (_, true) => {
            "it is compiled, and the result is not loaded. An rpath or an installed copy may load the original"
        }
        (_, false) => {
            "it is never loaded. An editable install or an absolute path may load the original, or the tests that need it are skipped"
        }
    };
    ran.recast(Seen::Unused, format!("The test does not use the scratch copy of this file: {cause}."))
}
