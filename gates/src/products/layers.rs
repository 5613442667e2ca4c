//! Changes that turn a random layer into a built case.

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Dtype, Exl3, Linear, Matrix, Scales, Tensor};
use exl3_oracle::exl3::scales;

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
