//! Runs one block: each warp in turn up to the next barrier, and within it each lane up to the next warp operation.

use super::abi::{Block, Exchange, WARP, meeting};
use super::checks::Checks;
use super::fiber::{self, Fiber, Stacks};
use super::order::{Order, mix};
use super::{module::Module, pages::Pages, warp};
use crate::arch::PORTABLE_SHARED_BYTES;
use crate::error::{Error, Result, Violation};
use crate::{Launch, backend::Call};
use std::{cell::RefCell, ops::Range};

/// Room on either side of dynamic shared memory, so that an overrun finds nothing else there.
const MARGIN_BYTES: usize = 256 * 1024;

/// Why a block was abandoned.
pub struct Stop {
    pub violation: Box<Violation>,
    pub thread: usize,
    /// A return address in the kernel, or zero.
    pub caller: usize,
}

/// A launch, as every block of it sees it.
pub struct Job<'a> {
    pub module: &'a Module,
    pub call: &'a Call,
    /// An aligned copy of the call's.
    pub params: &'a [u128],
    pub seed: u64,
    pub poison: Option<u8>,
}

/// What a host thread keeps from block to block.
pub struct Worker {
    fibers: Vec<Fiber>,
    stacks: Stacks,
    exchanges: Vec<Exchange>,
    dynamic_shared: Pages,
}

impl Worker {
    pub fn with<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        thread_local!(static WORKER: RefCell<Option<Worker>> = const { RefCell::new(None) });
        WORKER.with_borrow_mut(|slot| match slot {
            Some(worker) => work(worker),
            None => work(slot.insert(Self {
                fibers: Vec::new(),
                stacks: Stacks::new()?,
                exchanges: vec![Exchange::default(); WARP],
                dynamic_shared: Pages::new(PORTABLE_SHARED_BYTES + 2 * MARGIN_BYTES)?,
            })),
        })
    }

    /// The job's shared memory on this host thread: the dynamic part, then each array.
    pub fn shared_memory(&self, job: &Job) -> Vec<Range<usize>> {
        let start = self.dynamic_shared.start() as usize + MARGIN_BYTES;
        std::iter::once(start..start + job.call.launch.shared_bytes as usize)
            .chain(job.module.shared_arrays())
            .collect()
    }

    /// Runs the block that is `number`th in row-major order.
    pub fn run(&mut self, job: &Job, number: u64, checks: Option<&mut Checks>) -> Result<()> {
        let Launch { grid, block: threads, .. } = job.call.launch;
        let [width, height, _] = grid.map(u64::from);
        let index = [number % width, number / width % height, number / width / height].map(|axis| axis as u32);
        if let Some(poison) = job.poison {
            for range in self.shared_memory(job) {
                // SAFETY: this memory belongs to this host thread, which is running no block.
                unsafe { (range.start as *mut u8).write_bytes(poison, range.len()) }
            }
        }
        let mut block = Block {
            index,
            grid,
            threads,
            dynamic_shared: self.dynamic_shared.start().wrapping_add(MARGIN_BYTES),
            meet: fiber::meet,
            note: fiber::note,
            fail: fiber::fail,
            checks: checks.map_or(std::ptr::null_mut(), |checks| {
                checks.begin_block(index);
                checks
            }),
            stop: None,
        };
        let (block, exchanges) = (&raw mut block, self.exchanges.as_mut_ptr());
        self.fibers.extend((0..threads as usize).map(|thread| {
            let (warp, params) = (exchanges.wrapping_add(thread / WARP), job.params.as_ptr().cast());
            // SAFETY: the fibers are dropped below, before anything that they point to.
            unsafe { Fiber::new(&self.stacks, thread, block, warp, job.module.entry, params) }
        }));
        let seed = mix(job.seed) ^ number;
        let outcome = Scheduler { fibers: &mut self.fibers, block, exchanges, live: [u32::MAX; WARP] }.run(seed);
        self.fibers.clear();
        outcome.map_err(|Stop { violation, thread, caller }| {
            let at = job.module.source_lines(caller).map(|lines| format!(", at {lines}")).unwrap_or_default();
            (violation.kind)(format!(
                "{}: block {index:?}, thread {thread} {}{at}",
                job.call.code.kernel, violation.what
            ))
        })
    }
}

/// Fibers hold the same pointers, so references through them last only while no fiber runs.
struct Scheduler<'a> {
    fibers: &'a mut [Fiber],
    block: *mut Block,
    exchanges: *mut Exchange,
    /// For each warp, the lanes that have not exited.
    live: [u32; WARP],
}

/// A thread, and what it waits at.
#[derive(Clone, Copy)]
struct Waiting {
    thread: usize,
    meeting: u32,
}

impl Scheduler<'_> {
    fn run(&mut self, mut seed: u64) -> Result<(), Stop> {
        let warps = self.fibers.len() / WARP;
        loop {
            seed = mix(seed);
            let order = Order::new(seed, warps as u64);
            let mut barrier = None;
            for position in 0..warps {
                if let Some(arrived) = self.run_warp(order.at(position as u64) as usize, seed as usize % WARP)? {
                    agree(&mut barrier, arrived)?;
                }
            }
            let Some(Waiting { meeting, .. }) = barrier else { return Ok(()) };
            if meeting & 0xff == meeting::BARRIER_OR {
                let any = (0..warps).any(|index| warp::ballot(self.live[index], self.exchange(index)) != 0);
                (0..warps).for_each(|index| self.exchange(index).output[0] = [any.into(); WARP]);
            }
            if let Some(checks) = self.checks() {
                checks.barrier();
            }
        }
    }

    /// Runs a warp to its next barrier or its end. `flip` reorders the lanes.
    fn run_warp(&mut self, index: usize, flip: usize) -> Result<Option<Waiting>, Stop> {
        loop {
            let mut waiting = None;
            let mut live = self.live[index];
            let lanes = &mut self.fibers[index * WARP..][..WARP];
            for lane in (0..WARP).map(|position| (position ^ flip) % WARP) {
                if live >> lane & 1 == 0 {
                    continue;
                }
                match lanes[lane].resume() {
                    None => live &= !(1 << lane),
                    // SAFETY: no fiber is running.
                    Some(meeting::FAILED) => return Err(unsafe { (*self.block).stop.take() }.expect("it says why")),
                    Some(meeting) => agree(&mut waiting, Waiting { thread: index * WARP + lane, meeting })?,
                }
            }
            self.live[index] = live;
            let Some(Waiting { thread, meeting }) = waiting else { return Ok(None) };
            if matches!(meeting & 0xff, meeting::BARRIER | meeting::BARRIER_OR) {
                return Ok(waiting);
            }
            warp::perform(meeting, live, self.exchange(index)).map_err(|violation| Stop {
                violation,
                thread,
                caller: 0,
            })?;
            if let Some(checks) = self.checks() {
                checks.warp_meeting(index, meeting == meeting::SYNC_WARP);
            }
        }
    }

    fn exchange(&mut self, warp: usize) -> &mut Exchange {
        // SAFETY: there is one for every warp, and no fiber can run while `self` is borrowed.
        unsafe { &mut *self.exchanges.add(warp) }
    }

    fn checks(&mut self) -> Option<&mut Checks> {
        // SAFETY: no fiber can run while `self` is borrowed.
        unsafe { (*self.block).checks.as_mut() }
    }
}

#[inline(always)]
fn agree(first: &mut Option<Waiting>, next: Waiting) -> Result<(), Stop> {
    let first = *first.get_or_insert(next);
    if first.meeting == next.meeting { Ok(()) } else { Err(deadlock(first, next)) }
}

#[cold]
fn deadlock(first: Waiting, next: Waiting) -> Stop {
    let (here, there) = (meeting::name(next.meeting), meeting::name(first.meeting));
    let what = format!("waits at {here} that thread {} never reaches: it waits at {there} elsewhere", first.thread);
    Stop { violation: Violation::new(Error::Deadlock, what), thread: next.thread, caller: 0 }
}
