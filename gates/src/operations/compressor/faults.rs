//! Known ways to get a compressor wrong.

use std::ops::Range;

use exl3_checkpoint::{Compressor, Dtype, Tensor};
use exl3_oracle::Rows;

use super::problem::{Parameters, Tokens};
use crate::operations::layers::filled;
use crate::problem::{Arithmetic, Fault};

pub fn of<'a>(tokens: &'a Tokens, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let (given, own, width) = (tokens.parameters, &tokens.weights, tokens.weights.width);
    let with = |about: &str, weights| Fault::of_inputs(about, Tokens { weights, ..tokens.clone() }, actual);
    // `error` is how far an entry's position is off, given its number and the ratio.
    let misplaced = |about: &str, error: fn(i64, i64) -> i64| {
        Fault::of_formula(about, tokens, actual, move |arithmetic: Arithmetic| {
            let (rotary, first) = (given.table.rotary(), tokens.entry_numbers().start);
            let turn = |row: usize| error((first + row) as i64, given.ratio as i64);
            vec![tokens.entries(arithmetic).map_rows(|row, entry| rotary.rotate(entry, width, turn(row)))]
        })
    };
    let mut faults = vec![
        with("the position bias ape is missing", Compressor { ape: filled(&own.ape, 0.0), ..own.clone() }),
        with("the norm's weight is missing", Compressor { norm: filled(&own.norm, 1.0), ..own.clone() }),
        misplaced("an entry is rotated by its number, and not by its first position", |j, ratio| j - j * ratio),
        misplaced("an entry is rotated by its last position, and not by its first", |_, ratio| ratio - 1),
    ];
    if tokens.values.width() > width {
        let (first, second) = (0..width, width..2 * width);
        let alone = with_channels(tokens, std::slice::from_ref(&second));
        faults.push(Fault::of_inputs("the overlap with the block before is missing", alone, actual));
        faults.push(Fault::of_inputs(
            "the halves of a token are swapped",
            with_channels(tokens, &[second, first]),
            actual,
        ));
    }
    faults.extend(given.table.mistaken().into_iter().map(|(about, table)| {
        Fault::of_inputs(about, Tokens { parameters: Parameters { table, ..given }, ..tokens.clone() }, actual)
    }));
    faults
}

fn with_channels(tokens: &Tokens, parts: &[Range<usize>]) -> Tokens {
    let taken = |rows: &Rows| Rows::join(&parts.iter().map(|part| rows.columns(part.clone())).collect::<Vec<_>>());
    let ape = taken(&Rows::from_tensor(&tokens.weights.ape));
    let ape = Tensor::from_f32("ape", Dtype::F32, [ape.count(), ape.width()], &ape.to_f32());
    let weights = Compressor { ape, ..tokens.weights.clone() };
    Tokens { parameters: tokens.parameters, weights, values: taken(&tokens.values), gates: taken(&tokens.gates) }
}
