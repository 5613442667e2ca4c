//! Device memory: one range of the program's addresses, whose bytes live in this process.
//!
//! Its last part holds pinned and managed memory, and is mapped in the program too. Allocations lie far apart, and
//! addresses are not used again soon, so that an overrun or a stale pointer reaches nothing else.

use exl3_checker::concurrent::Tracked;
use std::os::fd::RawFd;
use std::{io, ops::Range, ptr, sync::LazyLock};

pub const DEVICE_BYTES: u64 = 256 << 30;
pub const HOST_VISIBLE_BYTES: u64 = 64 << 30;
/// A GPU maps memory in large pages, so an access this near an allocation does not stop the kernel.
const MARGIN: u64 = 512 << 10;

/// The host's page, in bytes.
// SAFETY: it only reads a setting.
pub static PAGE: LazyLock<u64> = LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Device,
    /// A `__device__` or `__constant__` variable, or the simulator's own. It starts as zeros.
    Variable,
    Pinned,
    Managed,
}

impl Kind {
    pub fn is_host_visible(self) -> bool {
        matches!(self, Self::Pinned | Self::Managed)
    }
}

pub struct Allocation {
    pub start: u64,
    pub len: u64,
    pub kind: Kind,
    pub tracked: Option<Tracked>,
}

impl Allocation {
    #[inline(always)]
    fn holds(&self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.len && bytes <= self.len - offset
    }

    pub fn offsets(&self, address: u64, bytes: u64) -> Range<usize> {
        (address - self.start) as usize..(address - self.start + bytes) as usize
    }

    pub fn describe(&self, address: u64) -> String {
        format!("byte {} of a buffer of {} bytes", address.wrapping_sub(self.start) as i64, self.len)
    }
}

/// Where kernels find some of the program's own memory.
#[derive(Clone)]
pub struct Mirror {
    pub original: Range<u64>,
    pub copy: u64,
}

pub struct Memory {
    base: u64,
    host: *mut u8,
    /// Sorted by address.
    pub allocations: Vec<Allocation>,
    pub mirrors: Vec<Mirror>,
    /// The allocation last found in each MiB, modulo the table's size.
    hints: [usize; 256],
    /// Where the search for room starts, in each part.
    cursors: [u64; 2],
    pub used: u64,
    tracking: bool,
}

impl Memory {
    /// `base` is where the program reserved the range, and `file` backs the host-visible part.
    pub fn new(base: u64, file: RawFd, tracking: bool) -> io::Result<Self> {
        let map = |at: *mut u8, len: u64, flags, file| {
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_NORESERVE);
            // SAFETY: the only fixed mapping lies inside the first, which nothing uses yet.
            let start = unsafe { libc::mmap(at.cast(), len as usize, access, flags, file, 0) };
            if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start.cast::<u8>()) }
        };
        let host = map(ptr::null_mut(), DEVICE_BYTES + HOST_VISIBLE_BYTES, libc::MAP_PRIVATE | libc::MAP_ANON, -1)?;
        map(host.wrapping_add(DEVICE_BYTES as usize), HOST_VISIBLE_BYTES, libc::MAP_SHARED | libc::MAP_FIXED, file)?;
        Ok(Self {
            base,
            host,
            allocations: Vec::new(),
            mirrors: Vec::new(),
            hints: [0; 256],
            cursors: [0; 2],
            used: 0,
            tracking,
        })
    }

    pub fn allocate(&mut self, len: u64, kind: Kind) -> Option<u64> {
        let part = usize::from(kind.is_host_visible());
        let ends = [0, DEVICE_BYTES, DEVICE_BYTES + HOST_VISIBLE_BYTES].map(|offset| self.base + offset);
        let footprint = |len: u64| len.min(DEVICE_BYTES).next_multiple_of(MARGIN) + 2 * MARGIN;
        let first_gap = |mut from: u64| {
            for next in &self.allocations[self.allocations.partition_point(|other| other.start < from)..] {
                if from + footprint(len) <= next.start - MARGIN {
                    break;
                }
                from = next.start - MARGIN + footprint(next.len);
            }
            (from + footprint(len) <= ends[part + 1]).then_some(from)
        };
        let gap = first_gap(self.cursors[part].max(ends[part])).or_else(|| first_gap(ends[part]))?;
        let tracked = self.tracking.then(|| Tracked::new(len as usize, kind != Kind::Device)).transpose().ok()?;
        let start = gap + MARGIN;
        let index = self.allocations.partition_point(|other| other.start < start);
        self.allocations.insert(index, Allocation { start, len, kind, tracked });
        self.cursors[part] = gap + footprint(len);
        self.used += len;
        Some(start)
    }

    pub fn starting_at(&self, start: u64) -> Option<usize> {
        self.allocations.binary_search_by_key(&start, |allocation| allocation.start).ok()
    }

    pub fn free(&mut self, index: usize) {
        let Allocation { start, len, kind, .. } = self.allocations.remove(index);
        self.used -= len;
        let advice = if kind.is_host_visible() { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        let footprint = len.next_multiple_of(MARGIN) + 2 * MARGIN;
        // SAFETY: these pages were the allocation's alone. They read as zeros afterwards.
        unsafe { libc::madvise(self.pointer(start - MARGIN).cast(), footprint as usize, advice) };
    }

    /// The index of the allocation that holds all of a range.
    #[inline(always)]
    pub fn find(&mut self, address: u64, bytes: u64) -> Option<usize> {
        let hint = &mut self.hints[(address >> 20 ^ address >> 28) as usize % 256];
        if !self.allocations.get(*hint).is_some_and(|allocation| allocation.holds(address, bytes)) {
            *hint = self.allocations.partition_point(|allocation| allocation.start <= address).checked_sub(1)?;
            return self.allocations[*hint].holds(address, bytes).then_some(*hint);
        }
        Some(*hint)
    }

    /// The allocation in whose margins an address lies.
    pub fn near(&self, address: u64) -> Option<&Allocation> {
        let after = self.allocations.partition_point(|allocation| allocation.start - MARGIN <= address);
        self.allocations[..after].last().filter(|allocation| address < allocation.start + allocation.len + MARGIN - 64)
    }

    pub fn mirrored(&self, address: u64) -> u64 {
        let mirror = self.mirrors.iter().find(|mirror| mirror.original.contains(&address));
        mirror.map_or(address, |mirror| address - mirror.original.start + mirror.copy)
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < DEVICE_BYTES + HOST_VISIBLE_BYTES
    }

    /// Valid for any address that the range `contains`.
    #[inline(always)]
    pub fn pointer(&self, address: u64) -> *mut u8 {
        self.host.wrapping_add(address.wrapping_sub(self.base) as usize)
    }

    pub fn bytes(&mut self, address: u64, len: u64) -> &mut [u8] {
        assert!(self.contains(address) && len <= self.base + DEVICE_BYTES + HOST_VISIBLE_BYTES - address);
        // SAFETY: the whole range is mapped, and `self` stays borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(address), len as usize) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our own mapping.
        unsafe { libc::munmap(self.host.cast(), (DEVICE_BYTES + HOST_VISIBLE_BYTES) as usize) };
    }
}
