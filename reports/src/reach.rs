//! What production runs, and what only tests do.

use exl3_record::{Reach, ReachedBy, Run, Verdict};

use crate::text::count;

pub const HEADINGS: [&str; 4] = ["Function", "Where", "Reached by", "Tests"];

/// `None` unless the run is of `lab reach`, and has an answer.
pub fn headline(run: &Run) -> Option<String> {
    let number = |by| run.functions.iter().filter(|it| it.reached_by == by).count();
    let failing: Vec<_> = run.functions.iter().filter(|it| it.fails()).collect();
    let verdict = match failing[..] {
        _ if run.functions.is_empty() || run.verdict() > Verdict::Blind || run.mutants().next().is_some() => {
            return None;
        }
        [] => "Production runs all that the tests do, but for what is allowed.".to_owned(),
        [only] => format!("Only tests run {}.", only.name),
        _ => format!("Only tests run {}.", count(failing.len(), "function")),
    };
    let [production, tests, nothing] = [ReachedBy::Production, ReachedBy::Tests, ReachedBy::Nothing].map(number);
    let unmarked = if run.skipped.is_empty() {
        String::new()
    } else {
        format!(" {} could not be marked.", count(run.skipped.len(), "region"))
    };
    Some(format!(
        "{verdict} Reached by production: {production}, by tests only: {tests}, by nothing: {nothing}.{unmarked}"
    ))
}

pub fn why(function: &Reach) -> String {
    let Reach { name, file, line, tests, .. } = function;
    format!("{name} at {file}:{line} is run by {} and never by production", tests.join(", "))
}

/// Those that fail the run come first, and those that production runs last.
pub fn rows(run: &Run) -> Vec<[String; 4]> {
    let mut functions: Vec<_> = run.functions.iter().collect();
    functions.sort_by_key(|it| (!it.fails(), it.reached_by != ReachedBy::Tests, it.reached_by));
    let row = |it: &Reach| {
        let by = match (it.reached_by, &it.allowed) {
            (ReachedBy::Tests, Some(reason)) => format!("tests only, allowed: {reason}"),
            (ReachedBy::Tests, None) => "tests only".to_owned(),
            (by, _) => by.to_string(),
        };
        let name = if it.kernel { format!("{} (kernel)", it.name) } else { it.name.clone() };
        [name, format!("{}:{}", it.file, it.line), by, it.tests.join(", ")]
    };
    functions.into_iter().map(row).collect()
}

/// The same for a terminal: all that fail the run, and the others as far as a screen goes.
pub fn first_rows(run: &Run) -> Vec<[String; 4]> {
    let mut rows = rows(run);
    rows.truncate(run.functions.iter().filter(|it| it.fails()).count().max(40));
    rows
}
