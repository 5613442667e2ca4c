//! Synthetic state: a step's rows, and the rings and pages of its sequences.

use std::collections::BTreeSet;
use std::ops::Range;

use exl3_device::{Buffer, Device};
use exl3_engine::cache::{KvCache, PAGE_TOKENS, ROLLBACK_TOKENS, Recent};
use exl3_engine::context::View;
use exl3_engine::step::{Row, Step};
use exl3_oracle::Rows;
use half::f16;
use rand::seq::SliceRandom;

use super::memory::{Float, Poison};
use crate::harness::{Exam, Result};

/// A long context, and a multiple of 2¹⁶.
pub const FAR: usize = 393_216;
/// State has room for at least this many sequences, and poison in those that a case leaves unused.
const FEW_SEQUENCES: usize = 4;

/// A sequence, and the positions that a step adds to it.
pub type Span = (usize, Range<usize>);

/// A step's rows, on the host and on the device.
pub struct Batch {
    pub rows: Vec<Row>,
    on_device: Buffer<Row>,
}

impl Batch {
    pub fn new(device: &Device, spans: &[Span]) -> Result<Self> {
        let rows_of = |(sequence, positions): &Span| {
            Row::run(*sequence, positions.start, &vec![0; positions.len()]).collect::<Vec<_>>()
        };
        Self::of_rows(device, spans.iter().flat_map(rows_of).collect())
    }

    pub fn of_rows(device: &Device, rows: Vec<Row>) -> Result<Self> {
        Ok(Self { on_device: device.upload(&rows)?, rows })
    }

    pub fn step(&self) -> Step {
        Step::new(&self.rows, self.on_device.ptr())
    }
}

/// A ring for each sequence.
pub struct Rings<T> {
    buffer: Buffer<T>,
    pub length: usize,
    width: usize,
}

impl<T: Float> Rings<T> {
    /// With room for a rollback beyond the `needed` rows, as the engine's have.
    pub fn new(device: &Device, spans: &[Span], needed: usize, width: usize, poison: Poison) -> Result<Self> {
        let (length, sequences) = (needed + ROLLBACK_TOKENS, spans.iter().map(|&(sequence, _)| sequence));
        let (sequences, size): (BTreeSet<usize>, _) = (sequences.chain(0..FEW_SEQUENCES).collect(), length * width);
        let end = sequences.last().map_or(0, |last| (last + 1) * size);
        let buffer = if end == sequences.len() * size { device.alloc(end) } else { device.alloc_sparse(end) }?;
        for sequence in sequences {
            buffer.fill_bytes(sequence * size..(sequence + 1) * size, poison as u8)?;
        }
        Ok(Self { buffer, length, width })
    }

    pub fn with_step(&self, step: View<T>) -> Recent {
        Recent::new(step, self.buffer.ptr(), self.length, self.width)
    }

    pub fn write(&self, sequence: usize, position: usize, values: &[f64]) -> Result<()> {
        Ok(self.buffer.write(self.offset(sequence, position), &T::narrow_all(values))?)
    }

    pub fn read(&self, sequence: usize, positions: Range<usize>) -> Result<Rows> {
        let ring = self.buffer.read_range(self.offset(sequence, 0)..self.offset(sequence + 1, 0))?;
        let rows = positions.map(|position| &ring[self.offset(0, position)..][..self.width]);
        Ok(Rows::widen(self.width, &rows.collect::<Vec<_>>().concat()))
    }

    fn offset(&self, sequence: usize, position: usize) -> usize {
        (sequence * self.length + position % self.length) * self.width
    }
}

/// Where in a KV cache the pages in use lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Start,
    /// Beyond element 2³². An offset that wraps finds poisoned pages.
    Past32Bits,
    /// The last of a KV cache that holds this many tokens.
    EndOf(usize),
    /// By turns at the start and there, so that neighbouring keys differ in the upper half of their addresses.
    BothEnds,
    /// At the start. Spare slots of the tables name no page and spare entries stay unwritten, so that even a load whose
    /// result is unused shows.
    Fenced,
}

#[derive(Clone, Copy)]
pub struct KvCacheShape {
    pub ratio: usize,
    pub width: usize,
    pub place: Place,
    pub poison: Poison,
}

/// A KV cache with shuffled pages. Spare slots of its tables name a poisoned page, so a stray read shows and does not fault.
pub struct Pages {
    shape: KvCacheShape,
    entries: Buffer<f16>,
    in_use: Range<usize>,
    tables: Vec<u32>,
    pitch: usize,
    on_device: Buffer<u32>,
}

impl Pages {
    /// With a page for each position of `spans`.
    pub fn new(exam: &mut Exam, shape: KvCacheShape, spans: impl IntoIterator<Item = Span>) -> Result<Self> {
        let pages = |(sequence, positions): Span| {
            (positions.start / PAGE_TOKENS..positions.end.div_ceil(PAGE_TOKENS)).map(move |page| (sequence, page))
        };
        let mut slots: Vec<(usize, usize)> = spans.into_iter().flat_map(pages).collect();
        slots.sort_unstable();
        slots.dedup();
        slots.shuffle(&mut exam.rng);

        let page_size = PAGE_TOKENS / shape.ratio * shape.width;
        let first = match shape.place {
            Place::Start | Place::Fenced => 0,
            Place::Past32Bits | Place::BothEnds => (1 << 32) / page_size,
            Place::EndOf(tokens) => tokens / PAGE_TOKENS - (slots.len() + 1),
        };
        let in_use = first * page_size..(first + slots.len() + 1) * page_size;
        let entries = if first == 0 { exam.device.alloc(in_use.end) } else { exam.device.alloc_sparse(in_use.end) }?;
        if shape.place != Place::Fenced {
            entries.fill_bytes(0..in_use.len(), shape.poison as u8)?;
            entries.fill_bytes(in_use.clone(), shape.poison as u8)?;
        }

        let pitch = slots.iter().map(|&(_, page)| page + 2).max().unwrap_or(1);
        let sequences = slots.iter().map(|&(sequence, _)| sequence + 1).fold(FEW_SEQUENCES, usize::max);
        let mut tables = vec![if shape.place == Place::Fenced { 1 << 20 } else { first as u32 }; sequences * pitch];
        for ((sequence, page), number) in slots.into_iter().zip(first as u32 + 1..) {
            let is_low = shape.place == Place::BothEnds && page.is_multiple_of(2);
            tables[sequence * pitch + page] = if is_low { number - first as u32 } else { number };
        }
        Ok(Self { shape, entries, in_use, on_device: exam.device.upload(&tables)?, tables, pitch })
    }

    pub fn kv_cache(&self) -> KvCache {
        let tables = View::new(self.on_device.ptr(), self.pitch);
        KvCache::new(self.entries.ptr(), tables, self.shape.ratio, self.shape.width)
    }

    /// Writes entries that follow one another within a page.
    pub fn write(&self, sequence: usize, first: usize, values: &[f64]) -> Result<()> {
        Ok(self.entries.write(self.offset(sequence, first), &f16::narrow_all(values))?)
    }

    pub fn read(&self, sequence: usize, entries: Range<usize>) -> Result<Rows> {
        let mut values = Vec::new();
        for offset in entries.map(|entry| self.offset(sequence, entry)) {
            values.extend(self.entries.read_range(offset..offset + self.shape.width)?);
        }
        Ok(Rows::widen(self.shape.width, &values))
    }

    /// How many entries are no longer poison.
    pub fn written(&self) -> Result<usize> {
        let values = self.entries.read_range(self.in_use.clone())?;
        Ok(values.chunks(self.shape.width).filter(|entry| !self.shape.poison.covers(entry)).count())
    }

    fn offset(&self, sequence: usize, entry: usize) -> usize {
        let per_page = PAGE_TOKENS / self.shape.ratio;
        let page = self.tables[sequence * self.pitch + entry / per_page] as usize;
        (page * per_page + entry % per_page) * self.shape.width
    }
}
