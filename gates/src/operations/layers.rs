//! Changes to a layer: those that make a built case of it, and those that make it plain to read.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Dtype, Exl3, Linear, Marker, Matrix, Scales, Tensor};
use exl3_oracle::exl3::{BLOCK, scales, widths};
use exl3_oracle::{Rows, linear};

use crate::problem::format_of;

pub fn exl3(layer: &mut Linear) -> &mut Exl3 {
    match &mut layer.matrix {
        Matrix::Exl3(exl3) => exl3,
        _ => panic!("{} is not an EXL3 layer", layer.name),
    }
}

fn change_scales(target: &mut Scales, change: impl Fn(usize, f64) -> f64) {
    let values: Vec<f32> = scales(target).into_iter().enumerate().map(|(at, scale)| change(at, scale) as f32).collect();
    *target = Scales::Values(Tensor::from_f32("scales", Dtype::F16, [values.len()], &values));
}

pub fn add_bias(layer: &mut Linear, random: &mut Random) {
    layer.bias = Some(random.floats("bias", Dtype::F32, &[layer.outputs], 0.0, 0.5));
}

/// As old converters store scales: signs alone, sixteen to a word.
pub fn pack_signs(layer: &mut Linear, random: &mut Random) {
    let Exl3 { suh, svh, .. } = exl3(layer);
    for side in [suh, svh] {
        let words = scales(side).len() / 16;
        let bytes = (0..2 * words).map(|_| random.bits() as u8).collect();
        *side = Scales::PackedSigns(Tensor::new("signs", Dtype::I16, [words], bytes));
    }
}

/// As the converter stores channels that are always zero.
pub fn zero_some_output_scales(layer: &mut Linear, _: &mut Random) {
    change_scales(&mut exl3(layer).svh, |channel, scale| if channel % 5 == 0 { 0.0 } else { scale });
}

/// Moves gain from `svh` to `suh`. Unit inputs then give transformed ones near 4,096, and sums of them pass 65,504.
pub fn overflow_fp16_sums(layer: &mut Linear, _: &mut Random) {
    let Exl3 { suh, svh, .. } = exl3(layer);
    let values = scales(suh);
    let factor = 4096.0 / (values.iter().map(|scale| scale * scale).sum::<f64>() / values.len() as f64).sqrt();
    change_scales(suh, |_, scale| scale * factor);
    change_scales(svh, |_, scale| scale / factor);
}

/// The layer's weights are then near 2⁻²¹, far below fp16's normal numbers.
pub fn shrink_weights(layer: &mut Linear, _: &mut Random) {
    let Exl3 { suh, svh, .. } = exl3(layer);
    [suh, svh]
        .into_iter()
        .for_each(|side| change_scales(side, |_, scale| scale.signum() / 2048.0 * (1.0 + scale.abs())));
}

/// Inputs of a few units then pass 65,504 when they are transformed.
pub fn overflow_inputs(layer: &mut Linear) {
    change_scales(&mut exl3(layer).suh, |_, scale| 60_000f64.copysign(scale));
}

/// An EXL3 layer's bias is rounded to fp16, in which this one is infinite.
pub fn overflow_bias(layer: &mut Linear) {
    layer.bias = Some(Tensor::from_f32("bias", Dtype::F32, [layer.outputs], &vec![1e6; layer.outputs]));
}

/// Keeps no more than `panels` runs of 128 outputs.
pub fn keep_first_panels(layer: &mut Linear, panels: usize) {
    let outputs = 128 * panels;
    if layer.outputs <= outputs {
        return;
    }
    layer.outputs = outputs;
    layer.bias = layer.bias.as_ref().map(|bias| bias.rows(0..outputs));
    let Exl3 { trellis, svh, .. } = exl3(layer);
    let (shape, kept) = (trellis.shape(), outputs / 16);
    let rows = trellis.bytes().chunks(2 * shape[1] * shape[2]);
    let bytes = rows.flat_map(|row| &row[..2 * kept * shape[2]]).copied().collect();
    *trellis = Tensor::new(trellis.name(), Dtype::I16, [shape[0], kept, shape[2]], bytes);
    *svh = match svh {
        Scales::Values(values) => Scales::Values(values.rows(0..outputs)),
        Scales::PackedSigns(words) => Scales::PackedSigns(words.rows(0..kept)),
    };
}

/// The layer as a plain reader takes it: at its trellis's widths, with `suh` and `svh` as numbers and any bias as F16.
pub fn at_stored_widths(layer: &Linear) -> Linear {
    let mut layer = layer.clone();
    let Matrix::Exl3(stored) = &mut layer.matrix else { return layer };
    (layer.inputs, layer.outputs) = widths(stored);
    [&mut stored.suh, &mut stored.svh].into_iter().for_each(|side| change_scales(side, |_, scale| scale));
    layer.bias = layer.bias.map(|bias| padded_bias(&bias, Dtype::F16, layer.outputs));
    layer
}

/// As [`at_stored_widths`], and any other matrix as F32 with zeros up to whole blocks, to fit beside EXL3 layers.
pub fn in_whole_blocks(layer: &Linear) -> Linear {
    if matches!(layer.matrix, Matrix::Exl3(_)) {
        return at_stored_widths(layer);
    }
    let [inputs, outputs] = [layer.inputs, layer.outputs].map(|width| width.next_multiple_of(BLOCK));
    let mut weights = linear::dense(layer).columns(0..inputs).to_f32();
    weights.resize(outputs * inputs, 0.0);
    Linear {
        name: layer.name.clone(),
        inputs,
        outputs,
        matrix: Matrix::Dense(Tensor::from_f32("weight", Dtype::F32, [outputs, inputs], &weights)),
        bias: layer.bias.as_ref().map(|bias| padded_bias(bias, Dtype::F32, outputs)),
    }
}

fn padded_bias(bias: &Tensor, dtype: Dtype, width: usize) -> Tensor {
    Tensor::from_f32("bias", dtype, [width], &Rows::from_tensor(bias).columns(0..width).to_f32())
}

/// Such as "3-bit mcg" or "BF16".
pub fn format_name(layer: &Linear) -> String {
    match format_of(layer) {
        Format::Exl3 { bits, marker } => format!("{bits}-bit {}", codebook_name(marker)),
        Format::Dense(dtype) => dtype.to_string(),
        Format::Mxfp4 => "MXFP4".to_owned(),
        Format::Fp8 => "FP8".to_owned(),
    }
}

pub fn codebook_name(marker: Option<Marker>) -> &'static str {
    marker.map_or("3inst", Marker::name)
}

/// Stands in a block's struct for a layer that the problem does not use.
pub fn unused_layer(inputs: usize, outputs: usize) -> Linear {
    let zeros = Tensor::new("unused.weight", Dtype::F16, [outputs, inputs], vec![0; 2 * outputs * inputs]);
    Linear { name: "unused".to_owned(), inputs, outputs, matrix: Matrix::Dense(zeros), bias: None }
}

/// A tensor of this one's shape, with one value throughout.
pub fn filled(like: &Tensor, value: f32) -> Tensor {
    Tensor::from_f32(like.name(), Dtype::F32, like.shape(), &vec![value; like.shape().iter().product()])
}
