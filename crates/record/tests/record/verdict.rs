use exl3_record::Outcome::*;
use exl3_record::*;

use crate::examples::*;

fn outcome(mut mutant: Mutant, baseline: Status, seen: Seen) -> Outcome {
    mutant.judge(baseline, seen);
    mutant.outcome
}

fn exit(gates: impl Into<Vec<GateResult>>) -> u8 {
    run(gates).concluded().exit_code
}

#[test]
fn what_was_seen_decides_the_outcome() {
    let named = Mutant::new("m");
    let kinds = [
        named.clone(),
        automatic("m", NotRun),
        Mutant { harmless: true, ..named.clone() },
        Mutant { waiver: Some("padding".into()), ..automatic("m", NotRun) },
    ];
    for (seen, expected) in [
        (Seen::NoMatch, [Stale; 4]),
        (Seen::BuildFailed, [Unviable; 4]),
        (Seen::SameCode, [NotBuilt, Equivalent, NotBuilt, Equivalent]),
        (Seen::Unused, [NotBuilt; 4]),
        (Seen::Unreached, [Uncovered, Uncovered, Uncovered, Waived]),
        (Seen::Ran(case(0.5).into()), [Missed, Missed, Harmless, Waived]),
        (Seen::Ran(case(2.0).into()), [Caught, Caught, FalseAlarm, Caught]),
        (Seen::Ran(Measurement::not_run("case", "skipped").into()), [NotRun; 4]),
        (Seen::NotRun, [NotRun; 4]),
    ] {
        assert_eq!(kinds.clone().map(|mutant| outcome(mutant, Status::Green, seen.clone())), expected, "{seen:?}");
    }
}

#[test]
fn nothing_is_caught_beside_a_baseline_that_is_not_green() {
    for baseline in [Status::Red, Status::NotRun] {
        let mut mutant = ran("m", case(2.0));
        assert_eq!((mutant.outcome, mutant.reason, mutant.ratio), (Caught, Some(Reason::Numeric), Some(2.0)));
        mutant.judge(baseline, Seen::Ran(case(2.0).into()));
        assert_eq!(mutant, Mutant::new("m"));
        assert_eq!(outcome(mutant, baseline, Seen::NoMatch), Stale);
    }
}

#[test]
fn each_outcome_has_its_exit_code() {
    for (outcome, named, generated) in [
        (Caught, 0, 0),
        (Waived, 0, 0),
        (Harmless, 0, 0),
        (Equivalent, 0, 0),
        (Missed, 2, 2),
        (Uncovered, 2, 2),
        (FalseAlarm, 4, 4),
        (Unviable, 5, 0),
        (Stale, 5, 5),
        (NotBuilt, 5, 5),
        (NotRun, 5, 5),
    ] {
        assert_eq!(exit([gate("g", [automatic("n", Caught), mutant("m", outcome)])]), named, "{outcome}");
        assert_eq!(exit([gate("g", [automatic("n", Caught), automatic("m", outcome)])]), generated, "{outcome}");
    }
}

#[test]
fn four_comes_before_five_and_five_before_two() {
    let [missed, stale, alarm] = [Missed, Stale, FalseAlarm].map(|outcome| gate("g", [mutant("m", outcome)]));
    assert_eq!(exit([stale.clone(), missed.clone()]), 5);
    assert_eq!(exit([missed, alarm, stale]), 4);
}

#[test]
fn a_baseline_that_is_red_or_did_not_run_is_exit_four() {
    for baseline in [Baseline::from_cases(vec![case(2.0)]), Baseline::not_run("no GPU"), Baseline::default()] {
        assert_eq!(exit([GateResult { baseline, ..gate("g", [mutant("m", Stale)]) }]), 4);
    }
}

#[test]
fn being_left_out_excuses_only_not_running() {
    assert_eq!(exit([gate("g", [mutant("n", Caught), left_out("m")])]), 0);
    let stale = Mutant { outcome: Stale, ..left_out("m") };
    assert!(!stale.is_left_out());
    assert_eq!(exit([gate("g", [stale])]), 5);
}

#[test]
fn a_control_counts_only_when_asked_for_by_name() {
    let control = GateResult { control: true, ..gate("narrow", [mutant("m", Missed)]) };
    assert_eq!(exit([gate("g", [mutant("m", Caught)]), control.clone()]), 0);
    assert_eq!(exit([GateResult { scope: Scope::Gate, ..control }]), 2);
}

#[test]
fn a_gate_with_no_mutant_fails_the_matrix_only() {
    assert_eq!(exit([gate("g", [])]), 2);
    assert_eq!(exit([gate("g", [Mutant { harmless: true, ..mutant("m", Harmless) }])]), 2);
    assert_eq!(exit([GateResult { scope: Scope::Gate, ..gate("g", []) }]), 0);
    assert_eq!(
        exit([gate("g", [mutant("m", Caught)]), GateResult { mutants_available: 3, ..gate("in another shard", []) }]),
        0
    );
}

#[test]
fn a_run_that_did_not_finish_never_passes() {
    let finished = run([gate("g", [mutant("m", Caught)])]);
    for state in [State::Stopped, Run::new(cpu(), "").state] {
        assert_eq!(Run { state, ..finished.clone() }.verdict(), Verdict::Incomplete);
    }
}

#[test]
fn an_empty_selection_is_exit_one_but_an_empty_shard_passes() {
    assert_eq!(exit([]), 1);
    assert_eq!(Run { shard: Some(Shard { index: 7, count: 8 }), ..run([]) }.verdict(), Verdict::Pass);
}

#[test]
fn a_run_passes_only_if_it_tried_a_mutant() {
    let control = GateResult { control: true, ..gate("narrow", [mutant("m", Caught)]) };
    for untried in [left_out("m"), automatic("m", Unviable), automatic("m", Equivalent)] {
        assert_eq!(exit([gate("g", [untried.clone()]), control.clone()]), 5, "{untried:?}");
        let shard = Run { shard: Some(Shard { index: 0, count: 2 }), ..run([gate("g", [untried])]) };
        assert_eq!(shard.verdict(), Verdict::Pass);
    }
    assert_eq!(exit([control]), 5);
    assert_eq!(exit([gate("g", [mutant("named", Caught), automatic("m", Unviable)])]), 5);
}
