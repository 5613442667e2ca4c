//! Holds a folder of outputs to the oracle's answers.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use exl3_record::{Baseline, Measurement, Status};

use super::diagnosis::{Diagnoses, RedCase};
use super::list::CaseList;
use super::outputs;
use crate::problem;

/// An `Err` means that the cases cannot be read; bad outputs are a result.
pub fn judge(cases: &Path, outputs: &Path) -> Result<Baseline> {
    let (list, mut diagnoses) = (CaseList::read(cases)?, Diagnoses::default());
    let mut measurements = measure(&list, cases, outputs, Some(&mut diagnoses))?;
    diagnoses.conclude(&mut measurements);
    let left_out = list.left_out.into_iter().map(|(why, names)| (why, names.len())).collect();
    Ok(Baseline { note: summary(&measurements), left_out, ..Baseline::from_cases(measurements) })
}

/// The same verdicts. A diagnosis runs the oracle once for each known fault, which a mutant's red case is not worth.
pub fn judge_without_diagnosis(cases: &Path, outputs: &Path) -> Result<Vec<Measurement>> {
    measure(&CaseList::read(cases)?, cases, outputs, None)
}

fn measure(
    list: &CaseList,
    cases: &Path,
    folder: &Path,
    mut diagnoses: Option<&mut Diagnoses>,
) -> Result<Vec<Measurement>> {
    let is_same = cases.canonicalize().is_ok_and(|cases| folder.canonicalize().is_ok_and(|folder| folder == cases));
    ensure!(!is_same, "the outputs need a folder of their own, since they are named as the cases are");
    let (arithmetic, mut measurements) = (list.arithmetic(), Vec::new());
    for entry in &list.cases {
        let (start, (problem, length)) = (Instant::now(), list.problem(cases, entry)?);
        let found = match outputs::read(folder, &entry.name, &problem.outputs()) {
            Err(instead) => *instead,
            Ok(actual) => {
                let expected = problem::expect(arithmetic, |arithmetic| problem.answer(arithmetic, &actual));
                let found = Measurement::deciding(&problem.compare(&actual, &expected)).cloned().unwrap_or_default();
                if let Some(diagnoses) = diagnoses.as_mut().filter(|_| found.status == Status::Red) {
                    let red = RedCase { problem: &*problem, actual: &actual, expected: &expected, found: &found };
                    diagnoses.add(measurements.len(), &red, arithmetic, length);
                }
                let detail = found.detail.as_ref().map_or(found.name.clone(), |it| format!("{}: {it}", found.name));
                Measurement { detail: Some(detail), ..found }
            }
        };
        measurements.push(Measurement { name: entry.name.clone(), seconds: start.elapsed().as_secs_f64(), ..found });
    }
    Ok(measurements)
}

/// A line for each diagnosis, for the cases with no output, and for each reason to decline. None if all is green.
fn summary(cases: &[Measurement]) -> Option<String> {
    let count = |is_counted: fn(&Measurement) -> bool| cases.iter().filter(|case| is_counted(case)).count();
    let (all, red) = (cases.len(), count(|case| case.status == Status::Red));
    let faults = tally(cases.iter().filter_map(|case| case.diagnosis.as_deref()));
    let mut lines: Vec<_> = faults.map(|(fault, n)| format!("In {n} of {red} red cases, probably {fault}.")).collect();
    let absent = count(|case| case.status == Status::NotRun && case.declined.is_none());
    lines.extend((absent > 0).then(|| format!("{absent} of {all} cases have no output that could be judged.")));
    let declined = count(|case| case.declined.is_some());
    if declined > 0 {
        let reasons = tally(cases.iter().filter_map(|case| case.declined.as_deref()));
        let reasons: Vec<_> = reasons.map(|(reason, n)| format!("{reason} ({n})")).collect();
        lines.push(format!("{declined} of {all} cases were declined: {}.", reasons.join("; ")));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// Each text and how often it comes, the commonest first.
fn tally<'a>(texts: impl Iterator<Item = &'a str>) -> impl Iterator<Item = (&'a str, usize)> {
    let mut counts = BTreeMap::<_, usize>::new();
    texts.for_each(|text| *counts.entry(text).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter()
}
