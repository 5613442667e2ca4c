//! The stacks of CUDA threads, and the host functions that the threads call. `shim/switch.h` switches between them.

use super::abi::{Block, Context, Failure, STACK_BYTES, STACK_STAGGER, Thread};
use super::{block::Stop, pages::Pages};
use crate::Result;
use crate::arch::MAX_BLOCK_THREADS;
use exl3_checker::{Finding, Kind, Note, WARP, warp::Exchange};
use std::ffi::{CStr, c_char};

/// What a call would have pushed, which a function's first instruction expects to find.
const RETURN_ADDRESS_BYTES: usize = if cfg!(target_arch = "x86_64") { 8 } else { 0 };

/// One stack for each thread of the largest block. There are no guard pages, as a thousand for each core would
/// exhaust the kernel's mappings; a GPU gives a thread 1 KiB, and these are near a hundred times that.
pub struct Stacks(Pages);

impl Stacks {
    pub fn new() -> Result<Self> {
        Pages::new((MAX_BLOCK_THREADS as usize + 1) * STACK_BYTES).map(Self)
    }

    /// A thread's record lies just above its stack, where `cpu::self()` expects it.
    #[inline(always)]
    pub fn thread(&self, index: usize) -> *mut Thread {
        let slot = (self.0.start() as usize).div_ceil(STACK_BYTES) + index;
        ((slot + 1) * STACK_BYTES - (slot % 64 + 1) * STACK_STAGGER) as *mut Thread
    }

    /// Makes thread `index` start at `entry` when it is first switched to. Whatever it ran before is abandoned,
    /// which is harmless since a suspended thread has no host frames.
    pub fn start(&mut self, index: usize, entry: usize, block: *mut Block, warp: *mut Exchange) {
        assert!(index < MAX_BLOCK_THREADS as usize);
        let thread = self.thread(index);
        let context = Context { stack: thread as usize - RETURN_ADDRESS_BYTES, frame: 0, resume: entry };
        let (index, lane) = (index as u32, (index % WARP) as u32);
        // SAFETY: the stagger leaves room for the record within the pages.
        unsafe { thread.write(Thread { context, next: std::ptr::null(), index, lane, block, warp }) }
    }
}

/// Returns whether the thread may go on.
pub unsafe extern "C" fn note(thread: *mut Thread, note: Note, address: usize, amount: usize, caller: usize) -> bool {
    // SAFETY: only kernels built for the checks call this, with their own record, and one thread runs at a time.
    unsafe {
        let (block, thread) = ((*thread).block, (*thread).index as usize);
        let Err(finding) = (*(*block).checks).note(thread, note, address, amount) else { return true };
        (*block).stop = Some(Stop { finding, thread, caller });
        false
    }
}

pub unsafe extern "C" fn fail(thread: *mut Thread, failure: Failure, what: *const c_char, caller: usize) {
    let kind = match failure {
        Failure::Fault => Kind::Fault,
        Failure::Undefined => Kind::Undefined,
    };
    // SAFETY: the shim passes its own record and a string literal.
    unsafe {
        let finding = Finding::new(kind, CStr::from_ptr(what).to_string_lossy());
        (*(*thread).block).stop = Some(Stop { finding, thread: (*thread).index as usize, caller });
    }
}
