//! The router: `router.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::{Choice, Moe};
use exl3_device::{Buffer, Device, Kernel, Ptr};
use half::f16;

use super::linear::Linears;
use super::ptr_or_null;
use crate::Result;
use crate::context::{Context, Scratch, Shape, View};
use crate::observer::Stage;
use crate::step::{Row, Step};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RouterArgs {
    logits: Ptr<f32>,
    bias: Ptr<f32>,
    table: Ptr<u32>,
    rows: Ptr<Row>,
    ids: Ptr<u32>,
    weights: Ptr<f32>,
    experts: u32,
    top_k: u32,
    scale: f32,
    unused: u32,
}

/// Both (tokens, top-k).
pub struct Routing {
    pub ids: Scratch<u32>,
    pub weights: Scratch<f32>,
}

pub struct Router {
    gate: Linears,
    bias: Option<Buffer<f32>>,
    table: Option<Buffer<u32>>,
    top_k: usize,
    scale: f32,
}

pub(crate) fn kernel() -> Kernel {
    Kernel::new("router.cu", "route")
}

impl Router {
    pub fn load(device: &Device, moe: &Moe) -> Result<Self> {
        let (bias, table) = match &moe.choice {
            Choice::Bias(bias) => (Some(device.upload_constant(&bias.to_f32())?), None),
            Choice::Hash(table) => {
                let ids: Vec<u32> = table.to_vec::<i64>().into_iter().map(|id| id as u32).collect();
                (None, Some(device.upload_constant(&ids)?))
            }
        };
        let gate = Linears::load(device, &[&moe.gate])?;
        Ok(Self { gate, bias, table, top_k: moe.top_k, scale: moe.routed_scale as f32 })
    }

    pub fn weight_bytes(&self) -> usize {
        self.gate.weight_bytes()
    }

    pub fn forward(&self, context: &Context, step: &Step, input: View<f16>) -> Result<Routing> {
        let logits = self.gate.forward(context, input, step.count)?;
        context.show(Stage::RouterLogits, &logits)?;
        self.choose(context, step, logits.ptr())
    }

    /// `logits` is (rows, experts).
    pub fn choose(&self, context: &Context, step: &Step, logits: Ptr<f32>) -> Result<Routing> {
        let experts = self.gate.outputs();
        let (ids, weights) = (context.scratch(step.count, self.top_k)?, context.scratch(step.count, self.top_k)?);
        let args = RouterArgs {
            logits,
            bias: ptr_or_null(self.bias.as_ref()),
            table: ptr_or_null(self.table.as_ref()),
            rows: step.rows,
            ids: ids.ptr(),
            weights: weights.ptr(),
            experts: experts as u32,
            top_k: self.top_k as u32,
            scale: self.scale,
            unused: 0,
        };
        let shape = Shape::new(step.count, 1, experts.next_multiple_of(32).min(256)).with_shared(4 * experts);
        context.launch(&kernel(), shape, &args)?;
        context.show(Stage::ExpertIds, &ids)?;
        context.show(Stage::ExpertWeights, &weights)?;
        Ok(Routing { ids, weights })
    }
}
