use std::path::Path;

use exl3_record::*;
use exl3_reports::Report;
use insta::assert_snapshot;

use crate::examples::*;

#[test]
fn a_caught_mutant_takes_a_few_lines() {
    assert_snapshot!(Report::new(main_job()).terminal(false));
}

#[test]
fn a_missed_mutant_shows_its_headroom_diff_and_command() {
    assert_snapshot!(Report::new(blind()).terminal(false));
}

#[test]
fn every_outcome_is_told_in_every_format() {
    let report = Report::new(mixed()).compared_with(main_job());
    assert_snapshot!("mixed_terminal", report.terminal(false));
    assert_snapshot!("mixed_markdown", report.markdown());
    assert_snapshot!("mixed_junit", report.junit());
    assert_snapshot!("mixed_annotations", report.annotations(Path::new("kernels")));
}

#[test]
fn colour_changes_no_word() {
    let report = Report::new(mixed());
    let coloured = report.terminal(true);
    let mut pieces = coloured.split("\x1b[");
    let first = pieces.next().unwrap().to_string();
    let plain = pieces.fold(first, |plain, piece| plain + piece.split_once('m').unwrap().1);
    assert_ne!(plain, coloured);
    assert!(plain.split_whitespace().eq(report.terminal(false).split_whitespace()));
}

#[test]
fn junit_and_annotations_fail_exactly_when_the_run_does() {
    let changed = |change: fn(&mut Run)| {
        let mut run = main_job();
        change(&mut run);
        run
    };
    let mut control = blind();
    control.gates[0].scope = Scope::Matrix;
    for run in [
        main_job(),
        blind(),
        control,
        changed(|run| run.state = State::Running),
        changed(|run| run.gates.clear()),
        changed(|run| run.gates[0].baseline = Baseline::not_run("no GPU")),
        changed(|run| run.gates[0].mutants[0].outcome = Outcome::NotRun),
        changed(|run| {
            run.gates[0] =
                GateResult { scope: Scope::Matrix, mutants: vec![], mutants_available: 0, ..run.gates[0].clone() }
        }),
    ] {
        let report = Report::new(run);
        let (failed, junit) = (report.run().exit_code != 0, report.junit());
        assert_eq!(junit.contains("<failure") || junit.contains("<error"), failed, "{junit}");
        assert_eq!(report.annotations(Path::new("")).starts_with("::error"), failed, "{junit}");
    }
}

#[test]
fn users_text_steers_no_terminal_workflow_or_markup() {
    let report = Report::new(hostile());
    let (terminal, annotations) = (report.terminal(false), report.annotations(Path::new("")));
    for text in [&terminal, &annotations, &report.markdown(), &report.junit(), &report.html()] {
        assert!(text.contains("␛") && !text.contains(['\x1b', '\0', '\u{202e}']), "{text}");
    }
    assert!(terminal.lines().all(|line| !line.trim_start().starts_with("::")), "{terminal}");
    assert_eq!((annotations.lines().count(), annotations.split("::").nth(1).unwrap().matches(',').count()), (1, 3));
    for markup in [report.markdown(), report.junit(), report.html()] {
        assert!(!markup.contains("<img") && !markup.contains("<!--"), "{markup}");
    }
    let markdown = report.markdown().replace("\\|", "");
    assert!(markdown.lines().filter(|line| line.starts_with('|')).all(|row| row.matches('|').count() == 9));
}

#[test]
fn many_mutants_still_fit_a_pull_request_and_a_job_log() {
    let report = Report::new(many_mutants());
    assert!(report.markdown().len() < 65_536);
    assert_eq!(report.annotations(Path::new("")).lines().count(), 10);
    let terminal = report.terminal(false);
    assert_eq!((terminal.matches("✗ missed").count(), terminal.matches("✓ caught").count()), (200, 0));
}
