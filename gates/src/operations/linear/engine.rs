//! Our engine as the subject of linear layers.

use exl3_device::{Buffer, Kernel, Matmul};
use exl3_engine::context::{Context, View};
use exl3_engine::ops::Activation;
use exl3_engine::ops::linear::Linears;
use exl3_engine::step::ROUND_ROWS;
use exl3_oracle::{Precision, Rows};
use exl3_record::Reason;
use half::f16;

use super::scenario::{Calls, Expansion, Scenario};
use crate::harness::values::upload_f16;
use crate::harness::{Exam, Result, require};
use crate::operations::gemm::{SplitK, Tile, compared_rows, decoders};
use crate::problem::Arithmetic;

/// What the scenario's calls must launch.
pub fn kernels(scenario: &Scenario) -> Vec<Kernel> {
    let formats: Vec<_> = scenario.layers.iter().map(|&(_, format)| format).collect();
    if let Expansion::InSlices(_) = scenario.expansion {
        return vec![Kernel::new("expand.cu", format!("expand<{}>", decoders(&formats))), Matmul::kernel()];
    }
    let of_call = |&rows: &usize| {
        let tile = match rows {
            ..=4 => Tile::Resident,
            _ => Tile::Streamed([8, 16, 64].into_iter().find(|&tile| rows <= tile).unwrap_or(128)),
        };
        let transform = (tile != Tile::Resident).then(|| Kernel::new("linear.cu", "linear_transform"));
        transform.into_iter().chain([tile.kernel("linear.cu", "linear", &formats)])
    };
    scenario.rows.iter().flat_map(of_call).collect()
}

/// Compares each layer's outputs by themselves, so that a large layer cannot hide a small one.
pub fn examine(exam: &mut Exam, scenario: &Scenario, calls: &Calls) -> Result<()> {
    let load = if scenario.grouped { Linears::load_grouped } else { Linears::load };
    let linears = load(&exam.device, &calls.layers.iter().collect::<Vec<_>>())?;
    let mut context = scenario.split_k.context(exam)?;
    match scenario.expansion {
        Expansion::Unasked => {}
        Expansion::InSlices(bytes) => (context.tuning.expanding_rows, context.tuning.expanded_bytes) = (1, bytes),
        Expansion::Declined => context.tuning.expanding_rows = 1,
    }
    let forward = if scenario.half_output { forward::<f16> } else { forward::<f32> };
    let outputs = if scenario.half_output { Precision::Fp16 } else { Precision::F32 };
    for (call, x) in calls.inputs.iter().enumerate() {
        let rows = x.count();
        exam.keep(&format!("call {call}.input"), x);
        let y = forward(exam, scenario, &context, &linears, x)?;

        let compared = compared_rows(rows, scenario.split_k == SplitK::Native);
        require(y.values().iter().all(|y| y.is_finite()) || compared.len() == rows, Reason::Nan, || {
            format!("an output of {rows} rows is not finite")
        })?;
        let (x, y) = (x.select(compared.iter().copied()), y.select(compared));
        let mut first = 0;
        for product in calls.products(&x) {
            let label = format!("call {call} ({rows} rows), {}", product.layer.name);
            let actual = y.columns(first..first + product.layer.outputs);
            let expected = exam.expect_in(&label, Arithmetic { outputs, ..Arithmetic::ENGINE }, |it| product.y(it));
            match scenario.is_exact {
                true => exam.compare_exactly(&label, &actual, &expected.exact),
                false => exam.compare(&label, &actual, &expected),
            }
            first += product.layer.outputs;
        }
    }
    Ok(())
}

fn forward<T: Activation + Into<f64>>(
    exam: &mut Exam,
    scenario: &Scenario,
    context: &Context,
    linears: &Linears,
    x: &Rows,
) -> Result<Rows> {
    let input = upload(exam, x, scenario.gap)?;
    let view = View::new(input.ptr(), x.width() + scenario.gap);
    let launch = || linears.forward::<T>(context, view, x.count());
    // The first output stays alive, or the second would find the right values already in its memory.
    let output = launch()?;
    let y = Rows::widen(linears.outputs(), &output.read()?);
    scenario.split_k.check(exam)?;
    if scenario.split_k != SplitK::Never {
        exam.repeats(&y, || Ok(Rows::widen(y.width(), &launch()?.read()?)))?;
        if (2..=ROUND_ROWS).contains(&x.count()) {
            let alone = linears.forward::<T>(context, view.from_row(x.count() - 1), 1)?;
            exam.same_alone(y.row(x.count() - 1), &Rows::widen(y.width(), &alone.read()?))?;
            exam.take_log();
        }
    }
    Ok(y)
}

/// The gaps stay unwritten: poisoned, or if they are vast, not even mapped.
fn upload(exam: &Exam, x: &Rows, gap: usize) -> Result<Buffer<f16>> {
    if gap == 0 {
        return upload_f16(&exam.device, x);
    }
    let pitch = x.width() + gap;
    let length = x.count() * pitch - gap;
    let buffer = if gap > 1 << 20 { exam.device.alloc_sparse(length) } else { exam.device.alloc(length) }?;
    for (index, row) in x.iter().enumerate() {
        buffer.write(index * pitch, &row.iter().map(|&value| f16::from_f64(value)).collect::<Vec<_>>())?;
    }
    Ok(buffer)
}
