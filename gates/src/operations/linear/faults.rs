//! Known ways to get a linear layer wrong. The expert block has them too.

use exl3_checkpoint::{Exl3, Linear, Marker, Matrix};
use exl3_oracle::{Precision, Rounding, Rows, exl3, linear};

use super::problem::Product;
use crate::operations::layers::codebook_name;
use crate::problem::{Arithmetic, Fault};

/// Kernels give a scale to each of their split-K slices, or to a whole row.
const LONGEST_INT8_RUN: usize = 1152;

pub fn of<'a>(product: &'a Product, actual: &'a [Rows]) -> Vec<Fault<'a>> {
    let fault = |(about, steps): (String, Steps)| {
        Fault::of_formula(about, product, actual, move |arithmetic: Arithmetic| {
            vec![arithmetic.outputs.rows(steps.apply(&product.layer, &product.x, arithmetic.rounding()))]
        })
    };
    let narrow = Steps { stored_product: Precision::Fp16, ..Steps::RIGHT };
    let overflow = Fault::of_overflow(
        "the product is kept in fp16 before the output's transform, and overflows",
        &actual[0],
        move |arithmetic| narrow.apply(&product.layer, &product.x, arithmetic.rounding()),
    );
    Steps::wrong_for(&[&product.layer]).into_iter().map(fault).chain([overflow]).collect()
}

/// How often a subject takes each step of `((((x ⊙ suh)·H)·T)·H) ⊙ svh + bias`, and in what way.
#[derive(Clone, Copy)]
pub struct Steps {
    suh: i32,
    input_hadamard: bool,
    /// The transformed input becomes whole numbers to ±127, with one scale for each run of this many.
    int8_run: Option<usize>,
    /// In place of the layer's own.
    codebook: Option<Option<Marker>>,
    /// Of `x·T`, as it waits for the output's transform.
    stored_product: Precision,
    output_hadamard: bool,
    svh: i32,
    bias: usize,
}

impl Steps {
    pub const RIGHT: Self = Self {
        suh: 1,
        input_hadamard: true,
        int8_run: None,
        codebook: None,
        stored_product: Precision::F64,
        output_hadamard: true,
        svh: 1,
        bias: 1,
    };

    /// Those that would change one of these layers.
    pub fn wrong_for(layers: &[&Linear]) -> Vec<(String, Self)> {
        let (mut all, right) = (Vec::new(), Self::RIGHT);
        let mut add = |about: &str, steps| all.push((about.to_owned(), steps));
        if layers.iter().any(|layer| layer.bias.is_some()) {
            add("the bias is missing", Self { bias: 0, ..right });
            add("the bias is added twice", Self { bias: 2, ..right });
        }
        let marker = |layer: &&Linear| if let Matrix::Exl3(exl3) = &layer.matrix { Some(exl3.marker) } else { None };
        let markers: Vec<_> = layers.iter().filter_map(marker).collect();
        for other in [None, Some(Marker::Mcg), Some(Marker::Mul1)] {
            if markers.iter().any(|&marker| marker != other) {
                let about = format!("it decodes with another codebook, {}", codebook_name(other));
                add(&about, Self { codebook: Some(other), ..right });
            }
        }
        if !markers.is_empty() {
            add("the input scale suh is missing", Self { suh: 0, ..right });
            add("the input scale suh is applied twice", Self { suh: 2, ..right });
            add("the output scale svh is missing", Self { svh: 0, ..right });
            add("the output scale svh is applied twice", Self { svh: 2, ..right });
            add("the input's Hadamard transform is missing", Self { input_hadamard: false, ..right });
            add("the output's Hadamard transform is missing", Self { output_hadamard: false, ..right });
            add(
                "both Hadamard transforms are missing",
                Self { input_hadamard: false, output_hadamard: false, ..right },
            );
            let widest = layers.iter().map(|layer| layer.inputs).max().unwrap_or(0);
            for run in (exl3::BLOCK..widest.min(LONGEST_INT8_RUN)).step_by(exl3::BLOCK).chain([widest]) {
                add("the transformed input is rounded to int8", Self { int8_run: Some(run), ..right });
            }
        }
        all
    }

    /// The layer's output, which is not rounded.
    pub fn apply(self, layer: &Linear, x: &Rows, rounding: Rounding) -> Rows {
        let unbiased = match &layer.matrix {
            Matrix::Exl3(stored) => self.product(stored, x, rounding).columns(0..layer.outputs),
            _ => linear::apply_wide(&Linear { bias: None, ..layer.clone() }, x, rounding),
        };
        (0..self.bias).fold(unbiased, |y, _| linear::add_bias(layer, y))
    }

    fn product(self, stored: &Exl3, x: &Rows, rounding: Rounding) -> Rows {
        let (suh, svh) = (exl3::scales(&stored.suh), exl3::scales(&stored.svh));
        let scale = |row: &mut [f64], scales: &[f64], times| {
            row.iter_mut().zip(scales).for_each(|(value, scale)| *value *= scale.powi(times));
        };
        let transformed = x.columns(0..suh.len()).map_rows(|_, row| {
            scale(row, &suh, self.suh);
            if self.input_hadamard {
                exl3::hadamard(row);
            }
            rounding.apply(row);
            if let Some(run) = self.int8_run {
                row.chunks_mut(run).for_each(round_to_int8);
            }
        });
        let read = Exl3 { marker: self.codebook.unwrap_or(stored.marker), ..stored.clone() };
        linear::inner_product(&read, &transformed, rounding.sums).map_rows(|_, row| {
            self.stored_product.apply(row);
            if self.output_hadamard {
                exl3::hadamard(row);
            }
            scale(row, &svh, self.svh);
        })
    }
}

fn round_to_int8(values: &mut [f64]) {
    let step = values.iter().fold(f64::MIN_POSITIVE, |largest, value| value.abs().max(largest)) / 127.0;
    values.iter_mut().for_each(|value| *value = (*value / step).round_ties_even() * step);
}
