//! Says where the error of a red case lies, when no known fault explains it.

use std::collections::BTreeSet;

use exl3_oracle::exl3::BLOCK;
use exl3_record::Status;

use super::diagnosis::RedCase;
use super::options::{Activations, Sums, arithmetic, declaration};
use crate::harness::compare::row_scales;
use crate::problem::{self, Arithmetic, counted};

/// How many runs of rows or blocks are listed.
const LISTED: usize = 6;

pub fn of(red: &RedCase, declared: Arithmetic) -> Option<String> {
    let index = red.wrong_floats()?;
    let (actual, exact, tolerance) = (&red.actual[index], &red.expected[index].exact, red.found.max?.tolerance?);
    if actual.values().iter().all(|&value| value == 0.0) {
        return Some("it is all zeros".to_owned());
    }
    let (mut rows, mut columns) = (BTreeSet::new(), BTreeSet::new());
    for (row, scale) in row_scales(exact).into_iter().enumerate() {
        for (column, error) in actual.row(row).iter().zip(exact.row(row)).map(|(a, b)| (a - b).abs()).enumerate() {
            if error.is_nan() || error > tolerance * scale {
                rows.insert(row);
                columns.insert(column);
            }
        }
    }
    let (rows, columns) = (Vec::from_iter(rows), Vec::from_iter(columns));
    let place = match rows.is_empty() {
        true => "the error is spread thinly over all of it".to_owned(),
        false => {
            format!("wrong in {}, and in {}", of_rows(red, &rows, exact.count()), of_columns(&columns, exact.width()))
        }
    };
    Some(
        place
            + &coarser_arithmetic(red, declared)
                .map(|it| format!("; it is within the rounding of {it}"))
                .unwrap_or_default(),
    )
}

fn of_rows(red: &RedCase, rows: &[usize], count: usize) -> String {
    if rows.len() == count {
        return "every row".to_owned();
    }
    let is_tail = rows[0] + rows.len() == count;
    let traits = is_tail.then(|| "the tail".to_owned()).into_iter().chain(red.problem.common_to(rows));
    format!("{} of {count}{}", listed("row", rows), traits.map(|it| format!(" ({it})")).collect::<String>())
}

fn of_columns(columns: &[usize], width: usize) -> String {
    let (first, count) = (columns[0], width.div_ceil(BLOCK));
    let mut blocks: Vec<usize> = columns.iter().map(|column| column / BLOCK).collect();
    blocks.dedup();
    // Some wrong values are right by chance, so a run counts if most of it is wrong.
    let is_tail = 2 * first > width && width - first < BLOCK * 3 / 4 && 2 * columns.len() > width - first;
    if is_tail {
        format!("the last {} (the tail)", counted(width - first, "column"))
    } else if columns.len() <= LISTED {
        listed("column", columns)
    } else if blocks.len() == count {
        "columns throughout".to_owned()
    } else {
        format!("{} of {count}, columns {first} to {}", listed("128-column block", &blocks), columns[columns.len() - 1])
    }
}

/// Such as "rows 0-3, 7".
fn listed(noun: &str, numbers: &[usize]) -> String {
    let text = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<String> = numbers.chunk_by(|a, b| a + 1 == *b).map(text).collect();
    let (plural, more) = (if numbers.len() > 1 { "s" } else { "" }, if runs.len() > LISTED { " and more" } else { "" });
    format!("{noun}{plural} {}{more}", runs[..runs.len().min(LISTED)].join(", "))
}

/// The finest declaration under which the case would be green.
fn coarser_arithmetic(red: &RedCase, declared: Arithmetic) -> Option<String> {
    let is_green = |&(activations, sums): &(Activations, Sums)| {
        let other = arithmetic(activations, sums);
        let expected = || problem::expect(other, |arithmetic| red.problem.answer(arithmetic, red.actual));
        other != declared && red.problem.compare(red.actual, &expected()).iter().all(|it| it.status == Status::Green)
    };
    let (activations, sums) =
        [(Activations::Fp16, Sums::F32), (Activations::Bf16, Sums::F32)].into_iter().find(is_green)?;
    Some(declaration(activations, sums))
}
