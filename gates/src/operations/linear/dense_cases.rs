//! The cases of `dense-linear`: FP8, MXFP4 and 16-bit weights.

use exl3_checkpoint::random::{Format, Random};
use exl3_checkpoint::{Dtype, Linear, Matrix, Tensor};
use exl3_oracle::Rows;
use rand::Rng;

use super::expanded_cases;
use super::scenario::{Scenario, WHOLE_EXPANSION};
use crate::harness::{Case, Result, Setup};
use crate::operations::gemm::{MCG_3, SPLIT_K};
use crate::operations::layers::add_bias;
use crate::problem::Generator;

const BF16: Format = Format::Dense(Dtype::Bf16);
const F16: Format = Format::Dense(Dtype::F16);
const F32: Format = Format::Dense(Dtype::F32);

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    // Every launch has an FP8 layer and a 16-bit one, so that each tile is compiled once.
    let base = |rows: &[usize]| Scenario { layers: vec![(256, Format::Fp8), (128, BF16)], ..Scenario::new(BF16, rows) };
    let mut cases = Vec::new();
    for (input, rows) in [("resident", [1, 4]), ("tile-8", [5, 8])] {
        let case = |name: &str, scenario: Scenario| scenario.case(&format!("{input}-{name}"));
        let unaligned = vec![(130, Format::Fp8), (7, F16), (62, BF16)];
        // F32 weights are kept to eleven bits, which only an f16 output's own rounding makes room for.
        let with_f32 = vec![(256, Format::Fp8), (128, F32)];
        cases.extend([
            case("plain", Scenario { inputs: 640, ..base(&rows) }),
            case("split", Scenario { inputs: 384, split_k: SPLIT_K, ..base(&rows) }),
            case("bias", Scenario { change: add_bias, half_output: true, layers: with_f32, ..base(&rows) }),
            case("unaligned", Scenario { inputs: 139, layers: unaligned, gap: 6, change: add_bias, ..base(&rows) }),
            case("fp8-subnormals", Scenario { change: keep_smallest_exponents, ..base(&rows) }),
            case("grouped", Scenario { grouped: true, gap: 8, half_output: true, ..base(&rows) }),
            case("cancellation", cancelling(base(&rows[1..]))),
            case("cancellation-split", cancelling(Scenario { split_k: SPLIT_K, ..base(&rows[1..]) })),
        ]);
    }
    let mixed = vec![(128, MCG_3), (128, BF16), (128, Format::Fp8)];
    cases.push(Scenario { layers: mixed, ..base(&[6]) }.case("beside-exl3"));
    let mxfp4 = Scenario { inputs: 416, layers: vec![(136, Format::Mxfp4)], split_k: SPLIT_K, ..base(&[5]) };
    cases.push(mxfp4.clone().case("mxfp4").engine_only());
    cases.push(Scenario { change: spread_scales, ..mxfp4 }.case("mxfp4-distant-scales").engine_only());
    cases.push(Scenario { split_k: SPLIT_K, ..base(&[16]) }.case("tile-16"));
    cases.push(Scenario { half_output: true, ..base(&[63]) }.case("tile-64"));
    cases.push(Scenario { split_k: SPLIT_K, ..base(&[129]) }.case("tile-128"));
    cases.push(expanded_cases::of_formats("every-format", &[Format::Fp8, BF16, MCG_3, F16, Format::Mxfp4]));
    let expanded = Scenario { expansion: WHOLE_EXPANSION, ..cancelling(base(&[5])) };
    cases.push(expanded_cases::case("cancellation-and-zeros", Scenario { change: oppose_and_prune, ..expanded }));
    if setup.full_size {
        cases.extend(Scenario::full_size("fp8", Format::Fp8, BF16));
    }
    Ok(cases)
}

/// Among all FP8 values the subnormal ones weigh too little to be seen.
fn keep_smallest_exponents(layer: &mut Linear, _: &mut Random) {
    if let Matrix::Fp8 { weight, .. } = &mut layer.matrix {
        let bytes = weight.bytes().iter().map(|byte| byte & 0x8F).collect();
        *weight = Tensor::new(weight.name(), Dtype::F8E4M3, weight.shape(), bytes);
    }
}

/// One block of zeros has a scale far above the others, which then lie among fp16's subnormal numbers.
fn spread_scales(layer: &mut Linear, _: &mut Random) {
    if let Matrix::Mxfp4 { weight, scale } = &mut layer.matrix {
        let (mut bytes, mut exponents) = (weight.to_vec::<u8>(), scale.to_vec::<u8>());
        bytes[..16].fill(0);
        exponents[0] = exponents.iter().min().map_or(0, |least| least + 24);
        *weight = Tensor::new(weight.name(), Dtype::I8, weight.shape(), bytes);
        *scale = Tensor::new(scale.name(), Dtype::F8E8M0, scale.shape(), exponents);
    }
}

/// Whole numbers whose sum climbs past 400,000 over the first half of the inputs, and falls back over the second.
fn cancelling(scenario: Scenario) -> Scenario {
    let input = |generator: &mut Generator, rows: usize, width: usize| {
        Rows::new(width, (0..rows * width).map(|_| generator.rng.random_range(1016..1032).into()).collect())
    };
    Scenario { change: oppose_halves, input, is_exact: true, ..scenario }
}

fn oppose_halves(layer: &mut Linear, random: &mut Random) {
    opposed_rows(layer, random, 1);
}

/// The least leak from one output's weights into its neighbour's then shows.
fn oppose_and_prune(layer: &mut Linear, random: &mut Random) {
    opposed_rows(layer, random, 2);
}

/// In one row of `every`, weights of 1 to 7, which the second half of the row repeats with the other sign. The rest are zero.
fn opposed_rows(layer: &mut Linear, random: &mut Random, every: usize) {
    const E4M3: [u8; 8] = [0x00, 0x38, 0x40, 0x44, 0x48, 0x4A, 0x4C, 0x4E];
    const E8M0_ONE: u8 = 127;
    let (inputs, outputs, mut values) = (layer.inputs, layer.outputs, Vec::new());
    for output in 0..outputs {
        let weight = |_| if output % every == 0 { (1 + random.below(7)) as f32 } else { 0.0 };
        let half: Vec<f32> = (0..inputs / 2).map(weight).collect();
        values.extend(half.iter().copied().chain(half.iter().map(|value| -value)));
    }
    layer.matrix = match &layer.matrix {
        Matrix::Dense(weight) => Matrix::Dense(Tensor::from_f32("weight", weight.dtype(), [outputs, inputs], &values)),
        _ => {
            let bytes = values.iter().map(|value| E4M3[value.abs() as usize] | u8::from(*value < 0.0) << 7).collect();
            let blocks = [outputs / 128, inputs / 128];
            Matrix::Fp8 {
                weight: Tensor::new("weight", Dtype::F8E4M3, [outputs, inputs], bytes),
                scale: Tensor::new("scale", Dtype::F8E8M0, blocks, vec![E8M0_ONE; blocks[0] * blocks[1]]),
            }
        }
    };
}
