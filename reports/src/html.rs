//! A run as one page that needs nothing else. The wording is made here, and the scripts in `page/` lay it out.

use exl3_record::{GateResult, Mutant, Run, Verdict};
use serde_json::{Value, json};

use crate::findings::{self, Finding};
use crate::survivors::{self, Group};
use crate::text::{self, tail, visible};
use crate::{Report, explain, probes, reach, test_cases};

const STYLE: &str = concat!(
    include_str!("../page/theme.css"),
    include_str!("../page/code.css"),
    include_str!("../page/verdict.css"),
    include_str!("../page/plot.css"),
    include_str!("../page/grid.css"),
    include_str!("../page/source.css"),
    include_str!("../page/drawer.css"),
);
const SCRIPT: &str = concat!(
    include_str!("../page/dom.js"),
    include_str!("../page/address.js"),
    include_str!("../page/model.js"),
    include_str!("../page/code.js"),
    include_str!("../page/drawer.js"),
    include_str!("../page/verdict.js"),
    include_str!("../page/survivors.js"),
    include_str!("../page/diagnosis.js"),
    include_str!("../page/probes.js"),
    include_str!("../page/reach.js"),
    include_str!("../page/test-cases.js"),
    include_str!("../page/plot.js"),
    include_str!("../page/grid.js"),
    include_str!("../page/score.js"),
    include_str!("../page/source.js"),
    include_str!("../page/main.js"),
);

/// How much of a log the page holds. Thousands of automatic mutants that need no attention get less each.
const LOG_BYTES: usize = 16_384;
const QUIET_LOG_BYTES: usize = 1024;

impl Report {
    pub fn html(&self) -> String {
        let mut view = self.view();
        make_visible(&mut view);
        format!(
            include_str!("../page/page.html"),
            verdict = explain::word(self.run.verdict()),
            headline = visible(&explain::headline(&self.run)).replace('&', "&amp;").replace('<', "&lt;"),
            style = STYLE,
            script = SCRIPT,
            // With no "<" in it, the data cannot end its own element.
            data = view.to_string().replace('<', "\\u003c"),
        )
    }

    fn view(&self) -> Value {
        let run = &self.run;
        let list =
            |findings: Vec<Finding>| findings.iter().map(|finding| finding_view(run, finding)).collect::<Value>();
        let changes = survivors::best_changes(run)
            .into_iter()
            .map(|(text, group)| group_view(run, &group, json!({"text": text})));
        let survivors = survivors::by_function(run)
            .into_iter()
            .map(|(place, group)| group_view(run, &group, json!({"file": place.file, "function": place.function})));
        json!({
            "verdict": explain::word(run.verdict()),
            "headline": explain::headline(run),
            "isJudged": explain::judged(run).is_some(),
            "exitCode": run.exit_code,
            "version": run.lab_version,
            "project": run.project,
            "command": run.command,
            "commit": run.commit,
            "digest": run.source_digest,
            "seed": run.seed.to_string(),
            "started": run.started,
            "seconds": run.seconds,
            "devices": run.devices(),
            "tally": explain::tally(run),
            "score": run.score,
            "sample": run.sample,
            "findings": list(self.findings()),
            "changes": changes.collect::<Value>(),
            "survivors": survivors.collect::<Value>(),
            "probes": {"headings": probes::HEADINGS, "rows": probes::rows(run).iter().map(probe_view).collect::<Value>()},
            "reach": {"headings": reach::HEADINGS, "rows": reach::rows(run)},
            "testCases": test_cases::view(run),
            "regressions": self.regressions().map(list),
            "earlierCommit": self.earlier.as_ref().map(|earlier| &earlier.commit),
            "gates": run.gates.iter().map(|gate| gate_view(run, gate)).collect::<Value>(),
            "skipped": run.skipped,
            "sources": run.sources.iter().map(|(file, text)| json!({"file": file, "text": text})).collect::<Value>(),
        })
    }
}

fn position(run: &Run, gate: &GateResult) -> Option<usize> {
    run.gates.iter().position(|other| std::ptr::eq(other, gate))
}

fn group_view(run: &Run, group: &Group, mut view: Value) -> Value {
    view["size"] = group.size().into();
    view["members"] = group.members.iter().map(|(gate, mutant)| json!([position(run, gate), mutant.name])).collect();
    view
}

fn probe_view(row: &probes::Row) -> Value {
    json!({"kernel": row.kernel, "mutants": row.probes.map(|probe| Some(&probe?.name)), "remark": row.remark()})
}

fn finding_view(run: &Run, finding: &Finding) -> Value {
    json!({
        "verdict": explain::word(finding.verdict),
        "label": finding.label,
        "gate": finding.gate.and_then(|gate| position(run, gate)),
        "names": finding.mutants.iter().map(|mutant| &mutant.name).collect::<Vec<_>>(),
        "text": finding.text,
        "untested": finding.untested,
    })
}

fn gate_view(run: &Run, gate: &GateResult) -> Value {
    let mut baseline = json!(gate.baseline);
    baseline["why"] = explain::baseline(&gate.baseline).into();
    baseline["log"] = tail(&gate.baseline.log, LOG_BYTES).into();
    json!({
        "name": gate.name,
        "about": gate.about,
        "device": run.devices().iter().position(|&device| device == run.device_of(gate)),
        "deviceLabel": findings::device_label(run, gate),
        "control": gate.control,
        "counts": gate.counts(),
        "verdict": explain::word(gate.verdict()),
        "baseline": baseline,
        "floor": gate.floor.map(|floor| json!({"value": floor, "text": text::floor(floor)})),
        "advice": explain::common_tolerance(gate),
        "mutants": gate.mutants.iter().map(|mutant| mutant_view(run, gate, mutant)).collect::<Value>(),
    })
}

fn mutant_view(run: &Run, gate: &GateResult, mutant: &Mutant) -> Value {
    let quiet = mutant.is_automatic() && mutant.verdict() == Verdict::Pass;
    let mut view = json!(mutant);
    view["why"] = explain::mutant(gate, mutant).into();
    view["function"] = mutant.sites.first().and_then(|site| run.function_at(site)).into();
    view["advice"] = explain::advice(gate, mutant).into();
    view["verdict"] = explain::word(mutant.verdict()).into();
    view["log"] = tail(&mutant.log, if quiet { QUIET_LOG_BYTES } else { LOG_BYTES }).into();
    view
}

/// Shows control characters in every text, and drops nulls, which are much of a large record.
fn make_visible(value: &mut Value) {
    match value {
        Value::String(text) => *text = visible(text),
        Value::Array(items) => items.iter_mut().for_each(make_visible),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            if fields.keys().any(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
                *fields = std::mem::take(fields).into_iter().map(|(key, field)| (visible(&key), field)).collect();
            }
            fields.values_mut().for_each(make_visible);
        }
        _ => {}
    }
}
