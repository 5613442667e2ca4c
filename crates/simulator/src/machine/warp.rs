//! Runs one warp until all its lanes have ended or must wait.
//!
//! Each lane has its own place in the program. Those that are furthest behind run together, which brings the lanes of a
//! branch back together where it ends.

use super::registers::{Reg, Registers, Row, blend, each, mask_of, vectorized};
use super::{Initial, Mask, Op, Program, Run, Step, Stop, WARP, block::Block, calls::Stacks, coordinates, lanes};
use crate::report::Kind;
use std::{collections::VecDeque, ops::Range};

/// Turns of a polling loop before its lanes make way. Enough for every lane to win a compare-and-swap.
const MAX_POLLS: u32 = 40;
/// The same for any loop, since one may wait on plain loads.
const MAX_LOOPS: u64 = 1 << 16;

#[derive(Default, Hash)]
pub struct Warp {
    pub index: usize,
    pub registers: Registers,
    /// Each lane's next operation.
    pub(super) next: Row,
    pub(super) live: Mask,
    /// At a meeting, for other lanes.
    pub(super) waiting: Mask,
    /// In a polling loop, until the warp's next turn.
    pub(super) resting: Mask,
    /// The barrier at which the whole warp waits.
    pub(super) barrier: Option<usize>,
    /// Whether this turn of a loop has read what another thread may change.
    pub(super) polled: bool,
    polls: u32,
    pub(super) stacks: Stacks,
    pub(super) copies: Vec<Copies>,
}

/// One thread's asynchronous copies.
#[derive(Clone, Default, Hash)]
pub(super) struct Copies {
    pub committed: u64,
    /// Group and destination, oldest first.
    pub in_flight: VecDeque<(u64, Range<usize>)>,
}

impl Warp {
    pub(super) fn start(&mut self, run: &Run, block: u64, index: usize) {
        let (launch, program) = (run.launch, &run.launch.program);
        let (mut registers, mut stacks) = (std::mem::take(&mut self.registers), std::mem::take(&mut self.stacks));
        registers.reset(program.rows);
        stacks.reset(program.routines[0].frame);
        if let Some(poison) = run.poison {
            poison.fill_local(&mut stacks);
        }
        for &(row, initial) in &program.initial {
            let uniform = |value| [value; WARP];
            *registers.row_mut(row) = match initial {
                Initial::Constant(value) => uniform(value),
                Initial::Thread(axis) => {
                    let stride: u32 = launch.block[..axis].iter().product();
                    each(|lane| (index * WARP + lane) as u32 / stride % launch.block[axis])
                }
                Initial::BlockSize(axis) => uniform(launch.block[axis]),
                Initial::Block(axis) => uniform(coordinates(block, launch.grid)[axis]),
                Initial::GridSize(axis) => uniform(launch.grid[axis]),
                Initial::Lane => each(|lane| lane as u32),
                Initial::Lanes(wanted) => each(|own| mask_of(|lane| wanted[(lane.cmp(&own) as i8 + 1) as usize])),
                Initial::Warp => uniform(index as u32),
                Initial::Multiprocessor => uniform((block % run.device.gpu.multiprocessors) as u32),
                Initial::DynamicSharedStart => uniform(program.shared.dynamic_start),
                Initial::DynamicSharedBytes => uniform(launch.dynamic_shared),
                Initial::Workspace(shift) => uniform((run.workspace >> shift) as u32),
            };
        }
        let live = Mask::MAX >> (WARP - (launch.threads() - index * WARP).min(WARP));
        *self = Self { index, registers, stacks, live, next: [program.routines[0].entry; WARP], ..Self::default() };
    }

    #[inline(always)]
    pub(super) fn go_to(&mut self, mask: Mask, op: u32) {
        blend(&mut self.next, mask, &[op; WARP]);
    }

    /// The earliest operation of any `ready` lane, its lanes, and the earliest of the others.
    #[inline(always)]
    fn furthest_behind(&self, ready: Mask) -> (u32, Mask, u32) {
        let first = self.earliest(ready);
        let mask = ready & mask_of(|lane| self.next[lane] == first);
        (first, mask, if mask == ready { u32::MAX } else { self.earliest(ready & !mask) })
    }

    #[inline(always)]
    fn earliest(&self, mask: Mask) -> u32 {
        let mut next = [u32::MAX; WARP];
        blend(&mut next, mask, &self.next);
        next.into_iter().fold(u32::MAX, u32::min)
    }
}

/// All that a running warp can touch.
pub struct Core<'a, 'run> {
    pub run: &'a mut Run<'run>,
    pub(super) block: &'a mut Block,
    pub warp: &'a mut Warp,
    pub(super) program: &'a Program,
    /// The operation that is running.
    pub(super) at: u32,
}

impl<'a> Core<'a, '_> {
    pub(super) fn take_turn(&mut self) -> Result<(), Stop> {
        self.warp.resting = 0;
        vectorized(
            #[inline(always)]
            || {
                loop {
                    let ready = self.warp.live & !self.warp.waiting & !self.warp.resting;
                    if ready == 0 || self.warp.barrier.is_some() {
                        return Ok(());
                    }
                    let (first, mask, limit) = self.warp.furthest_behind(ready);
                    self.run_together(first, mask, limit)?;
                }
            },
        )
    }

    /// Runs the lanes of `mask` until they part, wait, or come to `limit`, where others are.
    #[inline(always)]
    fn run_together(&mut self, mut at: u32, mask: Mask, limit: u32) -> Result<(), Stop> {
        let ops = self.program.ops.as_slice();
        while at < limit {
            let op = &ops[at as usize];
            let active = match op.guard {
                None => mask,
                Some((row, flip)) => {
                    let row = self.warp.registers.row(row);
                    mask & (mask_of(|lane| row[lane] != 0) ^ flip)
                }
            };
            self.at = at;
            at += 1;
            match &op.step {
                _ if active == 0 => {}
                Step::Compute(compute) => compute(&mut self.warp.registers, active),
                Step::Effect(effect) => effect(self, active)?,
                Step::Aligned(effect) if active == Mask::MAX => self.perform_aligned(effect)?,
                Step::Exchange(exchange) if self.exchange_at_once(exchange, active) => {}
                Step::Barrier(barrier) if active == self.warp.live && barrier.reduction.is_none() => {
                    self.warp.go_to(mask, at);
                    return self.arrive(barrier, active.trailing_zeros() as usize, true);
                }
                &Step::Branch(target) => {
                    let rests = target < at && self.must_rest()?;
                    if active == mask && !rests {
                        at = target;
                        continue;
                    }
                    self.warp.resting |= if rests { active } else { 0 };
                    self.warp.go_to(mask, at);
                    self.warp.go_to(active, target);
                    return Ok(());
                }
                step => {
                    self.warp.go_to(mask, at);
                    return self.leave_group(step, active);
                }
            }
        }
        self.warp.go_to(mask, at);
        Ok(())
    }

    #[inline(never)]
    fn leave_group(&mut self, step: &Step, active: Mask) -> Result<(), Stop> {
        match step {
            Step::Table(index, targets) => lanes(active).try_for_each(|lane| {
                let target = targets.get(self.warp.registers.row(index.low)[lane] as usize);
                self.warp.next[lane] = *target.ok_or_else(|| self.fault(lane, "jumps outside a table", Stop::TRAP))?;
                Ok(())
            }),
            Step::Call(call) => self.call(call, active),
            Step::Return => {
                self.return_to_callers(active);
                Ok(())
            }
            Step::Exit => {
                self.warp.live &= !active;
                self.hold_meetings()
            }
            _ => {
                self.warp.go_to(active, self.at);
                self.warp.waiting |= active;
                self.hold_meetings()
            }
        }
    }

    /// At a backward branch.
    #[inline(always)]
    fn must_rest(&mut self) -> Result<bool, Stop> {
        self.run.loops += 1;
        self.warp.polls += u32::from(std::mem::take(&mut self.warp.polled));
        if self.warp.polls < MAX_POLLS && !self.run.loops.is_multiple_of(MAX_LOOPS) {
            return Ok(false);
        }
        self.block.yields |= self.warp.polls < MAX_POLLS;
        self.warp.polls = 0;
        if self.run.loops > self.run.max_loops { Err(Stop::TIMEOUT) } else { Ok(true) }
    }

    pub(super) fn op(&self) -> &'a Op {
        &self.program.ops[self.at as usize]
    }

    pub(super) fn thread(&self, lane: usize) -> usize {
        self.warp.index * WARP + lane
    }

    /// Reports a fault after which a GPU would go on.
    #[cold]
    pub(super) fn report_fault(&mut self, lane: usize, what: impl FnOnce(&Run) -> String) {
        let (block, thread) = (self.block.number, self.thread(lane));
        self.run
            .report(Kind::Fault, self.op(), 0, |run| format!("{} {}", run.describe_thread(block, thread), what(run)));
    }

    #[cold]
    pub fn fault(&mut self, lane: usize, what: &str, stop: Stop) -> Stop {
        self.report_fault(lane, |_| what.into());
        stop
    }

    #[cold]
    pub fn unsupported(&self, what: &str) -> Stop {
        Stop::Unsupported(format!("{}: {}: {what}", self.op().place, self.program.name))
    }

    /// Says that a loop around this operation may be waiting for another thread.
    pub fn poll(&mut self) {
        self.warp.polled = true;
    }

    /// Time passes only when it is read, so that every run is the same.
    pub fn read_clock(&mut self, target: Reg, mask: Mask) {
        self.poll();
        self.run.cycles += 1000;
        self.warp.registers.write(target, mask, &[self.run.cycles; WARP]);
    }
}
