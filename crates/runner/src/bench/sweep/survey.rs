//! What each case of a gate executes and costs, from one run of the source that holds every variant.

use std::collections::BTreeSet;

use anyhow::Result;
use exl3_mutants::Gate;
use exl3_record::Status;

use super::{Round, Sweep};
use crate::bench::Reference;
use crate::protocol::Request;
use crate::{DeviceChoice, note};

pub(crate) struct Survey<'a> {
    pub(super) gate: &'a Gate,
    pub(super) on_cpu: Reference,
    pub(super) on_gpu: Option<Reference>,
    /// Those of the cpu device, in the gate's order.
    pub(super) cases: Vec<Surveyed>,
}

pub(super) struct Surveyed {
    pub name: String,
    /// In order. `None` if the variants could not be run, and any site may be executed.
    pub marks: Option<Vec<u16>>,
    /// Processor time, with the oracle's results and the kernels at hand.
    pub cost: f64,
    /// The baseline's time, which had neither.
    pub first_seconds: f64,
}

impl<'a> Sweep<'a> {
    /// `reference` is the gate's green baseline on the run's device. `None` if the cpu device's is not green.
    pub fn survey(&self, gate: &'a Gate, reference: Reference) -> Result<Option<Survey<'a>>> {
        let (workers, device) = (self.workers, DeviceChoice::Cpu);
        let limits = workers.limits(gate, None, device);
        let (on_cpu, on_gpu) = match workers.options.on_gpu() {
            true => (workers.baseline_on_cpu(gate)?, Some(reference)),
            false => (reference, None),
        };
        if on_cpu.baseline.status != Status::Green {
            return Ok(None);
        }
        // Variant 0 must be green, or a fault of the rewriting would count as a catch.
        let (all, first_only) = (&on_cpu.baseline.cases[..], self.round == Round::FirstCases);
        let taken = if first_only { &all[..1] } else { all };
        let cases = first_only.then(|| vec![all[0].name.clone()]);
        let request = Request { variant: Some(0), cases, ..workers.request(gate, device) };
        let mut heard = workers.ask(request, Some(&self.variants.source), limits)?;
        let (mut reached, control) = (std::mem::take(&mut heard.reached), heard.into_reference().baseline);
        if control.status != Status::Green {
            let red = control.cases.iter().filter(|case| case.status != Status::Green);
            let details: BTreeSet<_> = red.filter_map(|case| case.detail.as_deref()).collect();
            let error = control.log.lines().find(|line| line.contains("error"));
            let why = error.or(details.first().copied()).or(control.note.as_deref()).unwrap_or_default();
            if !first_only {
                note(&format!(
                    "warning: {}: one build cannot hold the mutants, so each gets its own: {why}",
                    gate.name
                ));
            }
            reached.clear();
        }
        let cases = taken.iter().map(|case| {
            let (marks, cost) = reached.remove(&case.name).map(|it| (it.marks, it.seconds)).unzip();
            Surveyed { name: case.name.clone(), marks, cost: cost.unwrap_or(case.seconds), first_seconds: case.seconds }
        });
        Ok(Some(Survey { gate, cases: cases.collect(), on_cpu, on_gpu }))
    }
}
