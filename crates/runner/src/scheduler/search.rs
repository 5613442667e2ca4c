//! Runs a mutant batch by batch, up to the first failure, and says what that amounts to.

use anyhow::Result;
use exl3_mutants::{GateSpec, Hazard, Patched};
use exl3_record::{Reason, Seen, Status};

use super::Scheduler;
use super::baselines::Place;
use super::coverage::Coverage;
use super::evidence::Witness;
use super::route::{Batch, Route};
use crate::executor::{Job, Ran};
use crate::plan::Planned;

/// What one batch showed of a mutant.
pub(super) struct Attempt<'a> {
    pub gate: &'a GateSpec,
    pub ran: Ran,
    pub settled_on_cpu: bool,
}

/// Which builds a round may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Only the schemata. A mutant that they do not catch is left to a later round.
    Switched,
    /// The schemata if there are any, and then the mutant's own.
    Both,
    /// Only its own, after the schemata have let it through.
    Own,
}

pub(super) struct Search<'s, 'a> {
    scheduler: &'s Scheduler<'s>,
    planned: &'s Planned<'a>,
    patched: &'s Patched,
    place: Place,
    /// Each with whether it had a build of its own.
    runs: Vec<(Batch<'a>, bool, Ran)>,
}

impl<'s, 'a> Search<'s, 'a> {
    pub fn new(scheduler: &'s Scheduler<'s>, planned: &'s Planned<'a>, patched: &'s Patched) -> Self {
        let mutant = &planned.mutant;
        let is_risky = mutant.hazard == Some(Hazard::Hangs) || (mutant.operator.is_some() && mutant.only_on.is_none());
        Self {
            scheduler,
            planned,
            patched,
            place: if is_risky { Place::Screen } else { Place::Device },
            runs: Vec::new(),
        }
    }

    /// `None` leaves it to a later round.
    pub fn settle(mut self, coverage: &'a Coverage<'_>, stage: Stage) -> Result<Option<Attempt<'a>>> {
        let (route, is_screened) = (Route::new(self.planned, coverage), self.place == Place::Screen);
        if stage == Stage::Own {
            return self.confirm(&route, coverage).map(Some);
        }
        if let Some((source, switch)) =
            coverage.source.as_ref().zip(coverage.switches.get(self.planned.mutant.name.as_str()))
        {
            self.follow(&route.switched, source, Some(switch.id))?;
        }
        if stage == Stage::Switched && !self.runs.iter().any(|(.., ran)| ran.case(Status::Red).is_some()) {
            return Ok(None);
        }
        if !is_screened {
            self.follow(&Vec::from_iter(self.planned.gates.iter().map(|gate| Batch::whole(gate))), self.patched, None)?;
            return self.conclude().map(Some);
        }
        self.follow(&route.unswitched, self.patched, None)?;
        // A survivor's own build shows that it compiles, to other code, and that this code passes too.
        for batch in route.confirming.chunks(1) {
            self.follow(if self.has_own_code() { &[] } else { batch }, self.patched, None)?;
        }
        let on_device = Self { place: Place::Device, runs: Vec::new(), ..self };
        let screened = self.conclude()?;
        if on_device.scheduler.executor.screen().is_some() {
            on_device.after(screened, &route).map(Some)
        } else {
            Ok(Some(screened))
        }
    }

    /// Its own build runs every test that may reach it, so that a miss owes nothing to a switch.
    fn confirm(mut self, route: &Route<'a>, coverage: &Coverage<'_>) -> Result<Attempt<'a>> {
        if !route.reached.is_empty() {
            // That the definition of a constant was passed does not show that a use of it ran.
            let reaches = coverage.switches.get(self.planned.mutant.name.as_str()).is_some_and(|it| it.has_switch);
            let batches = route.reached.iter().map(|it| Batch { reaches: it.reaches && reaches, ..it.clone() });
            self.follow(&Vec::from_iter(batches), self.patched, None)?;
        } else if let Some(attempt) = self.scheduler.unreached(self.planned, coverage)? {
            return Ok(attempt);
        } else {
            self.follow(&Vec::from_iter(self.planned.gates.iter().map(|gate| Batch::whole(gate))), self.patched, None)?;
        }
        self.conclude()
    }

    /// A GPU gets only the cases that the cpu device ran to their end, or in which the mutant changes nothing.
    fn after(mut self, screened: Attempt<'a>, route: &Route<'a>) -> Result<Attempt<'a>> {
        let red = screened.ran.case(Status::Red);
        if red.is_none() && screened.ran.case(Status::Green).is_none() && screened.ran.seen != Seen::SameCode {
            return Ok(screened);
        }
        let is_safe = self.planned.mutant.hazard.is_none()
            && red.is_none_or(|it| matches!(it.reason, Some(Reason::Numeric | Reason::Nan)));
        let mut batches = Vec::new();
        for mut batch in
            route.reached.iter().filter(|it| is_safe && (red.is_none() || it.gate.name == screened.gate.name)).cloned()
        {
            let there = self.scheduler.baselines.reference(batch.gate, Place::Device)?;
            let is_there =
                |name: &str| there.as_ref().is_none_or(|it| it.baseline.cases.iter().any(|case| case.name == name));
            batch
                .cases
                .iter_mut()
                .for_each(|cases| cases.retain(|it| is_there(&it.name) && red.is_none_or(|red| red.name == it.name)));
            // The whole gate may have cases that the cpu device did not try.
            batches.extend(batch.cases.as_ref().is_some_and(|cases| !cases.is_empty()).then_some(batch));
        }
        if batches.is_empty() {
            return Ok(Attempt { settled_on_cpu: true, ..screened });
        }
        self.follow(&batches, self.patched, None)?;
        self.conclude()
    }

    /// Runs the whole gate, and seeks no proof of a pass.
    pub fn glance(mut self) -> Result<Ran> {
        self.follow(&[Batch::whole(self.planned.gates[0])], self.patched, None)?;
        Ok(self.runs.remove(0).2)
    }

    fn has_failed(&self) -> bool {
        self.runs.iter().any(|(.., ran)| ran.is_failure())
    }

    fn has_own_code(&self) -> bool {
        self.runs.iter().any(|(_, is_own, ran)| *is_own && matches!(ran.seen, Seen::Ran(_)))
    }

    fn follow(&mut self, batches: &[Batch<'a>], source: &Patched, switch: Option<u16>) -> Result<()> {
        for batch in batches {
            if self.has_failed() {
                break;
            }
            let ran = self.with_witness(batch, source, switch, |witness| witness.run())?;
            self.runs.push((batch.clone(), switch.is_none(), ran));
        }
        Ok(())
    }

    fn with_witness(
        &self,
        batch: &Batch<'_>,
        source: &Patched,
        switch: Option<u16>,
        ask: impl FnOnce(Witness<'_>) -> Result<Ran>,
    ) -> Result<Ran> {
        let (baselines, gate, mutant) = (&self.scheduler.baselines, batch.gate, &self.planned.mutant);
        let Some(reference) = baselines.reference(gate, self.place)? else {
            let there = if self.place == Place::Screen && self.scheduler.executor.screen().is_some() {
                " on the cpu device"
            } else {
                ""
            };
            return Ok(Ran::new(Seen::NotRun, format!("The baseline of `{}` is not green{there}.", gate.name)));
        };
        let job = Job {
            switch,
            cases: batch.names(),
            try_first: &mutant.try_first,
            processor_seconds: batch.processor_seconds(),
            may_fault: mutant.hazard.is_some() || mutant.operator.is_some(),
            is_screened: mutant.operator.is_some(),
            is_unlaunched: mutant.unlaunched,
            ..Job::new(gate, &reference, source)
        };
        ask(Witness { baselines, place: self.place, mutant: &mutant.name, job })
    }

    fn conclude(mut self) -> Result<Attempt<'a>> {
        if !self.has_own_code() {
            self.runs.retain(|(_, is_own, ran)| *is_own || ran.case(Status::Green).is_none());
        }
        let (mutant, has_failed, mut runs) = (&self.planned.mutant, self.has_failed(), std::mem::take(&mut self.runs));
        let judge = exl3_record::Mutant { operator: mutant.operator.clone(), ..Default::default() };
        let rank = |ran: &Ran| {
            (judge.outcome_of(Status::Green, &ran.seen).precedence(), ran.case(Status::Green).and_then(|it| it.ratio))
        };
        let by_rank = |a: &Ran, b: &Ran| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal);
        runs.sort_by(|a, b| by_rank(&a.2, &b.2));
        let mut deciding: Option<Attempt<'a>> = None;
        for (batch, _, mut ran) in runs {
            // Proof can only lower a run's rank.
            if deciding.as_ref().is_some_and(|known| by_rank(&known.ran, &ran).is_le()) {
                break;
            }
            if !has_failed && (!batch.reaches || ran.seen == Seen::SameCode) && !mutant.harmless {
                ran = self.with_witness(&batch, self.patched, None, |witness| {
                    witness.prove_pass(ran, judge.is_automatic())
                })?;
            }
            if deciding.as_ref().is_none_or(|known| by_rank(&ran, &known.ran).is_lt()) {
                deciding = Some(Attempt { gate: batch.gate, settled_on_cpu: ran.is_screened_out, ran });
            }
        }
        let unreached =
            || Attempt { gate: self.planned.gates[0], ran: Ran::new(Seen::Unreached, None), settled_on_cpu: false };
        Ok(deciding.unwrap_or_else(unreached))
    }
}
