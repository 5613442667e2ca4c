//! What test frameworks and CUDA print when nothing was tested. A baseline has no mutant to lay a tripwire at.

use std::sync::LazyLock;

use regex::Regex;

use super::test_output::fixed;

/// Exit codes with which Catch2 (2 and 4), pytest and unittest (5) and CTest (8) say that nothing ran.
const NOTHING_RAN: [i32; 5] = [0, 2, 4, 5, 8];

/// Summaries that say no test ran.
static NO_TEST: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[
        r"^\[doctest\] test cases: +0 \|.*",
        r"^test result: ok\. 0 passed.*",
        r"^\[  PASSED  \] 0 tests.*",
        r"^No tests (were found|ran).*",
        r"^ *\d+/\d+ Test +#\d+: .*\*\*\*(Skipped|Not Run \(Disabled\))",
        r"^test cases: \d+ \| \d+ skipped",
        r"^=* ?(no tests ran|(\d+ (skipped|deselected|warnings?),? )*\d+ (skipped|deselected)(, \d+ warnings?)?) in [\d.]+s.*",
        r"^s+ +\[100%\]",
        r"\As+\s*\z",
        r"^Ran 0 tests.*",
    ])
});

/// Summaries that say some did.
static SOME_TEST: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[
        r"^\[doctest\] test cases: +[1-9]",
        r"\b[1-9]\d* (passed|failed)",
        r"^\[  (PASSED|FAILED)  \] [1-9]",
        r"^ *\d+/\d+ Test +#\d+: .*(Passed|\*\*\*(Failed|Exception|Timeout)|Not Run +\d)",
        r"^All tests passed",
        r"^s*[.FExX][.FExXs]* +\[ *\d+%\]",
    ])
});

/// These count what was skipped among what ran.
static UNITTEST: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"^Ran (\d+) tests? in .*\s+(?:OK \(skipped=(\d+)\))?"]));
static CTEST: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"^\d+% tests passed.* out of (\d+)"]));
static CTEST_SKIPPED: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"^\s+\d+ - .* \(Skipped\)"]));
static DOCTEST_ASSERTIONS: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"^\[doctest\] assertions: +(\d+) \|"]));

static NO_GPU: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[
        "no CUDA-capable device is detected|CUDA driver (version is insufficient|is a stub library)",
        "cudaError(NoDevice|InsufficientDriver|StubLibrary)|CUDA_ERROR_(NO_DEVICE|STUB_LIBRARY)",
        r"libcuda\.so[.\d]*: cannot open shared object file|libcuda\.so cannot found|\b0 active drivers",
        "Found no NVIDIA driver|No CUDA GPUs are available|Torch not compiled with CUDA enabled",
        "couldn't communicate with the NVIDIA driver|CUDA driver library cannot be found",
    ])
});

pub(super) fn no_gpu(output: &str) -> Option<&str> {
    NO_GPU.find(output).map(|found| found.as_str())
}

/// Why a command that exited so, with this output, tested nothing.
pub(super) fn nothing_tested(output: &str, exit: i32) -> Option<String> {
    let count = |found: Option<regex::Match<'_>>| found.and_then(|it| it.as_str().parse::<usize>().ok()).unwrap_or(0);
    let unittest = UNITTEST.captures_iter(output).map(|found| (count(found.get(1)), count(found.get(2))));
    let ctest = CTEST.captures_iter(output).map(|found| count(found.get(1))).sum::<usize>();
    let ctest = (ctest > 0).then(|| (ctest, CTEST_SKIPPED.find_iter(output).count()));
    let counts: Vec<_> = unittest.chain(ctest).collect();
    let has_run = SOME_TEST.is_match(output) || counts.iter().any(|(all, skipped)| all > skipped);
    let summary = NO_TEST.find(output).map(|it| format!(" (\"{}\")", it.as_str().trim_matches(['=', ' ', '\r'])));
    if NOTHING_RAN.contains(&exit) && !has_run && (summary.is_some() || !counts.is_empty()) {
        return Some(format!(
            "no test ran: the filter matched nothing, or all were skipped{}",
            summary.unwrap_or_default()
        ));
    }
    let assertions: Vec<_> = DOCTEST_ASSERTIONS.captures_iter(output).map(|found| &found[1] == "0").collect();
    let is_idle = exit == 0 && !assertions.is_empty() && !assertions.contains(&false);
    is_idle.then(|| "doctest reports success with no assertion made: the test returned early".to_owned())
}

#[test]
fn a_run_tested_nothing_only_if_no_test_of_it_ran() {
    let ctest = |second: &str, skipped: &str| {
        format!(
            "1/2 Test #1: gpu ......***Skipped   0.00 sec\n2/2 Test #2: cpu ......{second}   0.00 sec\n\n\
             100% tests passed, 0 tests failed out of 2\n\nThe following tests did not run:\n\t  1 - gpu (Skipped)\n{skipped}"
        )
    };
    for (nothing, something) in [
        (ctest("***Skipped", "\t  2 - cpu (Skipped)\n").as_str(), ctest("   Passed", "").as_str()),
        ("Ran 2 tests in 0.000s\n\nOK (skipped=2)\n", "Ran 2 tests in 0.000s\n\nOK (skipped=1)\n"),
        ("Ran 0 tests in 0.000s\n\nOK (skipped=1)\n", "Ran 1 test in 0.000s\n\nOK\n"),
        ("ss          [100%]\n", "s.          [100%]\n"),
        ("ss\n", "s.\n"),
        ("ssss        [ 50%]\nssss        [100%]\n", "ss.s        [ 50%]\nssss        [100%]\n"),
        ("[  PASSED  ] 0 tests.\n[  SKIPPED ] 1 test", "[  PASSED  ] 1 test.\n[  SKIPPED ] 1 test"),
        ("test cases: 2 | 2 skipped", "test cases: 2 | 1 passed | 1 skipped"),
    ] {
        assert!(nothing_tested(nothing, 0).is_some() && nothing_tested(nothing, 1).is_none(), "{nothing}");
        assert_eq!(nothing_tested(something, 0), None, "{something}");
    }
}
