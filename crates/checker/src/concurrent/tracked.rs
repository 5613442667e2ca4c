//! The record of one buffer, or of a block's shared memory, and what copies and libraries do to it.

use super::stamp::{Cell, Site, Stamp};
use super::{Race, Timeline};
use crate::{ShadowTooLarge, cells::Cells};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Content {
    Written,
    Unwritten,
    /// Its value was shown to depend on an unwritten read at this site.
    Suspect(Site),
}

pub struct Tracked {
    pub(super) cells: Cells,
    len: usize,
    /// Stands in for the write of every cell that has none, so that a whole upload touches no cell.
    pub(super) base: Stamp,
    /// The time of the last access.
    pub(super) touched: u64,
    suspect: bool,
    /// Reads whose place in their cells was taken by another stream's.
    displaced: Option<Box<Tracked>>,
}

impl Tracked {
    /// Memory that the host writes unseen counts as `written`.
    pub fn new(len: usize, written: bool) -> Result<Self, ShadowTooLarge> {
        let base = if written { Stamp::new(0, 1, 0) } else { Stamp::NEVER };
        Ok(Self { cells: Cells::new(len)?, len, base, touched: 0, suspect: false, displaced: None })
    }

    /// Visits each cell of a range, with the offsets that it stands for.
    #[inline(always)]
    pub(super) fn visit(&mut self, range: Range<usize>, mut visit: impl FnMut(&mut Cell, Range<usize>)) {
        let mut offset = range.start;
        let Ok(()) = self.cells.visit::<std::convert::Infallible>(
            range.start,
            range.len(),
            #[inline(always)]
            |cell, bytes| {
                visit(bytemuck::cast_mut(cell), offset..offset + bytes);
                offset += bytes;
                Ok(())
            },
        );
    }

    /// Call before a read. A write in the reader's stream must still follow another stream's read.
    pub(super) fn keep_overlapping_reads(&mut self, timeline: &Timeline, range: Range<usize>) {
        let (mut displaced, len) = (self.displaced.take(), self.len);
        self.visit(range, |cell, bytes| {
            if timeline.may_overlap(cell.read.time()) {
                displaced = displaced.take().or_else(|| Self::new(len, false).ok().map(Box::new));
                displaced.iter_mut().for_each(|record| record.visit(bytes.clone(), |kept, _| kept.read = cell.read));
            }
        });
        self.displaced = displaced;
    }

    /// For a write.
    #[inline(always)]
    pub(super) fn race_with_displaced(&mut self, timeline: &Timeline, range: Range<usize>) -> Option<Race> {
        let mut race = None;
        self.displaced.as_mut().filter(|_| timeline.has_overlap())?.visit(range, |cell, bytes| {
            race = race.or_else(|| overlap(timeline, cell.read, false, bytes.start));
        });
        race
    }

    /// A read by a whole operation. One that the host waits for need not be `kept`.
    pub fn read(&mut self, timeline: &Timeline, range: Range<usize>, site: Site, kept: bool) -> Option<Race> {
        let (base, now, mut race) = (self.base, Stamp::new(timeline.now, site, 0), None);
        if kept && timeline.has_overlap() {
            self.keep_overlapping_reads(timeline, range.clone());
        }
        if kept || self.touched >= timeline.settled {
            self.visit(range, |cell, bytes| {
                race = race.or_else(|| overlap(timeline, cell.write.or(base), true, bytes.start));
                if kept {
                    cell.read = now;
                }
            });
            self.touched = timeline.now;
        }
        race
    }

    /// A write by a whole operation.
    pub fn write(&mut self, timeline: &Timeline, range: Range<usize>, site: Site) -> Option<Race> {
        let (base, now) = (self.base, Stamp::new(timeline.now, site, 0));
        let mut race = self.race_with_displaced(timeline, range.clone());
        let quiet = std::mem::replace(&mut self.touched, timeline.now) < timeline.settled;
        if quiet
            && range == (0..self.len)
            && let Ok(cells) = Cells::new(self.len)
        {
            (self.cells, self.base, self.suspect, self.displaced) = (cells, now, false, None);
            return None;
        }
        self.visit(range, |cell, bytes| {
            race = race.or_else(|| overlap(timeline, cell.write.or(base), true, bytes.start));
            race = race.or_else(|| overlap(timeline, cell.read, false, bytes.start));
            *cell = Cell { write: now, read: Stamp::NEVER };
        });
        race
    }

    /// The site of a write, if the running operation has written all of a range.
    pub fn just_written(&mut self, timeline: &Timeline, range: Range<usize>) -> Option<Site> {
        let mut site = Some(0);
        self.visit(range, |cell, _| {
            site = site.filter(|_| cell.write.time() >= timeline.started).map(|_| cell.write.site())
        });
        site
    }

    /// The site of an access to a range at one of these times: of a write, or also of a read if this one `writes`.
    pub fn used_during(&mut self, times: &Range<u64>, range: Range<usize>, writes: bool) -> Option<Site> {
        let mut site = None;
        self.visit(range, |cell, _| {
            let mut accesses = [cell.write, cell.read].into_iter().take(1 + usize::from(writes));
            site = site.or(accesses.find(|stamp| times.contains(&stamp.time())).map(Stamp::site));
        });
        site
    }

    pub fn may_be_suspect(&self) -> bool {
        self.suspect
    }

    /// The runs in a range that are not plainly written.
    pub fn doubtful(&mut self, range: Range<usize>) -> Vec<(Range<usize>, Content)> {
        let (base, mut runs) = (self.base, Vec::<(Range<usize>, Content)>::new());
        if self.suspect || base == Stamp::NEVER {
            self.visit(range, |cell, bytes| match (cell.write.or(base).content(), runs.last_mut()) {
                (Content::Written, _) => {}
                (content, Some((run, same))) if *same == content && run.end == bytes.start => run.end = bytes.end,
                (content, _) => runs.push((bytes, content)),
            });
        }
        runs
    }

    /// Says that what was just written to a range is no good.
    pub fn mark(&mut self, range: Range<usize>, content: Content) {
        let site = match content {
            Content::Written => return,
            Content::Unwritten => 0,
            Content::Suspect(site) => site.max(1),
        };
        let base = self.base;
        self.suspect = true;
        self.visit(range, |cell, _| {
            let write = cell.write.or(base);
            let flags = write.flags(Stamp::EVERYONE | Stamp::STRONG) | Stamp::SUSPECT;
            cell.write = Stamp::new(write.time(), site, write.thread()).with(flags);
        });
    }

    /// A thread has waited for its asynchronous copy.
    pub fn land(&mut self, timeline: &Timeline, range: Range<usize>, thread: usize) {
        self.visit(range, |cell, _| {
            if cell.write.has(Stamp::IN_FLIGHT) {
                cell.write = Stamp::new(timeline.now, cell.write.site(), thread).with(cell.write.spread());
            }
        });
    }
}

impl Stamp {
    #[inline(always)]
    pub(super) fn or(self, base: Self) -> Self {
        if self == Self::NEVER { base } else { self }
    }

    pub(super) fn content(self) -> Content {
        match (self.has(Self::SUSPECT), self.site()) {
            (true, 0) => Content::Unwritten,
            (true, site) => Content::Suspect(site),
            _ if self == Self::NEVER => Content::Unwritten,
            _ => Content::Written,
        }
    }
}

fn overlap(timeline: &Timeline, earlier: Stamp, wrote: bool, offset: usize) -> Option<Race> {
    timeline.may_overlap(earlier.time()).then(|| Race::new(timeline, earlier, wrote, offset))
}
