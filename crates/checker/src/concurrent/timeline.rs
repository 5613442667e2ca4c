//! One clock for the whole device, and the order between the operations of its streams.
//!
//! Operations run one after another, so a time identifies an operation, and within a kernel a block.

use super::{releases::Releases, stamp::Stamp};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// For each stream, the start of its last operation that is known to have finished.
#[derive(Clone, Default)]
pub struct Clock(BTreeMap<u64, u64>);

impl Clock {
    pub fn join(&mut self, other: &Self) {
        for (&stream, &time) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = time.max(*own);
        }
    }

    fn known(&self, stream: u64, operations: &VecDeque<Range<u64>>) -> usize {
        let time = self.0.get(&stream).copied().unwrap_or(0);
        operations.partition_point(|operation| operation.start <= time)
    }
}

#[derive(Default)]
pub struct Timeline {
    pub(super) now: u64,
    /// When the running operation began.
    pub(super) started: u64,
    /// Everything earlier is ordered before the running operation.
    pub(super) settled: u64,
    /// Each stream's operations that the host has not waited for.
    pending: BTreeMap<u64, VecDeque<Range<u64>>>,
    /// The streams with operations that may overlap the running one, and the first such in each.
    overlapping: Vec<(u64, usize)>,
    /// When each turn of a block began, in the running kernel.
    pub(super) turns: Vec<(u64, u64)>,
    pub(super) releases: Releases,
}

impl Timeline {
    pub(super) fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }

    /// True long before stamps run out of times, after hours of checked work.
    pub fn is_exhausted(&self) -> bool {
        self.now > Stamp::LAST_TIME - (1 << 28)
    }

    /// Begins a kernel, a copy or the like, which follows what `clock` knows and what the host has waited for.
    pub fn begin(&mut self, clock: &mut Clock) {
        clock.0.retain(|stream, _| self.pending.contains_key(stream));
        self.started = self.tick();
        self.settled = self.started;
        self.overlapping.clear();
        for (&stream, operations) in &self.pending {
            let known = clock.known(stream, operations);
            if let Some(first) = operations.get(known) {
                self.settled = self.settled.min(first.start);
                self.overlapping.push((stream, known));
            }
        }
    }

    /// The operations of one `stream` must be ordered among themselves.
    pub fn end(&mut self, stream: u64, clock: &mut Clock) {
        let times = self.started..self.tick();
        clock.0.insert(stream, times.start);
        self.pending.entry(stream).or_default().push_back(times);
        self.turns.clear();
        self.releases = Releases::default();
    }

    /// The times of a stream's last operation, unless the host has waited for it.
    pub fn last_pending(&self, stream: u64) -> Option<Range<u64>> {
        self.pending.get(&stream)?.back().cloned()
    }

    pub fn host_waited(&mut self, clock: &Clock) {
        self.pending.retain(|&stream, operations| {
            operations.drain(..clock.known(stream, operations));
            !operations.is_empty()
        });
    }

    pub fn host_has_waited(&self, clock: &Clock) -> bool {
        self.pending.iter().all(|(&stream, operations)| clock.known(stream, operations) == 0)
    }

    pub fn host_waited_for_all(&mut self) {
        self.pending.clear();
    }

    /// Whether another stream's work may be running beside the present operation.
    #[inline(always)]
    pub(super) fn has_overlap(&self) -> bool {
        self.settled < self.started
    }

    /// Whether a time belongs to such work.
    pub(super) fn may_overlap(&self, time: u64) -> bool {
        (self.settled..self.started).contains(&time)
            && self.overlapping.iter().any(|(stream, first)| {
                let operations = &self.pending[stream];
                let index = operations.partition_point(|operation| operation.end <= time);
                index >= *first && operations.get(index).is_some_and(|operation| operation.contains(&time))
            })
    }

    /// For a time in the running kernel.
    pub(super) fn block_at(&self, time: u64) -> Option<u64> {
        Some(self.turns[self.turns.partition_point(|turn| turn.0 <= time).checked_sub(1)?].1)
    }
}
