//! MXFP4: E2M1 weights, two to a byte, with a power of two for each 32 inputs of each output.

use std::ops::Range;

use exl3_checkpoint::Tensor;

use crate::Rows;
use crate::fp8::e8m0;

const BLOCK: usize = 32;

pub fn e2m1(nibble: u8) -> f64 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(nibble & 7)];
    if nibble & 8 == 0 { magnitude } else { -magnitude }
}

/// These rows of the (n, k) matrix. A byte's low half comes first.
pub(crate) fn dense_rows(weight: &Tensor, scale: &Tensor, rows: Range<usize>) -> Rows {
    let (weight, scale, mut values) = (weight.rows(rows.clone()), scale.rows(rows), Vec::new());
    for (bytes, &exponent) in weight.bytes().chunks(BLOCK / 2).zip(scale.bytes()) {
        let scale = e8m0(exponent);
        values.extend(bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]).map(|nibble| e2m1(nibble) * scale));
    }
    Rows::new(2 * weight.shape()[1], values)
}
