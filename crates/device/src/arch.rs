//! What each GPU architecture allows one block, from the CUDA programming guide's table of compute capabilities.

use crate::Resources;

pub(crate) const MAX_BLOCK_THREADS: u32 = 1024;
pub(crate) const MAX_STATIC_SHARED_BYTES: usize = 48 * 1024;
/// The least that any supported card gives a block.
pub(crate) const PORTABLE_SHARED_BYTES: usize = 99 * 1024;
const BLOCK_REGISTERS: usize = 65536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub arch: u32,
    /// Static and dynamic shared memory of one block together.
    pub max_shared_bytes: usize,
}

pub const ARCHES: [Limits; 8] = [
    Limits { arch: 80, max_shared_bytes: 163 * 1024 },
    Limits { arch: 86, max_shared_bytes: PORTABLE_SHARED_BYTES },
    Limits { arch: 89, max_shared_bytes: PORTABLE_SHARED_BYTES },
    Limits { arch: 90, max_shared_bytes: 227 * 1024 },
    Limits { arch: 100, max_shared_bytes: 227 * 1024 },
    Limits { arch: 110, max_shared_bytes: 227 * 1024 },
    Limits { arch: 120, max_shared_bytes: PORTABLE_SHARED_BYTES },
    Limits { arch: 121, max_shared_bytes: PORTABLE_SHARED_BYTES },
];

impl Limits {
    pub fn of(arch: u32) -> Option<Self> {
        ARCHES.into_iter().find(|limits| limits.arch == arch)
    }

    /// Why a block of `threads` with `dynamic_shared_bytes` could not be launched, if it could not.
    pub fn exceeded_by(&self, kernel: &Resources, threads: u32, dynamic_shared_bytes: u32) -> Option<String> {
        let shared = kernel.static_shared_bytes + dynamic_shared_bytes as usize;
        // Registers are handed out eight a thread at a time, and evenly to the four schedulers.
        let registers = kernel.registers.next_multiple_of(8) * (threads as usize).next_multiple_of(128);
        if shared > self.max_shared_bytes {
            Some(format!("{shared} bytes of shared memory, where sm_{} has {}", self.arch, self.max_shared_bytes))
        } else if registers > BLOCK_REGISTERS {
            Some(format!("{registers} registers for {threads} threads, where sm_{} has {BLOCK_REGISTERS}", self.arch))
        } else {
            None
        }
    }
}
