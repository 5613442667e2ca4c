use exl3_record::Outcome::*;
use exl3_record::*;

use crate::examples::*;

fn changes<'a>(earlier: &Run, later: &'a Run) -> Vec<Change<'a>> {
    regressions(earlier, later).into_iter().map(|regression| regression.change).collect()
}

#[test]
fn only_mutants_that_were_not_missed_before_are_newly_missed() {
    let earlier = run([gate("g", [mutant("a", Caught), mutant("b", Uncovered), mutant("c", Missed)])]);
    let later =
        run([gate("g", [mutant("a", Missed), mutant("b", Missed), mutant("c", Caught), mutant("d", Uncovered)])]);
    let missed = |index: usize, was| Change::NewlyMissed { mutant: &later.gates[0].mutants[index], was };
    assert_eq!(changes(&earlier, &later), [missed(0, Some(Caught)), missed(3, None)]);
    assert_eq!(changes(&later, &later), []);
}

#[test]
fn a_floor_must_rise_by_more_than_the_search_can_resolve() {
    let with = |floor| run([GateResult { floor: Some(floor), ..gate("g", []) }]);
    assert_eq!(changes(&with(0.25), &with(0.375)), []);
    assert_eq!(changes(&with(0.25), &with(0.5)), [Change::FloorRose { was: 0.25, now: 0.5 }]);
}

#[test]
fn a_gate_is_blunter_when_its_typical_ratio_halves() {
    let with = |[a, b, c, d]: [f64; 4]| {
        run([gate("g", [ran("a", case(a)), ran("b", case(b)), ran("c", case(c)), ran("d", case(d))])])
    };
    let earlier = with([80.0, 80.0, 80.0, 0.8]);
    assert_eq!(changes(&earlier, &with([2.0, 80.0, 41.0, 0.1])), []);
    assert_eq!(changes(&earlier, &with([2.0, 80.0, 40.0, 0.1])), [Change::RatiosFell { by: 2.0 }]);
    assert_eq!(changes(&earlier, &run([gate("g", [ran("a", case(20.0))])])), [Change::RatiosFell { by: 4.0 }]);
}

#[test]
fn a_baseline_breaks_only_if_it_was_green() {
    let (green, red) = (run([gate("g", [])]), run([GateResult::new("g", Scope::Matrix)]));
    assert_eq!(changes(&green, &red), [Change::BaselineBroke]);
    assert_eq!(changes(&red, &red), []);
}

#[test]
fn a_gate_is_compared_with_itself_on_the_nearest_device() {
    let on = |device, floor| GateResult { device: Some(device), floor: Some(floor), ..gate("g", []) };
    let h100 = device(DeviceKind::Cuda, "H100", "sm_90");
    let later = run([on(thor(), 64.0)]);
    let rose = |was| [Change::FloorRose { was, now: 64.0 }];
    let gates = [on(cpu(), 1.0), on(h100, 2.0), on(thor(), 4.0)];
    for (known, was) in [(1, 1.0), (2, 2.0), (3, 4.0)] {
        assert_eq!(changes(&run(&gates[..known]), &later), rose(was));
    }
}

#[test]
fn an_automatic_mutant_that_another_gate_now_lists_is_no_worse() {
    let missed = || Mutant { operator: Some("constant".into()), ..mutant("m", Missed) };
    let (earlier, later) = (run([gate("a", [missed()]), gate("b", [])]), run([gate("a", []), gate("b", [missed()])]));
    assert_eq!(changes(&earlier, &later), []);
}
