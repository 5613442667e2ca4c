//! The indexer's scores and exact top-k: `indexer.cu` and `top_k.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_device::{Kernel, Ptr};
use half::f16;

use crate::Result;
use crate::cache::KvCache;
use crate::context::{Context, Scratch, Shape, View};
use crate::observer::Stage;
use crate::step::{Row, Step};

pub const INDEX_WIDTH: usize = 128;
pub const SCORE_TILE: usize = 16;
/// A block has a warp for each.
const STAGE_TILES: usize = 8;
pub(crate) const SCORE_THREADS: usize = 32 * STAGE_TILES;
pub(crate) const SCORE_SHARED_BYTES: usize = 2 * STAGE_TILES * SCORE_TILE * INDEX_WIDTH * size_of::<f16>();
/// Steps up to this long are taken for decoding, whose rows have no keys in common.
const MOST_LONE_ROWS: usize = 64;

/// How many rows a block of the scan serves.
#[derive(Clone, Copy)]
pub(crate) enum Block {
    Lone = 1,
    /// Rows of one sequence share each read of a key. Several sequences in a block take turns.
    Group = 8,
}

impl Block {
    fn for_step(step: &Step) -> Self {
        if step.count <= MOST_LONE_ROWS { Self::Lone } else { Self::Group }
    }

    pub(crate) fn kernel(self, heads: usize) -> Kernel {
        Kernel::new("indexer.cu", format!("index_scores<{}, {}>", self as usize, heads.div_ceil(16)))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ScoreArgs {
    keys: KvCache,
    rows: Ptr<Row>,
    queries: Ptr<f16>,
    weights: Ptr<f32>,
    scores: Ptr<f32>,
    peaks: Ptr<u32>,
    query_pitch: u32,
    weight_pitch: u32,
    tile_pitch: u32,
    row_count: u32,
    heads: u32,
    top_k: u32,
    gain: f32,
    unused: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TopKArgs {
    rows: Ptr<Row>,
    scores: Ptr<f32>,
    peaks: Ptr<u32>,
    chosen: Ptr<u32>,
    alarms: Ptr<f16>,
    tile_pitch: u32,
    top_k: u32,
    ratio: u32,
    alarm_pitch: u32,
}

/// Only rows with more than top-k entries are sure to be written, and only as far as their last tile.
pub struct Scores {
    pub values: Scratch<f32>,
    peaks: Scratch<u32>,
}

#[derive(Clone, Copy)]
pub struct Indexer {
    pub heads: usize,
    pub top_k: usize,
}

/// Into how many shares to cut the `stages` of each of `blocks`. One block fills a multiprocessor, and four waves of
/// blocks were 7% slower than one.
fn quickest_shares(blocks: usize, stages: usize, multiprocessors: usize) -> usize {
    /// A block's start, which loads its queries, takes about as long as this many stages.
    const START: f64 = 2.0;
    let time =
        |shares: usize| (blocks * shares).div_ceil(multiprocessors) as f64 * (START + stages as f64 / shares as f64);
    (1..=stages.min(multiprocessors)).min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(1)
}

pub(crate) fn top_k_kernel() -> Kernel {
    Kernel::new("top_k.cu", "top_k")
}

impl Indexer {
    /// Each row's entries, as (rows, top-k); or `None` if no row can have more than top-k, so that all count.
    ///
    /// Ids cannot show an overflow. So where a score is not finite, the row's first value in `alarms` becomes NaN.
    pub fn forward(
        &self,
        context: &Context,
        step: &Step,
        queries: View<f16>,
        weights: View<f32>,
        keys: KvCache,
        alarms: View<f16>,
    ) -> Result<Option<Scratch<u32>>> {
        let entries = keys.entries_at(step.horizon);
        if entries <= self.top_k {
            return Ok(None);
        }
        let chosen = context.scratch(step.count, self.top_k)?;
        let batch = (context.tuning.score_bytes / (entries * size_of::<f32>())).max(1);
        for first in (0..step.count).step_by(batch) {
            let part = Step { rows: step.rows.add(first), count: batch.min(step.count - first), ..*step };
            let (queries, weights) = (queries.from_row(first), weights.from_row(first));
            let scores = self.scan(context, &part, Block::for_step(step), queries, weights, keys)?;
            self.select(context, &part, &scores, keys, chosen.view().from_row(first).start, alarms.from_row(first))?;
        }
        context.show(Stage::Chosen, &chosen)?;
        Ok(Some(chosen))
    }

    pub fn score(
        &self,
        context: &Context,
        step: &Step,
        queries: View<f16>,
        weights: View<f32>,
        keys: KvCache,
    ) -> Result<Scores> {
        self.scan(context, step, Block::for_step(step), queries, weights, keys)
    }

    fn scan(
        &self,
        context: &Context,
        step: &Step,
        block: Block,
        queries: View<f16>,
        weights: View<f32>,
        keys: KvCache,
    ) -> Result<Scores> {
        let stages = keys.entries_at(step.horizon).div_ceil(STAGE_TILES * SCORE_TILE);
        let tiles = stages * STAGE_TILES;
        let (values, peaks) = (context.scratch(step.count, tiles * SCORE_TILE)?, context.scratch(step.count, tiles)?);
        let blocks = step.count.div_ceil(block as usize);
        let shares = quickest_shares(blocks, stages, context.tuning.multiprocessors);
        let args = ScoreArgs {
            keys,
            rows: step.rows,
            queries: queries.start,
            weights: weights.start,
            scores: values.ptr(),
            peaks: peaks.ptr(),
            query_pitch: queries.pitch as u32,
            weight_pitch: weights.pitch as u32,
            tile_pitch: tiles as u32,
            row_count: step.count as u32,
            heads: self.heads as u32,
            top_k: self.top_k as u32,
            gain: 0.5 * ((INDEX_WIDTH * self.heads) as f32).sqrt().recip(),
            unused: 0,
        };
        let shape = Shape::new(blocks, shares, SCORE_THREADS).with_shared(SCORE_SHARED_BYTES);
        context.launch(&block.kernel(self.heads), shape, &args)?;
        Ok(Scores { values, peaks })
    }

    fn select(
        &self,
        context: &Context,
        step: &Step,
        scores: &Scores,
        keys: KvCache,
        chosen: Ptr<u32>,
        alarms: View<f16>,
    ) -> Result<()> {
        let tiles = scores.peaks.view().pitch;
        let args = TopKArgs {
            rows: step.rows,
            scores: scores.values.ptr(),
            peaks: scores.peaks.ptr(),
            chosen,
            alarms: alarms.start,
            tile_pitch: tiles as u32,
            top_k: self.top_k as u32,
            ratio: keys.ratio(),
            alarm_pitch: alarms.pitch as u32,
        };
        let most_keys = tiles.max(tiles.min(self.top_k) * SCORE_TILE);
        let threads = (most_keys / STAGE_TILES).next_multiple_of(32).min(1024);
        context.launch(&top_k_kernel(), Shape::new(step.count, 1, threads).with_shared(4 * self.top_k), &args)
    }
}
