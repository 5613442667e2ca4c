//! Runs a gate's cases on one device and one kernel source.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Context;
use exl3_device::{Device, Kernel, Options, Source, Target};
use exl3_record::{Measurement, Reason, Status};

use super::case::matches;
use super::{Case, Exam, Gate, Result, Setup, failure, saved};

/// NaN in f16 and in f32.
const POISON: u8 = 0xFF;
/// The name under which the gate's own check of its launches is reported.
const LAUNCHES: &str = "launches";

/// What a run says as it goes.
#[derive(Clone, Debug)]
pub enum Report {
    Started(String),
    /// The kernels of the case that is about to be reported, each with the hash of its code.
    Launched(Vec<(Kernel, u64)>),
    Measured(Box<Measurement>),
    /// The compiler's log. Nothing follows it.
    CompileFailed(String),
}

pub struct Examiner {
    gate: Gate,
    setup: Setup,
    device: Device,
    cases: Vec<Case>,
    launches: Vec<String>,
}

impl Examiner {
    pub fn open(gate: &Gate, target: Target, source: Source, setup: Setup) -> Result<Self> {
        let launches = (gate.launches)(&source);
        let options =
            Options { checks: gate.checks, poison: Some(POISON), log: true, seed: setup.seed, ..Options::default() };
        let device = Device::open(target, source, options)?;
        let mut cases = (gate.cases)(&setup)?;
        cases.retain(|case| case.only_on.is_none_or(|kind| kind == device.info().kind));
        Ok(Self { gate: *gate, setup, device, cases, launches })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Moves those of its cases that are named ahead of the others.
    pub fn put_first(&mut self, names: &[String]) {
        self.cases.sort_by_key(|case| !names.contains(&case.name));
    }

    /// Runs the named cases, or else all of them and then the check of the gate's launches.
    pub fn run(&self, names: Option<&[String]>, stop_at_red: bool, report: &mut dyn FnMut(Report)) -> Result<()> {
        let names = names.filter(|names| !names.iter().any(|name| name == LAUNCHES));
        let named = |name: &String| {
            let case = self.cases.iter().find(|case| case.name == *name);
            case.with_context(|| format!("{} has no case `{name}`", self.gate.name))
        };
        let cases = match names {
            Some(names) => names.iter().map(named).collect::<Result<Vec<_>>>()?,
            None => self.cases.iter().collect(),
        };
        if !stop_at_red {
            let kernels: Vec<_> = cases.iter().flat_map(|case| case.kernels.clone()).collect();
            // The case that needs a kernel reports why it does not compile.
            self.device.prepare(&kernels).ok();
        }
        let (mut launched, mut all_green) = (BTreeSet::new(), true);
        for case in cases {
            report(Report::Started(case.name.clone()));
            let mut exam = Exam::new(&self.device, &self.setup, self.gate.name, &case.name);
            let measurement = match self.measure(case, &mut exam) {
                Ok(measurement) => measurement,
                Err(log) => {
                    report(Report::CompileFailed(log));
                    return Ok(());
                }
            };
            let (status, reason) = (measurement.status, measurement.reason);
            report(Report::Launched(exam.launched.iter().cloned().collect()));
            report(Report::Measured(Box::new(measurement)));
            if let Some(folder) = self.setup.save_red.as_deref().filter(|_| status == Status::Red) {
                saved::save(folder, &case.name, &exam.tensors)
                    .with_context(|| format!("cannot save the red case in {}", folder.display()))?;
            }
            // A GPU that has faulted runs nothing more.
            if reason == Some(Reason::Fault) || status == Status::Red && stop_at_red {
                return Ok(());
            }
            launched.append(&mut exam.launched);
            all_green &= status == Status::Green;
        }
        if let Some(red) = unlaunched(LAUNCHES, &self.launches, &launched).filter(|_| names.is_none() && all_green) {
            report(Report::Measured(Box::new(red)));
        }
        Ok(())
    }

    /// `Err` is a compiler's log.
    fn measure(&self, case: &Case, exam: &mut Exam) -> Result<Measurement, String> {
        let start = Instant::now();
        let outcome = self.device.prepare(&case.kernels).map_err(Into::into).and_then(|()| (case.body)(exam));
        let after = self.device.synchronize().and_then(|()| self.device.check_guards());
        exam.take_log();
        let failed = |error| failure::measure(&case.name, &error);
        let (outcome, after) = (outcome.err().map(failed).transpose()?, after.err().map(|it| failed(it.into())));
        let labelled = |found: &Measurement| {
            let detail = found.detail.as_ref().map_or(found.name.clone(), |it| format!("{}: {it}", found.name));
            Measurement { detail: Some(detail), ..found.clone() }
        };
        let compared = Measurement::deciding(&exam.comparisons).map(labelled);
        let compared = compared.or(outcome.is_none().then(|| Measurement::not_run("", "it compared nothing")));
        let missing = unlaunched(&case.name, &case.launches, &exam.launched).filter(|_| outcome.is_none());
        let found: Vec<_> = [after.transpose()?, compared, outcome, missing].into_iter().flatten().collect();
        let deciding = Measurement::deciding(&found).cloned().unwrap_or_default();
        Ok(Measurement { name: case.name.clone(), seconds: start.elapsed().as_secs_f64(), ..deciding })
    }
}

fn unlaunched(name: &str, patterns: &[String], launched: &BTreeSet<(Kernel, u64)>) -> Option<Measurement> {
    let is_missing = |pattern: &&str| !launched.iter().any(|(kernel, _)| matches(pattern, kernel));
    let missing: Vec<&str> = patterns.iter().map(String::as_str).filter(is_missing).collect();
    (!missing.is_empty())
        .then(|| Measurement::red(name, Reason::NotLaunched, format!("nothing launched {}", missing.join(", "))))
}
