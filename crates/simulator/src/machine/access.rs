//! A warp's loads, stores and atomics.

use super::block::SHARED_MARGIN;
use super::registers::{Reg, Row, each, mask_of, vectorized};
use super::{Core, Mask, Stop, WARP, lanes};

/// Below this, an address is a member of a null pointer.
const NULL_BYTES: u64 = 1 << 16;
const LOCAL_MARGIN: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    /// A kernel's parameters.
    Param,
}

impl Space {
    /// The generic address of the space's byte 0. No process has such addresses.
    pub const fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global => 0,
            Self::Shared => 0x00f1 << 48,
            Self::Local => 0x00f2 << 48,
            Self::Param => 0x00f3 << 48,
        }
    }

    #[inline(always)]
    pub fn of(address: u64) -> Self {
        let windows = [Self::Shared, Self::Local, Self::Param];
        windows.into_iter().find(|space| space.window() >> 32 == address >> 32).unwrap_or(Self::Global)
    }
}

#[derive(Clone, Copy)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub struct Mode {
    pub space: Space,
    /// A power of two up to 32, unless a copy is cut short.
    pub bytes: u32,
    pub align: u32,
    /// Atomic or volatile.
    pub strong: bool,
    /// The destination of an asynchronous copy.
    pub in_flight: bool,
}

impl Mode {
    pub fn plain(space: Space, bytes: u32) -> Self {
        Self { space, bytes, align: bytes, strong: false, in_flight: false }
    }
}

/// Generic addresses.
pub type Addresses = [u64; WARP];
/// What each lane loads or stores.
pub type Words = [Row; 8];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Allocation(usize),
    Shared,
    /// Local memory or parameters, which no check follows.
    Private,
    /// Outside every allocation, but in global memory.
    Margin,
}

/// Memory that some of a warp's lanes access.
pub(super) struct Place {
    pub owner: Owner,
    pub start: u64,
    len: u64,
    /// Where lane 0 finds `start`, and how much further each next lane does.
    host: *mut u8,
    stride: usize,
    /// Where `start` is in the owner's record.
    pub tracked_at: usize,
}

impl Place {
    /// Valid for the lanes that `locate` gave with this place.
    #[inline(always)]
    fn pointer(&self, addresses: &Addresses, lane: usize) -> *mut u8 {
        self.host.wrapping_add(addresses[lane].wrapping_sub(self.start) as usize + lane * self.stride)
    }
}

impl Core<'_, '_> {
    #[inline(always)]
    pub fn addresses(&self, address: Address) -> Addresses {
        let (registers, window) = (&self.warp.registers, address.space.window());
        if window == 0 {
            let bases = registers.read::<u64>(address.base);
            each(|lane| bases[lane].wrapping_add(address.offset as u64))
        } else {
            let bases = registers.row(address.base.low);
            each(|lane| window | u64::from(bases[lane].wrapping_add(address.offset as u32)))
        }
    }

    /// A load of under four bytes leaves zeros above them.
    pub fn load(&mut self, addresses: &Addresses, mode: Mode, mut mask: Mask, words: &mut [Row]) -> Result<(), Stop> {
        vectorized(
            #[inline(always)]
            || {
                while mask != 0 {
                    let (place, group) = self.locate(addresses, mode, mask, "reads")?;
                    mask &= !group;
                    // SAFETY: each lane of the group has `mode.bytes` bytes at its pointer.
                    unsafe {
                        match mode.bytes {
                            4 => gather::<1>(&place, addresses, group, words),
                            8 => gather::<2>(&place, addresses, group, words),
                            16 => gather::<4>(&place, addresses, group, words),
                            2 => lanes(group).for_each(|lane| {
                                words[0][lane] = place.pointer(addresses, lane).cast::<u16>().read_unaligned().into();
                            }),
                            bytes => lanes(group).for_each(|lane| {
                                let mut value = [0u32; 8];
                                place.pointer(addresses, lane).copy_to(value.as_mut_ptr().cast(), bytes as usize);
                                words.iter_mut().zip(value).for_each(|(row, word)| row[lane] = word);
                            }),
                        }
                    }
                    if mode.strong {
                        self.note_poll(place.owner);
                    }
                    if self.run.checking {
                        self.check_reads(&place, addresses, mode, group);
                    }
                }
                Ok(())
            },
        )
    }

    pub fn store(&mut self, addresses: &Addresses, mode: Mode, mask: Mask, words: &[Row]) -> Result<(), Stop> {
        self.change(
            addresses,
            mode,
            mask,
            false,
            #[inline(always)]
            |lane, bytes| match bytes.len() {
                1 => bytes[0] = words[0][lane] as u8,
                2 => bytes.copy_from_slice(&(words[0][lane] as u16).to_le_bytes()),
                _ => bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(to, row)| *to = row[lane].to_le_bytes()),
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
        self.change(addresses, mode, mask, true, update)
    }

    #[inline(always)]
    fn change(
        &mut self,
        addresses: &Addresses,
        mode: Mode,
        mut mask: Mask,
        reads: bool,
        mut change: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), Stop> {
        while mask != 0 {
            let (place, group) = self.locate(addresses, mode, mask, if reads { "updates" } else { "writes" })?;
            mask &= !group;
            if Space::of(place.start) == Space::Param {
                return Err(self.unsupported("a store to a kernel's parameter"));
            }
            let global = matches!(place.owner, Owner::Allocation(_) | Owner::Margin);
            if let Some(journal) = self.run.journal.as_mut().filter(|_| global) {
                lanes(group).for_each(|lane| journal.save(&mut self.run.device.memory, addresses[lane]));
            }
            // A bit for each byte that takes a new value.
            let mut changed = [0; WARP];
            for lane in lanes(group) {
                // SAFETY: each lane of the group has this many bytes at its pointer, and nothing else refers to them.
                let bytes =
                    unsafe { std::slice::from_raw_parts_mut(place.pointer(addresses, lane), mode.bytes as usize) };
                if self.run.checking || mode.strong {
                    changed[lane] = differences(bytes, |bytes| change(lane, bytes));
                } else {
                    change(lane, bytes);
                }
            }
            self.run.changes += u64::from(global && (!mode.strong || changed != [0; WARP]));
            if reads {
                self.note_poll(place.owner);
            }
            if self.run.checking {
                self.check_writes(&place, addresses, mode, group, &changed, reads);
            }
        }
        Ok(())
    }

    fn note_poll(&mut self, owner: Owner) {
        self.warp.polled |= owner != Owner::Private;
        if matches!(owner, Owner::Allocation(_) | Owner::Margin) {
            (self.block.yields, self.run.polled_global) = (true, Some(self.at));
        }
    }

    /// The place that the first lane of `mask` accesses, and all its lanes that do.
    #[inline(always)]
    fn locate(&mut self, addresses: &Addresses, mode: Mode, mask: Mask, verb: &str) -> Result<(Place, Mask), Stop> {
        let lane = mask.trailing_zeros() as usize % WARP;
        let (address, bytes, low_bits) = (addresses[lane], u64::from(mode.bytes), u64::from(mode.align - 1));
        let place = match self.place(address, mode) {
            Some(place) if address & low_bits == 0 => place,
            _ => self.stray(address, mode, lane, verb)?,
        };
        // The top bit is set for an address outside the place, and a low one for a misaligned address.
        let (first, last, bad) = (place.start, place.start + place.len - bytes, 1 << 63 | low_bits);
        let flaws = |address: u64| (address.wrapping_sub(first) | last.wrapping_sub(address)) & 1 << 63 | address & bad;
        if addresses.iter().fold(0, |all, &address| all | flaws(address)) == 0 {
            return Ok((place, mask));
        }
        Ok((place, mask & mask_of(|lane| flaws(addresses[lane]) == 0)))
    }

    #[inline(always)]
    fn place(&mut self, address: u64, mode: Mode) -> Option<Place> {
        let (space, offset, bytes) = (Space::of(address), address as u32, u64::from(mode.bytes));
        let private = |host, len: usize, stride| {
            let place =
                Place { owner: Owner::Private, start: space.window(), len: len as u64, host, stride, tracked_at: 0 };
            (u64::from(offset) + bytes <= len as u64).then_some(place)
        };
        match space {
            _ if mode.space != space && mode.space != Space::Generic => None,
            Space::Shared => {
                let layout = &self.program.shared;
                let dynamic = layout.dynamic_start..layout.dynamic_start + self.run.launch.dynamic_shared;
                let array = layout.arrays.iter().find(|array| offset < array.end).unwrap_or(&dynamic);
                let (start, len, tracked_at) =
                    (space.window() + u64::from(array.start), array.len() as u64, array.start as usize);
                let host = self.block.shared.as_mut_ptr().wrapping_add(tracked_at);
                (address >= start && address + bytes <= start + len).then_some(Place {
                    owner: Owner::Shared,
                    start,
                    len,
                    host,
                    stride: 0,
                    tracked_at,
                })
            }
            Space::Local => {
                private(self.warp.stacks.local.as_mut_ptr(), self.warp.stacks.stride, self.warp.stacks.stride)
            }
            Space::Param => private(self.run.launch.params.as_ptr().cast_mut(), self.run.launch.params.len(), 0),
            Space::Generic | Space::Global => {
                let memory = &mut self.run.device.memory;
                let index = memory.find(address, bytes)?;
                let (start, len) = (memory.allocations[index].start, memory.allocations[index].len);
                Some(Place {
                    owner: Owner::Allocation(index),
                    start,
                    len,
                    host: memory.pointer(start),
                    stride: 0,
                    tracked_at: 0,
                })
            }
        }
    }

    /// Reports an address that is misaligned or in no variable. Where a GPU would go on, so does the kernel.
    #[cold]
    fn stray(&mut self, address: u64, mode: Mode, lane: usize, verb: &str) -> Result<Place, Stop> {
        let (space, offset, len) = (Space::of(address), address as u32 as usize, u64::from(mode.bytes));
        let memory = &self.run.device.memory;
        let spare = self.block.shared.len() - SHARED_MARGIN;
        let (owner, host) = match space {
            _ if mode.space != space && mode.space != Space::Generic => (Owner::Private, None),
            Space::Shared => (Owner::Private, self.block.shared.get_mut(offset..offset + len as usize)),
            Space::Local | Space::Param => {
                let size = self.warp.stacks.stride.max(self.run.launch.params.len());
                let near = (offset as i32 as i64).unsigned_abs() < size as u64 + LOCAL_MARGIN;
                (Owner::Private, near.then(|| &mut self.block.shared[spare..]))
            }
            _ if memory.near(address).is_some() => (Owner::Margin, Some(self.run.device.memory.bytes(address, len))),
            _ => (Owner::Margin, None),
        };
        let host = host.map(<[u8]>::as_mut_ptr);
        let device = &self.run.device;
        if space == Space::Global
            && device.reaches_host_memory
            && !device.memory.contains(address)
            && program_has(address)
        {
            return Err(
                self.unsupported("a kernel that uses the host's ordinary memory, which is neither pinned nor managed")
            );
        }
        let aligned = address.is_multiple_of(mode.align.into());
        self.report_fault(lane, |run| {
            let why = if aligned { "out of bounds" } else { "which is misaligned" };
            format!("{verb} {len} bytes at {}, {why}", run.describe_address(address))
        });
        match host {
            Some(host) if aligned => Ok(Place { owner, start: address, len, host, stride: 0, tracked_at: 0 }),
            Some(_) => Err(Stop::MISALIGNED),
            None => Err(Stop::ILLEGAL_ADDRESS),
        }
    }
}

impl super::Run<'_> {
    pub(super) fn describe_address(&self, address: u64) -> String {
        let (offset, layout) = (i64::from(address as i32), &self.launch.program.shared);
        match Space::of(address) {
            Space::Shared => {
                let dynamic = layout.dynamic_start..layout.dynamic_start + self.launch.dynamic_shared;
                let distance =
                    |array: &&std::ops::Range<u32>| offset.abs_diff(offset.clamp(array.start.into(), array.end.into()));
                let array = layout.arrays.iter().chain([&dynamic]).min_by_key(distance).unwrap_or(&dynamic);
                format!("byte {} of a shared array of {} bytes", offset - i64::from(array.start), array.len())
            }
            Space::Local => format!("byte {offset} of its local memory"),
            Space::Param => format!("byte {offset} of the parameters"),
            _ => match self.device.memory.near(address) {
                Some(allocation) => allocation.describe(address),
                None if address < NULL_BYTES => format!("address {address:#x}, through a null pointer"),
                None => format!("address {address:#x}, in no live buffer"),
            },
        }
    }
}

/// # Safety
/// Each lane of `group` must have `4 * WORDS` bytes at its pointer.
#[inline(always)]
unsafe fn gather<const WORDS: usize>(place: &Place, addresses: &Addresses, group: Mask, words: &mut [Row]) {
    let words = &mut words[..WORDS];
    let load = |lane: usize| {
        // SAFETY: the caller's promise.
        let value = unsafe { place.pointer(addresses, lane).cast::<[u32; WORDS]>().read_unaligned() };
        words.iter_mut().zip(value).for_each(|(row, word)| row[lane] = word);
    };
    if group == Mask::MAX { (0..WARP).for_each(load) } else { lanes(group).for_each(load) }
}

/// A bit for each byte that `change` alters.
#[inline(always)]
fn differences(bytes: &mut [u8], change: impl FnOnce(&mut [u8])) -> u32 {
    let mut before = [0; 32];
    match bytes.len() {
        2 => before[..2].copy_from_slice(bytes),
        4 => before[..4].copy_from_slice(bytes),
        len => before[..len].copy_from_slice(bytes),
    }
    change(bytes);
    bytes
        .iter()
        .zip(before)
        .enumerate()
        .fold(0, |bits, (index, (&now, before))| bits | u32::from(now != before) << index)
}

/// Whether the program, which started this process, has memory at an address.
fn program_has(address: u64) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", std::os::unix::process::parent_id()));
    let holds = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?).contains(&address))
    };
    maps.map_or(address >= NULL_BYTES, |maps| maps.lines().any(|line| holds(line) == Some(true)))
}
