//! CUDA threads as coroutines, and the host functions that they call.

use super::abi::{Block, Exchange, Failure, Note, STACK_BYTES, STACK_STAGGER, Thread, WARP, meeting};
use super::{block::Stop, pages::Pages};
use crate::arch::MAX_BLOCK_THREADS;
use crate::error::{Error, Result, Violation};
use corosensei::stack::{Stack, StackPointer};
use corosensei::{Coroutine, Yielder};
use std::ffi::{CStr, c_char};

/// One stack for each thread of the largest block.
pub struct Stacks(Pages);

struct Slot {
    top: StackPointer,
    bottom: StackPointer,
}

// SAFETY: both ends are aligned and lie in `Stacks`, which outlives its fibers. There is no guard page, as a
// thousand a core would exhaust the kernel's mappings; the host frames are shallow, and a GPU thread's stack is 1 KiB.
unsafe impl Stack for Slot {
    fn base(&self) -> StackPointer {
        self.top
    }

    fn limit(&self) -> StackPointer {
        self.bottom
    }
}

impl Stacks {
    pub fn new() -> Result<Self> {
        Pages::new((MAX_BLOCK_THREADS as usize + 1) * STACK_BYTES).map(Self)
    }

    /// Thread `index`'s stack. Its `Thread` lies just above the top, where `cpu::self()` expects it.
    fn slot(&self, index: usize) -> Slot {
        let slot = (self.0.start() as usize).div_ceil(STACK_BYTES) + index;
        let pointer = |address| StackPointer::new(address).expect("mappings are not at address zero");
        let top = (slot + 1) * STACK_BYTES - (slot % 64 + 1) * STACK_STAGGER;
        Slot { top: pointer(top), bottom: pointer(slot * STACK_BYTES) }
    }
}

pub struct Fiber(Coroutine<(), u32, (), Slot>);

impl Fiber {
    /// # Safety
    /// No other fiber may be using stack `index`, and the stacks and all pointers must outlive this one.
    pub unsafe fn new(
        stacks: &Stacks,
        index: usize,
        block: *mut Block,
        warp: *mut Exchange,
        entry: unsafe extern "C" fn(*const u8),
        params: *const u8,
    ) -> Self {
        let slot = stacks.slot(index);
        let record = slot.top.get() as *mut Thread;
        Self(Coroutine::with_stack(slot, move |yielder: &Yielder<(), u32>, ()| {
            // SAFETY: the stagger leaves room for the record, and the caller vouches for the rest.
            unsafe {
                record.write(Thread { index: index as u32, lane: (index % WARP) as u32, block, warp, yielder });
                entry(params);
            }
        }))
    }

    /// Runs to the thread's next meeting, or to its end.
    #[inline(always)]
    pub fn resume(&mut self) -> Option<u32> {
        self.0.resume(()).as_yield()
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: no frame on a suspended fiber owns anything, and C++ frames cannot be unwound.
        unsafe { self.0.force_reset() }
    }
}

pub unsafe extern "C" fn meet(thread: *mut Thread, meeting: u32) {
    // SAFETY: kernels pass their own record, whose yielder lives as long as the fiber.
    unsafe { (*(*thread).yielder).suspend(meeting) }
}

pub unsafe extern "C" fn note(thread: *mut Thread, note: Note, address: usize, amount: usize, caller: usize) {
    // SAFETY: only kernels built for the checks call this, and one fiber runs at a time.
    unsafe {
        if let Err(violation) = (*(*(*thread).block).checks).note((*thread).index as usize, note, address, amount) {
            stop(thread, violation, caller);
        }
    }
}

pub unsafe extern "C" fn fail(thread: *mut Thread, failure: Failure, what: *const c_char, caller: usize) {
    let kind = match failure {
        Failure::Fault => Error::Fault,
        Failure::Undefined => Error::Undefined,
    };
    // SAFETY: the shim passes its own record and a string literal.
    unsafe {
        let violation = Violation::new(kind, CStr::from_ptr(what).to_string_lossy());
        stop(thread, violation, caller);
    }
}

#[cold]
unsafe fn stop(thread: *mut Thread, violation: Box<Violation>, caller: usize) {
    // SAFETY: the scheduler does not touch the block while a fiber runs.
    unsafe {
        (*(*thread).block).stop = Some(Stop { violation, thread: (*thread).index as usize, caller });
        meet(thread, meeting::FAILED);
    }
}
