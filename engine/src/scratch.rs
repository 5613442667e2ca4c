//! Memory for what lives from one launch to a later one. Dropping it lets a later launch reuse it, which is safe on one
//! stream.
//!
//! Rehearsed work gets parts of one arena, of just the size that it needs. Other work gets a buffer for each request,
//! which a gate can fence.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use exl3_device::{Buffer, Device, Ptr};

use crate::Result;
use crate::context::{View, lock};

const ALIGNMENT: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Memory(Arc<Mutex<Buffers>>);

#[derive(Default)]
struct Buffers {
    spares: Vec<Arc<Buffer<u8>>>,
    arena: Option<Arc<Buffer<u8>>>,
    /// The start and end of each part of the arena that is in use.
    parts: BTreeMap<usize, usize>,
    /// During a rehearsal, whose launches do not run, the furthest end so far.
    needed: Option<usize>,
}

pub struct Scratch<T> {
    buffer: Arc<Buffer<u8>>,
    /// Where it starts in the arena; `None` if the whole buffer is its own.
    part: Option<usize>,
    memory: Memory,
    rows: usize,
    width: usize,
    element: PhantomData<T>,
}

/// A pass's result. It holds no part of the arena, so it can be read only until the next pass.
#[derive(Clone)]
pub struct Kept {
    buffer: Arc<Buffer<u8>>,
    start: usize,
    row_bytes: usize,
}

impl Kept {
    pub fn read<T: Pod>(&self, rows: Range<usize>) -> Result<Vec<T>> {
        let bytes = self.start + rows.start * self.row_bytes..self.start + rows.end * self.row_bytes;
        Ok(bytemuck::pod_collect_to_vec(&self.buffer.read_range(bytes)?))
    }
}

impl Buffers {
    /// The first gap that is large enough, so the same requests always get the same parts.
    fn take_part(&mut self, bytes: usize) -> Option<(Arc<Buffer<u8>>, usize)> {
        let (arena, bytes, mut start) = (self.arena.clone()?, bytes.next_multiple_of(ALIGNMENT), 0);
        for (&next, &end) in &self.parts {
            if start + bytes <= next {
                break;
            }
            start = end;
        }
        match &mut self.needed {
            Some(needed) => *needed = (start + bytes).max(*needed),
            None if start + bytes > arena.len() => return None,
            None => {}
        }
        self.parts.insert(start, start + bytes);
        Some((arena, start))
    }

    /// A small request that took a large buffer would only force another large one.
    fn take_spare(&mut self, bytes: usize) -> Option<Arc<Buffer<u8>>> {
        let fits = |&index: &usize| (bytes..=3 * bytes).contains(&self.spares[index].len());
        let index = (0..self.spares.len()).filter(fits).min_by_key(|&index| self.spares[index].len())?;
        Some(self.spares.swap_remove(index))
    }
}

impl Memory {
    /// How large an arena `rehearsal` needs.
    pub fn measure(&self, device: &Device, rehearsal: impl FnOnce() -> Result<()>) -> Result<usize> {
        self.reserve(device, ALIGNMENT)?;
        lock(&self.0).needed = Some(ALIGNMENT);
        let outcome = rehearsal();
        let needed = lock(&self.0).needed.take().unwrap_or(ALIGNMENT);
        outcome.and(Ok(needed))
    }

    pub fn arena_bytes(&self) -> usize {
        lock(&self.0).arena.as_ref().map_or(0, |arena| arena.len())
    }

    /// No part of the arena may be in use. The old one goes first, so that the two are never held together.
    pub fn reserve(&self, device: &Device, bytes: usize) -> Result<()> {
        if bytes > self.arena_bytes() {
            *lock(&self.0) = Buffers::default();
            lock(&self.0).arena = Some(Arc::new(device.alloc(bytes)?));
        }
        Ok(())
    }

    pub fn take<T: Pod>(&self, device: &Device, rows: usize, width: usize) -> Result<Scratch<T>> {
        let (bytes, mut stock) = ((rows * width * size_of::<T>()).max(1), lock(&self.0));
        let (buffer, part) = match stock.take_part(bytes) {
            Some((arena, start)) => (arena, Some(start)),
            None => (stock.take_spare(bytes).map_or_else(|| device.alloc(bytes).map(Arc::new), Ok)?, None),
        };
        if stock.needed.is_none() {
            buffer.discard(part.unwrap_or(0)..part.unwrap_or(0) + bytes)?;
        }
        Ok(Scratch { buffer, part, memory: self.clone(), rows, width, element: PhantomData })
    }
}

impl<T: Pod> Scratch<T> {
    pub fn ptr(&self) -> Ptr<T> {
        self.buffer.ptr().add(self.part.unwrap_or(0)).cast()
    }

    pub fn view(&self) -> View<T> {
        View::new(self.ptr(), self.width)
    }

    pub fn read(&self) -> Result<Vec<T>> {
        self.keep().read(0..self.rows)
    }

    /// For reading once the pass is over. It must not be dropped before the pass's last launch has its memory.
    pub fn keep(&self) -> Kept {
        Kept { buffer: self.buffer.clone(), start: self.part.unwrap_or(0), row_bytes: self.width * size_of::<T>() }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        let mut stock = lock(&self.memory.0);
        match self.part {
            Some(start) => drop(stock.parts.remove(&start)),
            None => stock.spares.push(self.buffer.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use exl3_device::{Options, Source, Target};

    use super::*;

    #[test]
    fn rehearsed_work_takes_no_more_than_it_holds_at_once_and_other_work_still_runs() {
        let (device, memory) =
            (Device::open(Target::Cpu, Source::default(), Options::default()).unwrap(), Memory::default());
        let take = |kib: usize| memory.take::<u8>(&device, kib, 1024).unwrap();
        let work = || {
            let (gone, kept) = (take(8), take(1));
            drop(gone);
            [kept, take(3), take(5), take(2)]
        };
        let rehearsal = || {
            work();
            Ok(())
        };
        memory.reserve(&device, memory.measure(&device, rehearsal).unwrap()).unwrap();
        let held = work();
        assert_eq!(held.each_ref().map(|it| it.part.unwrap() / 1024), [8, 0, 3, 9]);
        assert_eq!(device.memory().unwrap().allocated, 11 * 1024);
        assert_eq!(take(1).part, None);
    }
}
