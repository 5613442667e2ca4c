//! A run as a few lines of text.

use std::io::IsTerminal;

use exl3_record::{GateResult, Mutant, Outcome, Status, Tally, Verdict};

use crate::findings::{self, Finding};
use crate::text::{self, count, one_line, visible};
use crate::{Report, explain, probes, reach, test_cases};

/// With more mutants than this, those that need no attention are only counted.
const LIST_ALL: usize = 40;
const PROBLEMS_A_GATE: usize = 20;
const DIFF_LINES: usize = 40;
const LOG_LINES: usize = 8;

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

/// Whether standard output is a terminal that wants colour, going by `NO_COLOR` and `TERM`.
pub fn stdout_wants_colour() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

impl Report {
    /// Each gate with its mutants, and last the verdict.
    pub fn terminal(&self, colour: bool) -> String {
        let run = &self.run;
        let mut out = Screen { colour, text: String::new() };
        let list_all = run.mutants().count() <= LIST_ALL;
        for gate in &run.gates {
            out.gate(&findings::title(run, gate), gate, list_all);
        }
        if let Some(score) = &run.score {
            out.line(&[(BOLD, "Automatic mutants: "), ("", &explain::score(&score.all))]);
            out.line(&[("", "  without a fault: "), ("", &explain::score(&score.without_fault))]);
            let reasons: Vec<_> = score.by_reason.iter().map(|(reason, n)| format!("{n} {reason}")).collect();
            if !reasons.is_empty() {
                out.line(&[("", "  caught by: "), ("", &reasons.join(", "))]);
            }
            out.line(&[]);
        }
        out.table(probes::HEADINGS, &Vec::from_iter(probes::rows(run).iter().map(probes::Row::cells)));
        out.table(reach::HEADINGS, &reach::first_rows(run));
        out.findings(self, "Devices disagree", &findings::disagreements(run));
        match self.regressions() {
            Some(worse) if worse.is_empty() => out.line(&[("", "Nothing got worse since the earlier run.")]),
            worse => out.findings(self, "Worse since the earlier run", &worse.unwrap_or_default()),
        }
        for finding in self.findings().iter().filter(|finding| finding.gate.is_none()) {
            out.line(&[(YELLOW, &finding.label), ("", ": "), ("", &finding.text)]);
        }
        let verdict = run.verdict();
        let style = format!("{BOLD};{}", mark(verdict).0);
        out.line(&[(&style, &explain::word(verdict).to_uppercase()), ("", "  "), ("", &explain::headline(run))]);
        let devices: Vec<_> = run.devices().iter().map(ToString::to_string).collect();
        out.line(&[(DIM, &format!("Device: {}", devices.join(" and ")))]);
        out.text
    }
}

fn mark(verdict: Verdict) -> (&'static str, &'static str) {
    match verdict {
        Verdict::Pass => (GREEN, "✓"),
        Verdict::Incomplete | Verdict::Empty => (YELLOW, "!"),
        Verdict::Blind | Verdict::Red => (RED, "✗"),
    }
}

/// Of the outcome column and the name column.
type Widths = (usize, usize);

struct Screen {
    colour: bool,
    text: String,
}

impl Screen {
    /// All text passes through here, so that none of it can steer the terminal.
    fn line(&mut self, pieces: &[(&str, &str)]) {
        for (style, piece) in pieces {
            let piece = visible(piece).replace('\n', " ");
            self.text += &if self.colour && !style.is_empty() { format!("\x1b[{style}m{piece}\x1b[0m") } else { piece };
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    fn gate(&mut self, title: &str, gate: &GateResult, list_all: bool) {
        let wanted = |m: &&Mutant| list_all || m.verdict() != Verdict::Pass || (m.is_left_out() && !m.is_automatic());
        let mut listed: Vec<&Mutant> = gate.mutants.iter().filter(wanted).collect();
        if !list_all {
            listed.sort_by_key(|mutant| mutant.outcome == Outcome::NotRun);
            listed.truncate(PROBLEMS_A_GATE);
        }
        let width = listed.iter().map(|mutant| mutant.name.chars().count()).fold("baseline".len(), usize::max).min(36);
        let outcome_width =
            listed.iter().map(|mutant| mutant.outcome.to_string().len()).fold("caught".len(), usize::max);
        let width = (outcome_width, width);
        self.line(&[(BOLD, title), (DIM, "  "), (DIM, gate.about.as_deref().unwrap_or_default())]);

        if let Some(why) = &gate.left_out {
            return self
                .line(&[(DIM, &format!("  - left out here, with {}: {why}", count(gate.mutants.len(), "mutant")))]);
        }
        let baseline = &gate.baseline;
        let verdict = if baseline.status == Status::Green { Verdict::Pass } else { Verdict::Red };
        self.row(mark(verdict), &baseline.status.to_string(), "baseline", width, &explain::baseline(baseline));
        if baseline.status != Status::Green {
            self.log(&baseline.log);
        }
        listed.iter().for_each(|mutant| self.mutant(gate, mutant, width));
        if listed.len() < gate.mutants.len() {
            let outcomes = explain::outcomes(&Tally::of(&gate.mutants));
            self.line(&[("", &format!("  {} in all: {outcomes}", count(gate.mutants.len(), "mutant")))]);
        }
        if let Some(idle) = test_cases::idle(gate) {
            self.line(&[("", "  "), ("", &idle)]);
        }
        if gate.lacks_mutants() {
            self.line(&[(RED, "  ✗ no mutant"), ("", ": nothing shows that this gate can fail")]);
        }
        if let Some(floor) = gate.floor {
            self.line(&[
                ("", &format!("  floor {}", text::floor(floor))),
                (DIM, ": the smallest relative error that turns it red"),
            ]);
        }
        if let Some(advice) = explain::common_tolerance(gate) {
            self.line(&[("", "  "), ("", &advice)]);
        }
        if !gate.counts() {
            self.line(&[(DIM, "  A control is known to be blind, and is left out of the verdict.")]);
        }
        self.line(&[]);
    }

    fn row(&mut self, (style, mark): (&str, &str), outcome: &str, name: &str, (first, second): Widths, why: &str) {
        self.line(&[
            (style, &format!("  {mark} {outcome:<first$}")),
            ("", &format!("  {name:<second$}  {}", one_line(why))),
        ]);
    }

    fn mutant(&mut self, gate: &GateResult, mutant: &Mutant, width: Widths) {
        let untried =
            mutant.verdict() == Verdict::Pass && !matches!(mutant.outcome, Outcome::Caught | Outcome::Harmless);
        let mark = if untried { (DIM, "-") } else { mark(mutant.verdict()) };
        self.row(mark, &mutant.outcome.to_string(), &mutant.name, width, &explain::mutant(gate, mutant));
        match mutant.verdict() {
            Verdict::Blind | Verdict::Red if gate.counts() => {
                self.diff(if probes::of(mutant).is_some() { "" } else { &mutant.diff });
                if let Some(advice) = explain::advice(gate, mutant) {
                    self.line(&[("", "      "), ("", &advice)]);
                }
                if !mutant.command.is_empty() {
                    self.line(&[(DIM, "      repeat with: "), ("", &mutant.command)]);
                }
            }
            Verdict::Incomplete if mutant.outcome == Outcome::Unviable => self.log(&mutant.log),
            _ => {}
        }
    }

    fn table<const N: usize>(&mut self, headings: [&str; N], rows: &[[String; N]]) {
        if rows.is_empty() {
            return;
        }
        let headings = headings.map(str::to_owned);
        let width =
            |column: usize| rows.iter().chain([&headings]).map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (style, row) in [(BOLD, &headings)].into_iter().chain(rows.iter().map(|row| ("", row))) {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}  ", width(column)));
            self.line(&[(style, cells.collect::<String>().trim_end())]);
        }
        self.line(&[]);
    }

    fn diff(&mut self, diff: &str) {
        // A mutant that needs a helper of the lab's starts with that, which says nothing of the change.
        let diff = diff
            .split_once("\n+#line 1\n")
            .and_then(|(_, rest)| rest.find("\n@@ ").map(|at| &rest[at + 1..]))
            .unwrap_or(diff);
        for line in diff.lines().take(DIFF_LINES) {
            let style = match line.chars().next() {
                _ if line.starts_with("+++ ") || line.starts_with("--- ") => DIM,
                Some('+') => GREEN,
                Some('-') => RED,
                _ => DIM,
            };
            self.line(&[(DIM, "      │ "), (style, line)]);
        }
        if diff.lines().count() > DIFF_LINES {
            self.line(&[(DIM, "      │ … the rest is in the report")]);
        }
    }

    fn log(&mut self, log: &str) {
        for line in log.lines().skip(log.lines().count().saturating_sub(LOG_LINES)) {
            self.line(&[(DIM, "      │ "), (DIM, &line.chars().take(240).collect::<String>())]);
        }
    }

    fn findings(&mut self, report: &Report, heading: &str, findings: &[Finding]) {
        if findings.is_empty() {
            return;
        }
        self.line(&[(BOLD, heading)]);
        for finding in findings.iter().take(LIST_ALL) {
            let text = format!(" {}: {}", finding.subject(&report.run), finding.text);
            self.line(&[(YELLOW, &format!("  {}:", finding.label)), ("", &text)]);
        }
        if findings.len() > LIST_ALL {
            self.line(&[(DIM, &format!("  and {} more in the report", findings.len() - LIST_ALL))]);
        }
        self.line(&[]);
    }
}
