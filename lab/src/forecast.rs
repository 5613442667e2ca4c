//! `lab matrix --plan`: what would run, and how long it may take.

use std::path::Path;

use exl3_record::Run;
use exl3_runner::Plan;
use serde_json::{Value, json};

use crate::output::Printout;

/// The times are those of the run in `folder`, if there is one.
pub fn of(plan: &Plan<'_>, folder: &Path) -> Printout {
    let earlier = exl3_reports::read_run(folder).ok();
    let counts = plan.counts();
    let minutes: Vec<_> =
        counts.iter().map(|it| minutes(earlier.as_ref()?, it.gate, it.named + it.automatic)).collect();
    let total: Option<f64> = minutes.iter().copied().sum();
    let shown = |minutes: Option<f64>| {
        minutes.map_or("?".to_owned(), |minutes| format!("{:.1}", (minutes * 10.0).ceil() / 10.0))
    };
    let row = |gate: &str, named: &dyn ToString, automatic: &dyn ToString, minutes: &str| {
        format!(
            "{:<28} {:>6} {:>10} {minutes:>8}\n",
            gate.replace(char::is_control, " "),
            named.to_string(),
            automatic.to_string()
        )
    };
    let mut text = row("Gate", &"Named", &"Automatic", "Minutes");
    text.extend(
        counts.iter().zip(&minutes).map(|(it, minutes)| row(it.gate, &it.named, &it.automatic, &shown(*minutes))),
    );
    let (named, automatic) = counts.iter().fold((0, 0), |sum, it| (sum.0 + it.named, sum.1 + it.automatic));
    text += &row("In all", &named, &automatic, &shown(total));
    text += &match total {
        Some(_) => format!("The minutes are for one job, at the pace of the run in {}.", folder.display()),
        None => {
            format!("Minutes need an earlier run of each gate in {}, such as one with --sample 5.", folder.display())
        }
    };
    let gates = counts.iter().zip(minutes);
    let gates = gates.map(
        |(it, minutes)| json!({"name": it.gate, "named": it.named, "automatic": it.automatic, "minutes": minutes}),
    );
    Printout::new(
        text,
        json!({"gates": Value::from_iter(gates), "named": named, "automatic": automatic, "minutes": total}),
    )
}

/// A gate that had no mutant in that run goes at the pace of the others.
fn minutes(earlier: &Run, gate: &str, mutants: usize) -> Option<f64> {
    let mean = |only: Option<&str>| {
        let timed = earlier.mutants().filter(|(own, it)| it.seconds > 0.0 && only.is_none_or(|name| own.name == name));
        let seconds: Vec<_> = timed.map(|(_, mutant)| mutant.seconds).collect();
        (!seconds.is_empty()).then(|| seconds.iter().sum::<f64>() / seconds.len() as f64)
    };
    let cases = &earlier.gates.iter().find(|own| own.name == gate)?.baseline.cases;
    let each = if mutants == 0 { 0.0 } else { mean(Some(gate)).or(mean(None))? };
    Some((cases.iter().map(|case| case.seconds).sum::<f64>() + each * mutants as f64) / 60.0)
}
