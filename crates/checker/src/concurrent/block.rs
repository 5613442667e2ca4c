//! The order within a running block: its barriers, warp operations, fences and flags.

use super::releases::{Channel, Knowledge, Past, Releases};
use super::{Timeline, lanes};
use crate::WARP;

/// What one thread has learnt, and what a strong write of its would publish.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Thread {
    pub knows: Knowledge,
    /// A past whose loads are done, though its stores may not be.
    pub knows_loads: Knowledge,
    fenced_for_block: Knowledge,
    fenced_for_grid: Knowledge,
}

impl Thread {
    fn absorb(&mut self, other: Self, releases: &mut Releases) {
        self.knows = releases.join(self.knows, other.knows);
        self.knows_loads = releases.join(self.knows_loads, other.knows_loads);
        self.fenced_for_grid = releases.join(self.fenced_for_grid, other.fenced_for_grid);
        self.fenced_for_block = releases.join(self.fenced_for_block, other.fenced_for_block);
    }
}

#[derive(Clone, Default)]
pub(super) struct Warp {
    /// The last `__syncwarp` of every live lane.
    pub synced: u64,
    /// The last warp operation of any kind. Loads before it have their values, but stores need not have landed.
    pub met: u64,
    /// Whether its threads may differ.
    mixed: bool,
    pub threads: [Thread; WARP],
}

/// What the warps that have arrived at a barrier bring to it.
#[derive(Clone, Copy, Default)]
pub struct Arrivals(Thread);

#[derive(Default)]
pub struct Block {
    pub(super) number: u64,
    pub(super) started: u64,
    /// When its present turn began.
    pub(super) resumed: u64,
    pub(super) synced: u64,
    /// Whether its threads may differ.
    mixed: bool,
    pub(super) warps: Vec<Warp>,
}

impl Block {
    pub fn new(timeline: &mut Timeline, number: u64, warps: usize) -> Self {
        let started = timeline.tick();
        Self { number, started, resumed: started, synced: started, mixed: false, warps: vec![Warp::default(); warps] }
    }

    /// Call before each of its turns, the first included.
    pub fn resume(&mut self, timeline: &mut Timeline) {
        if timeline.turns.last().is_none_or(|turn| turn.1 != self.number) {
            self.resumed = timeline.tick();
            timeline.turns.push((self.resumed, self.number));
        }
    }

    /// A barrier of every live thread.
    pub fn barrier(&mut self, timeline: &mut Timeline) {
        self.synced = timeline.tick();
        if std::mem::take(&mut self.mixed) {
            let all = pool(self.warps.iter().flat_map(|warp| warp.threads), &mut timeline.releases);
            self.warps.iter_mut().for_each(|warp| (warp.threads, warp.mixed) = ([all; WARP], false));
        }
    }

    /// A warp's arrival at a barrier that only some warps use.
    pub fn arrive(&mut self, timeline: &mut Timeline, warp: usize, arrivals: &mut Arrivals) {
        let mut own = pool(self.warps[warp].threads, &mut timeline.releases);
        own.knows = self.past(timeline, warp, u32::MAX, own.knows);
        arrivals.0.absorb(own, &mut timeline.releases);
    }

    pub fn leave(&mut self, warp: usize, arrivals: Arrivals) {
        self.warps[warp].threads = [arrivals.0; WARP];
        self.mixed = true;
    }

    /// A warp operation among `members`. Only `__syncwarp` orders stores.
    #[inline]
    pub fn meet(&mut self, timeline: &mut Timeline, warp: usize, members: u32, whole: bool, orders_stores: bool) {
        let own = &mut self.warps[warp];
        // A partial `__syncwarp` tells its members alone, below.
        if whole || !orders_stores {
            own.met = timeline.tick();
        }
        if whole && orders_stores {
            own.synced = own.met;
        }
        if own.mixed || orders_stores && !whole {
            let mut shared = pool(lanes(members).map(|lane| own.threads[lane]), &mut timeline.releases);
            if orders_stores && !whole {
                shared.knows = self.past(timeline, warp, members, shared.knows);
            }
            lanes(members).for_each(|lane| self.warps[warp].threads[lane] = shared);
            (self.mixed, self.warps[warp].mixed) = (true, !whole);
        }
    }

    pub fn fence(&mut self, timeline: &mut Timeline, warp: usize, members: u32, whole_grid: bool) {
        let threads = lanes(members).map(|lane| self.warps[warp].threads[lane]);
        let before = pool(threads, &mut timeline.releases);
        let knows = timeline.releases.join(before.knows, before.fenced_for_block);
        let past = self.past(timeline, warp, members, knows);
        for lane in lanes(members) {
            let thread = &mut self.warps[warp].threads[lane];
            thread.fenced_for_block = past;
            if whole_grid {
                thread.fenced_for_grid = past;
            }
        }
        (self.mixed, self.warps[warp].mixed) = (true, true);
    }

    /// A strong read learns what was released at its address. No fence need follow it, as on a GPU none often does.
    pub fn acquire(&mut self, timeline: &mut Timeline, thread: usize, address: u64, shared: bool) {
        let (releases, warp) = (&mut timeline.releases, &mut self.warps[thread / WARP]);
        let Thread { knows, knows_loads, .. } = &mut warp.threads[thread % WARP];
        let channels = [Channel::Block(self.number), Channel::Grid, Channel::Loads];
        for channel in channels.into_iter().take(if shared { 1 } else { channels.len() }) {
            let released = releases.released(address, channel);
            if released != 0 {
                let own = if channel == Channel::Loads { &mut *knows_loads } else { &mut *knows };
                *own = releases.join(*own, released);
                (self.mixed, warp.mixed) = (true, true);
            }
        }
    }

    /// A strong write publishes what lies behind a fence.
    pub fn release(&mut self, timeline: &mut Timeline, thread: usize, address: u64, shared: bool) {
        let own = self.warps[thread / WARP].threads[thread % WARP];
        if !shared {
            timeline.releases.release(address, Channel::Grid, own.fenced_for_grid);
        }
        if shared || own.fenced_for_block != own.fenced_for_grid {
            timeline.releases.release(address, Channel::Block(self.number), own.fenced_for_block);
        }
    }

    /// A flag in global memory tells, with no fence, that the loads before it are done. Thrust's scans in place count on it.
    pub fn release_loads(&mut self, timeline: &mut Timeline, thread: usize, address: u64) {
        let own = self.warps[thread / WARP].threads[thread % WARP];
        let knows = timeline.releases.join(own.knows, own.knows_loads);
        let past = self.past(timeline, thread / WARP, 1 << (thread % WARP), knows);
        timeline.releases.release(address, Channel::Loads, past);
    }

    fn past(&self, timeline: &mut Timeline, warp: usize, lanes: u32, knows: Knowledge) -> Knowledge {
        let (own, time) = (&self.warps[warp], timeline.tick());
        let (block, block_synced, warp_synced, warp_met) = (self.number, self.synced, own.synced, own.met);
        timeline.releases.add(Past { block, warp, lanes, block_synced, warp_synced, warp_met, time }, [knows, 0])
    }
}

fn pool(threads: impl IntoIterator<Item = Thread>, releases: &mut Releases) -> Thread {
    let (mut all, mut last) = (Thread::default(), Thread::default());
    for thread in threads {
        if std::mem::replace(&mut last, thread) != thread {
            all.absorb(thread, releases);
        }
    }
    all
}
