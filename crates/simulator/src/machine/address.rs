//! Address spaces, and the addresses of a warp's access.

use super::registers::{Reg, Row, each};
use super::{Core, WARP};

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

/// Each lane's generic address.
pub struct Addresses {
    pub(super) low: Row,
    pub(super) high: Row,
}

impl Addresses {
    #[inline(always)]
    pub fn new(address: impl Fn(usize) -> u64) -> Self {
        let all = each(address);
        Self { low: each(|lane| all[lane] as u32), high: each(|lane| (all[lane] >> 32) as u32) }
    }

    #[inline(always)]
    pub fn of(&self, lane: usize) -> u64 {
        u64::from(self.high[lane]) << 32 | u64::from(self.low[lane])
    }
}

impl Core<'_, '_> {
    #[inline(always)]
    pub fn addresses(&self, Address { space, base, offset }: Address) -> Addresses {
        let (bases, highs) = (self.warp.registers.row(base.low), self.warp.registers.row(base.high));
        let low = each(|lane| bases[lane].wrapping_add(offset as u32));
        let high = match space.window() {
            0 => each(|lane| {
                highs[lane].wrapping_add((offset >> 32) as u32).wrapping_add((low[lane] < offset as u32).into())
            }),
            window => [(window >> 32) as u32; WARP],
        };
        let addresses = Addresses { low, high };
        if self.run.device.memory.mirrors.is_empty() { addresses } else { self.mirrored(&addresses) }
    }

    #[cold]
    fn mirrored(&self, addresses: &Addresses) -> Addresses {
        Addresses::new(|lane| self.run.device.memory.mirrored(addresses.of(lane)))
    }
}
