//! A warp's loads, stores and atomics.

use super::place::{Group, Owner};
use super::registers::{Reg, Row, blend, each, vectorized};
use super::{Address, Addresses, Core, Mask, Mode, Space, Stop, WARP, lanes};

/// What each lane loads or stores.
pub type Words = [Row; 8];

impl Core<'_, '_> {
    /// The commonest load: of whole words, straight into their rows. It must be inlined into vectorised code.
    #[inline(always)]
    pub fn load_words<const WORDS: usize>(
        &mut self,
        address: Address,
        mode: Mode,
        mut mask: Mask,
        targets: [Reg; WORDS],
    ) -> Result<(), Stop> {
        let (addresses, mode) = (self.addresses(address), Mode { bytes: 4 * WORDS as u32, ..mode });
        while mask != 0 {
            let group = self.locate(&addresses, mode, mask, "reads")?;
            mask &= !group.lanes;
            for (index, target) in targets.iter().enumerate() {
                // SAFETY: each lane has `WORDS` words at its pointer.
                let words = unsafe { gather::<u32>(&group, index) };
                self.warp.registers.set_row(target.low, group.lanes, &words);
            }
            self.after_load(&group, mode);
        }
        Ok(())
    }

    /// A load of under four bytes leaves zeros above them.
    pub fn load(&mut self, addresses: &Addresses, mode: Mode, mut mask: Mask, words: &mut [Row]) -> Result<(), Stop> {
        vectorized(
            #[inline(always)]
            || {
                while mask != 0 {
                    let group = self.locate(addresses, mode, mask, "reads")?;
                    mask &= !group.lanes;
                    for (index, row) in words.iter_mut().enumerate().take(mode.bytes.div_ceil(4) as usize) {
                        // SAFETY: each lane has `mode.bytes` bytes at its pointer.
                        let values = unsafe {
                            match mode.bytes as usize - 4 * index {
                                1 => gather::<u8>(&group, index),
                                2 => gather::<u16>(&group, index),
                                3 => each(|lane| {
                                    (0..3).fold(0, |word, at| {
                                        word | u32::from(*group.pointer(lane).add(4 * index + at)) << (8 * at)
                                    })
                                }),
                                _ => gather::<u32>(&group, index),
                            }
                        };
                        blend(row, group.lanes, &values);
                    }
                    self.after_load(&group, mode);
                }
                Ok(())
            },
        )
    }

    #[inline(always)]
    fn after_load(&mut self, group: &Group, mode: Mode) {
        if mode.strong {
            self.note_poll(group.place.owner);
        }
        if self.run.checking {
            self.check_reads(group, mode);
        }
    }

    pub fn store(&mut self, addresses: &Addresses, mode: Mode, mask: Mask, words: &[Row]) -> Result<(), Stop> {
        vectorized(
            #[inline(always)]
            || {
                self.change(
                    addresses,
                    mode,
                    mask,
                    false,
                    #[inline(always)]
                    |group, changed| {
                        for (index, row) in words.iter().enumerate().take(mode.bytes.div_ceil(4) as usize) {
                            // SAFETY: each lane has `mode.bytes` bytes at its pointer, which is a power of two.
                            let old = unsafe {
                                match mode.bytes {
                                    1 => scatter(group, index, row, |word| word as u8),
                                    2 => scatter(group, index, row, |word| word as u16),
                                    _ => scatter(group, index, row, |word| word),
                                }
                            };
                            *changed =
                                each(|lane| changed[lane] | differing_bytes(old[lane] ^ row[lane]) << (4 * index));
                        }
                    },
                )
            },
        )
    }

    /// An atomic: `update` is given each lane's bytes in turn.
    pub fn update(
        &mut self,
        addresses: &Addresses,
        mode: Mode,
        mask: Mask,
        update: &mut dyn FnMut(usize, &mut [u8]),
    ) -> Result<(), Stop> {
        self.change(addresses, mode, mask, true, |group, changed| {
            for lane in lanes(group.lanes) {
                // SAFETY: each lane has this many bytes at its pointer, and nothing else refers to them.
                let bytes = unsafe { std::slice::from_raw_parts_mut(group.pointer(lane), mode.bytes as usize) };
                let mut before = [0; 32];
                before[..bytes.len()].copy_from_slice(bytes);
                update(lane, bytes);
                changed[lane] = (before[..bytes.len()] != *bytes).into();
            }
        })
    }

    /// `change` sets a bit for each of a lane's bytes that takes a new value.
    #[inline(always)]
    fn change(
        &mut self,
        addresses: &Addresses,
        mode: Mode,
        mut mask: Mask,
        reads: bool,
        mut change: impl FnMut(&Group, &mut Row),
    ) -> Result<(), Stop> {
        while mask != 0 {
            let group = self.locate(addresses, mode, mask, if reads { "updates" } else { "writes" })?;
            mask &= !group.lanes;
            if Space::of(group.place.start) == Space::Param {
                return Err(self.unsupported("a store to a kernel's parameter"));
            }
            let global = matches!(group.place.owner, Owner::Allocation(_) | Owner::Margin);
            if let Some(journal) = self.run.journal.as_mut().filter(|_| global) {
                lanes(group.lanes).for_each(|lane| journal.save(&mut self.run.device.memory, group.address(lane)));
            }
            let mut changed = [0; WARP];
            change(&group, &mut changed);
            self.run.changes += u64::from(global && (!reads || changed != [0; WARP]));
            if reads {
                self.note_poll(group.place.owner);
            }
            if self.run.checking {
                self.check_writes(&group, mode, &changed, reads);
            }
        }
        Ok(())
    }

    fn note_poll(&mut self, owner: Owner) {
        self.warp.polled |= !matches!(owner, Owner::Local | Owner::Untracked);
        if matches!(owner, Owner::Allocation(_) | Owner::Margin) {
            (self.block.yields, self.run.polled_global) = (true, Some(self.at));
        }
    }
}

/// # Safety
/// Every lane must have a `T` at this word of its pointer.
#[inline(always)]
unsafe fn gather<T: Into<u32>>(group: &Group, word: usize) -> Row {
    // SAFETY: the caller's promise.
    let read = |pointer: *mut u8| unsafe { pointer.add(4 * word).cast::<T>().read_unaligned().into() };
    match group.place.stride {
        0 => each(|lane| read(group.place.host.wrapping_add(group.offsets[lane] as usize))),
        _ => each(|lane| read(group.pointer(lane))),
    }
}

/// Returns what each lane wrote over.
///
/// # Safety
/// As for `gather`.
#[inline(always)]
unsafe fn scatter<T: Into<u32>>(group: &Group, word: usize, values: &Row, narrow: impl Fn(u32) -> T) -> Row {
    let mut old = *values;
    for lane in lanes(group.lanes) {
        // SAFETY: the caller's promise.
        unsafe {
            let pointer = group.pointer(lane).add(4 * word).cast::<T>();
            old[lane] = pointer.read_unaligned().into();
            pointer.write_unaligned(narrow(values[lane]));
        }
    }
    old
}

/// A bit for each byte that is not zero.
#[inline(always)]
fn differing_bytes(word: u32) -> u32 {
    let bit = |index: u32| u32::from(word >> (8 * index) & 0xff != 0) << index;
    bit(0) | bit(1) | bit(2) | bit(3)
}
