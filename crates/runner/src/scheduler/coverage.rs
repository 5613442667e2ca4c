//! What each case executes and costs, from one run of the schemata: a source that holds every mutant behind a switch.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use exl3_mutants::auto::{Automatic, Runtime, Schemata, Switched};
use exl3_mutants::{GateSpec, InnerPath, Patched};
use exl3_record::{Measurement, Seen, Status};

use super::Scheduler;
use super::baselines::Place;
use crate::executor::{Job, Ran};
use crate::fit::{Attempt, Inserted, first_error, fit};
use crate::plan::Planned;
use crate::{in_parallel, note};

/// Switches make a kernel several times slower to compile. Most mutants fall to a gate's first case, which needs few
/// kernels, so the other kernels are built without theirs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    FirstCases,
    EveryCase,
}

/// The default knows nothing, so that any case may reach any mutant.
#[derive(Default)]
pub(super) struct Coverage<'a> {
    pub source: Option<Patched>,
    /// By the mutant's name.
    pub switches: HashMap<&'a str, Switched>,
    /// By the gate's name, in its own order. A gate whose marks are not known is absent.
    pub cases: HashMap<&'a str, Vec<CaseCoverage>>,
    /// The gates that are green with every switch off.
    pub green: HashSet<&'a str>,
    /// The regions in which some site was executed, and which the compiler has therefore kept.
    pub compiled: HashSet<(&'a InnerPath, usize)>,
}

pub(super) struct CaseCoverage {
    pub name: String,
    /// In order.
    pub marks: Vec<u16>,
    /// Processor time, with the oracle's results and the kernels at hand.
    pub cost: f64,
    /// The baseline's time, which had neither.
    pub first_seconds: f64,
}

/// A gate's run with every switch off, and the cases of its baseline that this stands for.
type Survey<'a> = (&'a GateSpec, Ran, Vec<Measurement>);

impl<'a> Scheduler<'a> {
    pub(super) fn cover(&self, mutants: &[&'a Planned<'a>], runtime: &Runtime, extent: Extent) -> Result<Coverage<'a>> {
        let gates = self.plan.gates.iter().map(|planned| planned.gate);
        let gates: Vec<_> = gates.filter(|gate| mutants.iter().any(|planned| planned.has_gate(gate))).collect();
        let hooked: Vec<&'a Automatic> =
            mutants.iter().filter_map(|it| it.automatic()).filter(|it| it.has_hook()).collect();
        let inserted =
            hooked.iter().map(|it| Inserted { file: &it.file, lines: [&it.expression_lines, &it.function_lines] });
        let fitted = fit(&inserted.collect::<Vec<_>>(), |kept| {
            let schemata = Schemata::new(self.executor.source(), kept.iter().map(|index| hooked[*index]), runtime)?;
            Ok(self.survey(&gates, &schemata.source, extent)?.map(|surveys| (schemata, surveys)))
        })?;
        let (kept, (Schemata { source, switches }, surveys)) = match fitted {
            Ok(fitted) => fitted,
            Err(log) => {
                warn("every gate", first_error(&log));
                return Ok(Coverage::default());
            }
        };
        if kept.len() < hooked.len() {
            note(&format!(
                "{} of {} switches did not compile; those mutants get a build each",
                hooked.len() - kept.len(),
                hooked.len()
            ));
        }
        let mut coverage = Coverage { source: Some(source), ..Coverage::default() };
        let of_builds: BTreeSet<_> = surveys.iter().flat_map(|(_, ran, _)| ran.build_marks.iter().copied()).collect();
        let of_builds = Vec::from_iter(of_builds);
        surveys.into_iter().for_each(|survey| coverage.add(survey, extent));
        for case in coverage.cases.values_mut().flatten() {
            case.marks.extend(&of_builds);
            case.marks.sort_unstable();
        }
        for (automatic, switch) in kept.into_iter().map(|index| hooked[index]).zip(switches) {
            let Some(mut switch) = switch else { continue };
            // What the build computes, such as the test's expected values, has to be computed with the mutant too.
            switch.has_switch &= !switch.is_reached(&of_builds);
            coverage.switches.insert(&automatic.mutant.name, switch);
            if coverage.cases.values().flatten().any(|case| switch.is_reached(&case.marks)) {
                coverage.compiled.insert((&automatic.file, automatic.region));
            }
        }
        Ok(coverage)
    }

    fn survey(&self, gates: &[&'a GateSpec], source: &Patched, extent: Extent) -> Result<Attempt<Vec<Survey<'a>>>> {
        let failure = std::sync::OnceLock::new();
        let surveys = in_parallel(gates, self.screen().jobs(), |&gate| {
            let reference = self.baselines.reference(gate, Place::Screen)?.filter(|_| failure.get().is_none());
            let Some(reference) = reference else { return Ok(None) };
            self.progress.doing(&format!("{}: finding the sites that each case executes", gate.name));
            let all = &reference.baseline.cases[..];
            let taken = if extent == Extent::FirstCases { &all[..1] } else { all };
            let cases = (extent == Extent::FirstCases).then(|| vec![all[0].name.clone()]);
            let ran = self.screen().run(&Job { switch: Some(0), cases, ..Job::new(gate, &reference, source) })?;
            if ran.seen == Seen::BuildFailed {
                failure.get_or_init(|| ran.log.clone());
            }
            Ok(Some((gate, ran, taken.to_vec())))
        })?;
        Ok(failure.into_inner().map_or_else(|| Ok(surveys.into_iter().flatten().collect()), Err))
    }
}

impl<'a> Coverage<'a> {
    fn add(&mut self, (gate, mut ran, cases): Survey<'a>, extent: Extent) {
        // It must be green with every switch off, or a fault of the rewriting would count as a catch.
        if ran.case(Status::Green).is_none() {
            if extent == Extent::EveryCase {
                let detail = if let Seen::Ran(case) = &ran.seen { case.detail.as_deref() } else { ran.note.as_deref() };
                warn(&gate.name, detail.unwrap_or_default());
            }
            return;
        }
        self.green.insert(&gate.name);
        let covered = |case: Measurement| {
            let reached = ran.marks.get(&case.name).cloned()?;
            Some(CaseCoverage {
                name: case.name,
                marks: reached.marks,
                cost: reached.seconds,
                first_seconds: case.seconds,
            })
        };
        match cases.into_iter().map(covered).collect::<Option<Vec<_>>>() {
            Some(cases) => drop(self.cases.insert(&gate.name, cases)),
            None => ran.note.take().into_iter().for_each(|why| note(&format!("warning: {}: {why}", gate.name))),
        }
    }
}

fn warn(gate: &str, why: &str) {
    note(&format!("warning: {gate}: one build cannot hold the mutants, so each gets its own: {why}"));
}
