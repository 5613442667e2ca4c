//! A row-major matrix of f64.

use std::ops::Range;

use exl3_checkpoint::Tensor;
use rayon::prelude::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    width: usize,
    values: Vec<f64>,
}

impl Rows {
    pub fn new(width: usize, values: Vec<f64>) -> Self {
        assert!(width > 0 && values.len().is_multiple_of(width), "{} values in rows of {width}", values.len());
        Self { width, values }
    }

    pub fn zeros(count: usize, width: usize) -> Self {
        Self::new(width, vec![0.0; count * width])
    }

    /// From f32 or f16 values.
    pub fn widen<T: Copy + Into<f64>>(width: usize, values: &[T]) -> Self {
        Self::new(width, values.iter().map(|&v| v.into()).collect())
    }

    /// A float tensor, whose last axis is the row.
    pub fn from_tensor(tensor: &Tensor) -> Self {
        Self::widen(tensor.shape().last().copied().unwrap_or(1), &tensor.to_f32())
    }

    /// Fills each row, which starts as zeros, in parallel.
    pub fn build(count: usize, width: usize, fill: impl Fn(usize, &mut [f64]) + Sync) -> Self {
        let mut rows = Self::zeros(count, width);
        rows.values.par_chunks_mut(width).enumerate().for_each(|(t, row)| fill(t, row));
        rows
    }

    /// Puts matrices of as many rows side by side.
    pub fn join(parts: &[Rows]) -> Self {
        Self::build(parts[0].count(), parts.iter().map(Rows::width).sum(), |t, mut row| {
            for part in parts {
                let (head, rest) = row.split_at_mut(part.width);
                head.copy_from_slice(part.row(t));
                row = rest;
            }
        })
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }

    pub fn to_f32(&self) -> Vec<f32> {
        self.values.iter().map(|&v| v as f32).collect()
    }

    pub fn row(&self, t: usize) -> &[f64] {
        &self.values[t * self.width..][..self.width]
    }

    pub fn row_mut(&mut self, t: usize) -> &mut [f64] {
        &mut self.values[t * self.width..][..self.width]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.values.chunks_exact(self.width)
    }

    /// These rows, in this order.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let mut values = Vec::new();
        rows.into_iter().for_each(|t| values.extend_from_slice(self.row(t)));
        Self::new(self.width, values)
    }

    /// These columns. Those past the width are zeros.
    pub fn columns(&self, columns: Range<usize>) -> Self {
        let present = columns.start..columns.end.min(self.width);
        Self::build(self.count(), columns.len(), |t, row| {
            row[..present.len()].copy_from_slice(&self.row(t)[present.clone()]);
        })
    }

    /// Changes each row, in parallel.
    pub fn map_rows(mut self, change: impl Fn(usize, &mut [f64]) + Sync) -> Self {
        self.values.par_chunks_mut(self.width).enumerate().for_each(|(t, row)| change(t, row));
        self
    }

    pub fn plus(self, other: &Rows) -> Self {
        assert_eq!((self.count(), self.width), (other.count(), other.width));
        self.map_rows(|t, row| add_scaled(row, 1.0, other.row(t)))
    }

    /// ‖self − reference‖ ÷ ‖reference‖. NaN if either holds one.
    pub fn relative_rms(&self, reference: &Rows) -> f64 {
        assert_eq!((self.count(), self.width), (reference.count(), reference.width));
        let error: f64 = self.values.iter().zip(&reference.values).map(|(a, b)| (a - b) * (a - b)).sum();
        if error == 0.0 { 0.0 } else { (error / reference.values.iter().map(|b| b * b).sum::<f64>()).sqrt() }
    }
}

/// A float tensor's values.
pub(crate) fn vector(tensor: &Tensor) -> Vec<f64> {
    tensor.to_f32().into_iter().map(f64::from).collect()
}

/// `sum += factor · v`
pub(crate) fn add_scaled(sum: &mut [f64], factor: f64, v: &[f64]) {
    assert_eq!(sum.len(), v.len());
    sum.iter_mut().zip(v).for_each(|(sum, v)| *sum += factor * v);
}

/// `v ⊙= factors`
pub(crate) fn multiply(v: &mut [f64], factors: &[f64]) {
    assert_eq!(v.len(), factors.len());
    v.iter_mut().zip(factors).for_each(|(v, factor)| *v *= factor);
}
