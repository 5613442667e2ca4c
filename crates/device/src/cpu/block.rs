//! Runs one block: each warp in turn up to the next barrier, and within it each lane up to the next warp operation.

use super::abi::{Block, Context, Marks};
use super::checks::Checks;
use super::thread::{self, Stacks};
use super::{module::Module, pages::Pages};
use crate::arch::PORTABLE_SHARED_BYTES;
use crate::{Error, Launch, Result, backend::Call};
use exl3_checker::warp::{self, Exchange, meeting};
use exl3_checker::{Checker, Finding, Kind, Order, WARP, mix};
use std::{cell::RefCell, ops::Range};

/// Room on either side of dynamic shared memory, so that an overrun finds nothing else there.
const MARGIN_BYTES: usize = 256 * 1024;

/// Why a block was abandoned.
pub struct Stop {
    pub finding: Box<Finding>,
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
    pub variant: u32,
    pub marks: &'a Marks,
}

/// What a host thread keeps from block to block.
pub struct Worker {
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
            variant: job.variant,
            marks: job.marks,
            params: job.params.as_ptr(),
            scheduler: Context::default(),
            note: thread::note,
            fail: thread::fail,
            checks: checks.map_or(std::ptr::null_mut(), |checks| {
                checks.checker.begin_block(index);
                checks
            }),
            stop: None,
        };
        let (block, exchanges) = (&raw mut block, self.exchanges.as_mut_ptr());
        for index in 0..threads as usize {
            self.stacks.start(index, job.module.entry, block, exchanges.wrapping_add(index / WARP));
        }
        let mut scheduler =
            Scheduler { module: job.module, stacks: &self.stacks, block, exchanges, live: [u32::MAX; WARP] };
        let outcome = scheduler.run(threads as usize / WARP, mix(job.seed) ^ number);
        outcome.map_err(|Stop { finding, thread, caller }| {
            let at = job.module.source_lines(caller).map(|lines| format!(", at {lines}")).unwrap_or_default();
            Error::found(
                finding.kind,
                format!("{}: block {index:?}, thread {thread} {}{at}", job.call.code.kernel, finding.what),
            )
        })
    }
}

/// Threads hold the same pointers, so references through them last only while no thread runs.
struct Scheduler<'a> {
    module: &'a Module,
    stacks: &'a Stacks,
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
    fn run(&mut self, warps: usize, mut seed: u64) -> Result<(), Stop> {
        loop {
            seed = mix(seed);
            let order = Order::new(seed, warps as u64);
            let mut barrier = None;
            for position in 0..warps {
                if let Some(arrived) = self.run_warp(order.at(position as u64) as usize, seed as usize % WARP)? {
                    let first = *barrier.get_or_insert(arrived);
                    if first.meeting != arrived.meeting {
                        return Err(deadlock(first, arrived));
                    }
                }
            }
            let Some(Waiting { meeting, .. }) = barrier else { return Ok(()) };
            if meeting & 0xff == meeting::BARRIER_OR {
                let any = (0..warps).any(|index| warp::ballot(self.live[index], self.exchange(index)) != 0);
                (0..warps).for_each(|index| self.exchange(index).output[0] = [any.into(); WARP]);
            }
            if let Some(checker) = self.checker() {
                checker.barrier();
            }
        }
    }

    /// Runs a warp to its next barrier or its end. `flip` reorders the lanes.
    fn run_warp(&mut self, index: usize, flip: usize) -> Result<Option<Waiting>, Stop> {
        let mut first = self.link(index, flip);
        while self.live[index] != 0 {
            // SAFETY: the chain holds only started threads that have not exited, and ends in the scheduler.
            let stop = unsafe {
                (self.module.switch)(&raw mut (*self.block).scheduler, first);
                (*self.block).stop.take()
            };
            stop.map_or(Ok(()), Err)?;
            let live_before = self.live[index];
            let Some(waiting @ Waiting { thread, meeting }) = self.take_attendance(index)? else { break };
            let live = self.live[index];
            if live != live_before {
                first = self.link(index, flip);
            }
            if matches!(meeting & 0xff, meeting::BARRIER | meeting::BARRIER_OR) {
                return Ok(Some(waiting));
            }
            warp::perform(meeting, live, self.exchange(index)).map_err(|finding| Stop {
                finding,
                thread,
                caller: 0,
            })?;
            if let Some(checker) = self.checker() {
                checker.warp_meeting(index, meeting == meeting::SYNC_WARP);
            }
        }
        Ok(None)
    }

    /// Chains a warp's live lanes together, and returns the first.
    fn link(&mut self, warp: usize, flip: usize) -> *const Context {
        // SAFETY: these threads were started, and none is running.
        unsafe {
            let lanes = (0..WARP).rev().map(|position| position ^ flip).filter(|lane| self.live[warp] >> lane & 1 != 0);
            lanes.fold(&raw const (*self.block).scheduler, |next, lane| {
                let thread = self.stacks.thread(warp * WARP + lane);
                (*thread).next = next;
                &raw const (*thread).context
            })
        }
    }

    /// Strikes off the lanes that have exited. The rest must all wait for the same thing.
    fn take_attendance(&mut self, warp: usize) -> Result<Option<Waiting>, Stop> {
        let meetings = &self.exchange(warp).meetings;
        if meetings[0] != meeting::EXIT
            && meetings.iter().fold(0, |differences, own| differences | own ^ meetings[0]) == 0
        {
            return Ok(Some(Waiting { thread: warp * WARP, meeting: meetings[0] }));
        }
        let exited = warp::mask(meetings, |meeting| meeting == meeting::EXIT);
        let waiting = |lanes: u32| {
            let lane = lanes.trailing_zeros() as usize;
            Some(Waiting { thread: warp * WARP + lane, meeting: *meetings.get(lane)? })
        };
        let first = waiting(!exited);
        if let Some(first) = first
            && let Some(other) = waiting(!(exited | warp::mask(meetings, |meeting| meeting == first.meeting)))
        {
            return Err(deadlock(first, other));
        }
        self.live[warp] = !exited;
        Ok(first)
    }

    fn exchange(&mut self, warp: usize) -> &mut Exchange {
        // SAFETY: there is one for every warp, and no thread can run while `self` is borrowed.
        unsafe { &mut *self.exchanges.add(warp) }
    }

    fn checker(&mut self) -> Option<&mut Checker> {
        // SAFETY: no thread can run while `self` is borrowed.
        unsafe { (*self.block).checks.as_mut() }.map(|checks| &mut checks.checker)
    }
}

#[cold]
fn deadlock(first: Waiting, next: Waiting) -> Stop {
    let (here, there) = (meeting::name(next.meeting), meeting::name(first.meeting));
    let what = format!("waits at {here} that thread {} never reaches: it waits at {there} elsewhere", first.thread);
    Stop { finding: Finding::new(Kind::Deadlock, what), thread: next.thread, caller: 0 }
}
