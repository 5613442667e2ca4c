//! Writes the example pages, for the browser tests in `tests/browser` to open.

use std::process::Command;

use exl3_record::{Run, Sample, State};
use exl3_reports::Report;

use crate::examples::*;

#[test]
#[ignore = "needs Chromium, Playwright and pytest"]
fn the_page_works_in_a_browser() {
    let mut untried = main_job();
    untried.gates[0].mutants.clear();
    let folder = tempfile::tempdir().unwrap();
    for (name, report) in [
        ("mixed", Report::new(mixed())),
        ("compared", Report::new(mixed()).compared_with(main_job())),
        ("main-job", Report::new(main_job())),
        ("untried", Report::new(untried)),
        ("killed", Report::new(Run { state: State::Running, gates: vec![], ..main_job() })),
        ("caught-and-missed", Report::new(Run { gates: [main_job().gates, blind().gates].concat(), ..main_job() })),
        ("sample", Report::new(Run { sample: Some(Sample { taken: 1, of: 200 }), ..main_job() })),
        ("released", Report::new(released())),
        ("survivors", Report::new(survivors())),
        ("probed", Report::new(probed())),
        ("reach", Report::new(reach())),
        ("test-cases", Report::new(test_cases())),
        ("judged", Report::new(judged())),
        ("hostile", Report::new(hostile())),
        ("many_mutants", Report::new(many_mutants())),
    ] {
        std::fs::write(folder.path().join(format!("{name}.html")), report.html()).unwrap();
    }
    std::fs::write(folder.path().join("hostile.txt"), HOSTILE).unwrap();
    std::fs::write(folder.path().join("moe.cu"), &mixed().sources["moe.cu"]).unwrap();
    let mut pytest = Command::new("python3");
    pytest.args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/browser"]).env("PAGES", folder.path());
    assert!(pytest.status().unwrap().success());
}
