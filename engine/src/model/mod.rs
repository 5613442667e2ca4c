//! The one forward pass.

mod attention;
mod moe;

use exl3_checkpoint::{self as checkpoint, Config, Weights};
use exl3_device::{Device, Ptr};
use half::f16;

pub use attention::Attention;
pub use moe::ExpertBlock;

use crate::Result;
use crate::cache::{Capacity, LayerCache};
use crate::context::{Context, Scratch, View};
use crate::observer::Stage;
use crate::ops::embed::Embedding;
use crate::ops::hyper::{HyperConnection, MIXING, Residual};
use crate::ops::linear::Linears;
use crate::step::Step;

pub struct Layer {
    pub before_attention: HyperConnection,
    pub attention: Attention,
    pub before_experts: HyperConnection,
    pub ffn: ExpertBlock,
    pub cache: LayerCache,
}

impl Layer {
    pub fn load(device: &Device, weights: &checkpoint::Layer, config: &Config, capacity: Capacity) -> Result<Self> {
        Ok(Self {
            before_attention: HyperConnection::load(device, &weights.hc_attn, &weights.attn_norm, config)?,
            attention: Attention::load(device, &weights.attn, config)?,
            before_experts: HyperConnection::load(device, &weights.hc_ffn, &weights.ffn_norm, config)?,
            ffn: ExpertBlock::load(device, &weights.ffn)?,
            cache: LayerCache::new(device, &weights.attn, config.sliding_window, capacity)?,
        })
    }
}

pub struct Model {
    pub embedding: Embedding,
    pub layers: Vec<Layer>,
    pub before_head: HyperConnection,
    pub head: Linears,
}

/// The residual as it passes from one sub-layer to the next.
struct Streams {
    rows: usize,
    values: Scratch<f32>,
    mixing: Scratch<f32>,
    update: Option<Scratch<f32>>,
}

impl Streams {
    fn collapse(
        &mut self,
        context: &Context,
        by: &HyperConnection,
        wanted: Option<(Ptr<u32>, usize)>,
    ) -> Result<Scratch<f16>> {
        let update = self.update.take();
        let (streams, mixing) = (self.values.ptr(), self.mixing.ptr());
        let residual = Residual { rows: self.rows, streams, mixing, update: update.as_ref().map(Scratch::ptr) };
        let collapsed = by.forward(context, residual, wanted)?;
        context.show(Stage::Streams, &self.values)?;
        Ok(collapsed)
    }
}

impl Model {
    /// `progress(done, total)` counts the layers and the head.
    pub fn load(
        device: &Device,
        weights: &Weights,
        capacity: Capacity,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let (config, total) = (&weights.config, weights.layers.len() + 1);
        progress(0, total);
        let mut layers = Vec::new();
        for layer in &weights.layers {
            layers.push(Layer::load(device, layer, config, capacity)?);
            progress(layers.len(), total);
        }
        let model = Self {
            embedding: Embedding::load(device, &weights.embed)?,
            layers,
            before_head: HyperConnection::load(device, &weights.hc_head, &weights.norm, config)?,
            head: Linears::load(device, &[&weights.head])?,
        };
        progress(total, total);
        Ok(model)
    }

    /// Adds the step's rows to their sequences, and returns the logits of the `wanted` rows, if there are any.
    pub fn forward(
        &self,
        context: &Context,
        step: &Step,
        tables: View<u32>,
        wanted: (Ptr<u32>, usize),
    ) -> Result<Option<Scratch<f32>>> {
        let (values, mixing) = (self.embedding.forward(context, step)?, context.scratch(step.count, MIXING)?);
        let mut streams = Streams { rows: step.count, values, mixing, update: None };
        for (index, layer) in self.layers.iter().enumerate() {
            context.enter_layer(index);
            let input = streams.collapse(context, &layer.before_attention, None)?;
            streams.update = Some(layer.attention.forward(context, step, input.view(), &layer.cache, tables)?);
            drop(input);
            let input = streams.collapse(context, &layer.before_experts, None)?;
            streams.update = Some(layer.ffn.forward(context, step, input.view())?);
        }
        if wanted.1 == 0 {
            return Ok(None);
        }
        context.enter_layer(self.layers.len());
        let input = streams.collapse(context, &self.before_head, Some(wanted))?;
        let logits = self.head.forward(context, input.view(), wanted.1)?;
        context.show(Stage::Logits, &logits)?;
        Ok(Some(logits))
    }
}
