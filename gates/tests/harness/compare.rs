use exl3_gates::harness::Expected;
use exl3_gates::harness::values::normal;
use exl3_oracle::Rows;
use exl3_record::{Measurement, Reason, Status};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn scaled(rows: &Rows, factor: f64) -> Rows {
    Rows::new(rows.width(), rows.values().iter().map(|value| value * factor).collect())
}

/// An operation that stores its output in fp16. Its last row is a hundredth of the others.
fn stored() -> Expected {
    let mut exact = scaled(&normal(&mut ChaCha8Rng::seed_from_u64(0), 64, 256, 1.0), 1.0 / 3.0);
    exact.row_mut(63).iter_mut().for_each(|value| *value /= 100.0);
    Expected::new(|rounding| rounding.rows(exact.clone()))
}

fn with_element(expected: &Expected, [row, column]: [usize; 2], change: impl Fn(f64) -> f64) -> Measurement {
    let mut actual = expected.rounded.clone();
    actual.row_mut(row)[column] = change(actual.row(row)[column]);
    expected.compare("", &actual)
}

#[test]
fn the_oracles_own_rounding_is_a_quarter_of_the_tolerance() {
    let expected = stored();
    let found = expected.compare("", &expected.rounded);
    assert_eq!(found.status, Status::Green);
    assert!((found.ratio.unwrap() - 0.25).abs() < 1e-9);
}

#[test]
fn a_uniform_scale_of_a_thousandth_is_red() {
    let expected = stored();
    assert_eq!(expected.compare("", &scaled(&expected.exact, 1.001)).reason, Some(Reason::Numeric));
}

#[test]
fn one_wrong_element_of_a_small_row_is_red_and_named() {
    let found = with_element(&stored(), [63, 200], |value| value + 1e-4);
    assert!(found.rms.unwrap().ratio().unwrap() < 1.0);
    assert_eq!((found.reason, found.worst.unwrap().index), (Some(Reason::Numeric), vec![63, 200]));
}

#[test]
fn nan_and_infinity_never_pass() {
    for bad in [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let expected = stored();
        assert_eq!(with_element(&expected, [5, 7], |_| bad).reason, Some(Reason::Nan));
        let both = scaled(&expected.exact, bad);
        assert_eq!(expected.compare_pair("", &both, &both).reason, Some(Reason::Nan));
    }
}

#[test]
fn an_oracle_that_overflows_gives_no_tolerance() {
    let expected = Expected::new(|rounding| rounding.rows(Rows::new(2, vec![1e6, 1.0])));
    assert_eq!(expected.compare("", &expected.exact).status, Status::NotRun);
}

#[test]
fn where_nothing_is_rounded_f32_passes_and_fp16_does_not() {
    let Expected { exact, rounded } = stored();
    let expected = Expected::new(|_| exact.clone());
    assert_eq!(expected.compare("", &Rows::widen(256, &exact.to_f32())).status, Status::Green);
    assert_eq!(expected.compare("", &rounded).status, Status::Red);
}

#[test]
fn an_output_of_another_shape_is_red() {
    let expected = stored();
    assert_eq!(expected.compare("", &expected.exact.select(0..63)).status, Status::Red);
}
