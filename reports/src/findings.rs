//! What a reader must not overlook, worst first.

use std::collections::HashMap;

use exl3_record::{Change, GateResult, Mutant, Outcome, Reach, Regression, Run, Sample, State, Status, Verdict};

use crate::text::{self, count, number};
use crate::{Report, explain};

pub struct Finding<'a> {
    /// What it makes of the run. [`Verdict::Pass`] for something that is only worth knowing.
    pub verdict: Verdict,
    /// A word or two, such as "missed".
    pub label: String,
    pub gate: Option<&'a GateResult>,
    /// Several, if they share one cause.
    pub mutants: Vec<&'a Mutant>,
    pub text: String,
    /// It tells of something that was not tested, rather than of a result.
    pub untested: bool,
}

impl<'a> Finding<'a> {
    fn new(verdict: Verdict, label: impl ToString, gate: Option<&'a GateResult>, text: impl Into<String>) -> Self {
        let verdict = if gate.is_none_or(GateResult::counts) { verdict } else { Verdict::Pass };
        Self { verdict, label: label.to_string(), gate, mutants: Vec::new(), text: text.into(), untested: false }
    }

    fn untested(self) -> Self {
        Self { untested: true, ..self }
    }

    /// Its mutant, if it has just one.
    pub fn mutant(&self) -> Option<&'a Mutant> {
        self.mutants.first().copied().filter(|_| self.mutants.len() == 1)
    }

    /// "double-intermediate in logits-narrow".
    pub fn subject(&self, run: &Run) -> String {
        match (self.mutant(), self.gate) {
            (Some(mutant), Some(gate)) => format!("{} in {}", mutant.name, title(run, gate)),
            (_, Some(gate)) => title(run, gate),
            _ => "this run".into(),
        }
    }
}

/// A gate's name, with its device where the run has several.
pub fn title(run: &Run, gate: &GateResult) -> String {
    let control = if gate.control { " (control)" } else { "" };
    match device_label(run, gate) {
        Some(device) => format!("{}{control} on {device}", gate.name),
        None => format!("{}{control}", gate.name),
    }
}

/// The device's kind, or its name if that is needed to tell it from the others.
pub fn device_label(run: &Run, gate: &GateResult) -> Option<String> {
    let device = gate.device.as_ref()?;
    let shared = run.devices().iter().any(|&other| other != device && other.kind == device.kind);
    Some(if shared { device.name.clone() } else { device.kind.to_string() })
}

impl Report {
    pub(crate) fn findings(&self) -> Vec<Finding<'_>> {
        let run = &self.run;
        let whole = |verdict, label, text: &str| Finding::new(verdict, label, None, text).untested();
        let mut findings = match run.state {
            _ if run.verdict() == Verdict::Empty => vec![whole(Verdict::Empty, "empty", "no gate was selected")],
            State::Finished => vec![],
            State::Stopped => {
                vec![whole(Verdict::Incomplete, "stopped", "it stopped early; --resume goes on from here")]
            }
            State::Running => vec![whole(Verdict::Incomplete, "unfinished", "it was killed, or is still going")],
        };
        if let Some(shard) = run.shard {
            findings.push(whole(
                Verdict::Pass,
                "shard",
                &format!("it is shard {shard} only; lab report merges them all"),
            ));
        }
        if let Some(Sample { taken, of }) = run.sample {
            let text = format!(
                "{} of {of} automatic mutants were not tried; leave out --sample to try all",
                of.saturating_sub(taken)
            );
            findings.push(whole(Verdict::Pass, "sample", &text));
        }
        if run.verdict() == Verdict::Incomplete
            && run.state == State::Finished
            && run.untried().is_some()
            && run.distinct_mutants().iter().all(|it| it.verdict() == Verdict::Pass)
        {
            findings.push(whole(Verdict::Incomplete, "untried", "a run passes only if it tries a mutant"));
        }
        findings.extend(run.gates.iter().flat_map(of_gate));
        findings.extend(disagreements(run));
        let test_only = run.functions.iter().filter(|function| function.fails());
        findings.extend(test_only.map(|it| Finding::new(Verdict::Blind, "tests only", None, crate::reach::why(it))));
        if !run.skipped.is_empty() {
            let regions = count(run.skipped.len(), "region");
            findings.push(whole(
                Verdict::Pass,
                "skipped",
                &format!("{regions} of source left alone; the report's Source section says where and why"),
            ));
        }
        findings.sort_by_key(|found| (std::cmp::Reverse(found.verdict), found.mutant().map(Mutant::is_automatic)));
        findings
    }

    /// What got worse, if there is an earlier run to compare with.
    pub(crate) fn regressions(&self) -> Option<Vec<Finding<'_>>> {
        let earlier = self.earlier.as_ref()?;
        let was_failing =
            |now: &Reach| earlier.functions.iter().any(|it| it.fails() && it.name == now.name && it.file == now.file);
        let tests_only = self.run.functions.iter().filter(|it| it.fails() && !was_failing(it)).map(|it| {
            Finding::new(Verdict::Blind, "newly tests-only", None, format!("only tests run {} in {}", it.name, it.file))
        });
        Some(exl3_record::regressions(earlier, &self.run).into_iter().map(of_regression).chain(tests_only).collect())
    }
}

fn of_gate(gate: &GateResult) -> Vec<Finding<'_>> {
    let finding = |verdict, label: &str, text: String| Finding::new(verdict, label, Some(gate), text);
    let mut findings = match gate.baseline.status {
        Status::Red => vec![finding(Verdict::Red, "red", explain::baseline(&gate.baseline))],
        Status::NotRun => vec![finding(Verdict::Red, "not-run", explain::baseline(&gate.baseline)).untested()],
        Status::Green if gate.lacks_mutants() => {
            vec![finding(Verdict::Blind, "no mutant", "nothing shows that this gate can fail".into())]
        }
        Status::Green => vec![],
    };
    let (cases, is_summed_up) = (&gate.baseline.cases, gate.baseline.status == Status::NotRun);
    let idle_cases = cases.iter().filter(|case| case.status == Status::NotRun).count();
    if idle_cases > 0 && !is_summed_up {
        let text = format!("{idle_cases} of {} were declined or did not run", count(cases.len(), "case"));
        findings.push(finding(Verdict::Pass, "partly run", text).untested());
    }
    for (why, cases) in &gate.baseline.left_out {
        let text = format!("the options left out {}: {why}", count(*cases, "more case"));
        findings.push(finding(Verdict::Pass, "left out", text).untested());
    }
    // Mutants that did not run for one cause are one finding, since there may be thousands.
    let mut idle: Vec<(String, Vec<&Mutant>)> = Vec::new();
    for mutant in gate.mutants.iter().filter(|mutant| mutant.verdict() != Verdict::Pass || mutant.is_left_out()) {
        let why = explain::mutant(gate, mutant);
        if mutant.outcome != Outcome::NotRun {
            let untested = mutant.verdict() == Verdict::Incomplete;
            let found = finding(mutant.verdict(), &mutant.outcome.to_string(), why);
            findings.push(Finding { mutants: vec![mutant], untested, ..found });
        } else if let Some((_, mutants)) = idle.iter_mut().find(|(known, _)| *known == why) {
            mutants.push(mutant);
        } else {
            idle.push((why, vec![mutant]));
        }
    }
    findings.extend(idle.into_iter().map(|(why, mutants)| {
        let text = if mutants.len() == 1 { why } else { format!("{}: {why}", count(mutants.len(), "mutant")) };
        let found = finding(mutants[0].verdict(), "not-run", text).untested();
        Finding { mutants, ..found }
    }));
    findings
}

/// Mutants that ran under one gate on several devices, with different outcomes.
pub fn disagreements(run: &Run) -> Vec<Finding<'_>> {
    let mut first = HashMap::new();
    let mut findings = Vec::new();
    for (gate, mutant) in run.mutants().filter(|(_, mutant)| mutant.outcome != Outcome::NotRun) {
        let (other_gate, other) = *first.entry((&gate.name, &mutant.name)).or_insert((gate, mutant.outcome));
        if other != mutant.outcome {
            let text = format!(
                "{} here, but {other} on {}",
                mutant.outcome,
                device_label(run, other_gate).unwrap_or_default()
            );
            findings
                .push(Finding { mutants: vec![mutant], ..Finding::new(Verdict::Pass, "differs", Some(gate), text) });
        }
    }
    findings
}

fn of_regression(Regression { gate, change }: Regression<'_>) -> Finding<'_> {
    let (label, mutant, text) = match change {
        Change::BaselineBroke => {
            ("broke", None, format!("the baseline was green, and is now {}", gate.baseline.status))
        }
        Change::FloorRose { was, now } => {
            ("blunter", None, format!("the floor rose from {} to {}", text::floor(was), text::floor(now)))
        }
        Change::RatiosFell { by } => ("blunter", None, format!("its mutants' ratios fell {}-fold", number(by))),
        Change::NewlyMissed { mutant, was } => {
            let was = was.map_or("not in the earlier run".into(), |was| format!("{was} before"));
            ("newly missed", Some(mutant), format!("{} now, {was}", mutant.outcome))
        }
    };
    Finding { mutants: Vec::from_iter(mutant), ..Finding::new(Verdict::Blind, label, Some(gate), text) }
}
