//! Linear layers and the expert block, with weights out of cache.

use std::collections::BTreeSet;

use exl3_checkpoint::random::Random;
use exl3_checkpoint::{Linear, Moe};
use exl3_device::Buffer;
use exl3_engine::Result;
use exl3_engine::context::{Context, View};
use exl3_engine::model::ExpertBlock;
use exl3_engine::ops::linear::Linears;
use exl3_engine::step::{self, Step};
use half::f16;

use crate::row::Work;
use crate::timing::time_calls;
use crate::{Bench, Row};

/// A few tokens touch few experts, so their calls cycle through this many inputs.
const SHORT_INPUTS: usize = 6;

impl Bench {
    fn activations(&self, random: &mut Random, count: usize) -> Result<Buffer<f16>> {
        Ok(self.device.upload(&(0..count).map(|_| f16::from_f32(random.normal())).collect::<Vec<_>>())?)
    }

    /// `name` describes the layer.
    pub fn linear(&self, name: &str, layer: &Linear, row_counts: &[usize]) -> Result<Vec<Row>> {
        let mut copies = vec![Linears::load(&self.device, &[layer])?];
        let bytes = copies[0].weight_bytes();
        for _ in 1..(self.cold_bytes / bytes).max(2) {
            copies.push(Linears::load(&self.device, &[layer])?);
        }
        let time = |&rows: &usize| {
            let (context, input) =
                (Context::new(&self.device)?, self.activations(&mut Random::new(1), rows * layer.inputs)?);
            let view = View::new(input.ptr(), layer.inputs);
            let call = |copy: usize| copies[copy].forward::<f16>(&context, view, rows).map(drop);
            let (seconds, kernels) = time_calls(&self.device, copies.len(), call)?;
            Ok(self.row(Work { kind: "linear", name: name.into(), rows, context: None, bytes }, seconds, kernels))
        };
        row_counts.iter().map(time).collect()
    }

    /// Router, routed experts and shared expert. Calls cycle through `layers`.
    pub fn moe(&self, layers: &[Moe], token_counts: &[usize]) -> Result<Vec<Row>> {
        let blocks: Vec<ExpertBlock> =
            layers.iter().map(|moe| ExpertBlock::load(&self.device, moe)).collect::<Result<_>>()?;
        let (moe, mut random) = (&layers[0], Random::new(2));
        let (hidden, name) = (moe.gate.inputs, format!("MoE block, {} of {} experts", moe.top_k, moe.experts.len()));
        let time = |&rows: &usize| {
            let inputs = if rows < 100 { SHORT_INPUTS } else { 1 };
            let (context, activations) =
                (Context::new(&self.device)?, self.activations(&mut random, inputs * rows * hidden)?);
            // Only a hash layer reads the tokens.
            let tokens: Vec<u32> = (0..rows as u32).map(|row| row % 256).collect();
            let step_rows: Vec<_> = step::Row::run(0, 0, &tokens).collect();
            let on_device = self.device.upload(&step_rows)?;
            let step = Step::new(&step_rows, on_device.ptr());
            let input = |call: usize| View::new(activations.ptr(), hidden).from_row(call / blocks.len() * rows);

            let chosen: BTreeSet<u32> =
                blocks[0].router.forward(&context, &step, input(0))?.ids.read()?.into_iter().collect();
            let bytes = blocks[0].router.weight_bytes() + blocks[0].experts.weight_bytes(chosen.len());
            let call = |call: usize| blocks[call % blocks.len()].forward(&context, &step, input(call)).map(drop);
            let (seconds, kernels) = time_calls(&self.device, inputs * blocks.len(), call)?;
            Ok(self.row(Work { kind: "moe", name: name.clone(), rows, context: None, bytes }, seconds, kernels))
        };
        token_counts.iter().map(time).collect()
    }
}
