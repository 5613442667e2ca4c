//! The mutants that got past a gate: by the function that they lie in, and by the change that would catch them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use exl3_record::{Advice, GateResult, Mutant, Outcome, Run};

use crate::text::number;

/// How many changes a report suggests.
const SUGGESTED: usize = 3;

/// A function, or what lies in a file outside any that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place<'a> {
    pub file: &'a str,
    pub function: Option<&'a str>,
}

impl<'a> Place<'a> {
    fn of(run: &'a Run, mutant: &'a Mutant) -> Self {
        let Some(site) = mutant.sites.first() else { return Self { file: "", function: None } };
        Self { file: &site.file, function: run.function_at(site) }
    }

    fn name(self) -> String {
        self.function.map_or(self.file.to_owned(), |function| format!("{function} in {}", self.file))
    }
}

#[derive(Default)]
pub struct Group<'a> {
    pub members: Vec<(&'a GateResult, &'a Mutant)>,
}

impl Group<'_> {
    /// A mutant counts once, on however many gates and devices it survived.
    pub fn size(&self) -> usize {
        self.members.iter().map(|(_, mutant)| &mutant.name).collect::<BTreeSet<_>>().len()
    }
}

/// One thing to do to one test.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Remedy<'a> {
    FailOnTheError,
    RejectNan,
    Tighten,
    AddACase(Place<'a>),
    Compare(Place<'a>),
}

/// Those with the most survivors first.
pub fn by_function(run: &Run) -> Vec<(Place<'_>, Group<'_>)> {
    grouped(run, |_, mutant| Some(Place::of(run, mutant)))
}

/// The changes that would catch the most, each as a sentence.
pub fn best_changes(run: &Run) -> Vec<(String, Group<'_>)> {
    let groups = grouped(run, |gate, mutant| {
        let remedy = match gate.advice(mutant)? {
            Advice::FailOnTheError => Remedy::FailOnTheError,
            Advice::RejectNan => Remedy::RejectNan,
            Advice::TightenTo(_) => Remedy::Tighten,
            Advice::AddACase => Remedy::AddACase(Place::of(run, mutant)),
            Advice::MoveTheComparison | Advice::CheckItsResult => Remedy::Compare(Place::of(run, mutant)),
        };
        Some((gate.name.as_str(), remedy))
    });
    groups.into_iter().take(SUGGESTED).map(|((gate, remedy), group)| (sentence(gate, remedy, &group), group)).collect()
}

fn sentence(gate: &str, remedy: Remedy<'_>, group: &Group<'_>) -> String {
    match remedy {
        Remedy::FailOnTheError => format!("Make {gate} fail when its error is beyond its tolerance."),
        Remedy::RejectNan => format!("Make {gate} fail unless every value is finite."),
        Remedy::Tighten => {
            let needed = group.members.iter().filter_map(|(gate, mutant)| match gate.advice(mutant)? {
                Advice::TightenTo(tolerance) => Some(tolerance),
                _ => None,
            });
            format!("Tighten the tolerance of {gate} to {}.", number(needed.fold(f64::INFINITY, f64::min)))
        }
        Remedy::AddACase(place) => format!("Give {gate} cases that run the unreached lines of {}.", place.name()),
        Remedy::Compare(place) => format!("Make {gate} check the result of {} itself.", place.name()),
    }
}

fn grouped<'a, Key: Ord>(
    run: &'a Run,
    key: impl Fn(&'a GateResult, &'a Mutant) -> Option<Key>,
) -> Vec<(Key, Group<'a>)> {
    let mut groups = BTreeMap::<Key, Group>::new();
    for (gate, mutant) in run.mutants() {
        if gate.counts()
            && matches!(mutant.outcome, Outcome::Missed | Outcome::Uncovered)
            && let Some(key) = key(gate, mutant)
        {
            groups.entry(key).or_default().members.push((gate, mutant));
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, group)| Reverse(group.size()));
    groups
}
