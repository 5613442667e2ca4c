//! Who touched a piece of memory, when, and from which line.

use crate::WARP;

/// The caller's number for a line of source or a host call. Zero is unknown.
pub type Site = u16;

/// From the top: 33 bits of time, the site, five flags, and ten bits of thread.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Stamp(u64);

#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Cell {
    pub write: Stamp,
    pub read: Stamp,
}

impl Stamp {
    pub const NEVER: Self = Self(0);
    pub const LAST_TIME: u64 = (1 << 33) - 2;
    /// A read that other lanes made too, or a write whose value they wrote too.
    pub const WHOLE_WARP: u64 = 1 << 10;
    pub const WHOLE_BLOCK: u64 = 2 << 10;
    /// A write that races with nothing more: another block wrote the same value, or a strong read has seen it.
    pub const EVERYONE: u64 = 3 << 10;
    /// Atomic or volatile.
    pub const STRONG: u64 = 1 << 12;
    /// An asynchronous copy that has not been waited for.
    pub const IN_FLIGHT: u64 = 1 << 13;
    /// The value comes of an unwritten read, whose site this stamp has.
    pub const SUSPECT: u64 = 1 << 14;

    #[inline(always)]
    pub fn new(time: u64, site: Site, thread: usize) -> Self {
        Self(time << 31 | u64::from(site) << 15 | thread as u64)
    }

    #[inline(always)]
    pub fn time(self) -> u64 {
        self.0 >> 31
    }

    pub fn site(self) -> Site {
        (self.0 >> 15) as Site
    }

    #[inline(always)]
    pub fn thread(self) -> usize {
        self.0 as usize % 1024
    }

    #[inline(always)]
    pub fn warp(self) -> usize {
        self.thread() / WARP
    }

    #[inline(always)]
    pub fn flags(self, among: u64) -> u64 {
        self.0 & among
    }

    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline(always)]
    pub fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    /// How widely the access was shared: 0, `WHOLE_WARP`, `WHOLE_BLOCK` or `EVERYONE`.
    #[inline(always)]
    pub fn spread(self) -> u64 {
        self.flags(Self::EVERYONE)
    }

    pub fn spread_to(self, spread: u64) -> Self {
        Self(self.0 & !Self::EVERYONE | spread.max(self.spread()))
    }
}
