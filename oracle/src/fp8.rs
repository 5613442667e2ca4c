//! E4M3 weights, with one scale for each 128 × 128 block.

use std::ops::Range;

use exl3_checkpoint::{Dtype, Tensor};

use crate::Rows;

const BLOCK: usize = 128;

/// Bias 7, largest value 448, no infinities.
pub fn e4m3(byte: u8) -> f64 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f64::from(byte & 7) / 8.0);
    let magnitude = match exponent {
        _ if byte & 0x7F == 0x7F => f64::NAN,
        0 => fraction / 64.0,
        _ => (1.0 + fraction) * 2f64.powi(exponent - 7),
    };
    if byte & 0x80 == 0 { magnitude } else { -magnitude }
}

pub fn e8m0(byte: u8) -> f64 {
    if byte == 0xFF { f64::NAN } else { 2f64.powi(i32::from(byte) - 127) }
}

/// These rows of the (n, k) matrix.
pub(crate) fn dense_rows(weight: &Tensor, scale: &Tensor, rows: Range<usize>) -> Rows {
    let (k, table) = (weight.shape()[1], (0..=u8::MAX).map(e4m3).collect::<Vec<_>>());
    let scales: Vec<f64> = match scale.dtype() {
        Dtype::F8E8M0 => scale.bytes().iter().copied().map(e8m0).collect(),
        _ => scale.to_f32().into_iter().map(f64::from).collect(),
    };
    let mut values = Vec::with_capacity(rows.len() * k);
    for row in rows {
        let scales = &scales[row / BLOCK * k.div_ceil(BLOCK)..];
        for (bytes, &scale) in weight.bytes()[row * k..][..k].chunks(BLOCK).zip(scales) {
            values.extend(bytes.iter().map(|&byte| table[usize::from(byte)] * scale));
        }
    }
    Rows::new(k, values)
}
