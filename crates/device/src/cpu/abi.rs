//! The layouts and codes that kernels share with the host. `shim/runtime.h` has the other side.

use exl3_checker::{Note, warp::Exchange};
use std::ffi::c_char;

/// A power of two, to which stacks are aligned.
pub const STACK_BYTES: usize = 128 * 1024;
/// Stack tops are offset by multiples of this, or they would all compete for the same cache sets.
pub const STACK_STAGGER: usize = 576;

#[repr(u32)]
#[expect(dead_code, reason = "kernels make these")]
pub enum Failure {
    Fault,
    Undefined,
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
