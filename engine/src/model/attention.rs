//! One layer's attention, from its input to its output projection.

use bytemuck::Zeroable;
use exl3_checkpoint::{self as checkpoint, Compressor, Config, Linear};
use exl3_device::{Buffer, Device};
use half::f16;

use crate::Result;
use crate::cache::{KvCache, LayerCache};
use crate::context::{Context, Scratch, View};
use crate::observer::Stage;
use crate::ops::attend::{Attend, HEAD_WIDTH, Keys};
use crate::ops::compressor::Compressors;
use crate::ops::indexer::{INDEX_WIDTH, Indexer};
use crate::ops::linear::Linears;
use crate::ops::normalize::{Norm, Vectors, normalize_rotate};
use crate::ops::remember::remember;
use crate::ops::rope::Rope;
use crate::step::Step;

pub struct Attention {
    /// Every projection of the input: `wq_a`, `wkv`, each compressor's a and g, and the indexer's head weights.
    inputs: Linears,
    /// `wq_b`, and the indexer's.
    queries: Linears,
    wo_a: Linears,
    wo_b: Linears,
    q_norm: Buffer<f32>,
    kv_norm: Buffer<f32>,
    rope: Rope,
    attend: Attend,
    compressors: Option<Compressors>,
    indexer: Option<Indexer>,
    epsilon: f32,
}

impl Attention {
    pub fn load(device: &Device, weights: &checkpoint::Attention, config: &Config) -> Result<Self> {
        let indexer = weights.indexer.as_ref();
        let compressors: Vec<&Compressor> = weights.compressor.iter().chain(indexer.map(|it| &it.compressor)).collect();
        let mut inputs = vec![&weights.wq_a, &weights.wkv];
        inputs.extend(compressors.iter().flat_map(|compressor| [&compressor.wkv, &compressor.wgate]));
        inputs.extend(indexer.map(|indexer| &indexer.weights_proj));
        let queries: Vec<&Linear> = [&weights.wq_b].into_iter().chain(indexer.map(|indexer| &indexer.wq_b)).collect();
        let (epsilon, is_compressed) = (config.rms_norm_eps as f32, !compressors.is_empty());
        Ok(Self {
            inputs: Linears::load(device, &inputs)?,
            queries: Linears::load(device, &queries)?,
            wo_a: Linears::load_grouped(device, &weights.wo_a.iter().collect::<Vec<_>>())?,
            wo_b: Linears::load(device, &[&weights.wo_b])?,
            q_norm: device.upload_constant(&weights.q_norm.to_f32())?,
            kv_norm: device.upload_constant(&weights.kv_norm.to_f32())?,
            rope: Rope::load(device, config, is_compressed)?,
            attend: Attend::load(device, &weights.sink, config.sliding_window)?,
            compressors: is_compressed.then(|| Compressors::load(device, &compressors, epsilon)).transpose()?,
            indexer: indexer.map(|indexer| Indexer { heads: indexer.weights_proj.outputs, top_k: config.index_topk }),
            epsilon,
        })
    }

    /// As a stage of the drafter, which takes blocks of this many rows and keeps none of their keys.
    pub fn for_blocks(self, rows: usize) -> Self {
        Self { attend: self.attend.for_blocks(rows), ..self }
    }

    pub fn weight_bytes(&self) -> usize {
        [&self.inputs, &self.queries, &self.wo_a, &self.wo_b].map(Linears::weight_bytes).iter().sum()
    }

    /// `tables` holds each sequence's page numbers.
    pub fn forward(
        &self,
        context: &Context,
        step: &Step,
        input: View<f16>,
        cache: &LayerCache,
        tables: View<u32>,
    ) -> Result<Scratch<f32>> {
        let heads = self.attend_and_store(context, step, input, cache, tables)?;
        context.show(Stage::Heads, &heads)?;
        let groups = self.wo_a.forward::<f16>(context, heads.view(), step.count)?;
        drop(heads);
        let output = self.wo_b.forward(context, groups.view(), step.count)?;
        context.show(Stage::AttentionOut, &output)?;
        Ok(output)
    }

    fn attend_and_store(
        &self,
        context: &Context,
        step: &Step,
        input: View<f16>,
        cache: &LayerCache,
        tables: View<u32>,
    ) -> Result<Scratch<f16>> {
        let projected = self.inputs.forward::<f32>(context, input, step.count)?;
        context.show(Stage::Projected, &projected)?;
        let (low_rank, keys) = self.low_rank_and_keys(context, step, projected.view())?;

        let compressor_inputs = projected.view().from_column(self.q_norm.len() + HEAD_WIDTH);
        let (recent, [kv_cache, index_keys]) = (cache.projected(compressor_inputs), cache.kv_caches(tables));
        if let Some((compressors, recent)) = self.compressors.as_ref().zip(recent) {
            let kv_caches = [kv_cache, index_keys].map(|kv_cache| kv_cache.unwrap_or(KvCache::zeroed()));
            compressors.forward(context, step, &self.rope, recent, kv_caches)?;
        }

        let queries = self.queries(context, step, low_rank.view())?;
        let mut chosen = None;
        if let (Some(indexer), Some(compressors), Some(index_keys)) = (self.indexer, &self.compressors, index_keys) {
            let index_queries = queries.view().from_column(self.attend.heads() * HEAD_WIDTH);
            let head_weights = compressor_inputs.from_column(compressors.vector_width());
            // An overflow spoils the row's first query, and so its logits.
            chosen = indexer.forward(context, step, index_queries, head_weights, index_keys, queries.view())?;
        }

        let window = cache.window(keys.view());
        let attended = Keys { window, kv_cache, chosen: chosen.as_ref().map(Scratch::view) };
        let heads = self.attend.forward(context, step, &self.rope, queries.view(), attended)?;
        if !self.attend.looks_ahead {
            remember(context, step, window, recent)?;
        }
        Ok(heads)
    }

    fn low_rank_and_keys(
        &self,
        context: &Context,
        step: &Step,
        projected: View<f32>,
    ) -> Result<(Scratch<f16>, Scratch<f16>)> {
        let rank = self.q_norm.len();
        let (low_rank, keys) = (context.scratch(step.count, rank)?, context.scratch(step.count, HEAD_WIDTH)?);
        let normed = |input, output: &Scratch<f16>, weight: &Buffer<f32>, is_rotated| {
            let norm = Norm::Weighted(weight.ptr());
            Vectors { input, output: output.view(), width: weight.len(), count: 1, norm, is_rotated }
        };
        let runs = [
            normed(projected, &low_rank, &self.q_norm, false),
            normed(projected.from_column(rank), &keys, &self.kv_norm, true),
        ];
        normalize_rotate(context, step, &self.rope, self.epsilon, runs)?;
        context.show(Stage::Keys, &keys)?;
        Ok((low_rank, keys))
    }

    fn queries(&self, context: &Context, step: &Step, low_rank: View<f16>) -> Result<Scratch<f16>> {
        let queries = self.queries.forward::<f16>(context, low_rank, step.count)?;
        let in_place =
            |view, width, count, norm| Vectors { input: view, output: view, width, count, norm, is_rotated: true };
        let (heads, index_heads) = (self.attend.heads(), self.indexer.map_or(0, |indexer| indexer.heads));
        let runs = [
            in_place(queries.view(), HEAD_WIDTH, heads, Norm::Plain),
            in_place(queries.view().from_column(heads * HEAD_WIDTH), INDEX_WIDTH, index_heads, Norm::Off),
        ];
        normalize_rotate(context, step, &self.rope, self.epsilon, runs)?;
        context.show(Stage::Queries, &queries)?;
        Ok(queries)
    }
}
