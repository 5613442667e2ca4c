//! Follows launches, blocks and threads, and holds each access to the rules.

use crate::access::{Access, action, explain};
use crate::cells::ShadowTooLarge;
use crate::history::History;
use crate::shadow::{Shadow, Space};
use crate::{Finding, Kind, Verdict, WARP};
use std::{collections::VecDeque, ops::Range};

const COPY_BYTES: usize = 16;

/// Races and overruns are always found. These rules are ones that correct CUDA may break, and are off by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// Nothing reads unwritten memory, even if it only copies the bytes or never uses them.
    pub no_unwritten_reads: bool,
    /// Every launch may overlap the one before, so every kernel waits for its predecessor. Until then a thread writes no
    /// global memory, and reads only constant buffers and, past the L1 cache, what kernels before its predecessor wrote.
    /// The host's writes to other buffers count as a kernel's: in a test, they stand in for one.
    pub dependent_launch: bool,
}

/// What a thread does.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// A plain load, of any space. Its alignment is the caller's to check, as is a plain store's.
    Read,
    Write,
    Atomic,
    /// Past the L1 cache.
    ReadGlobal,
    /// Through the read-only cache, so that nothing in the launch may write the same bytes.
    ReadConstant,
    ReadShared,
    /// An asynchronous copy of 16 bytes to this address. The read of its source is noted apart.
    StartCopy,
    CommitCopies,
    WaitCopies,
    Fence,
    WaitForPreviousKernel,
    ReleaseNextKernel,
}

pub struct Checker {
    rules: Rules,
    memory: Shadow,
    history: History,
    /// Readable but not tracked: the parameters, and the kernel's constant tables.
    untracked: Vec<Range<usize>>,
    copies: Vec<Copies>,
    /// For each warp, the lanes that are past `wait_for_previous_kernel()`.
    waited: [u32; WARP],
    launch_waited: bool,
    /// Whether the latest launch let its successor start before its own predecessor had ended.
    released_early: bool,
    /// Kernels from before this time have ended before the current launch starts.
    settled: u64,
}

/// One thread's asynchronous copies.
#[derive(Clone, Default)]
struct Copies {
    committed_groups: usize,
    /// Group and destination, oldest first.
    in_flight: VecDeque<(usize, usize)>,
}

impl Checker {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            memory: Shadow::new(),
            history: History::default(),
            untracked: Vec::new(),
            copies: Vec::new(),
            waited: [0; WARP],
            launch_waited: false,
            released_early: false,
            settled: 0,
        }
    }

    /// A buffer of global memory, unwritten.
    pub fn add_buffer(&mut self, range: Range<usize>) -> Result<(), ShadowTooLarge> {
        self.memory.add(range, Space::Global)
    }

    pub fn remove_buffer(&mut self, start: usize) {
        self.memory.remove_buffer(start);
    }

    /// From now on, no kernel may write the buffer that starts here, and any may read it before its wait.
    pub fn make_constant(&mut self, start: usize) {
        if let Some(region) = self.memory.find(start, 1) {
            region.space = Space::Constant;
        }
    }

    pub fn host_wrote(&mut self, address: usize, bytes: usize) {
        self.memory.host_wrote(address, bytes, self.history.tick());
    }

    /// Copying unwritten bytes is allowed, but does not make their destination written.
    pub fn host_copied(&mut self, to: usize, from: usize, bytes: usize) {
        self.memory.host_copied(to, from, bytes, self.history.tick());
    }

    /// Makes these bytes unwritten again, as when a pool hands them to a new user.
    pub fn discard(&mut self, address: usize, bytes: usize) {
        self.memory.discard(address, bytes);
    }

    /// `None` unless one buffer or shared array holds all of these bytes.
    #[inline(always)]
    pub fn space_of(&mut self, address: usize, bytes: usize) -> Option<Space> {
        self.memory.find(address, bytes).map(|region| region.space)
    }

    /// Says where an address lies, as findings do.
    pub fn describe(&mut self, address: usize) -> String {
        let inside = self.memory.find(address, 1).map(|region| region.describe(address));
        inside.unwrap_or_else(|| self.memory.describe_stray(address))
    }

    /// `shared` has a block's shared arrays, and `untracked` what threads may read freely, such as their parameters.
    pub fn begin_launch(
        &mut self,
        threads: usize,
        shared: &[Range<usize>],
        untracked: &[Range<usize>],
    ) -> Result<(), ShadowTooLarge> {
        if !std::mem::take(&mut self.released_early) {
            self.settled = self.history.launch_started;
        }
        self.history.begin_launch(threads);
        self.untracked = untracked.to_vec();
        self.copies.resize(threads, Copies::default());
        self.launch_waited = !self.rules.dependent_launch;
        shared.iter().try_for_each(|range| self.memory.add(range.clone(), Space::Shared))
    }

    pub fn end_launch(&mut self) -> Verdict {
        self.memory.remove_shared();
        let what = "no thread called wait_for_previous_kernel(), so the next kernel could overtake the previous one";
        if self.launch_waited { Ok(()) } else { Err(Finding::new(Kind::Race, what)) }
    }

    pub fn begin_block(&mut self, index: [u32; 3]) {
        self.history.begin_block(index);
        self.copies.iter_mut().for_each(|copies| copies.in_flight.clear());
        self.waited = [if self.rules.dependent_launch { 0 } else { u32::MAX }; WARP];
    }

    /// Every live thread of the block has arrived at a `__syncthreads`.
    pub fn barrier(&mut self) {
        self.history.barrier();
        if self.waited != [0; WARP] {
            self.waited = [u32::MAX; WARP];
        }
    }

    /// Every live lane has arrived at a warp operation. Only `__syncwarp` orders memory.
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
            Note::Fence => self.history.fence(thread),
            Note::WaitForPreviousKernel => {
                self.waited[thread / WARP] |= 1 << (thread % WARP);
                self.launch_waited = true;
            }
            Note::ReleaseNextKernel => self.released_early |= !self.has_waited(thread),
        }
        Ok(())
    }

    #[inline(always)]
    fn has_waited(&self, thread: usize) -> bool {
        self.waited[thread / WARP % WARP] >> (thread % WARP) & 1 != 0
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
        let has_waited = self.has_waited(thread);
        let Some(region) = self.memory.find(address, bytes) else { return self.untracked(note, address, bytes) };
        let is_shared = region.space == Space::Shared;
        if WRITES && region.space == Space::Constant {
            return Err(Finding::new(Kind::Fault, action(note, bytes, &region.describe(address))));
        }
        // Plain accesses have their alignment checked by UBSan, which knows their types.
        if !matches!(note, Note::Read | Note::Write) {
            let needs_shared = matches!(note, Note::ReadShared | Note::StartCopy);
            let wrong_space = note != Note::Atomic && is_shared != needs_shared;
            if wrong_space || address & (bytes - 1) != 0 {
                let why = if wrong_space { "the wrong kind of memory for it" } else { "misaligned" };
                let what = format!("{}, which is {why}", action(note, bytes, &region.describe(address)));
                return Err(Finding::new(Kind::Fault, what));
            }
        }
        // No write can race with a read of weights.
        if region.space == Space::Constant && region.wholly_written {
            return Ok(());
        }
        let access = Access {
            history: &self.history,
            thread,
            note,
            written_since: match (is_shared, region.wholly_written) {
                _ if !self.rules.no_unwritten_reads => 0,
                (true, _) => self.history.block_started,
                (false, wholly_written) => u64::from(!wholly_written),
            },
            relevant_since: if is_shared { self.history.block_started } else { self.history.launch_started },
            settled: match region.space {
                Space::Global if !has_waited => {
                    let is_older = note == Note::ReadGlobal && region.host_wrote_at < self.settled;
                    0..if is_older { self.settled } else { 0 }
                }
                _ => 0..u64::MAX,
            },
        };
        let outcome = region.advance(
            address,
            bytes,
            #[inline(always)]
            |cell| if WRITES { access.write(cell) } else { access.read(cell) },
        );
        outcome.map_err(|conflict| explain(&self.history, conflict, &action(note, bytes, &region.describe(address))))
    }

    fn untracked(&self, note: Note, address: usize, bytes: usize) -> Verdict {
        let holds = |range: &Range<usize>| range.contains(&address) && bytes <= range.end - address;
        if note == Note::Read && self.untracked.iter().any(holds) {
            return Ok(());
        }
        Err(Finding::new(Kind::Fault, action(note, bytes, &self.memory.describe_stray(address))))
    }
}
