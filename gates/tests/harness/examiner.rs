use std::cell::Cell;

use exl3_device::{Source, Target};
use exl3_gates::harness::{Case, Exam, Examiner, Expected, Gate, Report, Result, Setup};
use exl3_oracle::{Rows, Selection};
use exl3_record::{Measurement, Reason, Status};

fn run(cases: fn(&Setup) -> Result<Vec<Case>>, setup: Setup) -> Vec<Measurement> {
    let gate = Gate {
        name: "test",
        about: "",
        files: &[],
        launches: |_| vec!["kernel".into()],
        whole_model: false,
        checks: false,
        cases,
    };
    let mut measured = Vec::new();
    let mut listen = |report| {
        if let Report::Measured(case) = report {
            measured.push(*case);
        }
    };
    Examiner::open(&gate, Target::Cpu, Source::default(), setup).unwrap().run(None, false, &mut listen).unwrap();
    measured
}

fn one(value: f64) -> Rows {
    Rows::new(1, vec![value])
}

fn compares(exam: &mut Exam, values: &[f64]) -> Result<()> {
    values.iter().for_each(|&value| exam.compare(&value.to_string(), &one(value), &Expected::new(|_| one(1.0))));
    Ok(())
}

#[test]
fn a_case_that_compares_nothing_has_not_run() {
    assert_eq!(run(|_| Ok(vec![Case::new("empty", |_| Ok(()))]), Setup::default())[0].status, Status::NotRun);
}

#[test]
fn right_numbers_are_red_if_the_named_kernel_did_not_run() {
    let of_case = run(|_| Ok(vec![Case::new("a", |it| compares(it, &[1.0])).launching(["b"])]), Setup::default());
    assert_eq!(of_case[0].reason, Some(Reason::NotLaunched));
    let of_gate = run(|_| Ok(vec![Case::new("a", |it| compares(it, &[1.0]))]), Setup::default());
    assert_eq!((of_gate[0].status, of_gate[1].reason), (Status::Green, Some(Reason::NotLaunched)));
}

#[test]
fn one_red_comparison_makes_the_case_red_and_saves_its_tensors() {
    let folder = tempfile::tempdir().unwrap();
    let setup = Setup { save_red: Some(folder.path().join("red")), ..Setup::default() };
    let measured = run(|_| Ok(vec![Case::new("a/b", |it| compares(it, &[1.0, 2.0, 1.0]))]), setup);
    assert_eq!(measured[0].reason, Some(Reason::Numeric));
    let bytes = std::fs::read(folder.path().join("red/a-b.safetensors")).unwrap();
    let saved = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(saved.tensor("2.actual").unwrap().data(), 2f64.to_le_bytes());
    assert_eq!(saved.tensor("2.expected").unwrap().data(), 1f64.to_le_bytes());
}

#[test]
fn a_choice_may_differ_only_within_rounding_of_a_tie() {
    let cases = |_: &Setup| {
        let taking = |id: usize| {
            let [exact, rounded] = [1.0, 1.0001].map(|best| Selection::top(vec![vec![best, 0.9999, 0.99]], 1));
            Case::new(id.to_string(), move |exam| exam.near_tie("", &exact, &rounded, &[vec![id]]))
        };
        Ok((0..4).map(taking).collect())
    };
    let reasons: Vec<_> = run(cases, Setup::default()).iter().map(|case| case.reason).collect();
    assert_eq!(reasons, [None, None, Some(Reason::Numeric), Some(Reason::Numeric)]);
}

#[test]
fn the_oracle_runs_once_for_each_seed_and_rounding() {
    thread_local!(static PASSES: Cell<usize> = const { Cell::new(0) });
    fn body(exam: &mut Exam) -> Result<()> {
        let seeded = one((exam.seed % 1000) as f64);
        let expected = exam.expect("", |_| {
            PASSES.set(PASSES.get() + 1);
            seeded.clone()
        });
        exam.compare("", &seeded, &expected);
        Ok(())
    }
    let folder = tempfile::tempdir().unwrap();
    for (seed, passes) in [(0, 2), (0, 2), (1, 4)] {
        let setup = Setup { seed, oracle_cache: Some(folder.path().into()), ..Setup::default() };
        assert_eq!(run(|_| Ok(vec![Case::new("a", body)]), setup)[0].status, Status::Green);
        assert_eq!(PASSES.get(), passes);
    }
}
