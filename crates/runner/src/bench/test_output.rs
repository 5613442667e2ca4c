//! What a test's exit and output mean. Pure: it runs nothing.

use std::sync::LazyLock;

use exl3_mutants::{Gate, Pattern};
use exl3_record::{Deviation, Measurement, Reason, Status};
use regex::Regex;

use crate::process::{Ending, Finished};

const SKIPPED: i32 = 77;
const PYTEST_FOUND_NOTHING: i32 = 5;
/// A shell reports a command's death by signal N as exit code 128 + N.
const CRASHES: [i32; 8] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGKILL,
    libc::SIGSEGV,
    libc::SIGSYS,
];

fn fixed(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?m){}", alternatives.join("|"))).expect("a fixed pattern")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"\x1b\[[0-9;]*[mK]"]));

/// Summaries of doctest, cargo, GoogleTest, CTest, pytest and unittest that say no test ran.
static NO_TEST: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[
        r"^\[doctest\] test cases: +0 \|.*",
        r"^test result: ok\. 0 passed.*",
        r"^\[  PASSED  \] 0 tests.*",
        r"^No tests were found.*",
        r"^=* ?(no tests ran|(\d+ (skipped|deselected|warnings?),? )*\d+ (skipped|deselected)(, \d+ warnings?)?) in [\d.]+s.*",
        r"^Ran 0 tests.*",
    ])
});

/// Summaries of the same that say some did.
static SOME_TEST: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[r"^\[doctest\] test cases: +[1-9]", r"\b[1-9]\d* (passed|failed)", r"^\[  PASSED  \] [1-9]", r"^Ran [1-9]"])
});

static DOCTEST_ASSERTIONS: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"^\[doctest\] assertions: +(\d+) \|"]));

/// What compilers, and the tools that call them from inside a test, print when the source is at fault.
static COMPILE_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[
        r"Error building extension.*",
        r"^(E +)?(SyntaxError|IndentationError|TabError): .*",
        r"^error: could not compile.*",
        r"^(E +)?\S+:\d+:\d+: (fatal )?error: .*",
        r"\d+ errors? detected in the compilation of.*",
        r"collect2: error: ld returned.*",
        r"triton\.compiler\.errors\.CompilationError.*",
    ])
});

/// One command of a gate's `run`, after it ended.
pub(super) struct Ran {
    line: String,
    ending: Ending,
    text: String,
    seconds: f64,
    /// It left processes behind, which the baseline does not.
    strayed: bool,
}

impl Ran {
    pub fn new(line: &str, finished: &Finished, strayed: bool) -> Self {
        let text = COLOUR.replace_all(&finished.output, "").into_owned();
        Self { line: line.to_owned(), ending: finished.ending, text, seconds: finished.seconds, strayed }
    }

    /// The line that shows the test to have failed in a compiler, unless `fail_if` vouches for the failure.
    pub fn compile_error(&self, gate: &Gate) -> Option<&str> {
        let vouched = gate.fail_if.as_ref().is_some_and(|pattern| pattern.0.is_match(&self.text));
        let failed = matches!(self.ending, Ending::Exit(code) if code != 0) && !vouched;
        failed.then(|| COMPILE_ERROR.find(&self.text)).flatten().map(|found| found.as_str())
    }

    /// The command's case. The metric is reported, and never overrules the exit code.
    pub fn measure(&self, gate: &Gate) -> Measurement {
        let mut case = match (self.skip(gate), self.failure()) {
            (Some(why), _) => Measurement::not_run(&self.line, why),
            (None, None) => Measurement::green(&self.line),
            (None, Some((reason, how))) => match &gate.fail_if {
                Some(pattern) if reason != Reason::Timeout && !pattern.0.is_match(&self.text) => {
                    Measurement::not_run(&self.line, format!("{how} without printing `fail_if`, so it does not count"))
                }
                _ => Measurement::red(&self.line, reason, how),
            },
        };
        match gate.metric.as_ref().map(|pattern| self.metric(pattern)) {
            Some(Some(error)) => case = case.with_metric(Deviation::new(error, gate.tolerance)),
            Some(None) if case.status == Status::Red => {
                case.detail = case.detail.map(|how| format!("{how} before it printed its metric"));
            }
            _ => {}
        }
        Measurement { seconds: self.seconds, ..case }
    }

    fn skip(&self, gate: &Gate) -> Option<String> {
        if self.ending == Ending::Exit(SKIPPED) {
            return Some("the test skipped itself, with exit code 77".to_owned());
        }
        if let Some(found) = gate.skip_if.as_ref().and_then(|pattern| pattern.0.find(&self.text)) {
            return Some(format!("the test skipped itself: `skip_if` matched \"{}\"", found.as_str().trim()));
        }
        if let Ending::Exit(code @ (126 | 127)) = self.ending {
            return Some(format!("the shell could not start a command (exit code {code})"));
        }
        let could_be_empty = matches!(self.ending, Ending::Exit(0 | PYTEST_FOUND_NOTHING));
        if let Some(summary) = NO_TEST.find(&self.text).filter(|_| could_be_empty && !SOME_TEST.is_match(&self.text)) {
            let summary = summary.as_str().trim_matches(['=', ' ', '\r']);
            return Some(format!("no test ran: the filter matched nothing, or all were skipped (\"{summary}\")"));
        }
        let assertions: Vec<_> = DOCTEST_ASSERTIONS.captures_iter(&self.text).map(|found| &found[1] == "0").collect();
        let is_idle = self.ending == Ending::Exit(0) && !assertions.is_empty() && !assertions.contains(&false);
        is_idle.then(|| "doctest reports success with no assertion made: the test returned early".to_owned())
    }

    fn failure(&self) -> Option<(Reason, String)> {
        let ending = match self.ending {
            Ending::Exit(code) if CRASHES.contains(&(code - 128)) => Ending::Signal(code - 128),
            ending => ending,
        };
        let reason = match ending {
            Ending::Exit(0) if self.strayed => {
                return Some((Reason::Fault, "the test left processes behind, which were ended".to_owned()));
            }
            Ending::Exit(0) => return None,
            Ending::Exit(_) => Reason::Exit,
            Ending::Signal(_) | Ending::OverMemory(_) => Reason::Fault,
            Ending::TimedOut(_) => Reason::Timeout,
        };
        Some((reason, format!("the test {ending}")))
    }

    /// The worst error printed. NaN is worse than any number.
    fn metric(&self, pattern: &Pattern) -> Option<f64> {
        let printed = pattern.0.captures_iter(&self.text).filter_map(|found| found.iter().skip(1).flatten().next());
        let numbers =
            printed.filter_map(|text| text.as_str().trim().trim_end_matches([',', ';', '.', ')']).parse().ok());
        numbers.map(f64::abs).max_by(f64::total_cmp)
    }
}

/// The cases of a gate's commands. A pass counts only if `expect` and `metric` appear in the output of one of them.
pub(super) fn cases(gate: &Gate, commands: &[Ran]) -> Vec<Measurement> {
    let mut cases: Vec<_> = commands.iter().map(|ran| ran.measure(gate)).collect();
    let is_absent = |pattern: &&Pattern| !commands.iter().any(|ran| pattern.0.is_match(&ran.text));
    let lack = match (gate.expect.as_ref().filter(is_absent), &gate.metric) {
        _ if cases.iter().any(|case| case.status != Status::Green) => return cases,
        (Some(expect), _) => format!("`expect` ({})", expect.0),
        (None, Some(metric)) if cases.iter().all(|case| case.metric.is_none()) => {
            format!("a number that `metric` ({}) matches", metric.0)
        }
        _ => return cases,
    };
    for case in &mut cases {
        case.status = Status::NotRun;
        case.detail = Some(format!("the test exited 0 without printing {lack}, so it may have skipped itself"));
    }
    cases
}
