//! Quick paths to shared memory when the checks are off, and any aligned address in it will do.
//!
//! Each gives None if the access must take the usual path. They must be inlined into vectorised code.

use super::registers::{Reg, Row};
use super::{Address, Core, Mask, WARP};
use std::array::from_fn;

/// Lanes that are looked at together. Most often they are all at one word, or at neighbouring words.
const RUN: usize = 8;

#[inline(always)]
fn are_apart(bases: &[u32; RUN], step: u32) -> bool {
    *bases == from_fn::<u32, RUN, _>(|lane| bases[0].wrapping_add(step * lane as u32))
}

#[inline(always)]
fn aligned(base: u32, address: Address, bytes: usize) -> Option<usize> {
    Some(base.wrapping_add(address.offset as u32) as usize).filter(|at| at.is_multiple_of(bytes))
}

#[inline(always)]
fn words_at<const WORDS: usize>(shared: &[u8], at: usize) -> Option<[u32; WORDS]> {
    let bytes = shared.get(at..at + 4 * WORDS)?.as_chunks::<4>().0;
    Some(from_fn(|word| u32::from_ne_bytes(bytes[word])))
}

impl Core<'_, '_> {
    #[inline(always)]
    pub fn load_unchecked_shared<const WORDS: usize>(
        &mut self,
        address: Address,
        mask: Mask,
        targets: [Reg; WORDS],
    ) -> Option<()> {
        if self.run.checking {
            return None;
        }
        let (registers, shared) = (&mut self.warp.registers, self.block.shared.as_slice());
        let mut rows = [[[0; RUN]; WARP / RUN]; WORDS];
        for (run, bases) in registers.row(address.base.low).as_chunks::<RUN>().0.iter().enumerate() {
            let first = aligned(bases[0], address, 4 * WORDS)?;
            if are_apart(bases, 0) {
                let words = words_at::<WORDS>(shared, first)?;
                (0..WORDS).for_each(|word| rows[word][run] = [words[word]; RUN]);
            } else if WORDS == 1 && are_apart(bases, 4) {
                rows[0][run] = words_at(shared, first)?;
            } else {
                for (lane, &base) in bases.iter().enumerate() {
                    let words = words_at::<WORDS>(shared, aligned(base, address, 4 * WORDS)?)?;
                    (0..WORDS).for_each(|word| rows[word][run][lane] = words[word]);
                }
            }
        }
        for (target, row) in targets.iter().zip(&rows) {
            registers.set_row(target.low, mask, bytemuck::cast_ref(row));
        }
        Some(())
    }

    /// It may have stored some of the words before it gives up.
    #[inline(always)]
    pub fn store_unchecked_shared(&mut self, address: Address, mask: Mask, source: Reg) -> Option<()> {
        if self.run.checking || mask != Mask::MAX {
            return None;
        }
        let [bases, words] = [address.base, source].map(|reg| self.warp.registers.row(reg.low).as_chunks::<RUN>().0);
        for (bases, words) in bases.iter().zip(words) {
            let first = aligned(bases[0], address, 4).filter(|_| are_apart(bases, 4))?;
            self.block.shared.get_mut(first..first + 4 * RUN)?.copy_from_slice(bytemuck::bytes_of(words));
        }
        Some(())
    }

    /// Each of the first lanes names a row of 16 bytes.
    #[inline(always)]
    pub fn load_unchecked_matrices(&self, address: Address, count: usize) -> Option<[Row; 4]> {
        if self.run.checking {
            return None;
        }
        let mut rows = [[0; 4]; WARP];
        for (row, &base) in rows.iter_mut().zip(self.warp.registers.row(address.base.low)).take(8 * count) {
            *row = words_at(&self.block.shared, aligned(base, address, 16)?)?;
        }
        Some(bytemuck::cast(rows))
    }
}
