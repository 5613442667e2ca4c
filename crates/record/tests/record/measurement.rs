use exl3_record::*;

use crate::examples::case;

fn judged(rms: (f64, f64), max: (f64, f64)) -> (Status, Option<Reason>, Option<f64>) {
    let case = Measurement::compared("case", Deviation::new(rms.0, rms.1), Deviation::new(max.0, max.1));
    (case.status, case.reason, case.ratio)
}

#[test]
fn green_ends_at_a_ratio_of_exactly_one() {
    assert_eq!(judged((0.5, 0.5), (1.0, 4.0)), (Status::Green, None, Some(1.0)));
    assert_eq!(case(1.0f64.next_up()).status, Status::Red);
}

#[test]
fn either_measure_alone_turns_a_case_red() {
    let red = (Status::Red, Some(Reason::Numeric), Some(3.0));
    assert_eq!(judged((6.0, 2.0), (0.0, 1.0)), red);
    assert_eq!(judged((0.0, 1.0), (-6.0, 2.0)), red);
}

#[test]
fn nothing_that_is_not_a_number_is_green() {
    for bad in [(f64::NAN, 1.0), (f64::INFINITY, 1.0), (f64::INFINITY, f64::INFINITY), (0.0, f64::NAN), (1.0, -1.0)] {
        assert_eq!(judged(bad, (0.0, 1.0)), (Status::Red, Some(Reason::Nan), None), "{bad:?}");
        assert_eq!(judged((0.0, 1.0), bad), (Status::Red, Some(Reason::Nan), None), "{bad:?}");
    }
}

#[test]
fn an_exact_comparison_allows_no_error() {
    assert_eq!(judged((0.0, 0.0), (0.0, 0.0)), (Status::Green, None, Some(0.0)));
    assert_eq!(judged((0.0, 0.0), (1e-300, -0.0)), (Status::Red, Some(Reason::Numeric), Some(f64::INFINITY)));
}

#[test]
fn a_comparison_of_nothing_did_not_run() {
    assert_eq!(Measurement::compared("case", None, None).status, Status::NotRun);
}

#[test]
fn a_case_keeps_its_name_and_what_it_measured() {
    let (rms, max) = (Deviation::new(1.0, 2.0), Deviation::new(3.0, 4.0));
    let compared = Measurement::compared("a", rms, max);
    assert_eq!((compared.name.as_str(), compared.rms, compared.max), ("a", Some(rms), Some(max)));
    let red = Measurement::red("b", Reason::Race, "why");
    assert_eq!((red.name.as_str(), red.reason, red.detail.as_deref()), ("b", Some(Reason::Race), Some("why")));
    assert_eq!(Measurement::green("c").name, "c");
}

#[test]
fn a_metric_never_overrules_the_exit_code() {
    let passed = Measurement::green("test").with_metric(Deviation::new(8.0, 2.0));
    assert_eq!((passed.status, passed.ratio), (Status::Green, Some(4.0)));
    let failed = Measurement::red("test", Reason::Exit, "exit 1").with_metric(Deviation::new(0.0, 2.0));
    assert_eq!((failed.status, failed.ratio), (Status::Red, Some(0.0)));
}

#[test]
fn the_first_red_decides_and_else_the_largest_ratio() {
    let deciding = |cases: &[Measurement]| Measurement::deciding(cases).unwrap().ratio;
    assert_eq!(deciding(&[case(0.9), case(2.0), case(50.0)]), Some(2.0));
    assert_eq!(deciding(&[case(0.1), case(0.9), case(0.5)]), Some(0.9));
    let printed = [1.0, 3.0, 2.0].map(|error| Measurement::green("test").with_metric(Deviation::new(error, None)));
    assert_eq!(Measurement::deciding(&printed), Some(&printed[1]));
}

#[test]
fn a_baseline_is_green_only_if_every_case_ran_and_is_green() {
    let of = |cases: &[Measurement]| {
        let baseline = Baseline::from_cases(cases.into());
        assert_eq!(baseline.cases, cases);
        (baseline.status, baseline.reason, baseline.ratio)
    };
    let (skipped, fault) = (Measurement::not_run("a", "no GPU"), Measurement::red("b", Reason::Fault, "trap"));
    assert_eq!(of(&[]), (Status::NotRun, None, None));
    assert_eq!(of(&[case(0.5), case(0.25), Measurement::green("c")]), (Status::Green, None, Some(0.5)));
    assert_eq!(of(&[case(0.5), skipped.clone()]), (Status::NotRun, None, None));
    assert_eq!(of(&[case(0.5), skipped, fault]), (Status::Red, Some(Reason::Fault), None));
    assert_eq!(of(&[case(2.0), case(8.0)]), (Status::Red, Some(Reason::Numeric), Some(8.0)));
    assert_eq!(Baseline::not_run("no GPU").note.as_deref(), Some("no GPU"));
}

#[test]
fn a_heat_map_has_a_level_for_each_decade() {
    let ratios = [0.0, 1e-9, 1e-3, 1.0, 1.01, 1e4, f64::INFINITY, f64::NAN];
    assert_eq!(HeatMap::new(1, 8, |_, column| ratios[column]).rows, [".014589!"]);
}

#[test]
fn pooling_a_heat_map_loses_no_bad_element() {
    let map = HeatMap::new(160, 320, |row, column| match (row, column) {
        (10, 20) => f64::NAN,
        (159, 319) => 50.0,
        _ => 0.0,
    });
    assert_eq!((map.shape, map.rows.len()), ([160, 320], 16));
    assert_eq!((&map.rows[1][2..3], &map.rows[15][31..]), ("!", "6"));
    assert_eq!(map.rows.concat().replace('.', ""), "!6");
}
