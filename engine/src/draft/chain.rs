//! The Markov and confidence heads, which turn a block's logits into a chain of tokens.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::Drafter;
use exl3_device::{Buffer, Device, Ptr};
use half::f16;

use super::{Proposal, THREADS, kernel};
use crate::Result;
use crate::context::{Context, Scratch, Shape, View};
use crate::observer::Stage;
use crate::ops::linear::Linears;
use crate::ops::sample::{Draw, sample};

/// `Link` of `draft.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Link {
    pub token: u32,
    /// In the token after it.
    pub confidence: f32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct LinkArgs {
    tokens: Ptr<u32>,
    table: Ptr<f16>,
    z: Ptr<f32>,
    projection: Ptr<f32>,
    embedded: Ptr<f16>,
    links: Ptr<Link>,
    hidden: u32,
    z_pitch: u32,
    rank: u32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct AddArgs {
    base: Ptr<f32>,
    logits: Ptr<f32>,
    vocabulary: u32,
    base_pitch: u32,
}

/// What the stages made of some blocks, with a row for each row of each.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub count: usize,
    /// One for each block.
    pub anchors: Ptr<u32>,
    pub z: View<f32>,
    pub base_logits: View<f32>,
}

pub struct Chain {
    /// One row more than the vocabulary, of NaN: the sampler gives that id for logits that are not finite.
    markov_w1: Buffer<f16>,
    markov_w2: Linears,
    projection: Buffer<f32>,
    greedy: Buffer<Draw>,
    block_size: usize,
    rank: usize,
}

impl Chain {
    pub fn load(device: &Device, weights: &Drafter, most_blocks: usize) -> Result<Self> {
        let rank = weights.dspark.markov_rank;
        let table = weights.markov_w1.to_f32().into_iter().map(f16::from_f32).chain(vec![f16::NAN; rank]);
        Ok(Self {
            markov_w1: device.upload_constant(&table.collect::<Vec<_>>())?,
            markov_w2: Linears::load(device, &[&weights.markov_w2])?,
            projection: device.upload_constant(&weights.confidence.to_f32())?,
            greedy: device.upload_constant(&vec![Draw::zeroed(); most_blocks])?,
            block_size: weights.dspark.block_size,
            rank,
        })
    }

    /// (block size + 1, blocks): the anchors, and then each greedy token. The last row's confidence means nothing.
    pub fn forward(&self, context: &Context, blocks: Blocks) -> Result<Scratch<Link>> {
        let Blocks { count, anchors, z, base_logits } = blocks;
        let (links, embedded) = (context.scratch(self.block_size + 1, count)?, context.scratch(count, self.rank)?);
        let link = |tokens, row: usize| {
            let args = LinkArgs {
                tokens,
                table: self.markov_w1.ptr(),
                z: z.from_row(row.min(self.block_size - 1)).start,
                projection: self.projection.ptr(),
                embedded: embedded.ptr(),
                links: links.view().from_row(row).start,
                hidden: (self.projection.len() - self.rank) as u32,
                z_pitch: (self.block_size * z.pitch) as u32,
                rank: self.rank as u32,
                unused: 0,
            };
            context.launch(&kernel("draft_link"), Shape::new(count, 1, THREADS), &args)
        };

        link(anchors, 0)?;
        for row in 0..self.block_size {
            let (logits, vocabulary) = (self.markov_w2.forward(context, embedded.view(), count)?, base_logits.pitch);
            let args = AddArgs {
                base: base_logits.from_row(row).start,
                logits: logits.ptr(),
                vocabulary: vocabulary as u32,
                base_pitch: (self.block_size * vocabulary) as u32,
            };
            context.launch(&kernel("draft_add"), Shape::new(count, vocabulary.div_ceil(THREADS), THREADS), &args)?;
            context.show(Stage::DraftLogits, &logits)?;
            let tokens = sample(context, logits.view(), count, self.greedy.ptr())?;
            link(tokens.ptr(), row + 1)?;
        }
        Ok(links)
    }

    /// Each block's part of what [`Self::forward`] gave, up to the first token that is not finite.
    pub fn proposals(&self, links: &[Link]) -> Vec<Proposal> {
        let (count, vocabulary) = (links.len() / (self.block_size + 1), self.markov_w2.outputs());
        let of_block = |block: usize| {
            let pairs =
                (block..links.len() - count).step_by(count).map(|at| (links[at + count].token, links[at].confidence));
            let (tokens, confidence) = pairs.take_while(|&(id, it)| (id as usize) < vocabulary && !it.is_nan()).unzip();
            Proposal { tokens, confidence }
        };
        (0..count).map(of_block).collect()
    }
}
