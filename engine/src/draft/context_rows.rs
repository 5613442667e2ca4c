//! The drafter's context: a row for each token in each stage, made from taps of the trunk's streams.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::Drafter;
use exl3_device::{Buffer, Device, Ptr};
use half::f16;

use super::{THREADS, kernel};
use crate::Result;
use crate::cache::LayerCache;
use crate::context::{Context, Scratch, Shape, View};
use crate::observer::Stage;
use crate::ops::attend::HEAD_WIDTH;
use crate::ops::hyper::Residual;
use crate::ops::linear::Linears;
use crate::ops::normalize::{Norm, Vectors, normalize_rotate};
use crate::ops::remember::remember;
use crate::ops::rope::Rope;
use crate::step::Step;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TapArgs {
    streams: Ptr<f32>,
    update: Ptr<f32>,
    mixing: Ptr<f32>,
    taps: Ptr<f32>,
    hidden: u32,
    pitch: u32,
}

/// Writes the mean of the streams, as they will be once their update is merged, into `hidden` columns of `taps`.
pub fn tap(context: &Context, residual: Residual, hidden: usize, taps: View<f32>) -> Result<()> {
    let Residual { rows, streams, mixing, update } = residual;
    let update = update.expect("a layer leaves an update");
    let args = TapArgs { streams, update, mixing, taps: taps.start, hidden: hidden as u32, pitch: taps.pitch as u32 };
    context.launch(&kernel("draft_tap"), Shape::new(rows, hidden.div_ceil(THREADS), THREADS), &args)
}

pub struct ContextRows {
    main_proj: Linears,
    main_norm: Buffer<f32>,
    /// Every stage's, so that they share a launch.
    wkv: Linears,
    kv_norms: Vec<Buffer<f32>>,
    rope: Rope,
    epsilon: f32,
}

impl ContextRows {
    pub fn load(device: &Device, weights: &Drafter) -> Result<Self> {
        let attention = || weights.stages.iter().map(|stage| &stage.attn);
        Ok(Self {
            main_proj: Linears::load(device, &[&weights.main_proj])?,
            main_norm: device.upload_constant(&weights.main_norm.to_f32())?,
            wkv: Linears::load(device, &attention().map(|it| &it.wkv).collect::<Vec<_>>())?,
            kv_norms: attention().map(|it| device.upload_constant(&it.kv_norm.to_f32())).collect::<Result<_, _>>()?,
            rope: Rope::load(device, &weights.config, false)?,
            epsilon: weights.config.rms_norm_eps as f32,
        })
    }

    /// Stores the step's rows in each stage's cache, and returns them side by side. `taps` has no gap between rows.
    pub fn forward(
        &self,
        context: &Context,
        step: &Step,
        taps: View<f32>,
        caches: &[LayerCache],
    ) -> Result<Scratch<f16>> {
        let features = self.features(context, step, taps)?;
        context.show(Stage::Features, &features)?;
        let projected = self.wkv.forward::<f32>(context, features.view(), step.count)?;
        let rows = context.scratch(step.count, self.wkv.outputs())?;
        for (stage, (weight, cache)) in self.kv_norms.iter().zip(caches).enumerate() {
            let input = projected.view().from_column(stage * HEAD_WIDTH);
            let (output, norm) = (rows.view().from_column(stage * HEAD_WIDTH), Norm::Weighted(weight.ptr()));
            let keys = Vectors { input, output, width: HEAD_WIDTH, count: 1, norm, is_rotated: true };
            normalize_rotate(context, step, &self.rope, self.epsilon, [keys, Vectors { count: 0, ..keys }])?;
            remember(context, step, cache.window(output), None)?;
        }
        Ok(rows)
    }

    fn features(&self, context: &Context, step: &Step, taps: View<f32>) -> Result<Scratch<f16>> {
        let normalized = |input: View<f32>, norm, epsilon| {
            let output = context.scratch(step.count, input.pitch)?;
            let run = Vectors { input, output: output.view(), width: input.pitch, count: 1, norm, is_rotated: false };
            normalize_rotate(context, step, &self.rope, epsilon, [run, Vectors { count: 0, ..run }]).map(|()| output)
        };
        // Taps have passed no norm, and may pass fp16's range. This one leaves small rows as they are and brings large
        // ones down to about 1. The norm after the product takes the factor out again.
        let in_range = normalized(taps, Norm::Plain, 1.0)?;
        let projected = self.main_proj.forward::<f32>(context, in_range.view(), step.count)?;
        normalized(projected.view(), Norm::Weighted(self.main_norm.ptr()), self.epsilon)
    }
}
