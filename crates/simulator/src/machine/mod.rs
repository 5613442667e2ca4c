//! Runs a translated kernel. Each operation works on a whole warp, under a mask of lanes.

mod access;
mod address;
mod block;
mod calls;
mod checks;
mod grid;
mod meeting;
mod place;
mod print;
mod program;
pub mod registers;
mod replay;
mod unchecked;
mod warp;

pub use access::Words;
pub use address::{Address, Addresses, Mode, Space};
pub use exl3_checker::{WARP, concurrent::lanes, mix};
pub use program::*;
pub use warp::Core;

use crate::report::{Kind, Reporter};
use crate::{Simulation, gpu::Gpu, memory::Memory};
use exl3_checker::concurrent::{Site, Timeline};
use std::{io, ops::Range, os::fd::RawFd, rc::Rc};

/// One bit for each lane.
pub type Mask = u32;

pub struct Device {
    pub gpu: &'static Gpu,
    pub memory: Memory,
    /// None when the checks are off.
    pub timeline: Option<Timeline>,
    pub reporter: Reporter,
    pub seed: u64,
    /// What kernels have printed since the host last waited.
    pub printed: Vec<u8>,
    /// What `clock()` last gave.
    pub cycles: u64,
    /// Whether a real card would let a kernel use some of the program's ordinary memory.
    pub reaches_host_memory: bool,
    /// Runs of pinned and managed memory that the last kernel wrote, each with the site of a store.
    pub stored_for_host: Vec<(Range<u64>, Site)>,
    /// Whether it wrote any with an atomic or volatile store.
    pub signalled_host: bool,
    /// The times of the kernel that the running one may have started before the end of.
    pub overlapped: Option<Range<u64>>,
    /// Whether the last kernel let the next one start early. CUB counts on there being no overlap otherwise.
    pub triggered_next: bool,
}

#[derive(Clone)]
pub struct Launch {
    /// As the host names it.
    pub kernel: u64,
    pub program: Rc<Program>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub params: Vec<u8>,
    pub cooperative: bool,
    /// It may start before the kernel ahead of it in its stream has ended, if that triggers it.
    pub starts_early: bool,
}

impl Launch {
    pub fn threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }

    pub fn blocks(&self) -> u64 {
        self.grid.iter().map(|&size| u64::from(size)).product()
    }

    /// How many of its blocks the card holds at once.
    pub fn capacity(&self, gpu: &Gpu) -> u64 {
        let shared = self.program.shared.declared + u64::from(self.dynamic_shared);
        gpu.multiprocessors * gpu.occupancy(self.threads() as u64, shared)
    }
}

/// Why a kernel ended early.
#[derive(Debug)]
pub enum Stop {
    /// With the place first.
    Unsupported(String),
    /// As on a GPU, with this CUDA error from then on.
    Error(u32),
}

impl Stop {
    pub const ILLEGAL_ADDRESS: Self = Self::Error(700);
    pub const TIMEOUT: Self = Self::Error(702);
    pub const ASSERTION: Self = Self::Error(710);
    pub const MISALIGNED: Self = Self::Error(716);
    pub const TRAP: Self = Self::Error(719);
}

/// One pass over a launch: the real one, or a replay.
pub struct Run<'a> {
    pub device: &'a mut Device,
    pub launch: &'a Launch,
    /// Where `grid.sync()` counts its arrivals.
    workspace: u64,
    checking: bool,
    /// Whether a check has failed.
    found: bool,
    unwritten: replay::UnwrittenReads,
    poison: Option<&'a replay::Poison>,
    journal: Option<replay::Journal>,
    /// Backward branches taken, and how many may be.
    loops: u64,
    max_loops: u64,
    /// Grows whenever global memory may have changed.
    changes: u64,
    /// The last operation that polled global memory.
    polled_global: Option<u32>,
    printed: Vec<u8>,
    cycles: u64,
}

impl<'a> Run<'a> {
    fn new(device: &'a mut Device, launch: &'a Launch, workspace: u64) -> Self {
        Self {
            checking: device.timeline.is_some(),
            journal: device.timeline.is_some().then(replay::Journal::default),
            cycles: device.cycles,
            device,
            launch,
            workspace,
            found: false,
            unwritten: replay::UnwrittenReads::default(),
            poison: None,
            loops: 0,
            max_loops: u64::MAX,
            changes: 0,
            polled_global: None,
            printed: Vec::new(),
        }
    }

    /// Reports a finding at an operation, unless the like has been reported.
    #[cold]
    fn report(&mut self, kind: Kind, op: &Op, other: Site, what: impl FnOnce(&Self) -> String) {
        self.found = true;
        if self.checking && self.device.reporter.is_new(kind, [op.site, other]) {
            let what = format!("{}: {}", self.launch.program.name, what(self));
            self.device.reporter.finding(kind, &op.place, &what);
        }
    }

    fn describe_thread(&self, block: u64, thread: usize) -> String {
        let [thread, block] = [coordinates(thread as u64, self.launch.block), coordinates(block, self.launch.grid)];
        format!("thread {thread:?} of block {block:?}")
    }
}

fn coordinates(number: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = sizes.map(u64::from);
    [number % width, number / width % height, number / width / height].map(|axis| axis as u32)
}

impl Device {
    /// `base` is where the program reserved device memory, and `pinned` is the file behind the part that it can see.
    pub fn new(Simulation { gpu, checks, seed }: Simulation, base: u64, pinned: RawFd) -> io::Result<Self> {
        let (memory, timeline, reporter) =
            (Memory::new(base, pinned, checks)?, checks.then(Timeline::default), Reporter::new());
        Ok(Self {
            gpu,
            memory,
            timeline,
            reporter,
            seed,
            printed: Vec::new(),
            cycles: 0,
            reaches_host_memory: gpu.integrated,
            stored_for_host: Vec::new(),
            signalled_host: false,
            overlapped: None,
            triggered_next: false,
        })
    }

    pub fn run(&mut self, launch: &Launch) -> Result<(), Stop> {
        let workspace = launch.cooperative.then(|| self.memory.allocate(64, crate::memory::Kind::Variable)).flatten();
        let mut run = Run::new(self, launch, workspace.unwrap_or(0));
        let outcome = grid::run(&mut run);
        run.note_stores_for_host();
        if outcome.is_ok() && !run.found {
            replay::follow_unwritten_reads(&mut run);
        }
        run.device.printed.append(&mut run.printed);
        run.device.cycles = run.cycles;
        if let Some(index) = workspace.and_then(|start| self.memory.starting_at(start)) {
            self.memory.free(index);
        }
        outcome
    }
}
