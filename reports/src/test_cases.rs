//! Which of a gate's test cases caught which mutants, where its framework writes JUnit.

use exl3_record::{GateResult, Outcome, Run};
use serde_json::{Value, json};

use crate::text::count;

/// Each case that passed in the baseline, with the names of the mutants that made it fail.
fn catches(gate: &GateResult) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let has_tried = gate.mutants.iter().any(|it| !it.caught_by.is_empty() || it.outcome == Outcome::Missed);
    gate.baseline.test_cases.iter().filter(move |_| has_tried).map(|case| {
        let caught = gate.mutants.iter().filter(|it| it.outcome == Outcome::Caught && it.caught_by.contains(case));
        (case.as_str(), caught.map(|mutant| mutant.name.as_str()).collect())
    })
}

pub fn idle(gate: &GateResult) -> Option<String> {
    let idle: Vec<_> = catches(gate).filter(|(_, caught)| caught.is_empty()).map(|(case, _)| case).collect();
    let (all, more) = (count(gate.baseline.test_cases.len(), "test case"), if idle.len() > 5 { ", …" } else { "" });
    let silent = gate.mutants.iter().filter(|it| it.outcome == Outcome::Caught && it.caught_by.is_empty()).count();
    let doubt = if silent == 0 {
        String::new()
    } else {
        format!(" ({} left no JUnit to tell by)", count(silent, "caught mutant"))
    };
    let untried = gate.mutants_available.saturating_sub(gate.mutants.len());
    let doubt = if untried == 0 { doubt } else { format!("{doubt} ({} did not come to it)", count(untried, "mutant")) };
    let names = idle[..idle.len().min(5)].join(", ");
    (!idle.is_empty()).then(|| format!("{} of {all} caught nothing: {names}{more}{doubt}", idle.len()))
}

/// For the page. A gate is given by its position.
pub fn view(run: &Run) -> Value {
    let gates = run.gates.iter().enumerate();
    let cases = gates.flat_map(|(index, gate)| catches(gate).map(move |case| (index, case)));
    cases.map(|(gate, (name, caught))| json!({"gate": gate, "name": name, "caught": caught})).collect()
}
