//! The one forward pass.

mod attention;
mod moe;

use exl3_checkpoint::{self as checkpoint, Config, Weights};
use exl3_device::{Device, Ptr};
use half::f16;

pub use attention::Attention;
pub use moe::ExpertBlock;

use crate::Result;
use crate::cache::{Cache, LayerCache};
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
}

impl Layer {
    pub fn load(device: &Device, weights: &checkpoint::Layer, config: &Config) -> Result<Self> {
        Ok(Self {
            before_attention: HyperConnection::load(device, &weights.hc_attn, &weights.attn_norm, config)?,
            attention: Attention::load(device, &weights.attn, config)?,
            before_experts: HyperConnection::load(device, &weights.hc_ffn, &weights.ffn_norm, config)?,
            ffn: ExpertBlock::load(device, &weights.ffn)?,
        })
    }

    pub(crate) fn forward(
        &self,
        context: &Context,
        step: &Step,
        streams: &mut Streams,
        cache: &LayerCache,
        tables: View<u32>,
    ) -> Result<()> {
        let input = streams.collapse(context, &self.before_attention, None)?;
        streams.update = Some(self.attention.forward(context, step, input.view(), cache, tables)?);
        drop(input);
        let input = streams.collapse(context, &self.before_experts, None)?;
        streams.update = Some(self.ffn.forward(context, step, input.view())?);
        Ok(())
    }
}

pub struct Model {
    pub embedding: Embedding,
    pub layers: Vec<Layer>,
    pub before_head: HyperConnection,
    pub head: Linears,
}

/// Is shown each layer's number and the residual that leaves it, whose update has yet to be merged.
pub type Follower<'a> = Box<dyn FnMut(usize, Residual) -> Result<()> + 'a>;

/// The residual as it passes from one sub-layer to the next.
pub(crate) struct Streams {
    rows: usize,
    values: Scratch<f32>,
    mixing: Scratch<f32>,
    update: Option<Scratch<f32>>,
}

impl Streams {
    pub fn embed(context: &Context, step: &Step, embedding: &Embedding) -> Result<Self> {
        let (values, mixing) = (embedding.forward(context, step)?, context.scratch(step.count, MIXING)?);
        Ok(Self { rows: step.count, values, mixing, update: None })
    }

    pub fn residual(&self) -> Residual {
        let (streams, mixing, update) = (self.values.ptr(), self.mixing.ptr(), self.update.as_ref().map(Scratch::ptr));
        Residual { rows: self.rows, streams, mixing, update }
    }

    fn collapse(
        &mut self,
        context: &Context,
        by: &HyperConnection,
        wanted: Option<(Ptr<u32>, usize)>,
    ) -> Result<Scratch<f16>> {
        let collapsed = by.forward(context, self.residual(), wanted)?;
        self.update = None;
        context.show(Stage::Streams, &self.values)?;
        Ok(collapsed)
    }
}

impl Model {
    /// `progress(done, total)` counts the layers and the head.
    pub fn load(device: &Device, weights: &Weights, mut progress: impl FnMut(usize, usize)) -> Result<Self> {
        let (config, total) = (&weights.config, weights.layers.len() + 1);
        progress(0, total);
        let mut layers = Vec::new();
        for layer in &weights.layers {
            layers.push(Layer::load(device, layer, config)?);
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
        cache: &Cache,
        wanted: (Ptr<u32>, usize),
        mut follower: Option<Follower>,
    ) -> Result<Option<Scratch<f32>>> {
        let mut streams = Streams::embed(context, step, &self.embedding)?;
        for (index, (layer, state)) in self.layers.iter().zip(cache.layers()).enumerate() {
            context.enter_layer(index);
            layer.forward(context, step, &mut streams, state, cache.tables())?;
            if let Some(follower) = &mut follower {
                follower(index, streams.residual())?;
            }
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
