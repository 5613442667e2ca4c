//! A catch is never false, and a pass is never empty. The project is `tests/traps`.

use std::fs;

use crate::sandbox::{Sandbox, all_ended};

fn traps() -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/traps")).unwrap().flatten() {
        fs::copy(entry.path(), sandbox.path("project").join(entry.file_name())).unwrap();
    }
    sandbox
}

/// Runs one mutant, and asserts the exit code, "outcome reason" and the message.
#[track_caller]
fn one_mutant(words: &str, exit: i32, outcome: &str, says: &str) -> Sandbox {
    let sandbox = traps();
    sandbox.on_project(&format!("gate {words}")).is(exit, says);
    let mutant = &sandbox.record("lab.out")["gates"][0]["mutants"][0];
    let found = format!("{} {}", mutant["outcome"].as_str().unwrap(), mutant["reason"].as_str().unwrap_or_default());
    assert_eq!(found.trim_end(), outcome);
    sandbox
}

#[test]
fn a_sharp_test_catches_a_doubling_and_the_run_folder_is_whole() {
    let sandbox = one_mutant("sharp --mutate double", 0, "caught exit", "800 × the tolerance");
    assert!(sandbox.read("lab.out/diff/sharp/double.diff").contains("+    return SCALE * x * (1 + 1.000000e0);"));
    assert!(sandbox.read("lab.out/log/sharp/double.log").contains("error = 8"));
    assert!(sandbox.path("lab.out/index.html").exists() && sandbox.path("lab.out/junit.xml").exists());
}

#[test]
fn a_missed_mutant_prints_its_headroom_its_diff_and_a_command_that_repeats_it() {
    let sandbox = traps();
    let command = "gate blind --mutate double -d project --device cpu --scratch scratch";
    let ran = sandbox.lab(command);
    ran.is(2, "the error moved by 4.6e-5; the tolerance is 217 times that").is(2, "-    return SCALE * x;");
    ran.is(2, "at ratio 4.6e-3").is(2, "would separate the baseline").is(2, &format!("repeat with: lab {command}\n"));
}

#[test]
fn a_harmless_rewrite_stays_green() {
    one_mutant("sharp --mutate reorder", 0, "harmless", "rightly");
}

#[test]
fn a_mutant_that_does_not_compile_is_not_judged_by_the_old_binary() {
    one_mutant("sharp --mutate typo", 5, "unviable", "not run on the old binary");
}

#[test]
fn a_compile_error_inside_the_test_is_not_a_catch() {
    one_mutant("compiles-itself --mutate typo", 5, "unviable", "could not be compiled or loaded");
}

#[test]
fn a_stale_patch_fails_the_run_and_the_list() {
    one_mutant("sharp --mutate stale", 5, "stale", "does not occur").lab("list -d project").is(5, "STALE: kernel.cpp");
}

#[test]
fn a_change_that_the_build_does_not_pick_up_is_not_built() {
    one_mutant("sharp --mutate in-header", 5, "not-built", "did not pick the change up");
}

#[test]
fn a_header_that_the_build_overlooks_does_not_ride_in_with_the_last_mutant() {
    let sandbox = traps();
    sandbox.write("one-off.diff", "--- a/scale.h\n+++ b/scale.h\n@@ -1 +1 @@\n-#define SCALE 2\n+#define SCALE 5\n");
    sandbox.on_project("gate sharp --mutate double --patch one-off.diff").is(5, "");
    assert_eq!(sandbox.outcomes("lab.out"), ["sharp/double caught", "sharp/one-off.diff not-built"]);
}

#[test]
fn a_change_in_an_inactive_if_is_not_built() {
    one_mutant("sharp --mutate inactive", 5, "not-built", "inactive #if");
}

#[test]
fn only_the_code_and_data_of_an_artifact_count() {
    let sandbox = traps();
    // As with nvcc, each build leaves the name of another temporary file among the symbols.
    sandbox.write("project/build.sh", "cp kernel.cpp tmp$$.cpp && c++ tmp$$.cpp -o test && cksum test >>$SANDBOX/sums");
    sandbox.on_project("gate sharp --mutate inactive").is(5, "inactive #if");
    let sums = sandbox.read("sums");
    assert_ne!(sums.lines().next(), sums.lines().nth(1));
}

#[test]
fn a_test_that_skips_itself_did_not_run() {
    let sandbox = traps();
    for (gate, says) in [
        ("exit-77", "with exit code 77"),
        ("says-skipped", "`skip_if` matched \"no GPU\""),
        ("empty-doctest-filter", "the filter matched nothing"),
        ("empty-pytest-filter", "the filter matched nothing"),
        ("empty-cargo-filter", "the filter matched nothing"),
        ("returns-early", "the test returned early"),
        ("silent", "without printing `expect`"),
        ("no-metric", "a number that `metric`"),
    ] {
        sandbox.on_project(&format!("gate {gate} --mutate double")).is(4, says);
        assert_eq!(sandbox.record("lab.out")["gates"][0]["baseline"]["status"], "not-run");
        assert_eq!(sandbox.outcomes("lab.out"), [format!("{gate}/double not-run")]);
    }
}

#[test]
fn a_machine_that_breaks_in_a_fault_is_noticed_at_once() {
    one_mutant("machine --mutate breaks-loudly --mutate double", 4, "not-run", "but not after `breaks-loudly`");
}

#[test]
fn a_machine_that_breaks_quietly_is_noticed_at_the_end() {
    let sandbox = one_mutant("machine --mutate breaks-quietly --mutate nan", 4, "not-run", "but not at the end");
    assert_eq!(sandbox.outcomes("lab.out")[1], "machine/nan not-run");
}

#[test]
fn a_swallowed_nan_is_missed() {
    one_mutant("sharp --mutate nan", 2, "missed", "This is a swallowed NaN");
    one_mutant("prints-nan --mutate nan", 2, "missed", "This is a swallowed NaN");
}

#[test]
fn a_red_baseline_catches_nothing() {
    one_mutant("red --mutate double", 4, "not-run", "exited with code 1");
}

#[test]
fn a_flaky_baseline_catches_nothing() {
    one_mutant("flaky --mutate double", 4, "not-run", "is flaky");
}

#[test]
fn a_crash_before_the_metric_is_caught() {
    one_mutant("sharp --mutate crash", 0, "caught fault", "aborted before it printed its metric");
}

#[test]
fn a_red_without_fail_if_does_not_count() {
    one_mutant("particular --mutate crash", 5, "not-run", "without printing `fail_if`");
    one_mutant("particular --mutate double", 0, "caught exit", "exited with code 1");
}

#[test]
fn a_list_of_commands_is_red_if_any_is() {
    one_mutant("several --mutate double", 0, "caught exit", "./test sharp");
}

#[test]
fn a_hang_is_caught_and_all_that_it_started_is_ended() {
    let sandbox = one_mutant("hasty --mutate hang", 0, "caught timeout", "time limit of 1.5 s");
    assert!(all_ended(&sandbox.read("children")));
}

#[test]
fn children_left_behind_are_ended_and_catch_nothing() {
    let sandbox = one_mutant("sharp --mutate strays", 2, "missed", "");
    assert!(all_ended(&sandbox.read("children")));
}

#[test]
fn a_mutant_that_eats_memory_is_stopped() {
    one_mutant("sharp --mutate hog --memory-limit 100M", 0, "caught fault", "memory limit of 100 MiB");
}

#[test]
fn the_floor_is_where_the_error_meets_the_tolerance() {
    let sandbox = traps();
    for (gate, exact) in [("sharp", 1e-2 / 8.0), ("blind", 1e-2 / 4.6e-5)] {
        let floor =
            sandbox.on_project(&format!("gate {gate} --floor --json")).is(0, "").json()["gates"][0]["floor"].as_f64();
        assert!((exact * 0.999..exact * 1.051).contains(&floor.unwrap()), "{gate}: {floor:?}");
    }
    sandbox.on_project("gate red --floor").is(1, "--floor needs a mutant that holds {eps}");
}

#[test]
fn a_floor_whose_mutant_is_never_built_fails_the_run() {
    let sandbox = traps();
    let manifest = sandbox.read("project/lab.toml").replace("\"x + 2\"", "\"x + {eps}\"");
    sandbox.write("project/lab.toml", &manifest.replace("[gates.sharp]", "[gates.sharp]\nfloor = 'inactive'"));
    assert!(sandbox.on_project("gate sharp --floor --json").is(5, "not-built").json()["gates"][0]["floor"].is_null());
}
