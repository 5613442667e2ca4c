//! `N(v) = v / √(mean(v²) + eps)`, and `N(v; w) = w ⊙ N(v)`.

use exl3_checkpoint::Tensor;

use crate::Rows;
use crate::rows::{multiply, vector};

/// `N(v)`, in place.
pub fn normalise(v: &mut [f64], eps: f64) {
    let mean_square = v.iter().map(|v| v * v).sum::<f64>() / v.len() as f64;
    let factor = (mean_square + eps).sqrt().recip();
    v.iter_mut().for_each(|v| *v *= factor);
}

/// `N(row; weight)` for each row.
pub fn weighted(rows: Rows, weight: &Tensor, eps: f64) -> Rows {
    let weight = vector(weight);
    rows.map_rows(|_, row| {
        normalise(row, eps);
        multiply(row, &weight);
    })
}

pub(crate) fn sigmoid(v: f64) -> f64 {
    1.0 / (1.0 + (-v).exp())
}

pub(crate) fn softmax(v: &mut [f64]) {
    let largest = v.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    v.iter_mut().for_each(|v| *v = (*v - largest).exp());
    let sum: f64 = v.iter().sum();
    v.iter_mut().for_each(|v| *v /= sum);
}
