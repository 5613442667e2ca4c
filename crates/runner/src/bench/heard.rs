//! What a worker's events and its end mean. Pure: it runs nothing.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use exl3_mutants::Mutant;
use exl3_record::{Baseline, DeviceKind, Measurement, Reason, Seen, Status};

use super::{Reference, Trial};
use crate::DeviceChoice;
use crate::process::{Ending, OUT_OF_TIME};
use crate::protocol::{Event, Kernel, Reached};

/// What a worker said before it ended.
#[derive(Default)]
pub(super) struct Heard {
    cases: Vec<Measurement>,
    running: Option<String>,
    kernels: BTreeSet<Kernel>,
    pub reached: HashMap<String, Reached>,
    pub compile_failure: Option<String>,
    not_run: Option<String>,
    done: bool,
    /// The longest time between two events.
    pub longest_silence: Duration,
    pub log: String,
}

impl Heard {
    pub fn take(&mut self, event: Event, device: DeviceChoice) {
        match event {
            Event::Device(opened) if (opened.kind == DeviceKind::Cpu) != (device == DeviceChoice::Cpu) => {
                self.not_run = Some(format!("The worker was asked for {device} and opened {opened}."));
            }
            Event::Device(_) => {}
            Event::CaseStarted(name) => self.running = Some(name),
            Event::Launched(kernels) => self.kernels.extend(kernels),
            Event::Reached(reached) => self.reached.extend(self.running.clone().map(|case| (case, reached))),
            Event::Case(case) => {
                self.cases.push(*case);
                self.running = None;
            }
            Event::CompileFailed(log) => self.compile_failure = Some(log),
            Event::NotRun(why) => self.not_run = Some(why),
            Event::Done => self.done = true,
        }
    }

    /// Turns a death during a case into a red case, and any other early end into not having run.
    pub fn end(&mut self, ending: Ending) {
        let has_answered = self.done || self.compile_failure.is_some() || self.not_run.is_some();
        if has_answered || self.cases.iter().any(|case| case.status == Status::Red) {
            return;
        }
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
        Reference { baseline, code: self.kernels, slowest: self.longest_silence, leaves_children: false }
    }

    pub fn into_trial(self, reference: &Reference, mutant: &Mutant) -> Trial {
        // A worker that died in a case may not have said what it launched.
        let differs = !self.kernels.is_subset(&reference.code) || self.running.is_some() || mutant.unlaunched;
        let trial = match (self.compile_failure, self.not_run, Measurement::deciding(&self.cases)) {
            (Some(_), ..) => Trial::new(Seen::BuildFailed, None),
            (None, None, Some(case)) if differs || case.status == Status::NotRun => {
                Trial::new(Seen::Ran(Box::new(case.clone())), None)
            }
            (None, None, Some(_)) => {
                Trial::new(Seen::SameCode, "Every kernel that the gate launched has the baseline's code.".to_owned())
            }
            (None, why, _) => Trial::new(Seen::NotRun, why),
        };
        Trial { log: self.log, ..trial }
    }
}
