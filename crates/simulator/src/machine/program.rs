//! A translated kernel.

use super::registers::{Reg, Registers, Row};
use super::{Core, Mask, Stop};
use exl3_checker::concurrent::Site;
use std::{collections::HashMap, ops::Range, rc::Rc};

pub struct Program {
    /// As the source has it.
    pub name: String,
    pub ops: Vec<Op>,
    /// The kernel first.
    pub routines: Vec<Routine>,
    /// The routine at each function pointer.
    pub pointers: HashMap<u64, usize>,
    pub rows: usize,
    /// The rows that do not start as zeros.
    pub initial: Vec<(u32, Initial)>,
    /// Where each of the kernel's parameters lies.
    pub params: Vec<Range<usize>>,
    pub shared: SharedLayout,
    pub max_threads: u64,
    pub required_block: Option<[u64; 3]>,
}

#[derive(Default)]
pub struct SharedLayout {
    /// With gaps between them, so that an overrun reaches no other.
    pub arrays: Vec<Range<u32>>,
    pub dynamic_start: u32,
    /// What the arrays take on a GPU.
    pub declared: u64,
}

/// A kernel or a device function.
#[derive(Clone, Default)]
pub struct Routine {
    pub entry: u32,
    pub rows: Range<usize>,
    /// Its local memory, and where its results and parameters lie in that.
    pub frame: u32,
    pub results: Vec<Range<u32>>,
    pub params: Vec<Range<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Initial {
    Constant(u32),
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    /// The lanes below, at and above this one, as each is asked for.
    Lanes([bool; 3]),
    Warp,
    Multiprocessor,
    DynamicSharedStart,
    DynamicSharedBytes,
    /// A half of the address of the grid's barrier, by its shift.
    Workspace(u32),
}

pub struct Op {
    /// A predicate's row, and all ones if it is negated.
    pub guard: Option<(u32, Mask)>,
    pub step: Step,
    /// Its line of source.
    pub place: Rc<str>,
    pub site: Site,
}

pub type Compute = Box<dyn Fn(&mut Registers, Mask)>;
pub type Effect = Box<dyn Fn(&mut Core, Mask) -> Result<(), Stop>>;

pub enum Step {
    Compute(Compute),
    Effect(Effect),
    /// Waits for every lane of the warp to come to this very operation.
    Aligned(Effect),
    Exchange(Box<Exchange>),
    Barrier(Box<Barrier>),
    Branch(u32),
    Table(Reg, Box<[u32]>),
    Call(Box<Call>),
    Return,
    Exit,
}

/// A shuffle, a vote or the like. Its members may each come to another operation of the same name.
pub struct Exchange {
    pub name: String,
    pub members: Reg,
    pub inputs: [Reg; 3],
    pub outputs: [Reg; 2],
    pub orders_stores: bool,
    pub perform: Perform,
}

/// Given the inputs and each lane's live members, gives the outputs and the lanes whose first output is undefined.
pub type Perform = Box<dyn Fn(&[Row; 3], &Row, Mask) -> ([Row; 2], Mask)>;

pub struct Barrier {
    pub id: Reg,
    /// Threads; or the whole block.
    pub count: Option<Reg>,
    pub waits: bool,
    pub reduction: Option<Reduction>,
}

pub struct Reduction {
    pub vote: Reg,
    pub result: Reg,
    /// From the votes for, and all the votes.
    pub tally: fn(u32, u32) -> u32,
}

pub struct Call {
    pub callee: Callee,
    /// The size of the caller's frame, and where the arguments and results lie in it.
    pub frame: u32,
    pub arguments: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

pub enum Callee {
    Routine(usize),
    Pointer(Reg),
    Printf,
    AssertFail,
}
