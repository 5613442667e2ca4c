//! The last write and read of every word of some memory, or of every byte where bytes were touched apart.

use crate::history::Stamp;
use memmap2::{MmapMut, MmapOptions};

/// Larger shadows are mapped lazily.
const MAX_HEAP_CELLS: usize = 64 * 1024;
/// In place of a word's write: its bytes have cells of their own, at the index that is in place of its read.
const SPLIT: Stamp = Stamp(u64::MAX);

#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Cell {
    pub write: Stamp,
    pub read: Stamp,
}

enum Words {
    Heap(Vec<Cell>),
    Mapped(MmapMut),
}

impl Words {
    #[inline(always)]
    fn as_mut_slice(&mut self) -> &mut [Cell] {
        match self {
            Self::Heap(cells) => cells,
            Self::Mapped(pages) => bytemuck::cast_slice_mut(pages),
        }
    }
}

/// The host refused the addresses for a buffer's shadow, which is four times the buffer's size.
#[derive(Clone, Copy, Debug)]
pub struct ShadowTooLarge {
    pub bytes: usize,
}

pub struct Cells {
    words: Words,
    bytes: Vec<[Cell; 4]>,
}

impl Cells {
    pub fn new(len: usize) -> Result<Self, ShadowTooLarge> {
        let count = len.div_ceil(4);
        let words = match count {
            0..=MAX_HEAP_CELLS => Words::Heap(bytemuck::zeroed_vec(count)),
            _ => {
                let bytes = count * size_of::<Cell>();
                let pages = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
                Words::Mapped(pages.map_err(|_| ShadowTooLarge { bytes })?)
            }
        };
        Ok(Self { words, bytes: Vec::new() })
    }

    /// A word whose bytes have cells of their own has every bit of its write set.
    #[inline(always)]
    pub fn words(&mut self) -> &mut [Cell] {
        self.words.as_mut_slice()
    }

    /// The cells of a range of whole words that all have the same past, as nearly every access finds them.
    #[inline(always)]
    pub fn alike_words(&mut self, offset: usize, bytes: usize) -> Option<&mut [Cell]> {
        let words = &mut self.words.as_mut_slice()[offset / 4..(offset + bytes) / 4];
        let (first, rest) = words.split_first()?;
        ((offset | bytes).is_multiple_of(4) && first.write != SPLIT && rest.iter().all(|it| it == first))
            .then_some(words)
    }

    /// Visits the cells of a range in order, with the number of bytes that each stands for.
    #[inline(always)]
    pub fn visit<E>(
        &mut self,
        mut offset: usize,
        bytes: usize,
        mut visit: impl FnMut(&mut Cell, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let words = self.words.as_mut_slice();
        let end = offset + bytes;
        while offset < end {
            let (word, first): (&mut Cell, _) = (&mut words[offset / 4], offset % 4);
            let count = (4 - first).min(end - offset);
            offset += count;
            if word.write != SPLIT {
                if count == 4 {
                    visit(word, 4)?;
                    continue;
                }
                self.bytes.push([*word; 4]);
                *word = Cell { write: SPLIT, read: Stamp(self.bytes.len() as u64 - 1) };
            }
            for cell in &mut self.bytes[word.read.0 as usize][first..first + count] {
                visit(cell, 1)?;
            }
        }
        Ok(())
    }
}
