//! The rules for one access by a thread.

use super::stamp::{Cell, Site, Stamp};
use super::{Block, Content, Timeline, Tracked, lanes};
use crate::WARP;
use std::ops::Range;

/// An earlier access that nothing orders before the present one.
#[derive(Clone, Copy, Debug)]
pub struct Race {
    pub offset: usize,
    pub site: Site,
    pub wrote: bool,
    /// An asynchronous copy that has not been waited for.
    pub in_flight: bool,
    /// Its block and thread, or None if it was in another stream.
    pub by: Option<(u64, usize)>,
}

impl Race {
    #[cold]
    pub(super) fn new(timeline: &Timeline, earlier: Stamp, wrote: bool, offset: usize) -> Self {
        let by = timeline.block_at(earlier.time()).map(|block| (block, earlier.thread()));
        let site = if earlier.has(Stamp::SUSPECT) { 0 } else { earlier.site() };
        Self { offset, site, wrote, in_flight: earlier.has(Stamp::IN_FLIGHT), by }
    }
}

#[derive(Default)]
pub struct Outcome {
    /// The first, with the lane that met it.
    pub race: Option<(usize, Race)>,
    /// The lane, and the bytes that it read which are not plainly written.
    pub doubtful: Vec<(usize, Range<usize>, Content)>,
}

/// One instruction of one warp.
pub struct Access<'a> {
    timeline: &'a mut Timeline,
    block: &'a Block,
    warp: usize,
    /// The stamp of lane 0.
    stamp: Stamp,
    shared: bool,
    /// An older write does not count as one: shared memory is unwritten anew in each block.
    written_since: u64,
    /// An older access cannot race with this one.
    safe_before: u64,
    pub outcome: Outcome,
}

impl<'a> Access<'a> {
    #[inline(always)]
    pub fn new(timeline: &'a mut Timeline, block: &'a Block, warp: usize, site: Site, shared: bool) -> Self {
        let stamp = Stamp::new(timeline.now, site, warp * WARP);
        let (written_since, safe_before) = if shared { (block.started, block.synced) } else { (0, timeline.settled) };
        Self { timeline, block, warp, stamp, shared, written_since, safe_before, outcome: Outcome::default() }
    }

    /// Makes it atomic or volatile. Two such never race.
    pub fn set_strong(&mut self) {
        self.stamp = self.stamp.with(Stamp::STRONG);
    }

    /// Makes it the destination of an asynchronous copy.
    pub fn set_in_flight(&mut self) {
        self.stamp = self.stamp.with(Stamp::IN_FLIGHT);
    }

    /// Each lane of `mask` reads `bytes` at its `offset`.
    #[inline(always)]
    pub fn read_lanes(&mut self, memory: &mut Tracked, mask: u32, bytes: usize, offset: impl Fn(usize) -> usize) {
        if !self.shared && self.timeline.has_overlap() {
            lanes(mask)
                .for_each(|lane| memory.keep_overlapping_reads(self.timeline, offset(lane)..offset(lane) + bytes));
        }
        let (base, stamp, horizon) = (memory.base, self.stamp, self.horizon());
        let (since, span) = (self.written_since, self.safe_before - self.written_since);
        let words: &mut [Cell] = bytemuck::cast_slice_mut(memory.cells.words());
        // Nearly every read is of whole words that were written long ago.
        let (whole_words, mut others) = (bytes.is_multiple_of(4) && !stamp.has(Stamp::STRONG), 0);
        let mut recent = [usize::MAX; 2];
        for lane in lanes(mask) {
            let (at, now) = (offset(lane), stamp.with(lane as u64));
            // A third lane at one address tells nothing new.
            if recent[0] == at && recent[1] == at {
                continue;
            }
            recent = [recent[1], at];
            let mut done = whole_words;
            for cell in &mut words[at / 4..at / 4 + bytes / 4] {
                let write = cell.write.or(base);
                done &= write != Stamp::NEVER
                    && write.time().wrapping_sub(since) < span
                    && !write.has(Stamp::IN_FLIGHT | Stamp::SUSPECT);
                if done {
                    cell.read = horizon.later_read(cell.read, now);
                }
            }
            others |= u32::from(!done) << lane;
        }
        memory.touched = stamp.time();
        lanes(others).for_each(|lane| self.read(memory, lane, offset(lane)..offset(lane) + bytes));
    }

    fn read(&mut self, memory: &mut Tracked, lane: usize, range: Range<usize>) {
        let (base, now, horizon) = (memory.base, self.stamp.with(lane as u64), self.horizon());
        // Neighbouring cells nearly always have the same past, and so the same future.
        let mut last = None;
        memory.visit(
            range,
            #[inline(always)]
            |cell, bytes| {
                if let Some((before, after)) = last
                    && before == *cell
                {
                    return *cell = after;
                }
                let before = *cell;
                let written = self.read_after(cell, cell.write.or(base), now, bytes);
                if !now.has(Stamp::STRONG) {
                    cell.read = horizon.later_read(cell.read, now);
                }
                last = written.then_some((before, *cell));
            },
        );
    }

    #[inline(always)]
    fn horizon(&self) -> Horizon {
        Horizon {
            relevant: self.safe_before.max(self.timeline.started),
            own_block: if self.shared { 0 } else { self.block.resumed },
            block_synced: self.block.synced,
            warp_met: self.block.warps[self.warp].met,
        }
    }

    /// Returns whether the cell is plainly written.
    #[inline(always)]
    fn read_after(&mut self, cell: &mut Cell, write: Stamp, now: Stamp, bytes: Range<usize>) -> bool {
        let lane = now.thread() % WARP;
        let content = if write.time() < self.written_since { Content::Unwritten } else { write.content() };
        if write.time() < self.written_since {
        } else if write.has(Stamp::STRONG) && now.has(Stamp::STRONG) {
            cell.write = write.spread_to(Stamp::EVERYONE);
        } else if write.has(Stamp::IN_FLIGHT) || !self.ordered(write, false, now) {
            self.race(write, true, lane, bytes.start);
        }
        if content != Content::Written {
            self.outcome.doubtful.push((lane, bytes, content));
        }
        content == Content::Written
    }

    /// `changed` has a bit for each byte that now has another value. An atomic `reads` as well.
    #[inline(always)]
    pub fn write(&mut self, memory: &mut Tracked, lane: usize, range: Range<usize>, changed: u32, reads: bool) {
        let (base, now, first) = (memory.base, self.stamp.with(lane as u64), range.start);
        memory.touched = now.time();
        if let Some(race) = memory.race_with_displaced(self.timeline, range.clone()) {
            self.outcome.race.get_or_insert((lane, race));
        }
        memory.visit(
            range,
            #[inline(always)]
            |cell, bytes| {
                let write = cell.write.or(base);
                if !reads && write.time().max(cell.read.time()) < self.safe_before && !write.has(Stamp::IN_FLIGHT) {
                    *cell = Cell { write: now, read: Stamp::NEVER };
                } else {
                    let same = !reads && changed >> (bytes.start - first) & ((1 << bytes.len()) - 1) == 0;
                    *cell = self.write_after(Cell { write, ..*cell }, now, bytes, same, reads);
                }
            },
        );
    }

    fn write_after(&mut self, cell: Cell, now: Stamp, bytes: Range<usize>, same: bool, reads: bool) -> Cell {
        let write = if cell.write.time() < self.written_since { Stamp::NEVER } else { cell.write };
        // A flag that has been polled is often reset by a plain store, which its next poller then sees.
        let is_flag = write.has(Stamp::STRONG) && write.spread() == Stamp::EVERYONE;
        let now = if is_flag { now.with(Stamp::STRONG) } else { now };
        let (lane, strong) = (now.thread() % WARP, now.has(Stamp::STRONG));
        if reads && write.content() != Content::Written {
            self.outcome.doubtful.push((lane, bytes.clone(), write.content()));
        }
        let ordered =
            strong && write.has(Stamp::STRONG) || !write.has(Stamp::IN_FLIGHT) && self.ordered(write, false, now);
        let repeated = !ordered || write.spread() != 0 && write.time() >= self.safe_before && !strong;
        if same && repeated {
            let spread = match self.is_own(write) {
                true if write.warp() == self.warp => Stamp::WHOLE_WARP,
                true => Stamp::WHOLE_BLOCK,
                false => Stamp::EVERYONE,
            };
            return Cell { write: write.spread_to(spread), ..cell };
        }
        if !ordered {
            self.race(write, true, lane, bytes.start);
        } else if !self.ordered(cell.read, true, now) {
            self.race(cell.read, cell.read.has(Stamp::STRONG), lane, bytes.start);
        }
        // Later atomics must still follow the last plain access. A write is kept as a read with the strong flag.
        let read = match strong {
            false => Stamp::NEVER,
            true if write.has(Stamp::STRONG | Stamp::EVERYONE) || cell.read.time() > write.time() => cell.read,
            true => write.with(Stamp::STRONG),
        };
        Cell { write: now, read }
    }

    fn is_own(&self, earlier: Stamp) -> bool {
        self.shared
            || earlier.time() >= self.block.resumed
            || self.timeline.block_at(earlier.time()) == Some(self.block.number)
    }

    #[inline(always)]
    fn ordered(&mut self, earlier: Stamp, is_read: bool, now: Stamp) -> bool {
        let (time, warp) = (earlier.time(), &self.block.warps[self.warp]);
        if time < self.safe_before || earlier.spread() == Stamp::EVERYONE {
            return true;
        } else if time < self.timeline.started {
            return !self.timeline.may_overlap(time);
        }
        let own = self.is_own(earlier);
        if own && (time < self.block.synced || earlier.spread() == Stamp::WHOLE_BLOCK) {
            return true;
        }
        // An atomic is done once it has given its result, like a load.
        let done = is_read || earlier.has(Stamp::STRONG);
        if own && earlier.warp() == self.warp {
            let in_order = if earlier.spread() == 0 { earlier.thread() == now.thread() } else { !is_read };
            if in_order || time < if done { warp.met } else { warp.synced } {
                return true;
            }
        }
        let thread = warp.threads[now.thread() % WARP];
        // A stamp that stands for several threads cannot be looked up.
        if thread.knows != 0 && earlier.spread() != 0 && (!is_read || own && earlier.thread() == now.thread()) {
            return true;
        }
        let loads = if is_read && !earlier.has(Stamp::STRONG) { thread.knows_loads } else { 0 };
        [thread.knows, loads].into_iter().filter(|&knows| knows != 0).any(|knows| {
            let block = self.timeline.block_at(time);
            block.is_some_and(|block| self.timeline.releases.knows(knows, block, earlier, done))
        })
    }

    #[cold]
    fn race(&mut self, earlier: Stamp, wrote: bool, lane: usize, offset: usize) {
        self.outcome.race.get_or_insert_with(|| (lane, Race::new(self.timeline, earlier, wrote, offset)));
    }
}

/// The times against which a warp's read judges an earlier read.
#[derive(Clone, Copy)]
struct Horizon {
    relevant: u64,
    own_block: u64,
    block_synced: u64,
    warp_met: u64,
}

impl Horizon {
    /// Of two reads with no order the first is kept, since a write by the second's thread races with it.
    #[inline(always)]
    fn later_read(self, earlier: Stamp, now: Stamp) -> Stamp {
        let time = earlier.time();
        if time < self.relevant || (self.own_block..self.block_synced).contains(&time) {
            now
        } else if time < self.own_block || earlier.warp() != now.warp() {
            earlier
        } else if time < self.warp_met {
            now
        } else if earlier.thread() == now.thread() {
            now.with(earlier.spread())
        } else {
            earlier.with(Stamp::WHOLE_WARP)
        }
    }
}
