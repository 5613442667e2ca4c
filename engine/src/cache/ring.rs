//! Each sequence's last rows of one kind, addressed by position.

use std::ops::Range;

use bytemuck::Pod;
use exl3_device::{Buffer, Device};

use super::Recent;
use crate::Result;
use crate::context::View;

pub struct Ring {
    /// (sequences, rows, row_bytes).
    bytes: Buffer<u8>,
    rows: usize,
    row_bytes: usize,
    /// How many rows before a page boundary a sequence needs to go on from there.
    carried: usize,
}

impl Ring {
    pub fn new<T: Pod>(device: &Device, sequences: usize, rows: usize, carried: usize, width: usize) -> Result<Self> {
        let row_bytes = width * size_of::<T>();
        Ok(Self { bytes: device.alloc((rows * row_bytes).saturating_mul(sequences))?, rows, row_bytes, carried })
    }

    /// The ring as kernels take it, given this step's rows.
    pub fn recent<T: Pod>(&self, step: View<T>) -> Recent {
        Recent::new(step, self.bytes.ptr().cast(), self.rows, self.row_bytes / size_of::<T>())
    }

    pub(super) fn carried_bytes(&self) -> usize {
        self.carried * self.row_bytes
    }

    /// The bytes of the carried rows, which may wrap around the ring's end.
    fn carried_spans(&self, slot: usize, boundary: usize) -> impl Iterator<Item = Range<usize>> {
        let count = self.carried.min(boundary);
        let first = (boundary - count) % self.rows;
        let before_wrap = count.min(self.rows - first);
        let byte = move |row: usize| (slot * self.rows + row) * self.row_bytes;
        let spans = [first..first + before_wrap, 0..count - before_wrap];
        spans.into_iter().filter(|rows| !rows.is_empty()).map(move |rows| byte(rows.start)..byte(rows.end))
    }

    pub(super) fn save(&self, slot: usize, boundary: usize, store: &Buffer<u8>, mut offset: usize) -> Result<()> {
        for span in self.carried_spans(slot, boundary) {
            store.copy_from(offset, &self.bytes, span.clone())?;
            offset += span.len();
        }
        Ok(())
    }

    pub(super) fn restore(&self, slot: usize, boundary: usize, store: &Buffer<u8>, mut offset: usize) -> Result<()> {
        for span in self.carried_spans(slot, boundary) {
            self.bytes.copy_from(span.start, store, offset..offset + span.len())?;
            offset += span.len();
        }
        Ok(())
    }
}
