//! Runs one block: each warp in turn, and the barriers between them.

use super::warp::{Core, Warp};
use super::{Barrier, Run, Step, Stop, WARP, lanes, mix};
use crate::report::Kind;
use exl3_checker::Order;
use exl3_checker::concurrent::{self, Arrivals, Tracked};
use std::hash::{Hash, Hasher};

const BARRIERS: usize = 16;
/// An access this far past the end of shared memory does not stop the kernel.
pub const SHARED_MARGIN: usize = 1024;
/// Rounds in which warps only poll shared memory, before other blocks get a turn.
const MAX_IDLE_ROUNDS: u32 = 1000;

#[derive(Default)]
pub struct Block {
    pub number: u64,
    pub shared: Vec<u8>,
    pub tracked: Option<Tracked>,
    pub order: concurrent::Block,
    /// Whether a warp may be waiting for another block.
    pub yields: bool,
    /// The kernel before this one may be running, and no thread of the block has waited for it.
    pub is_early: bool,
    barriers: [Gathering; BARRIERS],
}

/// The warps that have come to a barrier.
#[derive(Clone, Copy, Default)]
struct Gathering {
    arrived: u32,
    /// Warps; or all that are live.
    expected: Option<u32>,
    votes_for: u32,
    votes: u32,
    arrivals: Arrivals,
}

#[derive(Default)]
pub struct Resident {
    block: Block,
    warps: Vec<Warp>,
}

impl Resident {
    /// Reuses the memory of a block of this launch that has ended.
    pub fn start(&mut self, run: &mut Run, number: u64) {
        let (launch, block) = (run.launch, &mut self.block);
        let warps = launch.threads().div_ceil(WARP);
        let bytes = (launch.program.shared.dynamic_start + launch.dynamic_shared) as usize + SHARED_MARGIN;
        block.shared.clear();
        block.shared.resize(bytes, 0);
        (block.number, block.barriers) = (number, Default::default());
        block.is_early = run.device.overlapped.is_some();
        if let Some(poison) = run.poison {
            poison.fill_shared(&mut block.shared);
        }
        if let Some(timeline) = run.device.timeline.as_mut().filter(|_| run.checking) {
            block.order = concurrent::Block::new(timeline, number, warps);
            block.tracked = block.tracked.take().or_else(|| Tracked::new(bytes, false).ok());
        }
        self.warps.resize_with(warps, Warp::default);
        self.warps.iter_mut().enumerate().for_each(|(index, warp)| warp.start(run, number, index));
    }

    /// Returns whether the block has ended.
    pub fn take_turn(&mut self, run: &mut Run) -> Result<bool, Stop> {
        if let Some(timeline) = run.device.timeline.as_mut().filter(|_| run.checking) {
            self.block.order.resume(timeline);
        }
        let order = Order::new(mix(run.device.seed) ^ self.block.number, self.warps.len() as u64);
        let (program, mut idle_rounds) = (&*run.launch.program, 0);
        self.block.yields = false;
        loop {
            for position in 0..self.warps.len() {
                let warp = &mut self.warps[order.at(position as u64) as usize];
                Core { run, block: &mut self.block, warp, program, at: 0 }.take_turn()?;
                self.open_barriers(run);
            }
            let can_run = |warp: &Warp| warp.barrier.is_none() && warp.live & !warp.waiting != 0;
            if !self.warps.iter().any(can_run) {
                return if self.warps.iter().all(|warp| warp.live == 0) { Ok(true) } else { Err(self.deadlock(run)) };
            }
            if self.warps.iter().any(|warp| warp.resting != 0) {
                idle_rounds += 1;
                if self.block.yields || idle_rounds == MAX_IDLE_ROUNDS {
                    return Ok(false);
                }
            }
        }
    }

    fn open_barriers(&mut self, run: &mut Run) {
        let live = self.warps.iter().filter(|warp| warp.live != 0).count() as u32;
        for id in 0..BARRIERS {
            let gathering = &mut self.block.barriers[id];
            if gathering.arrived == 0 {
                continue;
            }
            let waiting = self.warps.iter().filter(|warp| warp.barrier == Some(id)).count() as u32;
            if gathering.arrived < gathering.expected.unwrap_or(live) && waiting < live {
                continue;
            }
            let gathering = std::mem::take(gathering);
            for warp in self.warps.iter_mut().filter(|warp| warp.barrier == Some(id)) {
                warp.barrier = None;
                for lane in lanes(if gathering.votes == 0 { 0 } else { warp.live }) {
                    if let Step::Barrier(barrier) = &run.launch.program.ops[warp.next[lane] as usize - 1].step
                        && let Some(reduction) = &barrier.reduction
                    {
                        let result = (reduction.tally)(gathering.votes_for, gathering.votes);
                        warp.registers.set(reduction.result, lane, result.into());
                    }
                }
                if run.checking && gathering.expected.is_some() {
                    self.block.order.leave(warp.index, gathering.arrivals);
                }
            }
            if let Some(timeline) = run.device.timeline.as_mut().filter(|_| run.checking && waiting == live) {
                self.block.order.barrier(timeline);
            }
        }
    }

    /// Reports that no thread of the block will go on.
    pub fn deadlock(&self, run: &mut Run) -> Stop {
        let program = &*run.launch.program;
        let mut stuck = self.warps.iter().flat_map(|warp| {
            let op = |lane: usize| &program.ops[warp.next[lane] as usize - usize::from(warp.barrier.is_some())];
            lanes(warp.live).map(move |lane| (warp.index * WARP + lane, op(lane)))
        });
        if let Some((thread, op)) = stuck.next() {
            run.report(Kind::Fault, op, 0, |run| {
                let other = stuck.find(|(_, other)| other.place != op.place);
                let other =
                    other.map(|(thread, op)| format!(", while its block's thread {thread} waits at {}", op.place));
                let thread = run.describe_thread(self.block.number, thread);
                format!("deadlock: {thread} waits for ever{}", other.unwrap_or_default())
            });
        }
        Stop::TIMEOUT
    }

    pub fn hash_state(&self, hasher: &mut impl Hasher) {
        (&self.block.shared, &self.warps).hash(hasher);
    }
}

impl Core<'_, '_> {
    /// Every live lane of the warp has come to a barrier, and `lane` to this one. If `is_plain`, all have, and none votes.
    pub(super) fn arrive(&mut self, barrier: &Barrier, lane: usize, is_plain: bool) -> Result<(), Stop> {
        let registers = &self.warp.registers;
        let id = registers.row(barrier.id.low)[lane] as usize % BARRIERS;
        let expected = barrier.count.map(|count| registers.row(count.low)[lane].div_ceil(WARP as u32));
        let mut gathering = Gathering { expected, ..self.block.barriers[id] };
        for lane in lanes(if is_plain { 0 } else { self.warp.live }) {
            let Step::Barrier(own) = self.step_of(lane) else { continue };
            if registers.row(own.id.low)[lane] as usize % BARRIERS != id || own.waits != barrier.waits {
                return Err(self.unsupported("lanes of one warp at different barriers"));
            }
            if let Some(reduction) = &own.reduction {
                gathering.votes += 1;
                gathering.votes_for += u32::from(registers.row(reduction.vote.low)[lane] != 0);
            }
        }
        gathering.arrived += 1;
        if let Some(timeline) = self.run.device.timeline.as_mut().filter(|_| self.run.checking && expected.is_some()) {
            self.block.order.arrive(timeline, self.warp.index, &mut gathering.arrivals);
        }
        self.block.barriers[id] = gathering;
        if barrier.waits {
            self.warp.barrier = Some(id);
        } else {
            // The barrier may open now, and must before this warp comes to it again.
            self.warp.resting = self.warp.live;
        }
        Ok(())
    }
}
