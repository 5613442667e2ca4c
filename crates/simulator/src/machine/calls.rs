//! Calls of device functions, and each thread's local memory.

use super::registers::Reg;
use super::{Call, Callee, Core, Mask, Step, Stop, WARP, lanes};
use std::ops::Range;

/// The most local memory that a GPU gives a thread.
const MAX_LOCAL_BYTES: usize = 512 << 10;

#[derive(Default, Hash)]
pub struct Stacks {
    /// `stride` bytes for each lane.
    pub local: Vec<u8>,
    pub stride: usize,
    /// For each of those bytes, whether a checked store has reached it.
    pub written: Vec<bool>,
    frames: [Vec<Frame>; WARP],
}

#[derive(Hash)]
struct Frame {
    routine: usize,
    call: u32,
    /// The routine's registers, if this call is inside another of it.
    saved: Vec<u32>,
}

impl Stacks {
    pub fn reset(&mut self, frame: u32) {
        self.stride = frame as usize;
        self.local.clear();
        self.local.resize(WARP * self.stride, 0);
        self.written.clear();
        self.written.resize(WARP * self.stride, false);
        self.frames.iter_mut().for_each(Vec::clear);
    }

    pub fn grow(&mut self, stride: usize) {
        fn widen<T: Copy + Default>(all: &[T], old: usize, new: usize) -> Vec<T> {
            let mut wider = vec![T::default(); WARP * new];
            (0..WARP).for_each(|lane| wider[lane * new..][..old].copy_from_slice(&all[lane * old..][..old]));
            wider
        }
        if stride > self.stride {
            self.local = widen(&self.local, self.stride, stride);
            self.written = widen(&self.written, self.stride, stride);
            self.stride = stride;
        }
    }

    pub fn written_of(&mut self, lane: usize) -> &mut [bool] {
        &mut self.written[lane * self.stride..][..self.stride]
    }

    pub fn of(&mut self, lane: usize) -> &mut [u8] {
        &mut self.local[lane * self.stride..][..self.stride]
    }

    /// Copies each variable in one frame to its like in another.
    fn pass(&mut self, lane: usize, (from, sources): (u32, &[Range<u32>]), (to, targets): (u32, &[Range<u32>])) {
        for (source, target) in sources.iter().zip(targets) {
            let start = (from + source.start) as usize;
            self.of(lane).copy_within(start..start + source.len().min(target.len()), (to + target.start) as usize);
            self.written_of(lane)[(to + target.start) as usize..][..target.len()].fill(true);
        }
    }
}

impl Core<'_, '_> {
    pub(super) fn call(&mut self, call: &Call, mask: Mask) -> Result<(), Stop> {
        for lane in lanes(mask) {
            let index = match call.callee {
                Callee::Routine(index) => index,
                Callee::Pointer(pointer) => match self.warp.registers.get(pointer, lane) {
                    0 => return Err(self.fault(lane, "calls a null pointer", Stop::ILLEGAL_ADDRESS)),
                    pointer => *(self.program.pointers.get(&pointer))
                        .ok_or_else(|| self.unsupported("a call through a pointer to no function of this module"))?,
                },
                Callee::Printf => {
                    self.printf(call, lane)?;
                    continue;
                }
                Callee::AssertFail => return Err(self.assertion_failed(call, lane)?),
            };
            let routine = &self.program.routines[index];
            let caller = self.warp.registers.row(Reg::FRAME.low)[lane];
            let own = caller + call.frame;
            if (own + routine.frame) as usize > MAX_LOCAL_BYTES {
                return Err(self.fault(lane, "overflows its stack", Stop::ILLEGAL_ADDRESS));
            }
            let warp = &mut *self.warp;
            warp.stacks.grow((own + routine.frame) as usize);
            warp.stacks.pass(lane, (caller, &call.arguments), (own, &routine.params));
            let recursive = warp.stacks.frames[lane].iter().any(|frame| frame.routine == index);
            let rows = if recursive { routine.rows.clone() } else { 0..0 };
            let saved = rows.map(|row| warp.registers.row(row as u32)[lane]).collect();
            warp.stacks.frames[lane].push(Frame { routine: index, call: self.at, saved });
            warp.registers.row_mut(Reg::FRAME.low)[lane] = own;
            warp.next[lane] = routine.entry;
        }
        Ok(())
    }

    pub(super) fn return_to_callers(&mut self, mask: Mask) {
        let warp = &mut *self.warp;
        for lane in lanes(mask) {
            let frame = warp.stacks.frames[lane].pop().expect("only a call enters a device function");
            let Step::Call(call) = &self.program.ops[frame.call as usize].step else { unreachable!() };
            let routine = &self.program.routines[frame.routine];
            for (row, value) in routine.rows.clone().zip(frame.saved) {
                warp.registers.row_mut(row as u32)[lane] = value;
            }
            let own = warp.registers.row(Reg::FRAME.low)[lane];
            warp.stacks.pass(lane, (own, &routine.results), (own - call.frame, &call.results));
            warp.registers.row_mut(Reg::FRAME.low)[lane] = own - call.frame;
            warp.next[lane] = frame.call + 1;
        }
    }

    /// A variable of the running routine.
    pub(super) fn in_frame(&mut self, variable: &Range<u32>, lane: usize) -> &mut [u8] {
        let frame = self.warp.registers.row(Reg::FRAME.low)[lane];
        let bytes = (frame + variable.start) as usize..(frame + variable.end) as usize;
        self.warp.stacks.written_of(lane)[bytes.clone()].fill(true);
        &mut self.warp.stacks.of(lane)[bytes]
    }
}
