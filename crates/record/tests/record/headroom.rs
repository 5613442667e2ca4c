use exl3_record::*;

use crate::examples::*;

fn passed(error: f64) -> Measurement {
    Measurement::green("test").with_metric(Deviation::new(error, 64.0))
}

fn failed(error: f64) -> Measurement {
    Measurement::red("test", Reason::Exit, "exit 1").with_metric(Deviation::new(error, 64.0))
}

fn test(baseline: f64, mutants: impl IntoIterator<Item = Measurement>) -> GateResult {
    let mutants: Vec<_> = mutants.into_iter().map(|case| ran("m", case)).collect();
    GateResult { baseline: Baseline::from_cases(vec![passed(baseline)]), ..gate("g", mutants) }
}

#[test]
fn headroom_is_the_tolerance_over_how_far_the_error_moved() {
    let gate = run([test(1.0, [passed(5.0), passed(17.0), failed(100.0)])]).concluded().gates.remove(0);
    assert_eq!(gate.headroom_of(&gate.mutants[0]), Some(Headroom { moved: 4.0, factor: Some(16.0) }));
    assert_eq!(gate.mutants.iter().map(|m| m.headroom).collect::<Vec<_>>(), [Some(16.0), Some(4.0), None]);
    assert_eq!(gate.headroom, Some(16.0));
}

#[test]
fn an_error_that_did_not_move_has_no_factor() {
    let gate = test(1.0, [passed(1.0)]);
    assert_eq!(gate.headroom_of(&gate.mutants[0]), Some(Headroom { moved: 0.0, factor: None }));
}

#[test]
fn headroom_is_measured_in_the_same_case_by_the_closest_measure() {
    let case = |name, rms, max| Measurement::compared(name, Deviation::new(rms, 8.0), Deviation::new(max, 8.0));
    let baseline = Baseline::from_cases(vec![case("a", 7.0, 7.0), case("b", 1.0, 1.0)]);
    let gate = GateResult { baseline, ..gate("g", [ran("m", case("b", 5.0, 1.0))]) };
    assert_eq!(gate.headroom_of(&gate.mutants[0]), Some(Headroom { moved: 4.0, factor: Some(2.0) }));
    assert_eq!(gate.separation(), None);
}

#[test]
fn the_suggested_tolerance_lies_between_the_baseline_and_the_faintest_mutant() {
    let suggested = |gate| run([gate]).concluded().gates[0].suggested_tolerance;
    assert_eq!(suggested(test(4.0, [passed(25.0), failed(400.0)])), Some(10.0));
    assert_eq!(suggested(test(4.0, [failed(400.0)])), Some(40.0));
    assert_eq!(suggested(test(0.0, [passed(6.0)])), Some(3.0));
    assert!(suggested(test(4.0, [passed(8.0)])).is_some());
}

#[test]
fn no_tolerance_separates_what_is_close_unmoved_or_nan() {
    for (baseline, mutant) in [(4.0, 7.9), (4.0, 1.0), (0.0, 0.0), (4.0, f64::NAN)] {
        assert_eq!(test(baseline, [passed(mutant), failed(400.0)]).separation(), Some(Separation::Impossible));
    }
}

#[test]
fn a_mutant_caught_by_something_else_does_not_bind_the_tolerance() {
    assert_eq!(test(4.0, [passed(25.0), failed(4.0)]).separation(), Some(Separation::At(10.0)));
    assert_eq!(test(4.0, [failed(64.0), failed(f64::INFINITY)]).separation(), None);
}

#[test]
fn the_suggested_tolerance_keeps_harmless_rewrites_green() {
    let mut gate = test(1.0, [passed(25.0), passed(4.0)]);
    gate.mutants[1].outcome = Outcome::Harmless;
    assert_eq!(gate.separation(), Some(Separation::At(10.0)));
}

#[test]
fn advice_comes_from_the_mutant_at_hand() {
    let mut gate = test(
        4.0,
        [passed(25.0), passed(5.0), passed(f64::NAN), passed(0.0), passed(4.0), passed(100.0), failed(400.0)],
    );
    gate.mutants[4].diff = "--- a/k\n+++ b/k\n@@ -1 +1 @@\n-out = v;\n+out = v * NAN;\n".into();
    let nan = Some(Advice::RejectNan);
    let expected = [
        Some(Advice::TightenTo(10.0)),
        Some(Advice::MoveTheComparison),
        nan,
        nan,
        nan,
        Some(Advice::FailOnTheError),
        None,
    ];
    assert_eq!(Vec::from_iter(gate.mutants.iter().map(|mutant| gate.advice(mutant))), expected);
    assert_eq!(test(0.0, [passed(100.0)]).separation(), None);
}
