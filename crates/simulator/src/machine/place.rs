//! Finds the memory at a warp's addresses, and deals with addresses at which there is none.

use super::block::SHARED_MARGIN;
use super::registers::{Row, any_bits, blend, each, mask_of};
use super::{Addresses, Core, Mask, Mode, Space, Stop, WARP};

/// Below this, an address is a member of a null pointer.
const NULL_BYTES: u64 = 1 << 16;
const LOCAL_MARGIN: u64 = 1024;
/// A place reaches no further than this to either side, so that an offset in it fits a word.
const REACH: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Allocation(usize),
    Shared,
    Local,
    /// Parameters, or a place beside a shared or local variable. No check follows it.
    Untracked,
    /// Outside every allocation, but in global memory.
    Margin,
}

/// Memory that some of a warp's lanes access.
pub(super) struct Place {
    pub owner: Owner,
    pub start: u64,
    len: u64,
    /// Where lane 0 finds `start`, and how much further each next lane does.
    pub host: *mut u8,
    pub stride: usize,
    /// Where `start` is in the owner's record.
    pub tracked_at: usize,
}

/// The lanes of an access that go to one place.
pub(super) struct Group {
    pub place: Place,
    pub lanes: Mask,
    /// The other lanes have the first one's offset.
    pub offsets: Row,
}

impl Group {
    /// Valid for the access's bytes, in every lane.
    #[inline(always)]
    pub fn pointer(&self, lane: usize) -> *mut u8 {
        self.place.host.wrapping_add(self.offsets[lane] as usize + lane * self.place.stride)
    }

    #[inline(always)]
    pub fn address(&self, lane: usize) -> u64 {
        self.place.start + u64::from(self.offsets[lane])
    }
}

impl Core<'_, '_> {
    /// The group of the first lane of `mask`.
    #[inline(always)]
    pub(super) fn locate(&mut self, addresses: &Addresses, mode: Mode, mask: Mask, verb: &str) -> Result<Group, Stop> {
        let (first, low_bits) = (mask.trailing_zeros() as usize % WARP, mode.align - 1);
        let place = match self.place(addresses.of(first), mode) {
            Some(place) if addresses.low[first] & low_bits == 0 => place,
            _ => self.stray(addresses.of(first), mode, first, verb)?,
        };
        let (low, high, last) = (place.start as u32, (place.start >> 32) as u32, place.len as u32 - mode.bytes);
        let offsets = each(|lane| addresses.low[lane].wrapping_sub(low));
        let flaws = each(
            #[inline(always)]
            |lane| {
                let elsewhere = addresses.high[lane].wrapping_sub((addresses.low[lane] < low).into()) ^ high;
                elsewhere | offsets[lane].max(last) ^ last | addresses.low[lane] & low_bits
            },
        );
        if mask == Mask::MAX && any_bits(|lane| flaws[lane]) == 0 {
            return Ok(Group { place, lanes: mask, offsets });
        }
        let mut group =
            Group { place, lanes: mask & mask_of(|lane| flaws[lane] == 0), offsets: [offsets[first]; WARP] };
        blend(&mut group.offsets, group.lanes, &offsets);
        Ok(group)
    }

    #[inline(always)]
    fn place(&mut self, address: u64, mode: Mode) -> Option<Place> {
        let (space, offset, bytes) = (Space::of(address), address as u32, u64::from(mode.bytes));
        let private = |owner, host, len: usize, stride| {
            let place = Place { owner, start: space.window(), len: len as u64, host, stride, tracked_at: 0 };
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
            Space::Local => private(
                Owner::Local,
                self.warp.stacks.local.as_mut_ptr(),
                self.warp.stacks.stride,
                self.warp.stacks.stride,
            ),
            Space::Param => {
                private(Owner::Untracked, self.run.launch.params.as_ptr().cast_mut(), self.run.launch.params.len(), 0)
            }
            Space::Generic | Space::Global => {
                let memory = &mut self.run.device.memory;
                let index = memory.find(address, bytes)?;
                let whole = &memory.allocations[index];
                let start = whole.start.max(address.saturating_sub(REACH));
                let (len, tracked_at) =
                    ((whole.start + whole.len - start).min(2 * REACH), (start - whole.start) as usize);
                Some(Place {
                    owner: Owner::Allocation(index),
                    start,
                    len,
                    host: memory.pointer(start),
                    stride: 0,
                    tracked_at,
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
            _ if mode.space != space && mode.space != Space::Generic => (Owner::Untracked, None),
            Space::Shared => (Owner::Untracked, self.block.shared.get_mut(offset..offset + len as usize)),
            Space::Local | Space::Param => {
                let size = self.warp.stacks.stride.max(self.run.launch.params.len());
                let near = (offset as i32 as i64).unsigned_abs() < size as u64 + LOCAL_MARGIN;
                (Owner::Untracked, near.then(|| &mut self.block.shared[spare..]))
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

/// Whether the program, which started this process, has memory at an address.
fn program_has(address: u64) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", std::os::unix::process::parent_id()));
    let holds = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?).contains(&address))
    };
    maps.map_or(address >= NULL_BYTES, |maps| maps.lines().any(|line| holds(line) == Some(true)))
}
