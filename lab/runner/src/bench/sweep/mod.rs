//! The fast way through automatic mutants of the built-in kernels: one build holds them all, and each runs only the
//! cases in which it might compute something else.

mod route;
mod search;
mod survey;

use anyhow::Result;
use exl3_mutants::auto::Variants;
use exl3_mutants::{DOUBLING, Gate, Patched};
use exl3_record::{Reason, Seen, Status};

use self::route::{Leg, Route};
pub(crate) use self::search::Found;
use self::search::{Build, Search};
use self::survey::Survey;
use super::{Bench, Trial, Workers};
use crate::DeviceChoice;
use crate::automatic::Candidate;

pub(crate) struct Sweep<'a> {
    workers: &'a Workers<'a>,
    candidates: &'a [Candidate<'a>],
    variants: Variants,
    /// Of the gates whose baselines are green.
    pub surveys: Vec<Survey<'a>>,
}

/// One mutant on its way through the sweep.
struct Subject<'a> {
    candidate: &'a Candidate<'a>,
    patched: Patched,
    route: Route<'a>,
}

impl<'a> Sweep<'a> {
    pub fn new(workers: &'a Workers<'a>, candidates: &'a [Candidate<'a>]) -> Result<Self> {
        let variants = Variants::new(workers.source(), candidates.iter().map(|it| &it.automatic))?;
        Ok(Self { workers, candidates, variants, surveys: Vec::new() })
    }

    /// What becomes of the candidate with this index, on the run's device.
    pub fn trial(&self, index: usize) -> Result<Found<'_>> {
        let subject = self.subject(index)?;
        let found = match (self.workers.options.on_gpu(), subject.candidate.automatic.mutant.only_on) {
            (true, Some(_)) => self.on_gpu(&subject, &subject.route.everything)?,
            (true, None) => self.screened(&subject)?,
            (false, _) => self.on_cpu(&subject)?.conclude(subject.candidate.gates[0]),
        };
        Ok(self.unless_a_gate_is_missing(subject.candidate, found))
    }

    /// The plain way, on the cpu device: a build of its own, and every case of its gates up to the first red.
    pub fn alone(&self, index: usize) -> Result<Found<'_>> {
        let subject = self.subject(index)?;
        let mut search = Search::new(self.workers, &subject.candidate.automatic.mutant, DeviceChoice::Cpu);
        search.follow(&subject.route.everything, Build::Own(&subject.patched))?;
        Ok(self.unless_a_gate_is_missing(subject.candidate, search.conclude(subject.candidate.gates[0])))
    }

    fn subject(&self, index: usize) -> Result<Subject<'_>> {
        let candidate = &self.candidates[index];
        let patched = candidate.automatic.mutant.apply(self.workers.source(), DOUBLING)?;
        let surveys = self.surveys.iter().filter(|survey| candidate.has_gate(&survey.gate.name));
        Ok(Subject { candidate, patched, route: Route::new(surveys, self.variants.variants[index]) })
    }

    fn on_cpu<'s>(&'s self, subject: &Subject<'s>) -> Result<Search<'s>> {
        let Subject { candidate, patched, route } = subject;
        let mut search = Search::new(self.workers, &candidate.automatic.mutant, DeviceChoice::Cpu);
        if let Some(id) = route.switch {
            search.follow(&route.switched, Build::Variant(&self.variants.source, id))?;
        }
        search.follow(&route.unswitched, Build::Own(patched))?;
        // A survivor's own build shows that it compiles, to other code, and that this code passes too.
        for leg in &route.confirming {
            if search.has_own_code {
                break;
            }
            search.follow(std::slice::from_ref(leg), Build::Own(patched))?;
        }
        Ok(search)
    }

    /// A GPU gets only the cases that the cpu device ran to their end, or in which the mutant changes nothing.
    fn screened<'s>(&'s self, subject: &Subject<'s>) -> Result<Found<'s>> {
        let found = self.on_cpu(subject)?.conclude(subject.candidate.gates[0]);
        let legs = match &found.trial.seen {
            Seen::Ran(case) if case.status == Status::Red => {
                let ran_to_its_end = matches!(case.reason, Some(Reason::Numeric | Reason::Nan));
                let survey = self.surveys.iter().find(|survey| survey.gate.name == found.gate.name);
                survey.filter(|_| ran_to_its_end).and_then(|survey| Leg::of(survey, &case.name)).into_iter().collect()
            }
            Seen::Ran(_) | Seen::SameCode => subject.route.reached.clone(),
            _ => return Ok(found),
        };
        let legs: Vec<_> = legs.into_iter().filter_map(Leg::shared_with_gpu).collect();
        if legs.is_empty() {
            return Ok(Found { trial: Trial { settled_on_cpu: true, ..found.trial }, ..found });
        }
        self.on_gpu(subject, &legs)
    }

    fn on_gpu<'s>(&'s self, subject: &Subject<'s>, legs: &[Leg<'s>]) -> Result<Found<'s>> {
        let device = self.workers.options.resolved();
        let mut search = Search::new(self.workers, &subject.candidate.automatic.mutant, device);
        let _alone = self.workers.gpu.write();
        search.follow(legs, Build::Own(&subject.patched))?;
        Ok(search.conclude(subject.candidate.gates[0]))
    }

    /// A gate that could not run might have caught it.
    fn unless_a_gate_is_missing<'s>(&self, candidate: &Candidate<'s>, found: Found<'s>) -> Found<'s> {
        let is_missing = |gate: &&&Gate| self.surveys.iter().all(|survey| survey.gate.name != gate.name);
        match candidate.gates.iter().find(is_missing).filter(|_| !found.is_final()) {
            Some(gate) => {
                let why = format!("No other gate caught it, and the baseline of `{}` is not green.", gate.name);
                Found { gate, trial: Trial::new(Seen::NotRun, why) }
            }
            None => found,
        }
    }
}
