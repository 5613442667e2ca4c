//! What a test's exit and output mean. Pure: it runs nothing.

use std::sync::LazyLock;

use exl3_mutants::{GateSpec, Pattern};
use exl3_record::{Deviation, Measurement, Reason, Status};
use regex::Regex;

use super::skips;
use crate::process::{Ending, Finished};

const SKIPPED: i32 = 77;
/// A shell reports a command's death by signal N as exit code 128 + N.
const CRASHES: [i32; 9] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGKILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGXCPU,
];

pub(super) fn fixed(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?m){}", alternatives.join("|"))).expect("a fixed pattern")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| fixed(&[r"\x1b\[[0-9;]*[mK]"]));

/// No tripwire can show these: a kernel that is compiled as the test runs is loaded by no host code, and a module may
/// load and then keep its importer from loading.
static NOT_LOADED: LazyLock<Regex> = LazyLock::new(|| {
    fixed(&[
        r"\d+ errors? detected in the compilation of.*",
        r"^(E +)?(ImportError|ModuleNotFoundError): .*",
        r"\btriton\.[\w.]*\b(CompilationError|CompileTimeAssertionFailure|UnsupportedLanguageConstruct|OutOfResources|InterpreterError).*",
    ])
});

/// One command of a gate's `run`, after it ended.
pub(super) struct TestOutput {
    line: String,
    ending: Ending,
    text: String,
    seconds: f64,
    /// The test prints that it has no GPU even when it passes.
    passes_without_gpu: bool,
    /// What stopped one of its programs under `lab exec`.
    pub unsupported: Option<String>,
}

impl TestOutput {
    pub fn new(line: &str, finished: &Finished, passes_without_gpu: bool) -> Self {
        let text = COLOUR.replace_all(&finished.output, "").into_owned();
        Self {
            line: line.to_owned(),
            ending: finished.ending,
            text,
            seconds: finished.seconds,
            passes_without_gpu,
            unsupported: None,
        }
    }

    /// The lines that show the test to have failed in a compiler, unless `fail_if` vouches for the failure.
    pub fn compile_errors(&self, gate: &GateSpec) -> impl Iterator<Item = &str> {
        let vouched = gate.fail_if.as_ref().is_some_and(|pattern| pattern.0.is_match(&self.text));
        let failed = matches!(self.ending, Ending::Exit(code) if code != 0) && !vouched;
        NOT_LOADED.find_iter(&self.text).filter(move |_| failed).map(|found| found.as_str())
    }

    /// The command's case. The metric is reported, and never overrules the exit code.
    pub fn measure(&self, gate: &GateSpec) -> Measurement {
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

    fn skip(&self, gate: &GateSpec) -> Option<String> {
        if let Some(line) = &self.unsupported {
            return Some(format!("`lab exec` cannot run the test: {line}"));
        }
        if self.ending == Ending::Exit(SKIPPED) {
            return Some("the test skipped itself, with exit code 77".to_owned());
        }
        if let Some(found) = gate.skip_if.as_ref().and_then(|pattern| pattern.0.find(&self.text)) {
            return Some(format!("the test skipped itself: `skip_if` matched \"{}\"", found.as_str().trim()));
        }
        if let Ending::Exit(code @ (126 | 127)) = self.ending {
            return Some(format!("the shell could not start a command (exit code {code})"));
        }
        if let Some(found) =
            skips::no_gpu(&self.text).filter(|_| self.ending != Ending::Exit(0) && !self.passes_without_gpu)
        {
            return Some(format!("the test could not start, since there is no GPU or driver (\"{found}\")"));
        }
        if let Ending::Exit(code) = self.ending { skips::nothing_tested(&self.text, code) } else { None }
    }

    fn failure(&self) -> Option<(Reason, String)> {
        let ending = match self.ending {
            Ending::Exit(code) if CRASHES.contains(&(code - 128)) => Ending::Signal(code - 128),
            ending => ending,
        };
        let reason = match ending {
            Ending::Exit(0) => return None,
            Ending::Signal(libc::SIGXCPU) => Reason::Timeout,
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
pub(super) fn cases(gate: &GateSpec, commands: &[TestOutput]) -> Vec<Measurement> {
    let mut cases: Vec<_> = commands.iter().map(|output| output.measure(gate)).collect();
    let is_absent = |pattern: &&Pattern| !commands.iter().any(|output| pattern.0.is_match(&output.text));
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
