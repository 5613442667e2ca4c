//! Where in an output the error lies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_ROWS: usize = 16;
const MAX_COLUMNS: usize = 32;

/// The worst ratio in each block of an output, seen as a matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeatMap {
    /// Rows and columns of the output.
    pub shape: [usize; 2],
    /// A string for each row of blocks, and a character for each block: `.` is no error and `!` is NaN. A digit d
    /// is a ratio of at most 10^(d - 4), so 0 to 4 are within the tolerance; 9 has no upper limit.
    pub rows: Vec<String>,
}

impl HeatMap {
    /// Pools `ratio(row, column)`, an element's error ÷ its tolerance, into at most 16 × 32 blocks.
    pub fn new(rows: usize, columns: usize, ratio: impl Fn(usize, usize) -> f64) -> Self {
        let (height, width) = (rows.min(MAX_ROWS), columns.min(MAX_COLUMNS));
        let mut blocks = vec![vec![0.0f64; width]; height];
        for row in 0..rows {
            let blocks = &mut blocks[row * height / rows];
            for column in 0..columns {
                let (block, ratio) = (&mut blocks[column * width / columns], ratio(row, column));
                *block = crate::measurement::worse(*block, ratio);
            }
        }
        Self {
            shape: [rows, columns],
            rows: blocks.iter().map(|row| row.iter().map(|&x| level(x)).collect()).collect(),
        }
    }
}

fn level(ratio: f64) -> char {
    const LIMITS: [f64; 9] = [1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3, 1e4];
    match ratio {
        0.0 => '.',
        _ if ratio.is_nan() => '!',
        _ => char::from(b'0' + LIMITS.partition_point(|&limit| limit < ratio) as u8),
    }
}
