//! Uploads through a ring of pinned memory, so that they neither wait for the stream nor keep the caller's bytes.

use super::driver::{check, output};
use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUresult, CUstream};

const SLOTS: usize = 4;
const SLOT_BYTES: usize = 4 << 20;

pub struct Staging {
    pinned: *mut u8,
    /// Recorded when a slot is left: once it has passed, the slot's copies are done.
    drained: Vec<CUevent>,
    slot: usize,
    used: usize,
}

impl Staging {
    /// # Safety
    /// One context must be current here, in `upload`, and when this is dropped, by when its stream must be idle.
    pub unsafe fn new() -> Result<Self, CUresult> {
        // SAFETY: a context is current.
        unsafe {
            let pinned = output(|pinned| sys::cuMemHostAlloc(pinned, SLOTS * SLOT_BYTES, 0))?.cast();
            let mut staging = Self { pinned, drained: Vec::new(), slot: 0, used: 0 };
            for _ in 0..SLOTS {
                let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
                staging.drained.push(output(|event| sys::cuEventCreate(event, flags))?);
            }
            Ok(staging)
        }
    }

    /// # Safety
    /// `address` must have room for `bytes`, and `stream` must be the same in every call.
    pub unsafe fn upload(&mut self, stream: CUstream, mut address: u64, bytes: &[u8]) -> Result<(), CUresult> {
        for chunk in bytes.chunks(SLOT_BYTES) {
            // SAFETY: the chunk fits in a part of the slot that no queued copy reads.
            unsafe {
                if self.used + chunk.len() > SLOT_BYTES {
                    check(sys::cuEventRecord(self.drained[self.slot], stream))?;
                    (self.slot, self.used) = ((self.slot + 1) % SLOTS, 0);
                    check(sys::cuEventSynchronize(self.drained[self.slot]))?;
                }
                let staged = self.pinned.add(self.slot * SLOT_BYTES + self.used);
                staged.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                check(sys::cuMemcpyHtoDAsync_v2(address, staged.cast(), chunk.len(), stream))?;
            }
            self.used += chunk.len().next_multiple_of(256);
            address += chunk.len() as u64;
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: these are ours, and nothing queued uses them.
        unsafe {
            for &event in &self.drained {
                sys::cuEventDestroy_v2(event);
            }
            sys::cuMemFreeHost(self.pinned.cast());
        }
    }
}
