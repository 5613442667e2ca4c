//! Tells the checker what a warp does, and reports what it finds.

use super::place::{Group, Owner, Place};
use super::registers::Row;
use super::{Core, Mask, Mode, Run, WARP, lanes};
use crate::report::Kind;
use exl3_checker::concurrent::{Access, Content, Outcome, Race, Tracked};
use std::ops::Range;

impl Core<'_, '_> {
    /// Calls `each` with the record of a place that the checks follow.
    #[inline(always)]
    fn judge(&mut self, place: &Place, mode: Mode, each: impl FnOnce(&mut Access, &mut Tracked)) -> Option<Outcome> {
        let site = self.op().site;
        let device = &mut *self.run.device;
        let tracked = match place.owner {
            Owner::Allocation(index) => device.memory.allocations[index].tracked.as_mut()?,
            Owner::Shared => self.block.tracked.as_mut()?,
            Owner::Local | Owner::Untracked | Owner::Margin => return None,
        };
        let shared = place.owner == Owner::Shared;
        let mut access = Access::new(device.timeline.as_mut()?, &self.block.order, self.warp.index, site, shared);
        if mode.strong {
            access.set_strong();
        }
        if mode.in_flight {
            access.set_in_flight();
        }
        each(&mut access, tracked);
        Some(access.outcome)
    }

    #[inline(never)]
    pub(super) fn check_reads(&mut self, group: &Group, mode: Mode) {
        if group.place.owner == Owner::Local {
            return self.check_local_reads(group, mode);
        }
        self.check_early_access(group, mode, false);
        let outcome = self.judge(&group.place, mode, |access, tracked| {
            access.read_lanes(tracked, group.lanes, mode.bytes as usize, |lane| offsets(group, lane, mode).start);
        });
        let Some(outcome) = outcome else { return };
        if mode.strong {
            self.synchronize(group, true, false);
        }
        self.conclude(outcome, &group.place, mode, "reads");
    }

    #[inline(never)]
    pub(super) fn check_writes(&mut self, group: &Group, mode: Mode, changed: &Row, reads: bool) {
        if group.place.owner == Owner::Local {
            return lanes(group.lanes)
                .for_each(|lane| self.warp.stacks.written_of(lane)[offsets(group, lane, mode)].fill(true));
        }
        self.check_early_access(group, mode, true);
        if mode.strong && reads {
            self.synchronize(group, true, false);
        }
        let outcome = self.judge(&group.place, mode, |access, tracked| {
            for lane in lanes(group.lanes) {
                access.write(tracked, lane, offsets(group, lane, mode), changed[lane], reads);
            }
        });
        let Some(outcome) = outcome else { return };
        if mode.strong {
            self.synchronize(group, reads, true);
            if let Owner::Allocation(index) = group.place.owner {
                self.run.device.signalled_host |= self.run.device.memory.allocations[index].kind.is_host_visible();
            }
        }
        if mode.in_flight {
            self.warp.copies.resize(WARP, Default::default());
            for lane in lanes(group.lanes) {
                let copies = &mut self.warp.copies[lane];
                copies.in_flight.push_back((copies.committed, offsets(group, lane, mode)));
            }
        }
        self.conclude(outcome, &group.place, mode, if reads { "updates" } else { "writes" });
    }

    fn check_local_reads(&mut self, group: &Group, mode: Mode) {
        let mut unwritten = Vec::new();
        for lane in lanes(group.lanes) {
            let written = self.warp.stacks.written_of(lane);
            let bytes = offsets(group, lane, mode).filter(|&byte| !written[byte]);
            unwritten.extend(bytes.map(|byte| (lane, byte..byte + 1, Content::Unwritten)));
        }
        if !unwritten.is_empty() {
            self.run.unwritten.add(self.op().site, group.place.start, mode.bytes as usize, &unwritten);
        }
    }

    /// Finds a block that uses what the kernel before it used, while that may still be running.
    #[inline(always)]
    fn check_early_access(&mut self, group: &Group, mode: Mode, writes: bool) {
        if !self.block.is_early {
            return;
        }
        let (Owner::Allocation(index), Some(times)) = (group.place.owner, self.run.device.overlapped.clone()) else {
            return;
        };
        // It may be waiting on a flag of its own.
        self.block.is_early = !mode.strong;
        let tracked = self.run.device.memory.allocations[index].tracked.as_mut().filter(|_| !mode.strong);
        let found = tracked.and_then(|tracked| {
            lanes(group.lanes)
                .find_map(|lane| Some((lane, tracked.used_during(&times, offsets(group, lane, mode), writes)?)))
        });
        let Some((lane, site)) = found else { return };
        let (block, thread) = (self.block.number, self.thread(lane));
        self.run.report(Kind::Race, self.op(), site, |run| {
            format!(
                "{} {} {} before cudaGridDependencySynchronize, while the kernel before it may still use that at {}",
                run.describe_thread(block, thread),
                if writes { "writes" } else { "reads" },
                run.describe_address(group.address(lane)),
                run.device.reporter.place(site)
            )
        });
    }

    pub fn wait_for_earlier_kernel(&mut self) {
        self.block.is_early = false;
    }

    fn synchronize(&mut self, group: &Group, acquires: bool, releases: bool) {
        let Some(timeline) = &mut self.run.device.timeline else { return };
        for lane in lanes(group.lanes) {
            let (thread, shared) = (self.warp.index * WARP + lane, group.place.owner == Owner::Shared);
            if acquires {
                self.block.order.acquire(timeline, thread, group.address(lane), shared);
            }
            if releases {
                self.block.order.release(timeline, thread, group.address(lane), shared);
                // A flag is raised by one lane. A whole warp's atomics are sums, and too many to remember.
                if !shared && group.lanes.is_power_of_two() {
                    self.block.order.release_loads(timeline, thread, group.address(lane));
                }
            }
        }
    }

    #[inline(always)]
    fn conclude(&mut self, outcome: Outcome, place: &Place, mode: Mode, verb: &str) {
        let origin = place.start - place.tracked_at as u64;
        if let Some((lane, race)) = outcome.race {
            self.report_race(lane, race, verb, origin + race.offset as u64);
        }
        if !outcome.doubtful.is_empty() {
            self.run.unwritten.add(self.op().site, origin, mode.bytes as usize, &outcome.doubtful);
        }
    }

    #[cold]
    fn report_race(&mut self, lane: usize, race: Race, verb: &str, address: u64) {
        let (block, thread) = (self.block.number, self.thread(lane));
        self.run.report(Kind::Race, self.op(), race.site, |run| {
            let (own, place) = (run.describe_thread(block, thread), run.device.reporter.place(race.site));
            let by = race.by.map_or("another stream".into(), |(block, thread)| run.describe_thread(block, thread));
            let earlier = match race {
                Race { in_flight: true, .. } => "before anything has waited for the asynchronous copy",
                Race { wrote: true, .. } => "with nothing to order it after the write",
                _ => "with nothing to order it after the read",
            };
            format!("{own} {verb} {}, {earlier} by {by} at {place}", run.describe_address(address))
        });
    }

    #[inline(always)]
    pub fn note_meeting(&mut self, members: Mask, orders_stores: bool) {
        if let Some(timeline) = self.run.device.timeline.as_mut().filter(|_| self.run.checking) {
            self.block.order.meet(timeline, self.warp.index, members, members == self.warp.live, orders_stores);
        }
    }

    pub fn fence(&mut self, mask: Mask, whole_grid: bool) {
        if let Some(timeline) = self.run.device.timeline.as_mut().filter(|_| self.run.checking) {
            self.block.order.fence(timeline, self.warp.index, mask, whole_grid);
        }
    }

    pub fn commit_copies(&mut self, mask: Mask) {
        if !self.warp.copies.is_empty() {
            lanes(mask).for_each(|lane| self.warp.copies[lane].committed += 1);
        }
    }

    /// Lands all but the newest `pending` groups; or, with None, every copy.
    pub fn wait_for_copies(&mut self, mask: Mask, pending: Option<u64>) {
        let (Some(timeline), Some(tracked)) = (&self.run.device.timeline, &mut self.block.tracked) else { return };
        for lane in lanes(mask) {
            let Some(copies) = self.warp.copies.get_mut(lane) else { return };
            let landed = pending.map_or(u64::MAX, |pending| copies.committed.saturating_sub(pending));
            let count = copies.in_flight.partition_point(|(group, _)| *group < landed);
            for (_, range) in copies.in_flight.drain(..count) {
                tracked.land(timeline, range, self.warp.index * WARP + lane);
            }
        }
    }

    /// What a shuffle reads from a lane that takes no part. It is followed like an unwritten read.
    #[cold]
    pub(super) fn undefined_value(&mut self) -> u32 {
        let site = self.op().site;
        if self.run.checking {
            self.run.unwritten.add_shuffle(site);
        }
        self.run.poison.map_or(0, |poison| poison.shuffled(site))
    }
}

impl Run<'_> {
    /// Lists the pages of pinned and managed memory that the launch has written wholly.
    pub(super) fn note_stores_for_host(&mut self) {
        let (device, Some(journal)) = (&mut *self.device, &self.journal) else { return };
        for page in journal.pages() {
            let Some(index) = device.memory.find(page.start, 1) else { continue };
            let allocation = &mut device.memory.allocations[index];
            let end = page.end.min(allocation.start + allocation.len);
            let offsets = allocation.offsets(page.start, end - page.start);
            if allocation.kind.is_host_visible()
                && let (Some(tracked), Some(timeline)) = (&mut allocation.tracked, &device.timeline)
                && let Some(site) = tracked.just_written(timeline, offsets)
            {
                match device.stored_for_host.last_mut() {
                    Some((run, _)) if run.end == page.start => run.end = end,
                    _ => device.stored_for_host.push((page.start..end, site)),
                }
            }
        }
    }
}

#[inline(always)]
fn offsets(group: &Group, lane: usize, mode: Mode) -> Range<usize> {
    let start = group.offsets[lane] as usize + group.place.tracked_at;
    start..start + mode.bytes as usize
}
