//! Attention over the window and the paged KV cache: `attention.cu`.

use bytemuck::{Pod, Zeroable};
use exl3_checkpoint::Tensor;
use exl3_device::{Buffer, Device, Kernel, Ptr};
use half::f16;

use super::rope::Rope;
use crate::Result;
use crate::cache::{KvCache, Recent};
use crate::context::{Context, Scratch, Shape, View};
use crate::step::{ROUND_ROWS, Row, Step};

pub const HEAD_WIDTH: usize = 512;
const KEY_TILE: usize = 32;
const MOST_KV_SPLITS: usize = 32;
pub(crate) const THREADS: usize = 128;

/// How many heads a block serves.
#[derive(Clone, Copy)]
pub(crate) enum Block {
    /// Twice as many blocks, for when there are too few to fill the card.
    Narrow = 16,
    /// Half as many reads of each key.
    Wide = 32,
}

impl Block {
    pub(crate) fn kernel(self) -> Kernel {
        Kernel::new("attention.cu", format!("attention<{}>", self as usize / 8))
    }

    /// The size of `Workspace` in `attention_tile.cuh`.
    pub(crate) fn shared_bytes(self) -> usize {
        let of_key = 2 * (HEAD_WIDTH + 8) * size_of::<f16>() + 4 * size_of::<Ptr<f16>>();
        let of_head = KEY_TILE * (4 * size_of::<f32>() + size_of::<f16>()) + 2 * 4 * size_of::<f32>();
        KEY_TILE * of_key + self as usize * of_head
    }

    fn in_row(self, heads: usize) -> usize {
        heads.div_ceil(self as usize)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct AttentionArgs {
    window: Recent,
    kv_cache: KvCache,
    chosen: Ptr<u32>,
    rows: Ptr<Row>,
    queries: Ptr<f16>,
    sinks: Ptr<f32>,
    frequencies: Ptr<u64>,
    output: Ptr<f16>,
    partials: Ptr<f32>,
    softmaxes: Ptr<f32>,
    query_pitch: u32,
    heads: u32,
    window_size: u32,
    top_k: u32,
    splits: u32,
    looks_ahead: u32,
}

/// What the rows attend to.
#[derive(Clone, Copy)]
pub struct Keys {
    pub window: Recent,
    pub kv_cache: Option<KvCache>,
    /// (rows, top-k) entries of the KV cache; `None` for all that a row can see.
    pub chosen: Option<View<u32>>,
}

pub struct Attend {
    sinks: Buffer<f32>,
    window_size: usize,
    pub(crate) looks_ahead: bool,
}

pub(crate) fn merge_kernel() -> Kernel {
    Kernel::new("attention.cu", "attention_merge")
}

impl Attend {
    pub fn load(device: &Device, sinks: &Tensor, window_size: usize) -> Result<Self> {
        Ok(Self { sinks: device.upload_constant(&sinks.to_f32())?, window_size, looks_ahead: false })
    }

    /// For draft blocks of this many rows, each of which sees them all and a whole window before the first.
    pub(crate) fn for_blocks(self, rows: usize) -> Self {
        Self { window_size: self.window_size + rows, looks_ahead: true, ..self }
    }

    pub fn heads(&self) -> usize {
        self.sinks.len()
    }

    /// (rows, heads · 512), rotated back.
    pub fn forward(
        &self,
        context: &Context,
        step: &Step,
        rope: &Rope,
        queries: View<f16>,
        keys: Keys,
    ) -> Result<Scratch<f16>> {
        let (heads, multiprocessors) = (self.heads(), context.tuning.multiprocessors);
        let is_wide = Block::Narrow.in_row(heads) > 1 && step.count * Block::Wide.in_row(heads) >= multiprocessors;
        let block = if is_wide { Block::Wide } else { Block::Narrow };
        let blocks_per_row = block.in_row(heads);
        let visible = keys.kv_cache.map_or(0, |kv_cache| kv_cache.entries_at(step.horizon));
        let most_keys = self.window_size.min(step.horizon) + keys.chosen.map_or(visible, |chosen| chosen.pitch);
        let most_tiles = most_keys.div_ceil(KEY_TILE);
        let splits = if step.count <= ROUND_ROWS {
            // A row takes as many of these as it has tiles. Even one tile is merged, as it would be beside a longer row.
            (multiprocessors / (2 * Block::Narrow.in_row(heads))).clamp(1, most_tiles.clamp(2, MOST_KV_SPLITS))
        } else {
            (multiprocessors / (step.count * blocks_per_row)).clamp(1, most_tiles.min(MOST_KV_SPLITS))
        };

        let output = context.scratch(step.count, heads * HEAD_WIDTH)?;
        let parts = if splits > 1 { step.count * heads * splits } else { 0 };
        let (partials, softmaxes) = (context.scratch(parts, HEAD_WIDTH)?, context.scratch(parts, 2)?);
        let args = AttentionArgs {
            window: keys.window,
            kv_cache: keys.kv_cache.unwrap_or(KvCache::zeroed()),
            chosen: keys.chosen.map_or(Ptr::null(), |chosen| chosen.start),
            rows: step.rows,
            queries: queries.start,
            sinks: self.sinks.ptr(),
            frequencies: rope.ptr(),
            output: output.ptr(),
            partials: partials.ptr(),
            softmaxes: softmaxes.ptr(),
            query_pitch: queries.pitch as u32,
            heads: heads as u32,
            window_size: self.window_size as u32,
            top_k: keys.chosen.map_or(0, |chosen| chosen.pitch as u32),
            splits: splits as u32,
            looks_ahead: self.looks_ahead.into(),
        };
        let shape = Shape::new(blocks_per_row * splits, step.count, THREADS);
        context.launch(&block.kernel(), shape.with_shared(block.shared_bytes()), &args)?;
        if splits > 1 {
            context.launch(&merge_kernel(), Shape::new(heads, step.count, HEAD_WIDTH / 4), &args)?;
        }
        Ok(output)
    }
}
