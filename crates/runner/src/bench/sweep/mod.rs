//! The fast way through automatic mutants of the built-in kernels: one build holds them all, and each runs only the
//! cases in which it might compute something else.

mod route;
mod search;
mod survey;

use anyhow::Result;
use exl3_mutants::auto::{Variant, Variants};
use exl3_mutants::{DOUBLING, Gate, Patched};
use exl3_record::{Reason, Seen, Status};

use self::route::{Leg, Route};
pub(crate) use self::search::Found;
use self::search::{Build, Search};
use self::survey::Survey;
use super::{Bench, Trial, Workers};
use crate::DeviceChoice;
use crate::automatic::Candidate;

/// Switches make a kernel several times slower to compile. Most mutants fall to a gate's first case, which needs few
/// kernels, so the other kernels are built without theirs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Round {
    FirstCases,
    EveryCase,
}

/// What the sweep is timed against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Alone {
    /// As a named mutant runs: up to the first red case, compiling only what those need, with the oracle's results.
    Lazily,
    /// Each gate is built, and then run.
    Plainly,
}

pub(crate) struct Sweep<'a> {
    round: Round,
    workers: &'a Workers<'a>,
    pub candidates: &'a [Candidate<'a>],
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
    pub fn new(workers: &'a Workers<'a>, candidates: &'a [Candidate<'a>], round: Round) -> Result<Self> {
        let variants = Variants::new(workers.source(), candidates.iter().map(|it| &it.automatic))?;
        Ok(Self { round, workers, candidates, variants, surveys: Vec::new() })
    }

    /// What becomes of the candidate with this index, on the run's device. `None` leaves it to the next round.
    pub fn trial(&self, index: usize) -> Result<Option<Found<'_>>> {
        let subject = self.subject(&self.candidates[index], self.variants.variants[index])?;
        let Subject { candidate, patched, route } = &subject;
        let (mutant, on_gpu) = (&candidate.automatic.mutant, self.workers.options.on_gpu());
        let mut search = Search::new(self.workers, mutant, DeviceChoice::Cpu);
        if let Some(id) = route.switch {
            search.follow(&route.switched, Build::Variant(&self.variants.source, id))?;
        }
        if self.round == Round::FirstCases && !search.is_final() {
            return Ok(None);
        }
        let found = if mutant.only_on.is_some() {
            self.on_gpu(&subject, &route.everything)?
        } else {
            search.follow(&route.unswitched, Build::Own(patched))?;
            search.confirm(&route.confirming, patched)?;
            let found = search.conclude(candidate.gates[0]);
            if on_gpu { self.screened(&subject, found)? } else { found }
        };
        Ok(Some(self.unless_a_gate_is_missing(candidate, found)))
    }

    /// Without the sweep, on the cpu device: a build of its own, and its gates in their order until one is red.
    pub fn alone<'s>(&'s self, candidate: &'s Candidate<'s>, way: Alone) -> Result<Found<'s>> {
        let mut subject = self.subject(candidate, None)?;
        // Or it would find in the cache what the sweep, or the other way, has built of this mutant.
        subject.patched.files.iter_mut().for_each(|file| file.after.extend(format!("\n// {way:?}\n").bytes()));
        let mut search = Search::new(self.workers, &candidate.automatic.mutant, DeviceChoice::Cpu);
        let build = if way == Alone::Lazily { Build::Own } else { Build::Whole };
        search.follow(&subject.route.everything, build(&subject.patched))?;
        Ok(self.unless_a_gate_is_missing(candidate, search.conclude(candidate.gates[0])))
    }

    fn subject<'s>(&'s self, candidate: &'s Candidate<'s>, variant: Option<Variant>) -> Result<Subject<'s>> {
        let patched = candidate.automatic.mutant.apply(self.workers.source(), DOUBLING)?;
        let surveys = self.surveys.iter().filter(|survey| candidate.has_gate(&survey.gate.name));
        Ok(Subject { candidate, patched, route: Route::new(surveys, variant) })
    }

    /// A GPU gets only the cases that the cpu device ran to their end, or in which the mutant changes nothing.
    fn screened<'s>(&'s self, subject: &Subject<'s>, found: Found<'s>) -> Result<Found<'s>> {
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
