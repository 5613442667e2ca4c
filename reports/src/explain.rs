//! The sentences that every report shares.

use exl3_record::{
    Advice, Baseline, Device, GateResult, Headroom, Measurement, Mutant, Outcome, Reason, Run, Separation, State,
    Status, Tally, Verdict,
};

use crate::text::{self, count, number};

/// The verdict in a word.
pub fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Blind => "blind",
        Verdict::Incomplete => "incomplete",
        Verdict::Red => "red",
        Verdict::Empty => "empty",
    }
}

/// The verdict in a sentence.
pub fn headline(run: &Run) -> String {
    let sample = run.sample.map(|it| format!(" This is a sample: {} of {} automatic mutants.", it.taken, it.of));
    crate::reach::headline(run).or_else(|| judgement(run)).unwrap_or_else(|| result(run)) + &sample.unwrap_or_default()
}

/// The gate, if the run is one of `lab judge`.
pub fn judged(run: &Run) -> Option<&GateResult> {
    run.gates.first().filter(|_| run.gates.len() == 1 && run.device == Device::files())
}

fn judgement(run: &Run) -> Option<String> {
    let GateResult { name, baseline, .. } = judged(run)?;
    let with = |status| baseline.cases.iter().filter(|case| case.status == status).count();
    let all = count(baseline.cases.len() + baseline.left_out.values().sum::<usize>(), "case");
    Some(match baseline.status {
        Status::Green => {
            format!("{name} agrees with the oracle in {} of {all}, and differs in none.", with(Status::Green))
        }
        Status::Red => format!("{name} differs from the oracle in {} of {all}.", with(Status::Red)),
        Status::NotRun => format!("{name} has no output in {} of {all}.", with(Status::NotRun)),
    })
}

fn result(run: &Run) -> String {
    let gates = || run.gates.iter().filter(|gate| gate.counts());
    let named = |test: &dyn Fn(&GateResult) -> bool| {
        let mut names: Vec<&str> = gates().filter(|gate| test(gate)).map(|gate| gate.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        match names[..] {
            [] => None,
            [name] => Some(name.to_string()),
            _ => Some(count(names.len(), "gate")),
        }
    };
    let tally = tally(run);
    let (caught, waived) = (tally.count(Outcome::Caught), tally.count(Outcome::Waived));
    let escaped = tally.count(Outcome::Missed) + tally.count(Outcome::Uncovered);
    let all = named(&|_| true).unwrap_or_default();
    let has_several = gates().zip(gates().skip(1)).any(|(gate, next)| gate.name != next.name);
    match run.verdict() {
        Verdict::Empty => "Nothing was selected, so nothing was tested.".into(),
        Verdict::Pass if run.untouched => "The change touches no gate or mutant, so there was nothing to test.".into(),
        Verdict::Pass if all.is_empty() => "No gate here counts in the verdict.".into(),
        Verdict::Pass if caught + waived == 0 => {
            format!("{all} stayed green on the real code; no fault was tried.")
        }
        Verdict::Pass if waived > 0 => {
            format!("{all} stayed green on the real code and caught {}, with {waived} waived.", count(caught, "mutant"))
        }
        Verdict::Pass if has_several && run.mutants().any(|(_, mutant)| mutant.is_automatic()) => {
            format!("{all} stayed green on the real code, and between them caught {}.", count(caught, "mutant"))
        }
        Verdict::Pass if caught == 1 => format!("{all} stayed green on the real code and went red on the broken code."),
        Verdict::Pass => format!("{all} stayed green on the real code and caught all {caught} mutants."),
        Verdict::Blind => match named(&|gate| gate.verdict() == Verdict::Blind && !gate.lacks_mutants()) {
            Some(blind) => format!("{blind} stayed green on broken code: {} got past.", count(escaped, "mutant")),
            None => format!("No mutant tests {}.", named(&GateResult::lacks_mutants).unwrap_or_default()),
        },
        Verdict::Incomplete if run.state != State::Finished => "The run did not reach its end.".into(),
        Verdict::Incomplete => {
            let failed = run.distinct_mutants().iter().filter(|it| it.verdict() == Verdict::Incomplete).count();
            match run.untried().filter(|_| failed == 0) {
                None if escaped > 0 => {
                    format!("{} could not be tried, and {escaped} got past.", count(failed, "mutant"))
                }
                None => format!("{} could not be tried.", count(failed, "mutant")),
                Some(untried) if untried.outcomes.is_empty() => "No mutant was tried under a gate that counts.".into(),
                Some(untried) if untried == tally => format!("No mutant was tried: {}.", outcomes(&untried)),
                Some(untried) => format!("No automatic mutant was tried: {}.", outcomes(&untried)),
            }
        }
        Verdict::Red => {
            let with = |status| named(&|gate| gate.baseline.status == status);
            let brittle = named(&|gate| gate.verdict() == Verdict::Red).unwrap_or_default();
            (with(Status::Red).map(|red| format!("{red} went red on the real code.")))
                .or(with(Status::NotRun).map(|idle| format!("{idle} did not run.")))
                .unwrap_or(format!("{brittle} went red on a harmless rewrite."))
        }
    }
}

/// The mutants of the gates that count, each once.
pub fn tally(run: &Run) -> Tally {
    Tally::of(run.distinct_mutants())
}

/// "12 caught, 1 missed".
pub fn outcomes(tally: &Tally) -> String {
    tally.outcomes.iter().map(|(outcome, n)| format!("{n} {outcome}")).collect::<Vec<_>>().join(", ")
}

pub fn score(tally: &Tally) -> String {
    let share = tally.share.map_or("no score".into(), |share| text::score(share) + " caught");
    if tally.outcomes.is_empty() { share } else { format!("{share} ({})", outcomes(tally)) }
}

pub fn baseline(baseline: &Baseline) -> String {
    let cases = count(baseline.cases.len(), "case");
    let found = Measurement::deciding(&baseline.cases).map(|case| match (case.status, baseline.ratio) {
        (Status::Green, Some(0.0)) => format!("{cases} with no error"),
        (Status::Green, Some(ratio)) => format!("{cases}; the worst error is {} × the tolerance", number(ratio)),
        (Status::Green, None) => cases,
        (Status::Red, _) => red(case),
        (Status::NotRun, _) => sentences([Some(format!("case {} did not run", case.name)), first_line(case)]),
    });
    sentences([found, baseline.note.clone()])
}

pub fn mutant(gate: &GateResult, mutant: &Mutant) -> String {
    let case = mutant.case.as_ref();
    let ratio = mutant.ratio.map(|ratio| format!(", at ratio {}", number(ratio))).unwrap_or_default();
    let found = match mutant.outcome {
        Outcome::Caught => case.map(red),
        Outcome::FalseAlarm => Some(sentences([Some("a harmless rewrite turned the gate red".into()), case.map(red)])),
        Outcome::Missed => {
            let headroom =
                gate.headroom_of(mutant).filter(|_| gate.advice(mutant) != Some(Advice::RejectNan)).map(headroom);
            Some(sentences([Some(format!("the gate stayed green{ratio}")), headroom]))
        }
        Outcome::Harmless => Some(format!("the gate rightly stayed green{ratio}")),
        Outcome::Uncovered => Some("no case executes this code".into()),
        Outcome::Waived => mutant.waiver.clone(),
        Outcome::Equivalent => Some("it compiles to the same code".into()),
        Outcome::NotRun if mutant.is_left_out() => mutant.left_out.as_ref().map(|why| format!("left out here: {why}")),
        // A note says the same, and more exactly.
        _ if mutant.note.is_some() => None,
        Outcome::Unviable => Some("it did not compile, so it proves nothing".into()),
        Outcome::Stale => Some("its patch no longer matches the source".into()),
        Outcome::NotBuilt => Some("the compiled code is unchanged, so the fault was never in it".into()),
        Outcome::NotRun if gate.baseline.status != Status::Green => Some("the baseline is not green".into()),
        Outcome::NotRun => case.and_then(first_line).or(Some("the run ended before its turn".into())),
    };
    let settled = mutant.settled_on_cpu.then(|| "settled on the cpu device, and not launched on the GPU".into());
    let note = mutant.note.clone().filter(|note| found.as_ref().is_none_or(|found| !found.contains(note)));
    sentences([found, note, settled])
}

fn headroom(Headroom { moved, factor }: Headroom) -> String {
    match factor {
        _ if moved == 0.0 => "the error did not move at all".into(),
        Some(factor) => format!("the error moved by {}; the tolerance is {} times that", number(moved), number(factor)),
        None => format!("the error moved by {}", number(moved)),
    }
}

/// What to change in the test, so that it catches this mutant.
pub fn advice(gate: &GateResult, mutant: &Mutant) -> Option<String> {
    Some(match gate.advice(mutant)? {
        Advice::AddACase => {
            "Add a case that executes this code, or see that the one which should is not skipped.".into()
        }
        Advice::FailOnTheError => {
            "The test printed an error beyond its tolerance, and exited 0: make it fail then.".into()
        }
        Advice::RejectNan => "This is a swallowed NaN: make the test fail unless every value is finite.".into(),
        Advice::TightenTo(x) => format!("A tolerance of {} would separate the baseline from this mutant.", number(x)),
        Advice::MoveTheComparison => {
            "No tolerance separates the baseline from this mutant: the comparison has to move closer to the fault."
                .into()
        }
        Advice::CheckItsResult => "Check this code's own result, on an input for which the change matters.".into(),
    })
}

/// The one tolerance that would do for a gate that missed several mutants, if there is one.
pub fn common_tolerance(gate: &GateResult) -> Option<String> {
    gate.mutants.iter().filter(|mutant| mutant.outcome == Outcome::Missed).nth(1)?;
    let Separation::At(x) = gate.separation()? else { return None };
    Some(format!("A tolerance of {} would separate the baseline from every mutant.", number(x)))
}

fn red(case: &Measurement) -> String {
    let what = match (case.reason, case.ratio) {
        (Some(Reason::Numeric), Some(f64::INFINITY)) => "an exact comparison failed".into(),
        (Some(Reason::Numeric), Some(ratio)) => format!("the error is {} × the tolerance", number(ratio)),
        (Some(Reason::Exit), Some(ratio)) => format!("the test failed, with {} × the tolerance", number(ratio)),
        (reason, _) => first_line(case).unwrap_or(reason.map_or("red", meaning).into()),
    };
    let reason = case.reason.map(|reason| format!("{reason}: ")).unwrap_or_default();
    let place = if case.name.is_empty() { String::new() } else { format!(" (case {})", case.name) };
    // A device's own message may open with the same word.
    format!("{reason}{}{place}", what.strip_prefix(&reason).unwrap_or(&what))
}

fn meaning(reason: Reason) -> &'static str {
    match reason {
        Reason::Numeric => "the error is beyond the tolerance",
        Reason::Nan => "the output holds NaN or infinity",
        Reason::Guard => "a guard band was written to",
        Reason::Fault => "the kernel faulted",
        Reason::Race => "threads raced",
        Reason::Uninit => "memory was read before it was written",
        Reason::Undefined => "the kernel did something undefined",
        Reason::Timeout => "the time limit passed",
        Reason::NotLaunched => "a kernel that had to run was not launched",
        Reason::Exit => "the test failed",
    }
}

fn first_line(case: &Measurement) -> Option<String> {
    case.detail.as_ref()?.lines().find(|line| !line.trim().is_empty()).map(Into::into)
}

fn sentences<const N: usize>(parts: [Option<String>; N]) -> String {
    let parts: Vec<&str> = parts.iter().flatten().map(|part| part.trim().trim_end_matches('.')).collect();
    parts.join("; ")
}
