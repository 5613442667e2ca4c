//! Known ways to get attention wrong.

use exl3_oracle::Rows;

use super::problem::{Attention, Parameters};
use crate::harness::values::scaled;
use crate::operations::layers::filled;
use crate::problem::{Arithmetic, Fault};

pub fn of<'a>(attention: &'a Attention, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let (given, right, head_dim) = (attention.parameters, || attention.clone(), attention.window.width());
    let with = |about: &str, parameters| Fault::of_inputs(about, Attention { parameters, ..right() }, actual);
    let window = |about: &str, sliding_window| with(about, Parameters { sliding_window, ..given });
    let unscaled = scaled(attention.queries.clone(), (head_dim as f64).sqrt());
    let no_entries = vec![Vec::new(); attention.chosen.len()];
    let mut faults = vec![
        window("the window is off by one: it is too long", given.sliding_window + 1),
        window("the window is off by one: it is too short", given.sliding_window.max(2) - 1),
        Fault::of_inputs(
            "the sink is missing",
            Attention { sinks: filled(&attention.sinks, f32::MIN), ..right() },
            actual,
        ),
        Fault::of_inputs("the entries are left out", Attention { chosen: no_entries, ..right() }, actual),
        Fault::of_inputs("the scores lack their scale", Attention { queries: unscaled, ..right() }, actual),
        Fault::of_formula(
            "the output is rotated forwards, and not back",
            attention,
            actual,
            move |arithmetic: Arithmetic| {
                let (rotary, twice) = (given.table.rotary(), |row: usize| 2 * (given.first_position + row) as i64);
                vec![attention.y(arithmetic).map_rows(|row, heads| rotary.rotate(heads, head_dim, twice(row)))]
            },
        ),
    ];
    faults.extend(given.table.mistaken().into_iter().map(|(about, table)| with(about, Parameters { table, ..given })));
    faults
}
