//! `y = x·W + bias`, for a matrix in any format. Only 128 outputs' weights are dense at a time.

use exl3_checkpoint::{Exl3, Linear, Matrix};
use rayon::prelude::*;

use crate::exl3::{self, BLOCK};
use crate::products::matrix_product;
use crate::rows::{add_scaled, multiply, vector};
use crate::{Precision, Rounding, Rows, fp8, mxfp4};

/// The layer's output, with its input and output rounded.
pub fn apply(layer: &Linear, x: &Rows, rounding: Rounding) -> Rows {
    rounding.rows(apply_wide(layer, x, rounding))
}

/// As [`apply`], for an output that is not stored in half precision.
pub fn apply_wide(layer: &Linear, x: &Rows, rounding: Rounding) -> Rows {
    assert_eq!(x.width(), layer.inputs, "the input of {}", layer.name);
    let y = match &layer.matrix {
        Matrix::Exl3(exl3) if rounding != Rounding::EXACT => run_time_form(exl3, x, rounding).columns(0..layer.outputs),
        _ => dense_form(layer, &rounding.rows(x.clone()), rounding.sums),
    };
    add_bias(layer, y)
}

/// An EXL3 layer's bias is read as fp16, whatever it is stored in.
pub fn add_bias(layer: &Linear, y: Rows) -> Rows {
    let Some(mut bias) = layer.bias.as_ref().map(vector) else { return y };
    if matches!(layer.matrix, Matrix::Exl3(_)) {
        Precision::Fp16.apply(&mut bias);
    }
    y.map_rows(|_, row| add_scaled(row, 1.0, &bias))
}

/// The exact weights as (outputs, inputs), the way PyTorch holds them.
pub fn dense(layer: &Linear) -> Rows {
    let blocks = each_dense_block(layer, |block| block);
    Rows::new(layer.inputs, blocks.iter().map(Rows::values).collect::<Vec<_>>().concat())
}

/// [`dense`] rounded to f32, in half the memory.
pub fn dense_f32(layer: &Linear) -> Vec<f32> {
    each_dense_block(layer, |block| block.to_f32()).concat()
}

/// `(x ⊙ suh)·H` at the padded width: what an engine multiplies by `T`.
pub fn transformed_input(layer: &Exl3, x: &Rows, rounding: Rounding) -> Rows {
    let suh = exl3::scales(&layer.suh);
    x.columns(0..suh.len()).map_rows(|_, row| {
        rounding.apply(row);
        multiply(row, &suh);
        exl3::hadamard(row);
        rounding.apply(row);
    })
}

/// `((((x ⊙ suh)·H)·T)·H) ⊙ svh`, at the padded width. It is the dense form's map, with a value to round inside it.
pub fn run_time_form(layer: &Exl3, x: &Rows, rounding: Rounding) -> Rows {
    let (x, svh) = (transformed_input(layer, x, rounding), exl3::scales(&layer.svh));
    inner_product(layer, &x, rounding.sums).map_rows(|_, row| {
        exl3::hadamard(row);
        multiply(row, &svh);
    })
}

/// `x·T`, at the padded widths.
pub fn inner_product(layer: &Exl3, x: &Rows, sums: Precision) -> Rows {
    let blocks = (0..exl3::widths(layer).1 / BLOCK).into_par_iter();
    Rows::join(&blocks.map(|block| matrix_product(x, &exl3::inner_columns(layer, block), sums)).collect::<Vec<_>>())
}

fn dense_form(layer: &Linear, x: &Rows, sums: Precision) -> Rows {
    Rows::join(&each_dense_block(layer, |block| matrix_product(x, &block, sums)))
}

/// Calls `visit` on each run of 128 rows of the (outputs, inputs) matrix, with the padding dropped.
fn each_dense_block<T: Send>(layer: &Linear, visit: impl Fn(Rows) -> T + Sync + Send) -> Vec<T> {
    let blocks = (0..layer.outputs.div_ceil(BLOCK)).into_par_iter();
    let rows = |block: usize| block * BLOCK..layer.outputs.min((block + 1) * BLOCK);
    match &layer.matrix {
        Matrix::Dense(weight) => blocks.map(|block| visit(Rows::from_tensor(&weight.rows(rows(block))))).collect(),
        Matrix::Fp8 { weight, scale } => {
            blocks.map(|block| visit(fp8::dense_rows(weight, scale, rows(block)))).collect()
        }
        Matrix::Mxfp4 { weight, scale } => {
            blocks.map(|block| visit(mxfp4::dense_rows(weight, scale, rows(block)))).collect()
        }
        Matrix::Exl3(exl3) => {
            let (suh, svh) = (exl3::scales(&exl3.suh), exl3::scales(&exl3.svh));
            let unpadded = |block: usize| match exl3::dense_columns(exl3, &suh, &svh, block) {
                padded if (padded.count(), padded.width()) == (rows(block).len(), layer.inputs) => padded,
                padded => padded.select(0..rows(block).len()).columns(0..layer.inputs),
            };
            blocks.map(unpadded).map(visit).collect()
        }
    }
}
