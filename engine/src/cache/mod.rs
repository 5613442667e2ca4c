//! What sequences keep between steps.
//!
//! A page number stands for the same 128 tokens in every layer's KV caches. Each is its own array of pages, so
//! the indexer's scan of one layer stays within one allocation.

mod layer;
mod pages;
mod ring;
mod sequences;
mod snapshots;

use bytemuck::{Pod, Zeroable};
use exl3_device::Ptr;
use half::f16;

pub use layer::{Capacity, LayerCache};
use pages::PageAllocator;
pub use ring::Ring;
pub(crate) use sequences::Opened;
pub use sequences::{Cache, Sequence};

use crate::context::View;

pub const PAGE_TOKENS: usize = 128;

/// How far a sequence can be taken back. Rings are this much longer than the model needs.
pub const ROLLBACK_TOKENS: usize = 8;

/// `Recent` of `rows.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Recent {
    step: Ptr<u8>,
    rings: Ptr<u8>,
    step_pitch: u32,
    width: u32,
    ring_rows: u32,
    unused: u32,
}

impl Recent {
    /// `rings` is (sequences, ring_rows, width).
    pub fn new<T: Pod>(step: View<T>, rings: Ptr<T>, ring_rows: usize, width: usize) -> Self {
        let (step_pitch, width, ring_rows) = (step.pitch as u32, width as u32, ring_rows as u32);
        Self { step: step.start.cast(), rings: rings.cast(), step_pitch, width, ring_rows, unused: 0 }
    }
}

/// `KvCache` of `rows.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct KvCache {
    entries: Ptr<f16>,
    tables: Ptr<u32>,
    table_pitch: u32,
    ratio: u32,
    width: u32,
    page_shift: u32,
}

impl KvCache {
    /// `entries` is (pages, 128 / ratio, width), and `tables` has a row of page numbers for each sequence.
    pub fn new(entries: Ptr<f16>, tables: View<u32>, ratio: usize, width: usize) -> Self {
        Self {
            entries,
            tables: tables.start,
            table_pitch: tables.pitch as u32,
            ratio: ratio as u32,
            width: width as u32,
            page_shift: (PAGE_TOKENS / ratio).ilog2(),
        }
    }

    pub(crate) fn ratio(&self) -> u32 {
        self.ratio
    }

    pub(crate) fn entries_at(&self, tokens: usize) -> usize {
        tokens / self.ratio as usize
    }
}
