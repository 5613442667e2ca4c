//! Known ways to get the indexer wrong.

use exl3_oracle::Rows;

use super::problem::{Parameters, Search};
use crate::harness::values::scaled;
use crate::problem::{Arithmetic, Fault, Problem};

pub fn of<'a>(search: &'a Search, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let given = search.parameters;
    let at = |about: &str, first_position| {
        Fault::of_inputs(about, Search { parameters: Parameters { first_position, ..given }, ..search.clone() }, actual)
    };
    let ones = search.weights.clone().map_rows(|_, row| row.fill(1.0));
    vec![
        at("entries are visible one position too early", given.first_position + 1),
        at("entries are visible a whole block too early", given.first_position + given.ratio),
        at("entries are visible one position too late", given.first_position.saturating_sub(1)),
        Fault::of_inputs("the head weights are missing", Search { weights: ones, ..search.clone() }, actual),
        Fault::of_formula("the ReLU is missing", search, actual, move |arithmetic: Arithmetic| {
            // v = max(0, v) − max(0, −v)
            let opposite = Search { keys: scaled(search.keys.clone(), -1.0), ..search.clone() };
            let [positive, negative] = [search, &opposite].map(|it| it.answer(arithmetic, actual).remove(0));
            vec![positive.plus(&scaled(negative, -1.0))]
        }),
    ]
}
