//! What a worker's messages and its end mean. Pure: it runs nothing.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use exl3_record::{Baseline, DeviceKind, Measurement, Reason, Seen, Status};

use crate::DeviceChoice;
use crate::executor::{Job, Ran, Reference, Uptake};
use crate::process::{Ending, OUT_OF_TIME};
use crate::protocol::{CodeHash, Message, Reached};

/// What a worker said before it ended.
#[derive(Default)]
pub(super) struct Transcript {
    cases: Vec<Measurement>,
    running: Option<String>,
    kernels: BTreeSet<CodeHash>,
    reached: HashMap<String, Reached>,
    pub compile_failure: Option<String>,
    not_run: Option<String>,
    done: bool,
    /// It was ended from outside, as a busy machine may do.
    was_killed: bool,
    /// The longest time between two messages.
    pub longest_silence: Duration,
    pub log: String,
}

impl Transcript {
    pub fn take(&mut self, message: Message, device: DeviceChoice) {
        match message {
            Message::Device(opened) if (opened.kind == DeviceKind::Cpu) != (device == DeviceChoice::Cpu) => {
                self.not_run = Some(format!("The worker was asked for {device} and opened {opened}."));
            }
            Message::Device(_) | Message::Compiling => {}
            Message::CaseStarted(name) => self.running = Some(name),
            Message::Launched(kernels) => self.kernels.extend(kernels),
            Message::Reached(reached) => self.reached.extend(self.running.clone().map(|case| (case, reached))),
            Message::Case(case) => {
                self.cases.push(*case);
                self.running = None;
            }
            Message::CompileFailed(log) => self.compile_failure = Some(log),
            Message::NotRun(why) => self.not_run = Some(why),
            Message::Done => self.done = true,
        }
    }

    /// Turns a death during a case into a red case, and any other early end into not having run.
    pub fn end(&mut self, ending: Ending) {
        let has_answered = self.done || self.compile_failure.is_some() || self.not_run.is_some();
        if has_answered || self.cases.iter().any(|case| case.status == Status::Red) {
            return;
        }
        self.was_killed = matches!(ending, Ending::TimedOut(_) | Ending::OverMemory(_) | Ending::Signal(libc::SIGKILL));
        let reason = match ending {
            Ending::Exit(_) => None,
            Ending::TimedOut(_) | Ending::Signal(OUT_OF_TIME) => Some(Reason::Timeout),
            Ending::Signal(_) | Ending::OverMemory(_) => Some(Reason::Fault),
        };
        match self.running.clone().zip(reason) {
            Some((case, reason)) => self.cases.push(Measurement::red(case, reason, format!("the worker {ending}"))),
            None => self.not_run = Some(format!("The worker {ending} before it had run every case.")),
        }
    }

    pub fn into_reference(self) -> Reference {
        let mut baseline = match (self.compile_failure, self.not_run) {
            (Some(_), _) => Baseline::not_run("The unchanged kernels do not compile."),
            (None, Some(why)) => Baseline { cases: self.cases, ..Baseline::not_run(why) },
            (None, None) if self.cases.is_empty() => Baseline::not_run("The gate has no case."),
            (None, None) => Baseline::from_cases(self.cases),
        };
        baseline.kernels = self.kernels.iter().map(|kernel| kernel.name.clone()).collect();
        baseline.kernels.dedup();
        baseline.log = self.log;
        Reference { baseline, code: self.kernels, slowest: self.longest_silence, ..Reference::default() }
    }

    pub fn into_ran(self, job: &Job<'_>, device: DeviceChoice) -> Ran {
        // A worker that died in a case may not have said what it launched.
        let differs = !self.kernels.is_subset(&job.reference.code)
            || self.running.is_some()
            || job.is_unlaunched
            || job.switch.is_some();
        let ran = match (self.compile_failure, self.not_run, Measurement::deciding(&self.cases)) {
            (Some(_), ..) => Ran::new(Seen::BuildFailed, None),
            (None, None, Some(case)) if differs || case.status == Status::NotRun => {
                Ran::new(Seen::Ran(Box::new(case.clone())), None)
            }
            (None, None, Some(_)) => {
                Ran::new(Seen::SameCode, "Every kernel that the gate launched has the baseline's code.".to_owned())
            }
            (None, why, _) => Ran::new(Seen::NotRun, why),
        };
        // A GPU that was broken already would catch everything.
        let has_faulted =
            ran.case(Status::Red).is_some_and(|it| matches!(it.reason, Some(Reason::Fault | Reason::Timeout)));
        let is_doubtful = self.was_killed || (has_faulted && device != DeviceChoice::Cpu);
        Ran { log: self.log, is_doubtful, uptake: Uptake::Launched, marks: self.reached, ..ran }
    }
}
