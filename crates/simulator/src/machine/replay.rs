//! Finds out whether a kernel's unwritten reads matter.
//!
//! Correct kernels read unwritten bytes all the time: a tile's spare rows, a struct's padding. So a launch that made
//! such reads is run again, with other values in those bytes. What then comes out differently is marked as suspect, and
//! is a finding once it reaches the host.

use super::{Run, Space, WARP, calls::Stacks, grid};
use crate::{memory::Memory, report::Kind};
use exl3_checker::concurrent::{Content, Site};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Unwritten bytes are zero at first. As floats of any width these are NaN, huge, and hugely negative.
const POISONS: [u8; 3] = [0xff, 0x7b, 0xfb];
const PAGE: u64 = 4096;

/// Pages of global memory, as they were before their first write.
pub struct Journal {
    pages: BTreeMap<u64, Box<[u8]>>,
    recent: [u64; 256],
}

impl Default for Journal {
    fn default() -> Self {
        Self { pages: BTreeMap::new(), recent: [0; 256] }
    }
}

impl Journal {
    #[inline(always)]
    pub fn save(&mut self, memory: &mut Memory, address: u64) {
        let page = address / PAGE * PAGE;
        if std::mem::replace(&mut self.recent[(page >> 12 ^ page >> 20) as usize % 256], page) != page {
            self.pages.entry(page).or_insert_with(|| (&*memory.bytes(page, PAGE)).into());
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = Range<u64>> {
        self.pages.keys().map(|&page| page..page + PAGE)
    }

    /// Undoes the writes. A second call does them again.
    fn swap(&mut self, memory: &mut Memory) {
        self.pages.iter_mut().for_each(|(&page, bytes)| bytes.swap_with_slice(memory.bytes(page, PAGE)));
    }
}

/// By the site of the first unwritten read from which a value comes.
#[derive(Default)]
pub struct UnwrittenReads(BTreeMap<Site, Reads>);

#[derive(Default)]
struct Reads {
    /// Generic addresses.
    ranges: Vec<Range<u64>>,
    merged: usize,
    shuffles: bool,
    /// Whether some load had no written byte. If none did, the bytes may be padding.
    whole: bool,
}

impl UnwrittenReads {
    #[cold]
    pub fn add(&mut self, site: Site, origin: u64, bytes: usize, doubtful: &[(usize, Range<usize>, Content)]) {
        for of_lane in doubtful.chunk_by(|a, b| a.0 == b.0) {
            let whole = of_lane.iter().map(|(_, range, _)| range.len()).sum::<usize>() == bytes;
            for (_, range, content) in of_lane {
                let reads =
                    self.0.entry(if let Content::Suspect(first) = *content { first } else { site }).or_default();
                reads.whole |= whole || *content != Content::Unwritten;
                reads.ranges.push(origin + range.start as u64..origin + range.end as u64);
                if reads.ranges.len() > 2 * reads.merged + 4096 {
                    merge(&mut reads.ranges);
                    reads.merged = reads.ranges.len();
                }
            }
        }
    }

    pub fn add_shuffle(&mut self, site: Site) {
        let reads = self.0.entry(site).or_default();
        (reads.shuffles, reads.whole) = (true, true);
    }
}

fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
}

pub struct Poison {
    byte: u8,
    shared: Vec<Range<u64>>,
    local: Vec<Range<u64>>,
    shuffles: Vec<Site>,
}

impl Poison {
    pub fn fill_shared(&self, shared: &mut [u8]) {
        self.shared
            .iter()
            .for_each(|range| shared[range.start as u32 as usize..range.end as u32 as usize].fill(self.byte));
    }

    pub(super) fn fill_local(&self, stacks: &mut Stacks) {
        for range in self.local.iter().map(|range| range.start as u32 as usize..range.end as u32 as usize) {
            stacks.grow(range.end.next_multiple_of(32));
            (0..WARP).for_each(|lane| stacks.of(lane)[range.clone()].fill(self.byte));
        }
    }

    pub fn shuffled(&self, site: Site) -> u32 {
        if self.shuffles.contains(&site) { u32::from_le_bytes([self.byte; 4]) } else { 0 }
    }
}

/// What depends on some unwritten reads.
#[derive(Default)]
struct Effects {
    /// Bytes that are mere copies of them, and bytes that are computed from them.
    copied: Vec<Range<u64>>,
    computed: Vec<Range<u64>>,
    /// What else the host would see.
    visible: Option<&'static str>,
}

impl Effects {
    fn is_empty(&self) -> bool {
        self.copied.is_empty() && self.computed.is_empty() && self.visible.is_none()
    }
}

pub fn follow_unwritten_reads(run: &mut Run) {
    let mut sites = Vec::from_iter(std::mem::take(&mut run.unwritten).0);
    let Some(mut results) = run.journal.take().filter(|_| !sites.is_empty()) else { return };
    sites.iter_mut().for_each(|(_, reads)| merge(&mut reads.ranges));
    results.swap(&mut run.device.memory);
    let mut culprits = Vec::new();
    let together = replay(run, &results, &sites);
    blame(run, &results, &sites, together, &mut culprits);
    results.swap(&mut run.device.memory);
    // A result that depends on several reads is blamed on the first in the program, whose mark goes on last.
    for ((site, reads), Effects { copied, computed, mut visible }) in culprits.into_iter().rev() {
        let copy = if reads.whole { Content::Suspect(*site) } else { Content::Unwritten };
        for (ranges, content) in [(copied, copy), (computed, Content::Suspect(*site))] {
            for range in ranges {
                let memory = &mut run.device.memory;
                let Some(index) = memory.find(range.start, range.end - range.start) else { continue };
                let allocation = &mut memory.allocations[index];
                let offsets = allocation.offsets(range.start, range.end - range.start);
                if !allocation.kind.is_host_visible() {
                    allocation.tracked.iter_mut().for_each(|tracked| tracked.mark(offsets.clone(), content));
                } else if content != Content::Unwritten {
                    visible = Some("reaches memory that the host can read");
                }
            }
        }
        if let Some(effect) = visible {
            run.device.report_unwritten(*site, &format!("{effect}, in {}", run.launch.program.name));
        }
    }
}

impl super::Device {
    pub fn report_unwritten(&mut self, site: Site, effect: &str) {
        if self.reporter.is_new(Kind::Uninit, [site, 0]) {
            let what = format!("reads a value that nothing has written, and it {effect}");
            self.reporter.finding(Kind::Uninit, &self.reporter.place(site), &what);
        }
    }
}

/// Halves the sites until it has those that cause the `effects`.
fn blame<'a>(
    run: &mut Run,
    results: &Journal,
    sites: &'a [(Site, Reads)],
    effects: Effects,
    culprits: &mut Vec<(&'a (Site, Reads), Effects)>,
) {
    let before = culprits.len();
    if sites.len() > 1 && !effects.is_empty() {
        for half in sites.chunks(sites.len().div_ceil(2)) {
            let effects = replay(run, results, half);
            blame(run, results, half, effects, culprits);
        }
    }
    if culprits.len() == before && !effects.is_empty() {
        culprits.push((&sites[0], effects));
    }
}

/// Memory is as it was before the launch, and is left so.
fn replay(first: &mut Run, results: &Journal, sites: &[(Site, Reads)]) -> Effects {
    let [shared, local, global] = [Space::Shared, Space::Local, Space::Global].map(|space| {
        let ranges = sites.iter().flat_map(|(_, reads)| reads.ranges.iter().cloned());
        Vec::from_iter(ranges.filter(|range| Space::of(range.start) == space))
    });
    let shuffles = sites.iter().filter(|(_, reads)| reads.shuffles).map(|(site, _)| *site).collect();
    let (mut poison, mut effects) = (Poison { byte: 0, shared, local, shuffles }, Effects::default());
    for byte in POISONS {
        poison.byte = byte;
        let (mut journal, memory) = (Journal::default(), &mut first.device.memory);
        for range in &global {
            (range.start / PAGE..range.end.div_ceil(PAGE)).for_each(|page| journal.save(memory, page * PAGE));
            memory.bytes(range.start, range.end - range.start).fill(byte);
        }
        let fresh = Run::new(first.device, first.launch, first.workspace);
        let max_loops = 4 * first.loops + (1 << 20);
        let mut run = Run { checking: false, poison: Some(&poison), journal: Some(journal), max_loops, ..fresh };
        let outcome = grid::run(&mut run);
        let (mut journal, printed) = (run.journal.take().unwrap_or_default(), run.printed);
        if outcome.is_err() {
            effects.visible = Some("can make the kernel fault or hang");
        } else if printed != first.printed {
            effects.visible = Some("is printed");
        } else {
            compare(&mut first.device.memory, results, &journal, byte, &mut effects);
        }
        journal.swap(&mut first.device.memory);
    }
    merge(&mut effects.copied);
    merge(&mut effects.computed);
    effects
}

/// Memory holds a replay's results.
fn compare(memory: &mut Memory, results: &Journal, replayed: &Journal, poison: u8, effects: &mut Effects) {
    for &page in BTreeSet::from_iter(results.pages.keys().chain(replayed.pages.keys())) {
        let want = results.pages.get(&page).unwrap_or_else(|| &replayed.pages[&page]);
        let mut got = memory.bytes(page, PAGE).to_vec();
        let Some(index) = memory.find(page, 1).filter(|_| *got != **want) else { continue };
        let allocation = &mut memory.allocations[index];
        let offsets = allocation.offsets(page, PAGE.min(allocation.start + allocation.len - page));
        got.truncate(offsets.len());
        // What the launch left unwritten holds the poison itself.
        for (range, _) in allocation.tracked.iter_mut().flat_map(|tracked| tracked.doubtful(offsets.clone())) {
            let range = range.start - offsets.start..range.end - offsets.start;
            got[range.clone()].copy_from_slice(&want[range]);
        }
        for (address, (&got, _)) in (page..).zip(got.iter().zip(want)).filter(|(_, (got, want))| got != want) {
            let ranges = if got == poison { &mut effects.copied } else { &mut effects.computed };
            match ranges.last_mut() {
                Some(last) if last.end == address => last.end += 1,
                _ => ranges.push(address..address + 1),
            }
        }
    }
}
