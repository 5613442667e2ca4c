//! The layouts and codes that kernels share with the host. `shim/runtime.h` has the other side.

use std::ffi::c_char;

pub const WARP: usize = 32;
/// A power of two, to which stacks are aligned.
pub const STACK_BYTES: usize = 128 * 1024;
/// Stack tops are offset by multiples of this, or they would all compete for the same cache sets.
pub const STACK_STAGGER: usize = 576;

/// What threads wait for one another to do. A barrier's number in the source text lies above the low byte.
pub mod meeting {
    pub const BARRIER: u32 = 0;
    pub const BARRIER_OR: u32 = 1;
    pub const SYNC_WARP: u32 = 2;
    pub const SHUFFLE: u32 = 3;
    pub const BALLOT: u32 = 4;
    pub const MATCH: u32 = 5;
    pub const SUM: u32 = 6;
    pub const MAXIMUM: u32 = 7;
    pub const MMA_F16: u32 = 8;
    pub const MATRICES: u32 = 9;
    pub const MATRICES_TRANSPOSED: u32 = 10;
    pub const EXIT: u32 = 11;

    pub fn name(meeting: u32) -> &'static str {
        match meeting & 0xff {
            BARRIER | BARRIER_OR => "a __syncthreads",
            SYNC_WARP => "a __syncwarp",
            SHUFFLE => "a shuffle",
            BALLOT | MATCH => "a vote",
            SUM | MAXIMUM => "a warp reduction",
            MMA_F16 => "an mma",
            _ => "a matrix load",
        }
    }
}

/// What a thread tells the checks.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(dead_code, reason = "kernels make these")]
pub enum Note {
    Read,
    Write,
    Atomic,
    ReadGlobal,
    ReadConstant,
    ReadShared,
    StartCopy,
    CommitCopies,
    WaitCopies,
    Fence,
    WaitForPreviousKernel,
    Prefetch,
}

#[repr(u32)]
#[expect(dead_code, reason = "kernels make these")]
pub enum Failure {
    Fault,
    Undefined,
}

/// Where the lanes of a warp leave their operands and find their results.
#[repr(C, align(64))]
#[derive(Clone, Default)]
pub struct Exchange {
    pub input: [[u32; WARP]; 6],
    pub output: [[u32; WARP]; 4],
    pub sums: [[f32; 8]; 16],
    pub meetings: [u32; WARP],
}

/// Where a suspended thread, or the scheduler, will go on.
#[repr(C)]
#[derive(Default)]
pub struct Context {
    pub stack: usize,
    pub frame: usize,
    pub resume: usize,
}

/// One flag for each argument of `cpu::mark`.
pub type Marks = [std::sync::atomic::AtomicBool; 1 << 16];

#[repr(C)]
pub struct Block {
    pub index: [u32; 3],
    pub grid: [u32; 3],
    pub threads: u32,
    pub variant: u32,
    pub marks: *const Marks,
    pub params: *const u128,
    pub dynamic_shared: *mut u8,
    pub scheduler: Context,
    pub note: unsafe extern "C" fn(*mut Thread, Note, usize, usize, usize) -> bool,
    pub fail: unsafe extern "C" fn(*mut Thread, Failure, *const c_char, usize),
    // Kernels see nothing from here on.
    pub checks: *mut super::checks::Checks,
    pub stop: Option<super::block::Stop>,
}

#[repr(C)]
pub struct Thread {
    pub context: Context,
    /// Runs when this thread stops: the next live lane, or the scheduler.
    pub next: *const Context,
    pub index: u32,
    pub lane: u32,
    pub block: *mut Block,
    pub warp: *mut Exchange,
}
