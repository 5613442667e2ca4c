//! The DSpark drafter: a few ordinary layers over a block of rows, which attend to context rows made from the trunk.

use exl3_checkpoint as checkpoint;
use exl3_device::{Device, Ptr};

use super::chain::{Blocks, Chain};
use super::context_rows::{ContextRows, tap};
use super::{MOST_BLOCKS, Proposal};
use crate::Result;
use crate::cache::{Capacity, LayerCache, Ring};
use crate::context::{Context, Kept, Scratch, View};
use crate::drafter::Anchored;
use crate::model::{Follower, Layer, Model, Streams};
use crate::observer::Stage;
use crate::ops::hyper::HyperConnection;
use crate::step::{Row, Step};
use crate::stepper::{Pass, Stepper};

pub struct Dspark {
    context_rows: ContextRows,
    stages: Vec<Layer>,
    caches: Vec<LayerCache>,
    before_head: HyperConnection,
    chain: Chain,
    form: checkpoint::Dspark,
    hidden: usize,
    window_size: usize,
    /// What an observer is shown the first stage as: the one after the trunk's head.
    first_layer: usize,
}

/// A stage's context rows. A block sees a whole window of them, which is one more than a row of the trunk does.
pub fn stage_cache(device: &Device, weights: &checkpoint::Drafter, sequences: usize) -> Result<LayerCache> {
    let capacity = Capacity { pages: 0, sequences };
    LayerCache::new(device, &weights.stages[0].attn, weights.config.sliding_window + 1, capacity)
}

impl Dspark {
    pub fn load(device: &Device, weights: &checkpoint::Drafter, trunk_layers: usize, sequences: usize) -> Result<Self> {
        let (config, form) = (&weights.config, weights.dspark.clone());
        let stage = |stage| {
            let layer = Layer::load(device, stage, config)?;
            Ok(Layer { attention: layer.attention.for_blocks(form.block_size), ..layer })
        };
        Ok(Self {
            context_rows: ContextRows::load(device, weights)?,
            stages: weights.stages.iter().map(stage).collect::<Result<_>>()?,
            caches: weights.stages.iter().map(|_| stage_cache(device, weights, sequences)).collect::<Result<_>>()?,
            before_head: HyperConnection::load(device, &weights.hc_head, &weights.norm, config)?,
            chain: Chain::load(device, weights, MOST_BLOCKS)?,
            hidden: config.hidden_size,
            window_size: config.sliding_window,
            first_layer: trunk_layers + 1,
            form,
        })
    }

    pub fn rings(&self) -> Vec<&Ring> {
        self.caches.iter().flat_map(LayerCache::rings).collect()
    }

    /// Taps a pass of the trunk, and writes the context rows of all its tokens. Those of rejected ones are overwritten.
    pub fn follow<'a>(&'a self, context: &'a Context, step: &'a Step) -> Follower<'a> {
        let (layers, mut held) = (&self.form.target_layer_ids, None::<Scratch<f32>>);
        Box::new(move |layer, residual| {
            let Some(index) = layers.iter().position(|&tapped| tapped == layer) else { return Ok(()) };
            let taps = held.take().map_or_else(|| context.scratch(step.count, layers.len() * self.hidden), Ok)?;
            tap(context, residual, self.hidden, taps.view().from_column(index * self.hidden))?;
            if index + 1 < layers.len() {
                held = Some(taps);
                return Ok(());
            }
            self.context_rows.forward(context, step, taps.view(), &self.caches).map(drop)
        })
    }

    /// One pass, for 1 to [`MOST_BLOCKS`] sequences.
    pub fn propose(&self, stepper: &mut Stepper, model: &Model, sequences: &[&Anchored]) -> Result<Vec<Proposal>> {
        // A pass stores nothing, so repeated blocks can fill it up to one of a few shapes.
        let count = sequences.len().next_power_of_two();
        let (mut rows, mut anchors) = (Vec::new(), Vec::new());
        let mut block = vec![self.form.noise_token_id; self.form.block_size];
        for sequence in sequences.iter().cycle().take(count) {
            let position = sequence.tokens.len() - 1;
            block[0] = sequence.tokens[position];
            rows.extend(Row::run(sequence.slot, position, &block));
            anchors.push(block[0]);
        }
        let words = [bytemuck::cast_slice(&rows), &anchors[..]].concat();
        let pass = Pass { name: "draft", rows: rows.len(), wanted: count, horizon: 0 };
        let links = stepper.run(pass, &words, |context, inputs| self.launch(model, count, context, inputs))?;
        let mut proposals = self.chain.proposals(&links[0].read(0..self.form.block_size + 1)?);
        proposals.truncate(sequences.len());
        Ok(proposals)
    }

    pub fn warm_up(&self, stepper: &mut Stepper, model: &Model, sequences: usize) -> Result<()> {
        for count in (0..=sequences.min(MOST_BLOCKS).next_power_of_two().ilog2()).rev().map(|power| 1 << power) {
            let words = count * (self.form.block_size * Row::WORDS + 1);
            stepper.prepare(words, |context, inputs| self.launch(model, count, context, inputs))?;
        }
        Ok(())
    }

    /// `inputs` holds the rows of `count` blocks, and then their anchors.
    fn launch(&self, model: &Model, count: usize, context: &Context, inputs: Ptr<u32>) -> Result<Vec<Kept>> {
        let rows = count * self.form.block_size;
        let step = Step { rows: inputs.cast(), count: rows, horizon: self.window_size + self.form.block_size };
        let mut streams = Streams::embed(context, &step, &model.embedding)?;
        for (index, (stage, cache)) in self.stages.iter().zip(&self.caches).enumerate() {
            context.enter_layer(self.first_layer + index);
            stage.forward(context, &step, &mut streams, cache, View::new(Ptr::null(), 0))?;
        }

        context.enter_layer(self.first_layer + self.stages.len());
        let z = context.scratch(rows, self.hidden)?;
        let normalized = self.before_head.forward_with_sum(context, streams.residual(), z.ptr())?;
        context.show(Stage::BlockSums, &z)?;
        let base_logits = model.head.forward(context, normalized.view(), rows)?;
        context.show(Stage::BaseLogits, &base_logits)?;
        let anchors = inputs.add(rows * Row::WORDS);
        let blocks = Blocks { count, anchors, z: z.view(), base_logits: base_logits.view() };
        Ok(vec![self.chain.forward(context, blocks)?.keep()])
    }
}
