//! The C++ test frameworks: how to know one in a program, ask it for its cases, and make it write JUnit.

use regex::bytes::Regex;

pub(super) struct Framework {
    /// Only its programs hold this.
    sign: &'static str,
    pub listing: &'static str,
    /// These keep its usual output, by which the lab knows that a test ran.
    pub reporting: &'static str,
    pub cases: fn(&str) -> Vec<String>,
    /// Whether an argument only selects cases.
    pub selects: fn(&str) -> bool,
}

static FRAMEWORKS: [Framework; 4] = [
    Framework {
        sign: "InitGoogleTest|gtest_list_tests",
        listing: "--gtest_list_tests",
        reporting: "--gtest_output=xml:junit.xml",
        cases: google_test,
        selects: |word| word.starts_with("--gtest_filter=") || word == "--gtest_also_run_disabled_tests",
    },
    Framework {
        sign: r"\[doctest\]",
        listing: "--list-test-cases",
        reporting: "--reporters=console,junit",
        cases: doctest,
        selects: |word| word.starts_with("--test-case="),
    },
    Framework {
        sign: "list-test-names-only",
        listing: "--list-test-names-only",
        reporting: "--reporter junit",
        cases: lines,
        selects: |word| !word.starts_with('-'),
    },
    Framework {
        sign: "_ZN5Catch|Catch2",
        listing: "--list-tests --verbosity quiet",
        reporting: "--reporter console --reporter junit::out=junit.xml",
        cases: lines,
        selects: |word| !word.starts_with('-'),
    },
];

impl Framework {
    pub fn of(program: &[u8]) -> Option<&'static Self> {
        FRAMEWORKS.iter().find(|it| Regex::new(it.sign).is_ok_and(|sign| sign.is_match(program)))
    }
}

fn lines(listed: &str) -> Vec<String> {
    listed.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

fn doctest(listed: &str) -> Vec<String> {
    lines(listed).into_iter().filter(|line| !line.starts_with("[doctest]") && !line.starts_with("=====")).collect()
}

/// A suite's name ends in a full stop, and its cases are indented below it.
fn google_test(listed: &str) -> Vec<String> {
    let (mut suite, mut cases) = ("", Vec::new());
    for line in listed.lines() {
        let name = line.split_whitespace().next().unwrap_or_default();
        if line.starts_with("  ") { cases.push(format!("{suite}{name}")) } else { suite = name }
    }
    cases
}

#[test]
fn google_tests_cases_are_named_after_their_suite() {
    let listed = "Running main() from gtest_main.cc\nMoe.\n  Fused\nSizes/Gemm.  # TypeParam = int\n  Rows/0  # GetParam() = 1\n";
    assert_eq!(google_test(listed), ["Moe.Fused", "Sizes/Gemm.Rows/0"]);
}
