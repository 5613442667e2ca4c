//! The expert block's cases on real weights. The engine runs them from its router on; others get the oracle's routing.

use std::rc::Rc;

use exl3_checkpoint::random::Format;
use exl3_checkpoint::{Checkpoint, Choice, Dtype, Matrix, Moe, Tensor};
use exl3_device::Kernel;
use exl3_engine::ops::experts::Experts;
use exl3_oracle::Rows;

use super::problem::Block;
use crate::harness::values::{normal, upload_f16};
use crate::harness::{Case, Exam, Result, Setup};
use crate::operations::gemm::{MCG_3, SPLIT_K, Tile, mcg};
use crate::operations::real::embedded_block;
use crate::operations::router::engine::route;
use crate::operations::router::problem::{Input, Routing};
use crate::problem::{Arithmetic, Generator, format_of};

const TOKENS: usize = 6;
/// A checkpoint's block is cut down to this many experts, or to its top-k if that is more.
const KEPT_EXPERTS: usize = 8;

pub fn cases(setup: &Setup) -> Result<Vec<Case>> {
    let Some(folder) = &setup.checkpoint else {
        let kernels = vec![
            Tile::Streamed(8).kernel("moe_fused.cu", "moe_fused_gemm", &[MCG_3, mcg(5.0)]),
            Tile::Streamed(8).kernel("linear.cu", "linear", &[Format::Dense(Dtype::F16)]),
            Kernel::new("linear.cu", "linear_transform"),
            Kernel::new("router.cu", "route"),
        ];
        return Ok(vec![case("real-weights", |_| embedded_block()).launching_exactly(kernels)]);
    };
    let checkpoint = Rc::new(Checkpoint::open(folder)?);
    let config = checkpoint.config()?;
    let mut layers = vec![0, config.num_hidden_layers - 1];
    layers.dedup();
    let of_layer = |layer: usize| {
        let (checkpoint, config) = (checkpoint.clone(), config.clone());
        let load = move |seed| Ok(cut_down(checkpoint.moe(&config, layer)?, seed));
        case(&format!("layers.{layer}.ffn"), load).launching(["route", "moe_fused_gemm"])
    };
    Ok(layers.into_iter().map(of_layer).collect())
}

fn case(name: &str, load: impl Fn(u64) -> Result<Moe> + Clone + 'static) -> Case {
    let draw = move |generator: &mut Generator| -> Result<(Routing, Rows)> {
        let moe = load(generator.seed)?;
        let x = normal(&mut generator.rng, TOKENS, moe.gate.inputs, 1.0);
        Ok((Routing::new(moe, Input::Hidden(x.clone()), generator), x))
    };
    let posed = draw.clone();
    let case = Case::new(name, move |exam| {
        let (routing, x) = draw(&mut exam.generator())?;
        examine(exam, &routing, x)
    });
    case.posing(move |generator| {
        let (routing, x) = posed(generator)?;
        let mut block = block(&routing, x, routing.choose(Arithmetic::EXACT).chosen);
        // Published files give the shared expert a higher rate, which a subject may leave to other kernels.
        let is_supported = |layer| generator.format(format_of(layer)) == format_of(layer);
        let has_shared = block.shared.as_ref().is_some_and(|it| [&it.w1, &it.w2, &it.w3].into_iter().all(is_supported));
        block.shared = block.shared.filter(|_| has_shared);
        Ok(vec![block])
    })
}

fn block(routing: &Routing, x: Rows, chosen: Vec<Vec<usize>>) -> Block {
    let Moe { experts, shared, swiglu_limit, .. } = routing.moe.clone();
    Block { experts, shared, limit: swiglu_limit, x, weights: routing.weights(Arithmetic::EXACT, &chosen), chosen }
}

/// A seeded run of the experts, with their part of the router. A table names the others too, so scores replace it.
fn cut_down(mut moe: Moe, seed: u64) -> Moe {
    let count = KEPT_EXPERTS.max(moe.top_k);
    let Matrix::Dense(weight) = &mut moe.gate.matrix else { return moe };
    if moe.experts.len() > count {
        let first = seed as usize % (moe.experts.len() - count + 1);
        let kept = first..first + count;
        *weight = weight.rows(kept.clone());
        moe.gate.outputs = count;
        moe.gate.bias = moe.gate.bias.map(|bias| bias.rows(kept.clone()));
        moe.choice = Choice::Bias(match &moe.choice {
            Choice::Bias(bias) => bias.rows(kept.clone()),
            Choice::Hash(_) => Tensor::from_f32("gate.bias", Dtype::F32, [count], &vec![0.0; count]),
        });
        moe.experts = moe.experts.drain(kept).collect();
    }
    moe
}

fn examine(exam: &mut Exam, routing: &Routing, x: Rows) -> Result<()> {
    let (input, context) = (upload_f16(&exam.device, &x)?, SPLIT_K.context(exam)?);
    let (routed, chosen) = route(exam, &context, routing)?;
    let experts = Experts::load(&exam.device, &routing.moe)?;
    let output = experts.forward(&context, input.ptr(), TOKENS, routed.ids.ptr(), routed.weights.ptr())?;
    let block = block(routing, x, chosen);
    let expected = exam.expect_in(&format!("{:?}", block.chosen), Arithmetic::ENGINE, |it| block.y(it));
    exam.compare("output", &Rows::widen(block.x.width(), &output.read()?), &expected);
    Ok(())
}
