//! A run as a table to paste into a pull request.

use exl3_record::{GateResult, Outcome, Tally, Verdict};

use crate::findings::{self, Finding};
use crate::text::{self, number, one_line};
use crate::{Report, explain, probes, survivors};

/// A comment on GitHub holds 65,536 characters.
const MAX_FINDINGS: usize = 30;
const MAX_TEXT: usize = 400;

impl Report {
    pub fn markdown(&self) -> String {
        let run = &self.run;
        let verdict = run.verdict();
        let mut about: Vec<_> = run.devices().iter().map(ToString::to_string).collect();
        about.extend(run.commit.iter().map(|commit| format!("commit {commit}")));
        let mut out = format!(
            "### {} EXL3 Lab: {}\n\n{}\n\nOn {}.\n\n",
            icon(verdict),
            explain::word(verdict),
            escape(&explain::headline(run)),
            escape(&about.join(", ")),
        );
        out += "| Gate | Verdict | Baseline | Ratio | Caught | Missed | Other | Floor |\n";
        out += "|---|---|---|--:|--:|--:|---|--:|\n";
        out.extend(run.gates.iter().map(|gate| self.table_row(gate)));
        if let Some(score) = &run.score {
            let (all, without_fault) = (explain::score(&score.all), explain::score(&score.without_fault));
            out += &format!("\nAutomatic mutants: {all}. Without a fault: {without_fault}.\n");
        }
        let probed = probes::rows(run);
        if !probed.is_empty() {
            out += &format!("\n| {} |\n|---|---|---|---|---|\n", probes::HEADINGS.join(" | "));
            out.extend(
                probed
                    .iter()
                    .take(MAX_FINDINGS)
                    .map(|row| format!("| {} |\n", row.cells().map(|cell| escape(&cell)).join(" | "))),
            );
        }
        let changes = survivors::best_changes(run);
        if !changes.is_empty() {
            out += "\n**What would catch the most**\n\n";
            out.extend(
                changes
                    .iter()
                    .map(|(text, group)| format!("- {}: {}\n", text::count(group.size(), "mutant"), escape(text))),
            );
        }
        let (untested, results): (Vec<_>, Vec<_>) = self.findings().into_iter().partition(|finding| finding.untested);
        out += &self.list("Needs attention", &results);
        out += &self.list("Did not run", &untested);
        out += &match self.regressions() {
            Some(worse) if worse.is_empty() => "\nNothing got worse since the earlier run.\n".into(),
            worse => self.list("Worse since the earlier run", &worse.unwrap_or_default()),
        };
        out
    }

    fn table_row(&self, gate: &GateResult) -> String {
        let mut tally = Tally::of(&gate.mutants);
        let mut take = |outcome| tally.outcomes.remove(&outcome).unwrap_or(0);
        let (caught, missed) = (take(Outcome::Caught), take(Outcome::Missed) + take(Outcome::Uncovered));
        let icon = if gate.counts() { icon(gate.verdict()) } else { "➖" };
        let cells = [
            escape(&findings::title(&self.run, gate)),
            format!("{icon} {}", if gate.left_out.is_some() { "left out" } else { explain::word(gate.verdict()) }),
            gate.baseline.status.to_string(),
            gate.baseline.ratio.map(number).unwrap_or_default(),
            caught.to_string(),
            missed.to_string(),
            explain::outcomes(&tally),
            gate.floor.map(text::floor).unwrap_or_default(),
        ];
        format!("| {} |\n", cells.join(" | "))
    }

    fn list(&self, heading: &str, findings: &[Finding]) -> String {
        let mut out = if findings.is_empty() { String::new() } else { format!("\n**{heading}**\n\n") };
        for finding in findings.iter().take(MAX_FINDINGS) {
            out += &format!(
                "- **{}** {}: {}\n",
                finding.label,
                escape(&finding.subject(&self.run)),
                escape(&finding.text)
            );
        }
        if findings.len() > MAX_FINDINGS {
            out += &format!("- and {} more in `index.html`\n", findings.len() - MAX_FINDINGS);
        }
        out
    }
}

fn icon(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "✅",
        Verdict::Incomplete | Verdict::Empty => "⚠️",
        Verdict::Blind | Verdict::Red => "❌",
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in one_line(text).chars().enumerate() {
        match c {
            _ if index == MAX_TEXT => return escaped + "…",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
