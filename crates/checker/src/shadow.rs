//! The memory that a kernel may touch, with the last write and read of every part of it.

use crate::cells::{Cell, Cells, ShadowTooLarge};
use crate::history::Stamp;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    /// Global memory that no kernel writes.
    Constant,
    Shared,
}

/// A buffer, a `__shared__` array, or a launch's dynamic shared memory.
pub struct Region {
    pub start: usize,
    pub len: usize,
    pub space: Space,
    /// When the host last wrote any of it.
    pub host_wrote_at: u64,
    /// Spares a whole upload from touching its shadow.
    pub wholly_written: bool,
    cells: Cells,
}

impl Region {
    fn new(range: Range<usize>, space: Space) -> Result<Self, ShadowTooLarge> {
        let (start, len, host_wrote_at) = (range.start, range.len(), Stamp::HOST.time());
        Ok(Self { start, len, space, host_wrote_at, wholly_written: false, cells: Cells::new(len)? })
    }

    #[inline(always)]
    fn holds(&self, address: usize, bytes: usize) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.len && bytes <= self.len - offset
    }

    /// Replaces each cell of a range with what follows it, up to the first that nothing may follow.
    #[inline(always)]
    pub fn advance<E>(
        &mut self,
        address: usize,
        bytes: usize,
        next: impl Fn(Cell) -> Result<Cell, E>,
    ) -> Result<(), E> {
        let offset = address - self.start;
        match self.cells.alike_words(offset, bytes) {
            Some(words) => next(words[0]).map(|after| words.fill(after)),
            None => self.advance_each(offset, bytes, &next),
        }
    }

    #[cold]
    fn advance_each<E>(
        &mut self,
        offset: usize,
        bytes: usize,
        next: &dyn Fn(Cell) -> Result<Cell, E>,
    ) -> Result<(), E> {
        self.cells.visit(offset, bytes, |cell, _| next(*cell).map(|after| *cell = after))
    }

    pub fn update(&mut self, address: usize, bytes: usize, mut update: impl FnMut(&mut Cell, usize)) {
        let Ok(()) = self.cells.visit::<std::convert::Infallible>(address - self.start, bytes, |cell, bytes| {
            update(cell, bytes);
            Ok(())
        });
    }

    pub fn describe(&self, address: usize) -> String {
        let kind = match self.space {
            Space::Global => "buffer",
            Space::Constant => "constant buffer",
            Space::Shared => "shared array",
        };
        format!("byte {} of a {kind} of {} bytes", address.wrapping_sub(self.start) as isize, self.len)
    }
}

pub struct Shadow {
    /// Sorted by address.
    regions: Vec<Region>,
    /// The region last found on each page, modulo the table's size. Only a hint.
    recent: [usize; 256],
}

impl Shadow {
    pub fn new() -> Self {
        Self { regions: Vec::new(), recent: [0; 256] }
    }

    pub fn add(&mut self, range: Range<usize>, space: Space) -> Result<(), ShadowTooLarge> {
        let place = self.regions.partition_point(|region| region.start < range.start);
        self.regions.insert(place, Region::new(range, space)?);
        Ok(())
    }

    pub fn remove_buffer(&mut self, start: usize) {
        if let Ok(place) = self.regions.binary_search_by_key(&start, |region| region.start) {
            self.regions.remove(place);
        }
    }

    pub fn remove_shared(&mut self) {
        self.regions.retain(|region| region.space != Space::Shared);
    }

    #[inline(always)]
    pub fn find(&mut self, address: usize, bytes: usize) -> Option<&mut Region> {
        let hint = &mut self.recent[(address >> 12 ^ address >> 20) % 256];
        if !self.regions.get(*hint).is_some_and(|region| region.holds(address, bytes)) {
            *hint = self.regions.partition_point(|region| region.start <= address).checked_sub(1)?;
            if !self.regions[*hint].holds(address, bytes) {
                return None;
            }
        }
        self.regions.get_mut(*hint)
    }

    /// Places an address that `find` refused.
    pub fn describe_stray(&self, address: usize) -> String {
        const NEAR: usize = 256 * 1024;
        let distance = |region: &&Region| address.abs_diff(address.clamp(region.start, region.start + region.len));
        match self.regions.iter().min_by_key(distance).filter(|region| distance(region) < NEAR) {
            Some(region) => format!("{}, out of bounds", region.describe(address)),
            None if address < NEAR => format!("address {address:#x}, through a null pointer"),
            None => format!("address {address:#x}, which is in no live buffer"),
        }
    }

    pub fn host_wrote(&mut self, address: usize, bytes: usize, now: u64) {
        let Some(region) = self.find(address, bytes) else { return };
        region.host_wrote_at = now;
        if bytes == region.len {
            region.wholly_written = true;
        } else if !region.wholly_written {
            region.update(address, bytes, |cell, _| cell.write = Stamp::HOST);
        }
    }

    pub fn discard(&mut self, address: usize, bytes: usize) {
        let Some(region) = self.find(address, bytes) else { return };
        if std::mem::take(&mut region.wholly_written) {
            region.update(region.start, region.len, |cell, _| cell.write = Stamp::HOST);
        }
        region.update(address, bytes, |cell, _| cell.write = Stamp::NEVER);
    }

    pub fn host_copied(&mut self, to: usize, from: usize, bytes: usize, now: u64) {
        let Some(source) = self.find(from, bytes) else { return };
        if source.wholly_written {
            return self.host_wrote(to, bytes, now);
        }
        let (mut written, mut offset) = (Vec::<Range<usize>>::new(), 0);
        source.update(from, bytes, |cell, size| {
            match written.last_mut() {
                _ if cell.write == Stamp::NEVER => {}
                Some(run) if run.end == offset => run.end += size,
                _ => written.push(offset..offset + size),
            }
            offset += size;
        });
        written.into_iter().for_each(|run| self.host_wrote(to + run.start, run.len(), now));
    }
}
