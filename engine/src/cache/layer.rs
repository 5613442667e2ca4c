//! One layer's KV caches and rings.

use exl3_checkpoint::{Attention, Compressor};
use exl3_device::{Buffer, Device};
use half::f16;

use super::{KvCache, PAGE_TOKENS, ROLLBACK_TOKENS, Recent, Ring};
use crate::Result;
use crate::context::View;
use crate::ops::attend::HEAD_WIDTH;

#[derive(Clone, Copy)]
pub struct Capacity {
    pub pages: usize,
    pub sequences: usize,
}

/// Rows and width of an array: a ring for each sequence, or a page of entries.
#[derive(Clone, Copy)]
struct Block {
    rows: usize,
    width: usize,
}

struct Sizes {
    window: Block,
    /// The open block and the overlap carry: a and g of the last tokens.
    projected: Option<Block>,
    /// The compressor's, then the indexer's.
    pages: Vec<Block>,
}

impl Sizes {
    fn of(attention: &Attention, window_size: usize) -> Self {
        let indexer = attention.indexer.as_ref().map(|indexer| &indexer.compressor);
        let compressors: Vec<&Compressor> = attention.compressor.iter().chain(indexer).collect();
        let projected = compressors.first().map(|main| Block {
            rows: main.ratio * main.wkv.outputs / main.width + ROLLBACK_TOKENS,
            width: compressors.iter().map(|compressor| 2 * compressor.wkv.outputs).sum(),
        });
        let page = |compressor: &&Compressor| Block { rows: PAGE_TOKENS / compressor.ratio, width: compressor.width };
        let window = Block { rows: window_size + ROLLBACK_TOKENS, width: HEAD_WIDTH };
        Self { window, projected, pages: compressors.iter().map(page).collect() }
    }
}

impl Block {
    fn times(self, count: usize) -> usize {
        (self.rows * self.width).saturating_mul(count)
    }
}

/// Nothing here is ever cleared: positions say what has been written.
pub struct LayerCache {
    window: Ring,
    projected: Option<Ring>,
    kv_caches: Vec<(Buffer<f16>, Block)>,
}

impl LayerCache {
    pub fn new(device: &Device, attention: &Attention, window_size: usize, capacity: Capacity) -> Result<Self> {
        let sizes = Sizes::of(attention, window_size);
        // At a page boundary no block is open, and only the overlap is carried.
        let ratio = attention.compressor.as_ref().map_or(0, |compressor| compressor.ratio);
        let ring = |Block { rows, width }| {
            Ring::new::<f32>(device, capacity.sequences, rows, rows - ROLLBACK_TOKENS - ratio, width)
        };
        let kv_cache = |block: Block| device.alloc(block.times(capacity.pages)).map(|buffer| (buffer, block));
        Ok(Self {
            window: Ring::new::<f16>(device, capacity.sequences, sizes.window.rows, window_size - 1, HEAD_WIDTH)?,
            projected: sizes.projected.map(ring).transpose()?,
            kv_caches: sizes.pages.into_iter().map(kv_cache).collect::<Result<_, _>>()?,
        })
    }

    pub fn bytes(attention: &Attention, window_size: usize, capacity: Capacity) -> usize {
        let sizes = Sizes::of(attention, window_size);
        let rings = 2 * sizes.window.times(1) + sizes.projected.map_or(0, |block| 4 * block.times(1));
        let page: usize = sizes.pages.iter().map(|block| 2 * block.times(1)).sum();
        rings * capacity.sequences + page * capacity.pages
    }

    /// The window, given this step's keys.
    pub fn window(&self, keys: View<f16>) -> Recent {
        self.window.recent(keys)
    }

    /// The compressors' inputs, given this step's.
    pub fn projected(&self, step: View<f32>) -> Option<Recent> {
        self.projected.as_ref().map(|ring| ring.recent(step))
    }

    pub(crate) fn rings(&self) -> impl Iterator<Item = &Ring> {
        [&self.window].into_iter().chain(&self.projected)
    }

    /// The KV caches' memory, page after page.
    pub fn entries(&self) -> impl Iterator<Item = &Buffer<f16>> {
        self.kv_caches.iter().map(|(entries, _)| entries)
    }

    /// The compressor's KV cache and the indexer's.
    pub fn kv_caches(&self, tables: View<u32>) -> [Option<KvCache>; 2] {
        let kv_cache = |(entries, block): &(Buffer<f16>, Block)| {
            KvCache::new(entries.ptr(), tables, PAGE_TOKENS / block.rows, block.width)
        };
        [0, 1].map(|index| self.kv_caches.get(index).map(kv_cache))
    }
}
