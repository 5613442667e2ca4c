//! A run as JUnit XML: a suite for each gate, and a test for its baseline and for each mutant.

use std::time::Duration;

use exl3_record::{GateResult, Mutant, Outcome, ReachedBy, Status, Verdict};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::text::{one_line, tail, visible};
use crate::{Report, explain, findings, reach};

const LOG_BYTES: usize = 4096;

impl Report {
    /// It has a failure or an error exactly when the exit code is not 0.
    pub fn junit(&self) -> String {
        let run = &self.run;
        let mut report = quick_junit::Report::new("exl3-lab");
        report.set_time(duration(run.seconds));
        for gate in &run.gates {
            let title = one_line(&findings::title(run, gate));
            let mut suite = TestSuite::new(title.as_str());
            suite.add_property(("device", one_line(&run.device_of(gate).to_string()).as_str()));
            for mut test in gate_tests(gate).into_iter().chain(gate.mutants.iter().map(|m| mutant_test(gate, m))) {
                test.set_classname(title.as_str());
                suite.add_test_case(test);
            }
            report.add_test_suite(suite);
        }
        if !run.functions.is_empty() {
            let mut suite = TestSuite::new("reach");
            for function in run.functions.iter().filter(|it| it.reached_by != ReachedBy::Nothing) {
                let status = match function.fails() {
                    true => failure(NonSuccessKind::Failure, "tests-only", &reach::why(function), ""),
                    false => TestCaseStatus::success(),
                };
                suite.add_test_case(TestCase::new(one_line(&format!("{}:{}", function.file, function.name)), status));
            }
            report.add_test_suite(suite);
        }
        if let Some(sample) = run.sample {
            let why = format!("this is a sample: {} of {} automatic mutants", sample.taken, sample.of);
            let mut suite = TestSuite::new("sample");
            suite.add_test_case(TestCase::new("every automatic mutant", skipped(&why)));
            report.add_test_suite(suite);
        }
        let is_untried = run.verdict() == Verdict::Incomplete && run.untried().is_some();
        if run.state != exl3_record::State::Finished || run.verdict() == Verdict::Empty || is_untried {
            let status = failure(NonSuccessKind::Error, "incomplete", &explain::headline(run), "");
            let mut suite = TestSuite::new("run");
            suite.add_test_case(TestCase::new("reaches its end", status));
            report.add_test_suite(suite);
        }
        report.to_string().expect("writing to a string cannot fail")
    }
}

fn gate_tests(gate: &GateResult) -> Vec<TestCase> {
    let baseline = &gate.baseline;
    let (why, log) = (explain::baseline(baseline), tail(&baseline.log, LOG_BYTES));
    let status = match baseline.status {
        Status::Green => TestCaseStatus::success(),
        _ if !gate.counts() => skipped(&format!("{}, in a gate that does not count: {why}", baseline.status)),
        Status::Red => failure(NonSuccessKind::Failure, "red", &why, &log),
        Status::NotRun => failure(NonSuccessKind::Error, "not-run", &why, &log),
    };
    let mut tests = vec![TestCase::new("baseline", status)];
    tests[0].set_time(duration(baseline.cases.iter().map(|case| case.seconds).sum()));
    if gate.counts() && gate.lacks_mutants() {
        let status = failure(NonSuccessKind::Failure, "no-mutant", "nothing shows that this gate can fail", "");
        tests.push(TestCase::new("has a mutant", status));
    }
    tests
}

fn mutant_test(gate: &GateResult, mutant: &Mutant) -> TestCase {
    let (outcome, why) = (mutant.outcome.to_string(), explain::mutant(gate, mutant));
    let advice = explain::advice(gate, mutant).map(|advice| advice + "\n").unwrap_or_default();
    let body = || format!("{advice}{}\n{}\n{}", mutant.command, mutant.diff, tail(&mutant.log, LOG_BYTES));
    let status = match mutant.verdict() {
        _ if matches!(mutant.outcome, Outcome::Caught | Outcome::Harmless) => TestCaseStatus::success(),
        Verdict::Pass => skipped(&format!("{outcome}: {why}")),
        _ if !gate.counts() => skipped(&format!("{outcome}, in a control: {why}")),
        Verdict::Blind | Verdict::Red => failure(NonSuccessKind::Failure, &outcome, &why, &body()),
        Verdict::Incomplete | Verdict::Empty => failure(NonSuccessKind::Error, &outcome, &why, &body()),
    };
    let mut test = TestCase::new(one_line(&mutant.name), status);
    test.set_time(duration(mutant.seconds));
    test
}

fn failure(kind: NonSuccessKind, label: &str, why: &str, body: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(label).set_message(one_line(why)).set_description(visible(body.trim()));
    status
}

fn skipped(why: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(one_line(why));
    status
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
