//! The rules that every memory access of a checked kernel must keep.

mod history;
mod prefetches;
mod shadow;

use super::abi::{Note, WARP};
use crate::error::{Error, Result, Violation};
use history::{History, Stamp};
use prefetches::Prefetches;
use shadow::{Cell, Shadow};
use std::{collections::VecDeque, ops::Range};

const COPY_BYTES: usize = 16;

type Verdict = Result<(), Box<Violation>>;

pub struct Checks {
    pub memory: Shadow,
    history: History,
    /// Readable but not tracked: the parameters, and the kernel's constant tables.
    constants: [Range<usize>; 2],
    copies: Vec<Copies>,
    prefetches: Prefetches,
    dependent_launch: bool,
    /// For each warp, the lanes that are past `wait_for_previous_kernel()`.
    waited: [u32; WARP],
    launch_waited: bool,
    /// Kernels from before this time are known to have finished.
    settled: u64,
}

/// One thread's asynchronous copies.
#[derive(Clone, Default)]
struct Copies {
    committed_groups: usize,
    /// Group and destination, oldest first.
    in_flight: VecDeque<(usize, usize)>,
}

/// What is wrong with an access to one cell.
enum Conflict {
    Unwritten,
    InFlight,
    TooEarly,
    NotConstant(Stamp),
    Write(Stamp),
    Read(Stamp),
}

impl Checks {
    pub fn new(dependent_launch: bool) -> Self {
        let mut history = History::default();
        Self {
            memory: Shadow::new(),
            settled: history.tick(),
            history,
            constants: [0..0, 0..0],
            copies: Vec::new(),
            prefetches: Prefetches::default(),
            dependent_launch,
            waited: [0; WARP],
            launch_waited: false,
        }
    }

    pub fn host_synchronized(&mut self) -> Result<()> {
        self.settled = self.history.tick();
        self.prefetches.verdict(&mut self.memory)
    }

    pub fn remove_buffer(&mut self, start: usize) {
        let len = self.memory.find(start, 1).map_or(0, |region| region.len);
        self.prefetches.settle(&mut self.memory, start..start + len);
        self.memory.remove_buffer(start);
    }

    pub fn begin_launch(
        &mut self,
        threads: usize,
        shared: &[Range<usize>],
        constants: [Range<usize>; 2],
    ) -> Result<()> {
        self.history.begin_launch(threads);
        self.constants = constants;
        self.copies.resize(threads, Copies::default());
        self.launch_waited = !self.dependent_launch;
        shared.iter().try_for_each(|range| self.memory.add(range.clone(), true))
    }

    pub fn end_launch(&mut self) -> Verdict {
        self.memory.remove_shared();
        let what = "no thread called wait_for_previous_kernel(), so the next kernel could overtake the previous one";
        if self.launch_waited { Ok(()) } else { Err(Violation::new(Error::Race, what)) }
    }

    pub fn begin_block(&mut self, index: [u32; 3]) {
        self.history.begin_block(index);
        self.copies.iter_mut().for_each(|copies| copies.in_flight.clear());
        self.waited = [if self.dependent_launch { 0 } else { u32::MAX }; WARP];
    }

    pub fn barrier(&mut self) {
        self.history.barrier();
        if self.waited != [0; WARP] {
            self.waited = [u32::MAX; WARP];
        }
    }

    pub fn warp_meeting(&mut self, warp: usize, orders_memory: bool) {
        self.history.warp_meeting(warp, orders_memory);
        if orders_memory && self.waited[warp] != 0 {
            self.waited[warp] = u32::MAX;
        }
    }

    /// `amount` is a size in bytes, or the number of groups that a wait leaves pending.
    #[inline(always)]
    pub fn note(&mut self, thread: usize, note: Note, address: usize, amount: usize) -> Verdict {
        match note {
            Note::Read | Note::ReadGlobal | Note::ReadConstant | Note::ReadShared => {
                return self.access::<false>(thread, note, address, amount);
            }
            Note::Write => return self.access::<true>(thread, note, address, amount),
            Note::Atomic => {
                self.access::<true>(thread, note, address, amount)?;
                self.history.atomic(thread, address);
            }
            Note::StartCopy => {
                self.access::<true>(thread, note, address, amount)?;
                let copies = &mut self.copies[thread];
                copies.in_flight.push_back((copies.committed_groups, address));
            }
            Note::CommitCopies => self.copies[thread].committed_groups += 1,
            Note::WaitCopies => self.land_copies(thread, amount),
            Note::Prefetch => return self.prefetches.ask(&mut self.memory, address, self.history.launch_started),
            Note::Fence => self.history.fence(thread),
            Note::WaitForPreviousKernel => {
                self.waited[thread / WARP] |= 1 << (thread % WARP);
                self.launch_waited = true;
            }
        }
        Ok(())
    }

    fn land_copies(&mut self, thread: usize, pending_groups: usize) {
        let (copies, stamp) = (&mut self.copies[thread], self.history.stamp(thread));
        while let Some(&(group, address)) = copies.in_flight.front()
            && group.saturating_add(pending_groups) < copies.committed_groups
        {
            copies.in_flight.pop_front();
            if let Some(region) = self.memory.find(address, COPY_BYTES) {
                region.update(address, COPY_BYTES, |cell, _| cell.write = stamp);
            }
        }
    }

    #[inline(never)]
    fn access<const WRITES: bool>(&mut self, thread: usize, note: Note, address: usize, bytes: usize) -> Verdict {
        let Some(region) = self.memory.find(address, bytes) else { return self.untracked(note, address, bytes) };
        // Plain accesses have their alignment checked by UBSan, which knows their types.
        if !matches!(note, Note::Read | Note::Write) {
            let needs_shared = matches!(note, Note::ReadShared | Note::StartCopy);
            let wrong_space = note != Note::Atomic && region.shared != needs_shared;
            if wrong_space || address & (bytes - 1) != 0 {
                let why = if wrong_space { "the wrong kind of memory for it" } else { "misaligned" };
                let what = format!("{}, which is {why}", action(note, bytes, &region.describe(address)));
                return Err(Violation::new(Error::Fault, what));
            }
        }
        let access = Access {
            history: &self.history,
            thread,
            note,
            written_since: match (region.shared, region.wholly_written) {
                (true, _) => self.history.block_started,
                (false, wholly_written) => u64::from(!wholly_written),
            },
            relevant_since: if region.shared { self.history.block_started } else { self.history.launch_started },
            unsafe_since: match region.shared || self.waited[thread / WARP % WARP] >> (thread % WARP) & 1 != 0 {
                true => u64::MAX,
                false if WRITES => 0,
                false => self.settled,
            },
        };
        // Neighbouring cells nearly always have the same past, and so the same future.
        let mut last: Option<(Cell, Cell)> = None;
        let outcome = region.visit(address, bytes, |cell, _| {
            let after = match last {
                Some((before, after)) if before == *cell => after,
                _ if WRITES => access.write(*cell)?,
                _ => access.read(*cell)?,
            };
            last = Some((std::mem::replace(cell, after), after));
            Ok(())
        });
        outcome.map_err(|conflict| explain(&self.history, conflict, &action(note, bytes, &region.describe(address))))
    }

    fn untracked(&self, note: Note, address: usize, bytes: usize) -> Verdict {
        let holds = |range: &Range<usize>| range.contains(&address) && bytes <= range.end - address;
        if note == Note::Read && self.constants.iter().any(holds) {
            return Ok(());
        }
        Err(Violation::new(Error::Fault, action(note, bytes, &self.memory.describe_stray(address))))
    }
}

/// One access, with the times against which the stamps of its cells are judged.
struct Access<'a> {
    history: &'a History,
    thread: usize,
    note: Note,
    /// An older write does not count as one: shared memory is unwritten anew in each block.
    written_since: u64,
    /// An older access cannot race with this one.
    relevant_since: u64,
    /// A write this recent may not have happened yet, because the thread has not waited for the previous kernel.
    unsafe_since: u64,
}

impl Access<'_> {
    #[inline(always)]
    fn races_with(&self, earlier: Stamp) -> bool {
        earlier.time() >= self.relevant_since && !self.history.ordered(earlier, self.thread)
    }

    #[inline(always)]
    fn check_last_write(&self, write: Stamp, needs_value: bool) -> Result<(), Conflict> {
        if write.time() >= self.unsafe_since {
            Err(Conflict::TooEarly)
        } else if needs_value && write.time() < self.written_since {
            Err(Conflict::Unwritten)
        } else if write.time() < self.relevant_since {
            Ok(())
        } else if write.has(Stamp::IN_FLIGHT) {
            Err(Conflict::InFlight)
        } else if self.note == Note::ReadConstant {
            Err(Conflict::NotConstant(write))
        } else if self.note == Note::Atomic && write.has(Stamp::ATOMIC) || self.history.ordered(write, self.thread) {
            Ok(())
        } else {
            Err(Conflict::Write(write))
        }
    }

    #[inline(always)]
    fn read(&self, Cell { write, read }: Cell) -> Result<Cell, Conflict> {
        self.check_last_write(write, true)?;
        let now = self.history.stamp(self.thread);
        let read = if read.time() < self.relevant_since {
            now
        } else if read.time() < self.history.block_started {
            // One stamp cannot stand for two blocks. The other block's is the likelier to race with a write.
            read
        } else if self.history.ordered_in_block(read, self.thread) {
            now
        } else if read.warp() == now.warp() && !read.has(Stamp::MANY_WARPS) {
            now.with(Stamp::MANY_LANES)
        } else {
            now.with(Stamp::MANY_WARPS)
        };
        Ok(Cell { write, read })
    }

    #[inline(always)]
    fn write(&self, Cell { write, read }: Cell) -> Result<Cell, Conflict> {
        self.check_last_write(write, self.note == Note::Atomic)?;
        if self.races_with(read) {
            return Err(Conflict::Read(read));
        }
        let now = self.history.stamp(self.thread);
        Ok(match self.note {
            Note::StartCopy => Cell { write: now.with(Stamp::IN_FLIGHT), read: Stamp::NEVER },
            // Later atomics must still be ordered after the last plain access, so that is kept as the read.
            Note::Atomic if write.has(Stamp::ATOMIC) || read.time() > write.time() => {
                Cell { write: now.with(Stamp::ATOMIC), read }
            }
            Note::Atomic => Cell { write: now.with(Stamp::ATOMIC), read: write },
            _ => Cell { write: now, read: Stamp::NEVER },
        })
    }
}

#[cold]
fn action(note: Note, bytes: usize, place: &str) -> String {
    let verb = match note {
        Note::Write => "writes",
        Note::Atomic => "atomically updates",
        Note::StartCopy => "starts a copy of",
        _ => "reads",
    };
    format!("{verb} {bytes} bytes at {place}")
}

#[cold]
fn explain(history: &History, conflict: Conflict, action: &str) -> Box<Violation> {
    let why = match conflict {
        Conflict::Unwritten => return Violation::new(Error::Uninit, format!("{action}, which nothing has written")),
        Conflict::InFlight => "before the asynchronous copy to it has been waited for".into(),
        Conflict::TooEarly => "before wait_for_previous_kernel()".into(),
        Conflict::NotConstant(stamp) => {
            format!("as a constant, but {} wrote it in this launch", history.describe(stamp))
        }
        Conflict::Write(stamp) => format!("with nothing to order it after the write by {}", history.describe(stamp)),
        Conflict::Read(stamp) => format!("with nothing to order it after the access by {}", history.describe(stamp)),
    };
    Violation::new(Error::Race, format!("{action}, {why}"))
}
