//! Which cases a mutant runs, and in what order.

use std::collections::BTreeMap;

use exl3_mutants::auto::Variant;

use super::survey::{Survey, Surveyed};

/// Cases are taken in tiers of cost, so that one worker can run several. Each tier's costs are this many times the last's.
const TIER_RATIO: f64 = 3.0;
/// About what it costs to start a worker, in seconds. All cheaper cases are one tier.
const CHEAP: f64 = 0.05;

/// What one worker runs.
#[derive(Clone)]
pub(super) struct Leg<'a> {
    pub survey: &'a Survey<'a>,
    /// `None` is the whole gate, in its own order.
    pub cases: Option<Vec<&'a Surveyed>>,
}

pub(super) struct Route<'a> {
    pub switch: Option<u16>,
    /// The cases in which the variant might compute something else.
    pub switched: Vec<Leg<'a>>,
    /// The cases that reach it, where only a build of its own can hold it.
    pub unswitched: Vec<Leg<'a>>,
    /// The other cases that reach it: the cheapest alone, and then the rest.
    pub confirming: Vec<Leg<'a>>,
    pub reached: Vec<Leg<'a>>,
    pub everything: Vec<Leg<'a>>,
}

type Stop<'a> = (&'a Survey<'a>, &'a Surveyed);

impl<'a> Route<'a> {
    pub fn new(surveys: impl Iterator<Item = &'a Survey<'a>> + Clone, variant: Option<Variant>) -> Self {
        let known = |case: &'a Surveyed| variant.zip(case.marks.as_deref());
        let mut reached: Vec<Stop<'a>> =
            surveys.clone().flat_map(|survey| survey.cases.iter().map(move |case| (survey, case))).collect();
        reached.retain(|(_, case)| known(case).is_none_or(|(variant, marks)| variant.is_reached(marks)));
        reached.sort_by(|a, b| a.1.cost.total_cmp(&b.1.cost));
        let (switchable, unswitched): (Vec<Stop<'a>>, Vec<Stop<'a>>) =
            reached.iter().partition(|(_, case)| known(case).is_some_and(|(variant, _)| variant.is_switched));
        let mut switched = switchable.clone();
        switched.retain(|(_, case)| known(case).is_some_and(|(variant, marks)| variant.may_differ(marks)));
        let (cheapest, rest) = switchable.split_at(switchable.len().min(1));
        Self {
            switch: variant.map(|variant| variant.id),
            switched: legs(&switched),
            unswitched: legs(&unswitched),
            confirming: [legs(cheapest), legs(rest)].concat(),
            reached: legs(&reached),
            everything: surveys.map(|survey| Leg { survey, cases: None }).collect(),
        }
    }
}

/// Groups cases that are in order of cost by tier, and within a tier by gate.
fn legs<'a>(stops: &[Stop<'a>]) -> Vec<Leg<'a>> {
    let (mut legs, mut places) = (Vec::<Leg<'a>>::new(), BTreeMap::new());
    for &(survey, case) in stops {
        let tier = (case.cost / CHEAP).max(1.0).log(TIER_RATIO).ceil() as u32;
        let place = *places.entry((tier, &survey.gate.name)).or_insert(legs.len());
        if place == legs.len() {
            legs.push(Leg { survey, cases: None });
        }
        legs[place].cases.get_or_insert_default().push(case);
    }
    legs
}

impl<'a> Leg<'a> {
    pub fn of(survey: &'a Survey<'a>, case: &str) -> Option<Self> {
        Some(Self { survey, cases: Some(vec![survey.cases.iter().find(|known| known.name == case)?]) })
    }

    /// Without the cases that only the cpu device has; `None` if that leaves none.
    pub fn shared_with_gpu(self) -> Option<Self> {
        let (mut cases, on_gpu) = (self.cases?, &self.survey.on_gpu.as_ref()?.baseline.cases);
        cases.retain(|case| on_gpu.iter().any(|there| there.name == case.name));
        (!cases.is_empty()).then_some(Self { survey: self.survey, cases: Some(cases) })
    }

    /// The processor time after which one of its cases is taken to hang. A mutant that changes a choice makes the
    /// oracle compute again, as it did for the baseline.
    pub fn time_limit(&self) -> f64 {
        let cases = self.cases.clone().unwrap_or_else(|| self.survey.cases.iter().collect());
        2.0 + cases.iter().map(|case| 5.0 * case.cost + case.first_seconds).fold(0.0, f64::max)
    }
}
