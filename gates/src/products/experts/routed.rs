//! Real weights, from the router to the block's output.

use std::rc::Rc;

use exl3_checkpoint::random::Format;
use exl3_checkpoint::{Checkpoint, Choice, Dtype, Matrix, Moe, Tensor};
use exl3_device::Kernel;
use exl3_engine::context::View;
use exl3_engine::ops::experts::Experts;
use exl3_oracle::Rows;

use super::call::oracle;
use crate::harness::values::{normal, upload_f16};
use crate::harness::{Case, Result, Setup, Trial};
use crate::products::gemm::{MCG_3, SPLIT, Tile, mcg};
use crate::products::real::embedded_block;
use crate::products::router::{Routed, oracle_weights};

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
        return Ok(vec![Case::new("real-weights", |trial| run(trial, &embedded_block()?)).launching_exactly(kernels)]);
    };
    let checkpoint = Rc::new(Checkpoint::open(folder)?);
    let config = checkpoint.config()?;
    let mut layers = vec![0, config.num_hidden_layers - 1];
    layers.dedup();
    let case = |layer: usize| {
        let (checkpoint, config) = (checkpoint.clone(), config.clone());
        let body = move |trial: &mut Trial| run(trial, &cut_down(checkpoint.moe(&config, layer)?, trial.seed));
        Case::new(format!("layers.{layer}.ffn"), body).launching(["route", "moe_fused_gemm"])
    };
    Ok(layers.into_iter().map(case).collect())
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

fn run(trial: &mut Trial, moe: &Moe) -> Result<()> {
    let x = normal(&mut trial.rng, TOKENS, moe.gate.inputs, 1.0);
    let (input, context) = (upload_f16(&trial.device, &x)?, SPLIT.context(trial)?);
    let Routed { routing, chosen, logits } =
        Routed::from_input(trial, &context, moe, &x, View::new(input.ptr(), x.width()))?;
    let experts = Experts::load(&trial.device, moe)?;
    let output = experts.forward(&context, input.ptr(), TOKENS, routing.ids.ptr(), routing.weights.ptr())?;
    let weights = oracle_weights(moe, &logits, &chosen);
    let expected = trial.expect(&format!("{chosen:?}"), |rounding| oracle(moe, &x, &chosen, &weights, rounding));
    trial.compare("output", &Rows::widen(x.width(), &output.read()?), &expected);
    Ok(())
}
