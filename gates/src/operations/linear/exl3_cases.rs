//! The cases of `exl3-linear`: every rate, codebook and tile.

use exl3_engine::limits;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::ensure;
use exl3_checkpoint::random::Format;
use exl3_checkpoint::{Checkpoint, Marker};
use exl3_device::Kind;
use exl3_oracle::{Rounding, Rows};
use rand::Rng;

use super::scenario::Scenario;
use super::{engine, expanded_cases};
use crate::harness::{Case, Result, Setup};
use crate::operations::gemm::{MCG_3, SPLIT_K, SplitK, mcg};
use crate::operations::layers::{add_bias, keep_first_panels, overflow_fp16_sums, pack_signs, zero_some_output_scales};
use crate::operations::real::embedded_block;
use crate::problem::Generator;

/// The panels of a checkpoint's layer that the cpu device runs, and that other subjects get short of full size.
const FIRST_PANELS: usize = 4;

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let mut cases = Vec::from(Scenario::of_tile(MCG_3, "resident", &[1, 4, 2]));
    cases.extend(built("resident", 3));
    // Kernels for one or two rows often take only such widths, which every real model has.
    let even = Scenario { inputs: 512, layers: vec![(256, MCG_3)], split_k: SPLIT_K, ..Scenario::new(MCG_3, &[1, 2]) };
    cases.push(even.case("widths-of-256"));
    cases.extend(Scenario::of_tile(MCG_3, "tile-8", &[5, 8]));
    cases.extend(built("streamed", 5));
    match &setup.checkpoint {
        Some(folder) => cases.extend(of_checkpoint(folder, setup.full_size)?),
        None => cases.push(embedded()),
    }
    cases.extend(
        [("3inst", None), ("mul1", Some(Marker::Mul1)), ("mcg", Some(Marker::Mcg))].into_iter().flat_map(every_rate),
    );
    cases.extend(Scenario::of_tile(MCG_3, "tile-16", &[9, 16]));
    cases.extend(Scenario::of_tile(MCG_3, "tile-64", &[17, 64]));
    cases.extend(Scenario::of_tile(MCG_3, "tile-128", &[65, 257]));
    cases.push(
        Scenario { inputs: 128, layers: vec![(128, MCG_3); 2], ..Scenario::new(MCG_3, &[257]) }.case("tile-128-layers"),
    );
    cases.extend(expanded_cases::of_exl3());
    let other_codebooks = [(2.5, Some(Marker::Mul1)), (5.0, None)].map(|(bits, marker)| Format::Exl3 { bits, marker });
    cases.push(expanded_cases::of_formats("other-codebooks", &other_codebooks));
    cases.extend(at_the_limits());
    cases.extend(expanded_cases::at_the_limits());
    if setup.full_size {
        cases.extend(Scenario::full_size("mcg", mcg(5.0), mcg(6.0)));
    }
    Ok(cases)
}

fn at_the_limits() -> [Case; 4] {
    let shaped =
        |rows, inputs, outputs| Scenario { inputs, layers: vec![(outputs, MCG_3)], ..Scenario::new(MCG_3, &[rows]) };
    [
        Case::at_limits([limits::HIDDEN], |name, [inputs]| {
            Scenario { split_k: SPLIT_K, ..shaped(4, inputs, 128) }.case(&format!("resident-{name}"))
        }),
        Case::at_limits([limits::HIDDEN], |name, [inputs]| {
            Scenario { split_k: SPLIT_K, ..shaped(5, inputs, 128) }.case(&format!("streamed-{name}"))
        }),
        Case::at_limits([limits::CHUNK], |name, [rows]| shaped(rows, 128, 128).case(name)),
        Case::at_limits([limits::VOCABULARY], |name, [outputs]| shaped(1, 128, outputs).case(name)),
    ]
}

/// What a layer and its input can be, for one of the two ways in which the input is transformed.
fn built(input: &str, rows: usize) -> Vec<Case> {
    let base = || Scenario::new(MCG_3, &[rows]);
    let layers = |outputs: &[usize]| outputs.iter().map(|&outputs| (outputs, MCG_3)).collect();
    let case = |name: &str, scenario: Scenario| scenario.case(&format!("{input}-{name}"));
    let one_panel = |inputs, split_k| Scenario { inputs, layers: layers(&[128]), split_k, ..base() };
    let last_row_past_32_bits = (1usize << 32).div_ceil(rows - 1) - 128;
    vec![
        case("pitch", Scenario { inputs: 200, gap: 72, ..base() }),
        case("bias", Scenario { change: add_bias, half_output: true, ..base() }),
        case("packed-signs", Scenario { change: pack_signs, ..base() }),
        case("zeros-in-svh", Scenario { change: zero_some_output_scales, ..base() }),
        case("unaligned", Scenario { inputs: 131, layers: layers(&[261]), gap: 2, half_output: true, ..base() }),
        case("layers", Scenario { layers: layers(&[130, 128, 63]), change: add_bias, split_k: SPLIT_K, ..base() }),
        case("grouped", Scenario { inputs: 128, layers: layers(&[128; 3]), grouped: true, gap: 8, ..base() }),
        case("long-sum", Scenario { inputs: 896, ..base() }),
        case("uneven-splits", one_panel(640, SplitK::For(1))),
        case("eleven-splits", one_panel(1408, SPLIT_K)),
        case("sums-past-fp16", Scenario { change: overflow_fp16_sums, ..one_panel(1024, SplitK::For(1)) }),
        // A GPU would have to find 8 GiB for the gaps.
        case("offset-past-32-bits", Scenario { gap: last_row_past_32_bits, ..one_panel(128, SplitK::Never) })
            .cpu_only(),
    ]
}

/// One launch for all the rates of a codebook, as layers of mixed formats get.
fn every_rate((name, codebook): (&str, Option<Marker>)) -> [Case; 2] {
    let is_wanted = |format: &Format| matches!(*format, Format::Exl3 { marker, .. } if marker == codebook);
    let layers = Format::every_exl3().into_iter().filter(is_wanted).map(|format| (128, format)).collect();
    let scenario = Scenario { layers, keeps_formats: true, ..Scenario::new(MCG_3, &[2]) };
    let unrounded = Scenario { inputs: 128, change: pack_signs, input: transforms_unrounded, ..scenario.clone() };
    [scenario.case(&format!("every-rate-{name}")), unrounded.case(&format!("last-bit-{name}"))]
}

/// One value a row, which the transform spreads as fp16 numbers all but exactly. With so little rounding, the
/// tolerance is below the last bit of a weight.
fn transforms_unrounded(generator: &mut Generator, rows: usize, width: usize) -> Rows {
    let rounding = |value: &f64| (Rounding::FP16.value(value / 128f64.sqrt()) * 128f64.sqrt() / value - 1.0).abs();
    let value = (1024..2048).map(|steps| f64::from(steps) / 128.0).min_by(|a, b| rounding(a).total_cmp(&rounding(b)));
    let columns: Vec<usize> = (0..rows).map(|_| generator.rng.random_range(0..width)).collect();
    Rows::build(rows, width, |row, values| values[columns[row]] = value.unwrap_or_default())
}

fn embedded() -> Case {
    Scenario::new(MCG_3, &[1, 7]).case_of_layers("real-weights", |_, _| {
        let expert = embedded_block()?.experts.remove(0).ranks.remove(0);
        Ok(vec![expert.w1, expert.w3])
    })
}

/// The first layer of each shape and format, of any architecture.
fn of_checkpoint(folder: &Path, full_size: bool) -> Result<Vec<Case>> {
    const ROWS: [usize; 5] = [1, 7, 16, 64, 200];
    let checkpoint = Rc::new(Checkpoint::open(folder)?);
    let mut kinds = BTreeMap::new();
    for name in checkpoint.exl3_layers() {
        let trellis = checkpoint.tensor(&format!("{name}.trellis"))?;
        let parts = ["mcg", "mul1", "su", "bias"].map(|part| checkpoint.contains(&format!("{name}.{part}")));
        kinds.entry((trellis.byte_len(), trellis.shape().to_vec(), parts)).or_insert(name.to_owned());
    }
    ensure!(!kinds.is_empty(), "{} has no EXL3 layer", folder.display());
    let case = |name: String| {
        let (checkpoint, case_name) = (checkpoint.clone(), name.clone());
        let draw = move |generator: &mut Generator, is_whole: bool, rows: &[usize]| -> Result<_> {
            let mut layer = checkpoint.linear(&name)?;
            if !is_whole {
                keep_first_panels(&mut layer, FIRST_PANELS);
            }
            let scenario = Scenario { split_k: SplitK::Native, ..Scenario::new(MCG_3, rows) };
            Ok((scenario.calls(vec![layer], generator), scenario))
        };
        let posed = draw.clone();
        let case = Case::new(case_name, move |exam| {
            let is_gpu = exam.device.info().kind == Kind::Cuda;
            let (calls, scenario) = draw(&mut exam.generator(), is_gpu, if is_gpu { &ROWS } else { &ROWS[..2] })?;
            engine::examine(exam, &scenario, &calls)
        });
        case.posing(move |generator| Ok(posed(generator, full_size, &ROWS)?.0.problems())).launching(["linear"])
    };
    Ok(kinds.into_values().map(case).collect())
}
