//! What each case executes and costs, from one run of a source that holds every mutant behind a switch.

use std::collections::HashMap;

use anyhow::Result;
use exl3_mutants::auto::{Variant, Variants};
use exl3_mutants::{GateSpec, Patched};
use exl3_record::{Seen, Status};

use super::Scheduler;
use super::baselines::Place;
use crate::executor::Job;
use crate::plan::Planned;
use crate::{in_parallel, note};

/// Switches make a kernel several times slower to compile. Most mutants fall to a gate's first case, which needs few
/// kernels, so the other kernels are built without theirs.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Extent {
    FirstCases,
    #[default]
    EveryCase,
}

/// The default knows nothing, so that any case may reach any mutant.
#[derive(Default)]
pub(super) struct Coverage<'a> {
    pub extent: Extent,
    pub source: Option<Patched>,
    /// By the mutant's name.
    pub variants: HashMap<&'a str, Variant>,
    /// By the gate's name, in its own order. A gate that could not run the switches is absent.
    pub cases: HashMap<&'a str, Vec<CaseCoverage>>,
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

impl<'a> Scheduler<'a> {
    pub(super) fn cover(&self, mutants: &[&'a Planned<'a>], extent: Extent) -> Result<Coverage<'a>> {
        let Variants { source, variants } =
            Variants::new(self.executor.source(), mutants.iter().filter_map(|it| it.automatic()))?;
        let variants =
            mutants.iter().zip(variants).filter_map(|(it, variant)| Some((it.mutant.name.as_str(), variant?)));
        let gates = self.plan.gates.iter().map(|planned| planned.gate);
        let gates: Vec<_> = gates.filter(|gate| mutants.iter().any(|planned| planned.has_gate(gate))).collect();
        let cases = in_parallel(&gates, self.screen().jobs(), |&gate| {
            Ok(self.cover_gate(gate, &source, extent)?.map(|cases| (gate.name.as_str(), cases)))
        })?;
        Ok(Coverage {
            extent,
            variants: variants.collect(),
            cases: cases.into_iter().flatten().collect(),
            source: Some(source),
        })
    }

    fn cover_gate(&self, gate: &GateSpec, source: &Patched, extent: Extent) -> Result<Option<Vec<CaseCoverage>>> {
        let Some(reference) = self.baselines.reference(gate, Place::Screen)? else { return Ok(None) };
        self.progress.doing(&format!("{}: finding the sites that each case executes", gate.name));
        let all = &reference.baseline.cases[..];
        let taken = if extent == Extent::FirstCases { &all[..1] } else { all };
        let cases = (extent == Extent::FirstCases).then(|| vec![all[0].name.clone()]);
        let job = Job { switch: Some(0), cases, ..Job::new(gate, &reference, source) };
        let mut ran = self.screen().run(&job)?;
        // It must be green with every switch off, or a fault of the rewriting would count as a catch.
        if ran.case(Status::Green).is_none() {
            if extent == Extent::EveryCase {
                let detail = if let Seen::Ran(case) = &ran.seen { case.detail.as_deref() } else { ran.note.as_deref() };
                let why = ran.log.lines().find(|line| line.contains("error")).or(detail).unwrap_or_default();
                note(&format!(
                    "warning: {}: one build cannot hold the mutants, so each gets its own: {why}",
                    gate.name
                ));
            }
            return Ok(None);
        }
        let covered = |case: &exl3_record::Measurement| {
            let reached = ran.marks.remove(&case.name)?;
            Some(CaseCoverage {
                name: case.name.clone(),
                marks: reached.marks,
                cost: reached.seconds,
                first_seconds: case.seconds,
            })
        };
        Ok(taken.iter().map(covered).collect())
    }
}
