//! Runs a mutant leg by leg, up to the first red, and says what that amounts to.

use anyhow::Result;
use exl3_mutants::{Gate, Mutant, Patched};
use exl3_record::{Reason, Seen, Status};

use super::route::Leg;
use crate::DeviceChoice;
use crate::bench::{Reference, Trial, Workers};
use crate::protocol::Request;

/// What became of a mutant, and the gate that decided it.
pub(crate) struct Found<'a> {
    pub gate: &'a Gate,
    pub trial: Trial,
}

#[derive(Clone, Copy)]
pub(super) enum Build<'a> {
    /// The source that holds every variant, and this one's number.
    Variant(&'a Patched, u16),
    Own(&'a Patched),
    /// Its own too, made and run as a baseline is: every kernel, every case, and the oracle anew.
    Whole(&'a Patched),
}

pub(super) struct Search<'a> {
    workers: &'a Workers<'a>,
    mutant: &'a Mutant,
    device: DeviceChoice,
    deciding: Option<Found<'a>>,
    /// A build of its own has run code that is not the baseline's.
    has_own_code: bool,
    /// A build of its own has run the baseline's very code.
    same_code: Option<Found<'a>>,
}

impl Found<'_> {
    /// No other case could change it.
    pub fn is_final(&self) -> bool {
        match &self.trial.seen {
            Seen::Ran(case) => case.status == Status::Red,
            seen => *seen == Seen::BuildFailed,
        }
    }

    /// The highest decides. Among green cases that is the one that came closest.
    fn rank(&self) -> (bool, Status, Option<f64>) {
        match &self.trial.seen {
            Seen::Ran(case) => (self.is_final(), case.status, case.ratio),
            _ => (self.is_final(), Status::NotRun, None),
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(workers: &'a Workers<'a>, mutant: &'a Mutant, device: DeviceChoice) -> Self {
        Self { workers, mutant, device, deciding: None, has_own_code: false, same_code: None }
    }

    pub fn is_final(&self) -> bool {
        self.deciding.as_ref().is_some_and(Found::is_final)
    }

    /// A survivor's own build shows that it compiles, to other code, and that this code passes too.
    pub fn confirm(&mut self, legs: &[Leg<'a>], patched: &Patched) -> Result<()> {
        for leg in legs {
            if self.has_own_code {
                break;
            }
            self.follow(std::slice::from_ref(leg), Build::Own(patched))?;
        }
        Ok(())
    }

    pub fn follow(&mut self, legs: &[Leg<'a>], build: Build<'_>) -> Result<()> {
        for leg in legs {
            if self.is_final() {
                break;
            }
            let found = Found { gate: leg.survey.gate, trial: self.run(leg, build)? };
            if found.trial.seen == Seen::SameCode {
                self.same_code = Some(found);
                continue;
            }
            self.has_own_code |= matches!((build, &found.trial.seen), (Build::Own(_) | Build::Whole(_), Seen::Ran(_)));
            if self.deciding.as_ref().is_none_or(|known| found.rank() > known.rank()) {
                self.deciding = Some(found);
            }
        }
        Ok(())
    }

    /// A mutant that ran no case is entered under `home`.
    pub fn conclude(self, home: &'a Gate) -> Found<'a> {
        let stands = |found: &Found<'_>| self.has_own_code || found.rank().1 != Status::Green;
        let found = self.deciding.filter(stands).or(self.same_code);
        found.unwrap_or_else(|| Found { gate: home, trial: Trial::new(Seen::Unreached, None) })
    }

    fn run(&self, leg: &Leg<'_>, build: Build<'_>) -> Result<Trial> {
        let (workers, survey, on_cpu) = (self.workers, leg.survey, self.device == DeviceChoice::Cpu);
        let reference = survey.on_gpu.as_ref().filter(|_| !on_cpu).unwrap_or(&survey.on_cpu);
        let mut limits = workers.limits(survey.gate, Some(reference), self.device);
        let mut request = Request { stop_at_red: true, ..workers.request(survey.gate, self.device) };
        request.cases = leg.cases.as_ref().map(|cases| cases.iter().map(|case| case.name.clone()).collect());
        if on_cpu && workers.options.timeout.is_none() {
            // Processor time ends a hang however busy the machine is, so the clock is only a backstop.
            request.processor_seconds = Some(leg.time_limit());
            limits.time = limits.time.max(std::time::Duration::from_secs_f64(20.0 * leg.time_limit()));
        }
        let trial = match build {
            Build::Own(patched) => {
                workers.ask(request.clone(), Some(patched), limits)?.into_trial(reference, self.mutant)
            }
            Build::Whole(patched) => {
                let request = Request { stop_at_red: false, oracle_cache: None, ..request.clone() };
                workers.ask(request, Some(patched), limits)?.into_trial(reference, self.mutant)
            }
            Build::Variant(source, id) => {
                let heard = workers.ask(Request { variant: Some(id), ..request.clone() }, Some(source), limits)?;
                heard.into_trial(&Reference::default(), self.mutant)
            }
        };
        // A GPU that was broken already would catch everything.
        if let Seen::Ran(case) = &trial.seen
            && !on_cpu
            && matches!(case.reason, Some(Reason::Fault | Reason::Timeout))
        {
            let again = workers.ask(Request { cases: Some(vec![case.name.clone()]), ..request }, None, limits)?;
            if again.into_reference().baseline.status != Status::Green {
                return Ok(Trial::new(
                    Seen::NotRun,
                    "After it, the unchanged kernels failed on this GPU too.".to_owned(),
                ));
            }
        }
        Ok(trial)
    }
}
