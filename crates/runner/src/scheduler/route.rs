//! Which cases a mutant runs, and in what order.

use std::collections::BTreeMap;

use exl3_mutants::GateSpec;

use super::coverage::{CaseCoverage, Coverage};
use crate::plan::Planned;

/// Cases are taken in tiers of cost, so that one job can run several. Each tier's costs are this many times the last's.
const TIER_RATIO: f64 = 3.0;
/// About what it costs to start a job, in seconds. All cheaper cases are one tier.
const CHEAP: f64 = 0.05;

/// The cases of one job.
#[derive(Clone)]
pub(super) struct Batch<'a> {
    pub gate: &'a GateSpec,
    /// `None` is the whole gate, in its own order.
    pub cases: Option<Vec<&'a CaseCoverage>>,
    /// Its cases are known to execute the mutant's site.
    pub reaches: bool,
}

pub(super) struct Route<'a> {
    /// The cases in which the switch might make it compute something else.
    pub switched: Vec<Batch<'a>>,
    /// The cases that may reach it, where only a build of its own can hold it.
    pub unswitched: Vec<Batch<'a>>,
    /// The other cases that reach it: the cheapest alone, and then the rest.
    pub confirming: Vec<Batch<'a>>,
    /// Every case that may reach it.
    pub reached: Vec<Batch<'a>>,
}

type Case<'a> = (&'a GateSpec, &'a CaseCoverage);

impl<'a> Route<'a> {
    pub fn new(planned: &Planned<'a>, coverage: &'a Coverage<'_>) -> Self {
        let switch = coverage.switches.get(planned.mutant.name.as_str());
        let (mut reached, mut unknown) = (Vec::<Case<'a>>::new(), Vec::new());
        for &gate in &planned.gates {
            match coverage.cases.get(gate.name.as_str()) {
                Some(cases) => reached.extend(cases.iter().map(|case| (gate, case))),
                None => unknown.push(Batch::whole(gate)),
            }
        }
        reached.retain(|(_, case)| switch.is_none_or(|switch| switch.is_reached(&case.marks)));
        reached.sort_by(|a, b| a.1.cost.total_cmp(&b.1.cost));
        let batches = |cases: &[Case<'a>]| batches(cases, switch.is_some());
        let (switchable, unswitched) =
            reached.split_at(if switch.is_some_and(|it| it.has_switch) { reached.len() } else { 0 });
        let may_differ = |(_, case): &Case<'a>| switch.is_some_and(|switch| switch.may_differ(&case.marks));
        let (cheapest, rest) = switchable.split_at(switchable.len().min(1));
        let takes_switch =
            |it: &Batch<'_>| switch.is_some_and(|it| it.has_switch) && coverage.green.contains(it.gate.name.as_str());
        let unmarked = unknown.iter().filter(|it| takes_switch(it)).cloned().collect();
        Self {
            switched: [batches(&Vec::from_iter(switchable.iter().copied().filter(may_differ))), unmarked].concat(),
            unswitched: [batches(unswitched), unknown.clone()].concat(),
            confirming: [batches(cheapest), batches(rest)].concat(),
            reached: [batches(&reached), unknown].concat(),
        }
    }
}

/// Groups cases that are in order of cost by tier, and within a tier by gate.
fn batches<'a>(cases: &[Case<'a>], reaches: bool) -> Vec<Batch<'a>> {
    let (mut batches, mut places) = (Vec::<Batch<'a>>::new(), BTreeMap::new());
    for &(gate, case) in cases {
        let tier = (case.cost / CHEAP).max(1.0).log(TIER_RATIO).ceil() as u32;
        let place = *places.entry((tier, &gate.name)).or_insert(batches.len());
        if place == batches.len() {
            batches.push(Batch { gate, cases: None, reaches });
        }
        batches[place].cases.get_or_insert_default().push(case);
    }
    batches
}

impl<'a> Batch<'a> {
    pub fn whole(gate: &'a GateSpec) -> Self {
        Self { gate, cases: None, reaches: false }
    }

    pub fn names(&self) -> Option<Vec<String>> {
        self.cases.as_ref().map(|cases| cases.iter().map(|case| case.name.clone()).collect())
    }

    /// The processor time after which one of its cases is taken to hang. A mutant that changes a choice makes the
    /// oracle compute again, as it did for the baseline.
    pub fn processor_seconds(&self) -> Option<f64> {
        Some(2.0 + self.cases.as_ref()?.iter().map(|case| 5.0 * case.cost + case.first_seconds).fold(0.0, f64::max))
    }
}
